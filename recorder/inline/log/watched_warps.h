// The warps that wrote a watched range last. After each such write, a warp copies its ring to a page of the pool.
#pragma once

#include <deque>
#include <map>

#include "recorder/inline/log/log_reader.h"
#include "recorder/inline/log/pool.h"
#include "recorder/state/output.h"

namespace cudarr {

class WatchedWarps {
 public:
  // See StreamedWarps::register_launches.
  void register_launches(const LoadedKernel& kernel, const TracedCopy& copy, Pool& pool,
                         const std::vector<Launch>& launches);
  Pool::Reader make_reader();
  void remove_snapshots(const Warp& warp);  // The stop has its steps.

  Result<> write(Output& output);

 private:
  struct Expected {
    const LoadedKernel* kernel = nullptr;
    const TracedCopy* copy = nullptr;
    bool has_multiple_nodes =
        false;  // A graph has several nodes of the kernel, and a page does not identify which one wrote it.
  };
  struct Snapshot {
    const Expected* expected = nullptr;
    uint32_t grid = 0;
    Warp warp;
    Bytes page;
  };

  std::map<uint32_t, Expected> expected_;  // By copy.
  std::deque<Snapshot> snapshots_;         // The latest of each warp, oldest first.
  uint64_t dropped_count_ = 0;
};

}  // namespace cudarr
