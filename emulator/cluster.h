// The state of a running cluster: its blocks, their warps, and the groups into which a warp's lanes have diverged.
// A launch without clusters has clusters of one block.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "emulator/block_runner.h"
#include "emulator/decoded_program.h"
#include "emulator/local_memory.h"
#include "sass/semantics/control_operation.h"

namespace cudarr::emulator {

inline constexpr unsigned kBlockBarrierCount = 16, kMaxBlockWarps = 32;

using sass::kConvergenceBarrierCount;

struct Block;

// Converged lanes that are not executing now.
struct SuspendedGroup {
  LaneMask lanes;
  uint32_t pc = 0;  // The next instruction.
  Wait wait;        // kNone if the group is runnable.
  bool is_parked = false;
};

// A warp's part in the current phase of the cluster's barrier.
struct ClusterBarrierState {
  LaneMask arrived_lanes;
  LaneMask waiting_lanes;
  LaneMask released_lanes;  // They arrived in the previous phase, and have not waited since.
  LaneMask unknown_lanes;   // A stopped state does not show whether they have arrived. A wait implies that they have.
};

struct Warp {
  RegisterFile registers;
  Cluster* cluster = nullptr;
  Block* block = nullptr;
  unsigned index = 0;                           // In its block.
  std::array<sass::LaneRow, 3> thread_indexes;  // For each axis.

  LaneMask active;                   // The group that executes; empty if the scheduler must select one.
  uint32_t pc = 0;                   // Its next instruction.
  uint32_t current_instruction = 0;  // While a handler runs.
  LaneMask unknown_guard;            // Likewise: the active lanes whose guard is unknown.
  LaneMask live;                     // Neither exited nor lost. Parked lanes are live.
  LaneMask lost;
  std::vector<SuspendedGroup> groups;  // The other live lanes. The last runnable group runs next.

  // Each lane has its own copy of each convergence barrier, so that recursion can save and restore them.
  std::array<sass::LaneRow, kConvergenceBarrierCount> convergence_barriers = {};
  std::array<LaneMask, kConvergenceBarrierCount> unknown_convergence_barriers = {};
  LaneMask collective_lanes;                    // Between WARPSYNC.COLLECTIVE and ENDCOLLECTIVE.
  std::array<uint32_t, kLanes> collective_pcs;  // Where each of those continues.
  uint32_t yield_count = 0;                     // Since a group last began to wait at a convergence barrier.

  struct StrongLoad {
    uint32_t instruction_index = 0, address = 0, value_sum = 0;
    LaneMask lanes;

    bool operator==(const StrongLoad&) const = default;
  };
  std::array<StrongLoad, 8> strong_loads;  // The latest, by instruction index modulo 8, to detect polling.

  struct SavedWord {
    sass::KnownBits bits = {0, 0};
    UnknownReason reason = UnknownReason::kHardwareInput;
  };
  std::array<std::array<SavedWord, kLanes>, 2> resume_pcs;  // The low and high words of Rpc.

  // The result of the last BAR.RED, for B2R.
  uint32_t barrier_result = 0;
  UnknownReason barrier_result_reason = UnknownReason::kUninitialized;

  uint8_t doubtful_spaces = 0;  // get_space_bit() of each space whose loads a missing store may precede.
  LocalMemory local_memory;
  ClusterBarrierState cluster_barrier;
  uint64_t warpgroup_arrival_count = 0;  // The WARPGROUP.ARRIVE, HGMMA and similar instructions that it has issued.

  // Makes `lanes`, which are active, wait. They resume after the current instruction.
  void suspend(LaneMask lanes, const Wait& wait);
  // Makes the groups that wait for `kind` and `id` runnable.
  void wake(WaitKind kind, uint32_t id);
  // Lets other groups and warps run first. A handler must call it where a loop polls without waiting.
  void yield();
  // Orders this warp after the stores of all others, as a barrier does. `wake` calls it.
  void acquire();

  // Ends the history of `lanes`. `reason` is that of the unknown value, if one is the cause.
  [[gnu::noinline]] void lose(LaneMask lanes, LossCause cause, UnknownReason reason = UnknownReason::kNone);
  // Loses those of `lanes` in which one of `count` slots from `first` is unknown, and returns the others.
  LaneMask require_known(LaneMask lanes, sass::Slot first, unsigned count = 1,
                         LossCause cause = LossCause::kUnknownOperand);
  // Makes all that `instruction` writes unknown in `lanes`, and its uniform results in all lanes.
  [[gnu::noinline]] void set_results_unknown(const DecodedInstruction& instruction, LaneMask lanes,
                                             UnknownReason reason);
  // Records a fault of the current instruction. For any but a bad address, the warp never runs again.
  void raise_fault(FaultKind kind, LaneMask lanes, Space space = Space::kGlobal, const LaneAddresses& addresses = {});
  // Sends `lanes`, which are active, to `target` as a group of their own.
  void jump(LaneMask lanes, uint32_t target);
  void exit(LaneMask lanes);
  void park(LaneMask lanes);

  Dim3 get_thread_index(unsigned lane) const;
};

// A barrier of BAR. A warp has arrived once all its live lanes have.
struct BlockBarrier {
  std::array<LaneMask, kMaxBlockWarps> arrived_lanes = {};
  uint32_t arrived_warps = 0;        // A bit for each warp.
  uint32_t expected_warp_count = 0;  // 0 for all that are live.
  uint32_t arrival_count = 0;
  sass::BlockBarrierMode mode = sass::BlockBarrierMode::kWait;
  uint32_t true_count = 0, vote_count = 0;
  UnknownReason vote_reason = UnknownReason::kNone;
};

struct Block {
  Dim3 index;
  unsigned rank = 0;
  std::vector<Warp> warps;
  MemoryImage shared_memory;              // Its `reasons` are never empty unless its `bytes` are.
  uint32_t allocated_tensor_columns = 0;  // A bit for each 32 columns of tensor memory.
  std::array<BlockBarrier, kBlockBarrierCount> barriers;
  uint32_t used_barriers = 0;  // A bit for each barrier that a warp has arrived at.
  uint32_t live_warps = 0;     // A bit for each warp that has live lanes.

  void wake(WaitKind kind, uint32_t id);  // In each warp.
};

struct Cluster {
  const DecodedProgram& program;
  Launch launch;  // With bank 0, the windows and the stack filled in.
  GlobalMemory& memory;
  RunOptions options;
  std::vector<Block> blocks;  // By rank.
  RunResult result;
  WarpEvent* event = nullptr;  // Of the current instruction, if there is an observer.

  // The scheduler.
  bool is_interrupted = false;  // A handler has ended the quantum or the run.
  std::vector<Warp*> warps;     // Of all blocks.
  size_t current_warp = 0;
  uint32_t remaining_quantum = 0;
  uint32_t timeout_count = 0;  // Of waits with `has_timeout`, since a wait last ended otherwise.
  uint64_t poll_count = 0;     // Since a warp last ended its turn without yielding.
  // A given state or a driver routine may have set a register that no instruction writes, as an observer always may.
  bool has_external_writes = false;

  uint8_t missing_store_spaces = 0;  // get_space_bit() of each space that a missing store may have changed.

  // Pages of `memory` by address / kPageBytes, direct-mapped.
  struct CachedPage {
    uint64_t page_index = UINT64_MAX;
    Page* page = nullptr;
  };
  std::array<CachedPage, 1024> page_cache;
  uint64_t memory_generation = 0;
  std::map<uint64_t, Page> constant_pages;  // Constant banks at their generic addresses, where `memory` lacks them.

  Page& get_page(uint64_t address) {
    const CachedPage& cached = page_cache[address / kPageBytes % page_cache.size()];
    return cached.page_index == address / kPageBytes ? *cached.page : load_page(address);
  }
  [[gnu::noinline]] Page& load_page(uint64_t address);
  void end_run(RunStatus status);
  // Records that a store to `spaces` by `warp` may have been left out.
  void add_missing_stores(Warp& warp, uint8_t spaces);
};

// Releases the waits that no longer need the lanes of `warp` that have just exited or been lost.
void release_barriers(Warp& warp);
// Completes the phase of the cluster's barrier if every lane that has not exited has arrived.
void release_cluster_barrier(Cluster& cluster);

}  // namespace cudarr::emulator
