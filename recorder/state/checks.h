// What `--check` and `--watch` ask of a recording.
#pragma once

#include <optional>
#include <string>

#include "common/ids.h"
#include "common/result.h"

namespace cudarr {

struct Checks {
  bool bounds = false, nan = false, uninit = false, races = false;

  Result<> add(const std::string& names);  // "nan,bounds" or "all".
  std::string format_names() const;
  bool needs_address_lookup() const { return bounds || uninit; }
  bool needs_gpu_probes() const { return needs_address_lookup() || nan; }  // Races are found in what was recorded.
};

// Bytes whose writers are to be recorded. Addresses change from run to run, but allocations come in the same order.
struct WatchedRange {
  uint64_t allocation = 0;  // Counts the run's allocations from 1.
  uint64_t offset = 0;
  uint32_t size = 4;
  std::optional<LaunchId> last_launch;  // Later ones are not watched.

  static Result<WatchedRange> parse(const std::string& text);  // ALLOCATION[+OFFSET][:SIZE]
};

}  // namespace cudarr
