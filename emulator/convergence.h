// Divergence and reconvergence in a warp.
//
// Diverged lanes form groups, of which one executes. The warp changes groups only at a branch, a wait or a yield, as
// the hardware does, because the groups share the uniform registers. Groups merge only when they end a wait together.
//
// A convergence barrier is not a promise: the hardware lets the waiting lanes go when the missing ones yield, which is
// how a lane that holds a spinlock gets past the others. Here they go once the others have yielded repeatedly, or when
// nothing else can run.
#pragma once

#include "emulator/cluster.h"

namespace cudarr::emulator {

// Makes the last runnable group active. Returns false if there is none.
bool select_group(Warp& warp);

// Makes the groups in `lanes` runnable, and merges those that continue at the same instruction.
void resume_lanes(Warp& warp, LaneMask lanes);

// Ends each wait at BSYNC or WARPSYNC whose members have all arrived or exited.
void release_converged_lanes(Warp& warp);

// Lets the innermost group that waits at a BSYNC go on without the missing lanes, unless one of those is parked.
// Returns false if there is no such group.
bool abandon_convergence(Warp& warp);

void yield_to_other_groups(Warp& warp);

// Removes `lanes` from convergence barrier `barrier_index`, as BREAK does.
void leave_convergence_barrier(Warp& warp, unsigned barrier_index, LaneMask lanes);

// Calls `visit(subset, value)` for each subset of `lanes` in which `get_value(lane)` is the same. `get_value` is called
// for all lanes.

void for_each_distinct_value(LaneMask lanes, const auto& get_value, const auto& visit) {
  while (!lanes.empty()) {
    const auto value = get_value(lanes.lowest());
    LaneMask subset;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      subset.bits |= -static_cast<uint32_t>(get_value(lane) == value) & sass::kLaneBits[lane];
    subset &= lanes;
    lanes &= ~subset;
    visit(subset, value);
  }
}

inline constexpr uint32_t kCollectiveWaitId = 1;  // The id of a WaitKind::kWarpSync for WARPSYNC.COLLECTIVE.

}  // namespace cudarr::emulator
