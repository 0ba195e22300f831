// Groups the threads that faulted in the same way at the same source location.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "analysis/fault.h"

namespace cudarr {

struct FaultGroup {
  const Fault* first_fault = nullptr;
  size_t thread_count = 0;             // Excludes faults whose thread is unknown.
  size_t first_warp_thread_count = 0;  // Those of `thread_count` that are in the warp of `first_fault`.
  std::set<WarpId> warps;
};

// The groups point into `faults`, and are in the order of their first faults. Without line information, the instruction
// stands for the source location.
std::vector<FaultGroup> group_faults(std::span<const Fault> faults);

}  // namespace cudarr
