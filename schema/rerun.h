// The purpose of a run that `record --follow` added to a trace.
//
// Addresses differ between runs, but launches and allocations have the same order, so a purpose refers to those.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "common/ids.h"

namespace cudarr {

// The rerun records this warp from its entry.
struct WarpRerun {
  LaunchId launch;
  Dim3 block;
  uint32_t warp = 0;  // The index in its block.

  bool operator==(const WarpRerun&) const = default;
};

// Identifies an allocation in every run of a program. Exactly one of `name`, `number` and `ordinal` is set.
struct AllocationKey {
  std::string name;                // Of a __device__ variable.
  std::optional<uint64_t> number;  // Among all allocations of the run, including those that the log dropped.
  uint64_t ordinal = 0;            // From 1, among the allocations of the same kind and `size`.
  uint64_t size = 0;               // Set only with `ordinal`.

  bool operator==(const AllocationKey&) const = default;
};

// The rerun records the warp that last wrote an address before launch `reader` began.
struct MemoryRerun {
  AllocationKey allocation;
  uint64_t offset = 0;
  LaunchId reader;
  bool during_reader = false;  // Writes of launch `reader` count too.

  bool operator==(const MemoryRerun&) const = default;
};

struct RedactedRerun {
  bool operator==(const RedactedRerun&) const = default;
};

using RerunPurpose = std::variant<RedactedRerun, WarpRerun, MemoryRerun>;

// cudarr 0.1.0 recognizes a rerun only by its selection, such as "--follow (warp 0 of block (0,0,0) in launch 1)".
// That text is part of the file format, so it must not be reworded.
std::string format_rerun_selection(const RerunPurpose& purpose);

// Returns nullopt if `selection` is not that of a rerun, and RedactedRerun if its purpose cannot be parsed.
std::optional<RerunPurpose> parse_rerun_selection(std::string_view selection);

}  // namespace cudarr
