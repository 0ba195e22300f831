#include "emulator/async_handlers.h"

#include <atomic>

namespace cudarr::emulator {
namespace {

void execute_cluster_barrier(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  ClusterBarrierState& state = warp.cluster_barrier;
  const bool waits = instruction.operation.get_attributes<sass::ClusterBarrier>().waits;
  const LaneMask arriving = waits ? lanes & state.unknown_lanes : lanes;
  state.unknown_lanes &= ~lanes;
  state.arrived_lanes |= arriving;
  state.released_lanes &= ~arriving;
  if (!arriving.empty()) release_cluster_barrier(*warp.cluster);
  if (!waits) return;
  const LaneMask waiting = lanes & ~state.released_lanes;
  state.released_lanes &= ~lanes;
  state.waiting_lanes |= waiting;
  if (waiting != lanes) warp.acquire();
  if (!waiting.empty()) warp.suspend(waiting, {.kind = WaitKind::kClusterBarrier});
}

// The pool of registers is not modelled, so an allocation succeeds at once.
void execute_register_limit(Warp& warp, const DecodedInstruction& instruction, LaneMask) {
  const sass::Operation& operation = instruction.operation;
  const unsigned register_count = operation.get_attributes<sass::RegisterLimit>().register_count;
  for (unsigned slot = register_count; slot < warp.cluster->program.register_count; ++slot)
    warp.registers.set_unknown(slot, LaneMask::all(), UnknownReason::kUninitialized);
  warp.registers.write_predicate(operation.predicate_destinations[0], LaneMask::all(), LaneMask::all());
}

// The clusters of a grid may run on other threads.
void execute_memory_fence(Warp&, const DecodedInstruction&, LaneMask) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace

void release_cluster_barrier(Cluster& cluster) {
  bool has_arrivals = false;
  for (const Block& block : cluster.blocks) {
    for (const Warp& warp : block.warps) {
      if (!((warp.live | warp.lost) & ~warp.cluster_barrier.arrived_lanes).empty()) return;
      has_arrivals = has_arrivals || !warp.cluster_barrier.arrived_lanes.empty();
    }
  }
  if (!has_arrivals) return;
  for (Block& block : cluster.blocks) {
    for (Warp& warp : block.warps)
      warp.cluster_barrier = {.released_lanes =
                                  warp.cluster_barrier.arrived_lanes & ~warp.cluster_barrier.waiting_lanes};
    block.wake(WaitKind::kClusterBarrier, 0);
  }
}

void bind_sync_handlers(DecodedInstruction& instruction) {
  const auto bind = [&]<class Attributes>(Attributes, Handler handler) {
    if (instruction.operation.find_attributes<Attributes>() != nullptr) instruction.handler = handler;
  };
  bind(sass::LaneCopy{}, execute_lane_copy);
  bind(sass::BarrierUpdate{}, execute_barrier_update);
  bind(sass::BarrierTest{}, execute_barrier_test);
  bind(sass::BarrierExchange{}, execute_barrier_exchange);
  bind(sass::BulkCopy{}, execute_bulk_copy);
  bind(sass::TensorCopy{}, execute_tensor_copy);
  bind(sass::RemoteStore{}, execute_remote_store);
  bind(sass::SharedFill{}, execute_shared_fill);
  bind(sass::ClusterCancellation{}, execute_cluster_cancellation);
  bind(sass::ClusterBarrier{}, execute_cluster_barrier);
  bind(sass::RegisterLimit{}, execute_register_limit);
  bind(sass::MemoryFence{}, execute_memory_fence);
}

}  // namespace cudarr::emulator
