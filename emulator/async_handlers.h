// The handlers of Family::kSync, and what they share. An asynchronous copy completes when it is issued, which is one of
// the orders that the hardware allows.
#pragma once

#include <cstdint>

#include "emulator/memory_access.h"
#include "emulator/memory_barrier.h"
#include "sass/semantics/async.h"

namespace cudarr::emulator {

// mbarriers: memory_barrier_handlers.cpp.
void execute_barrier_update(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_barrier_test(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_barrier_exchange(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);

// Applies `change` for `lane` to the mbarrier at the cluster-wide shared `address`, and wakes the lanes that wait for
// it. Any `reason` but kNone means that the change is unknown, and makes the word unknown.
void signal_memory_barrier(Warp& warp, unsigned lane, uint32_t address, const MemoryBarrierChange& change,
                           UnknownReason reason = UnknownReason::kNone);

// Copies without a tensor map: bulk_copies.cpp.
void execute_lane_copy(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_bulk_copy(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_remote_store(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_shared_fill(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_cluster_cancellation(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);

// Copies through a tensor map: tensor_copies.cpp.
void execute_tensor_copy(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);

}  // namespace cudarr::emulator
