// Finds the blocks of a stopped GPU that a trace should record.
#pragma once

#include <functional>
#include <vector>

#include "postmortem/snapshot.h"

namespace cudarr {

struct StopSite {
  std::vector<std::vector<WarpState>> blocks;  // The warps of each that have not exited.
  std::optional<SmException> orphan;           // Set if no warp owns an exception.
  uint32_t other_warp_count = 0;               // Faulted, or still running, in other blocks.

  bool empty() const { return blocks.empty() && !orphan; }
};

// The lowest block with a warp that has faulted or trapped. A warp for which `is_paused` holds is at a breakpoint.
Result<StopSite> find_fault(const Snapshot& snapshot, const std::function<bool(const WarpState&)>& is_paused);

// The same after stepping, which leaves warps marked as broken. `faulted_warp` faulted or trapped while it was stepped.
Result<StopSite> find_stepped_fault(const Snapshot& snapshot, const std::optional<WarpState>& faulted_warp);

// The lowest few blocks that are running.
Result<StopSite> find_running(const Snapshot& snapshot);

Result<std::vector<WarpState>> read_all_warps(const Snapshot& snapshot);

}  // namespace cudarr
