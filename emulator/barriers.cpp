#include "emulator/barriers.h"

#include <algorithm>
#include <bit>

#include "emulator/constant_banks.h"
#include "emulator/convergence.h"

namespace cudarr::emulator {
namespace {

using sass::BlockBarrierMode;

void complete_barrier(Block& block, unsigned barrier_index) {
  BlockBarrier& barrier = block.barriers[barrier_index];
  uint32_t result = barrier.true_count;
  if (barrier.mode == BlockBarrierMode::kAll) result = barrier.true_count == barrier.vote_count ? 1 : 0;
  if (barrier.mode == BlockBarrierMode::kAny) result = barrier.true_count != 0 ? 1 : 0;
  const bool is_reduction = barrier.vote_count != 0;
  if (is_reduction && std::ranges::any_of(block.warps, [](const Warp& warp) { return !warp.lost.empty(); }))
    barrier.vote_reason = UnknownReason::kLostLane;
  for (const unsigned warp_index : LaneMask{barrier.arrived_warps}) {
    Warp& warp = block.warps[warp_index];
    if (is_reduction) {
      warp.barrier_result = result;
      warp.barrier_result_reason = barrier.vote_reason;
    }
    warp.wake(WaitKind::kBlockBarrier, barrier_index);
  }
  barrier = {.arrived_lanes = barrier.arrived_lanes};
}

// Counts `warp` if all its live lanes have arrived, and completes the barrier if that was the last arrival.
void update_barrier(Warp& warp, unsigned barrier_index) {
  Block& block = *warp.block;
  BlockBarrier& barrier = block.barriers[barrier_index];
  LaneMask& arrived_lanes = barrier.arrived_lanes[warp.index];
  if (!arrived_lanes.empty() && (warp.live & ~arrived_lanes).empty()) {
    arrived_lanes = {};
    barrier.arrived_warps |= 1U << warp.index;
    ++barrier.arrival_count;
  }
  if (barrier.arrival_count == 0) return;
  // With a thread count, the hardware waits even for warps that have exited. If the count is that of the block, a warp
  // that was lost would have had to arrive.
  uint32_t lost_warp_count = 0;
  if (barrier.expected_warp_count == block.warps.size())
    for (const unsigned index :
         ~LaneMask{block.live_warps | barrier.arrived_warps} & LaneMask::first(block.warps.size()))
      lost_warp_count += block.warps[index].lost.empty() ? 0 : 1;
  if (barrier.expected_warp_count == 0 ? (block.live_warps & ~barrier.arrived_warps) == 0
                                       : barrier.arrival_count + lost_warp_count >= barrier.expected_warp_count)
    complete_barrier(block, barrier_index);
}

}  // namespace

void execute_block_barrier(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const sass::Source &number = operation.sources[0], &count = operation.sources[1];
  lanes = warp.require_known(warp.require_known(lanes, number.slot), count.slot);
  if (lanes.empty()) return;
  const RegisterFile& registers = warp.registers;
  const unsigned barrier_index = number.read_word(registers, lanes.lowest()) % kBlockBarrierCount;
  // One register holds both operands, with the count in its upper half.
  const unsigned shift = !count.is_immediate() && count.slot == number.slot ? 16 : 0;
  const uint32_t thread_count = count.read_word(registers, lanes.lowest()) >> shift & 0xfff;
  if (thread_count % kLanes != 0) return warp.raise_fault(FaultKind::kIllegalInstruction, lanes);

  BlockBarrier& barrier = warp.block->barriers[barrier_index];
  const BlockBarrierMode mode = operation.get_attributes<sass::ControlAttributes>().barrier_mode;
  barrier.expected_warp_count = thread_count / kLanes;
  barrier.arrived_lanes[warp.index] |= lanes;
  if (mode >= BlockBarrierMode::kCount) {
    const sass::PredicateSource& vote = operation.predicate_sources[1];
    barrier.mode = mode;
    barrier.vote_count += lanes.count();
    barrier.true_count += (vote.read(registers) & lanes).count();
    if (const LaneMask unknown = registers.unknown[vote.slot] & lanes; !unknown.empty())
      barrier.vote_reason = registers.reasons[vote.slot][unknown.lowest()];
  }
  if (mode != BlockBarrierMode::kArrive) warp.suspend(lanes, {WaitKind::kBlockBarrier, barrier_index});
  warp.block->used_barriers |= 1U << barrier_index;
  update_barrier(warp, barrier_index);
}

void read_barrier_result(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  if (warp.barrier_result_reason != UnknownReason::kNone)
    return warp.set_results_unknown(instruction, lanes, warp.barrier_result_reason);
  const sass::Operation& operation = instruction.operation;
  warp.registers.fill_row(operation.destinations[0].slot, warp.barrier_result, lanes);
  warp.registers.write_predicate(operation.predicate_destinations[0], warp.barrier_result != 0 ? lanes : LaneMask(),
                                 lanes);
}

void release_barriers(Warp& warp) {
  if (warp.live.empty()) warp.block->live_warps &= ~(1U << warp.index);
  release_converged_lanes(warp);
  release_cluster_barrier(*warp.cluster);
  for (const unsigned barrier_index : LaneMask{warp.block->used_barriers}) update_barrier(warp, barrier_index);
}

}  // namespace cudarr::emulator
