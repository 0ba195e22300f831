// Runs one block, with the other blocks of its cluster, deterministically on the calling thread.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/result.h"
#include "emulator/global_memory.h"
#include "emulator/launch.h"
#include "emulator/observer.h"
#include "emulator/program.h"
#include "emulator/run_result.h"

namespace cudarr::emulator {

enum class FaultPolicy : uint8_t {
  kStop,      // The first fault, assert or trap ends the run.
  kContinue,  // A faulting store is dropped and a faulting load is unknown. An assert or a trap parks its whole warp.
};

struct RunOptions {
  uint64_t max_step_count = 1'000'000'000;  // Warp instructions of one cluster.
  uint32_t quantum = 4096;                  // Instructions after which the next warp runs, if this one does not wait.
  FaultPolicy fault_policy = FaultPolicy::kStop;
  // If set, an unknown address does not end its lane: a load is unknown, and a store is dropped.
  bool continues_after_unknown_address = false;
  // A lost lane, or a store to an unknown address, might have changed any byte of its space, so the loads that it could
  // precede are unknown. If set, global loads are not: the caller must then check the results by other means.
  bool ignores_missing_global_stores = false;
  Observer* observer = nullptr;
};

// The state of a stopped warp. Its convergence barriers are unknown.
struct WarpState {
  LaneMask live_lanes;  // The others have exited.
  std::array<InstructionIndex, kLanes> next_instructions = {};
  RegisterFile registers;
  std::array<MemoryImage, kLanes> local_memory;  // Each ends where Launch::stack_range ends; the rest is unknown.
};

struct BlockState {
  std::vector<WarpState> warps;  // By warp index; those beyond the end have exited.
  MemoryImage shared_memory;     // From offset 0; the rest is unknown.
};

struct Cluster;

class BlockRunner {
 public:
  // `program` and `memory` must outlive the runner. Fails if a size in `launch` is out of range, or if the program's
  // architecture has no Target.
  static Result<BlockRunner> create(const Program& program, const Launch& launch, GlobalMemory& memory,
                                    const RunOptions& options = {});
  BlockRunner(BlockRunner&&) noexcept;
  BlockRunner& operator=(BlockRunner&&) noexcept;
  ~BlockRunner();

  // Puts the cluster that contains `block_index` at the kernel's entry. This allocates nothing, so one runner can
  // search a grid.
  void start(Dim3 block_index);
  // Puts that cluster in `states`, which are in order of rank. The lanes of a block without a state are lost.
  void start(Dim3 block_index, std::span<const BlockState* const> states);

  // Executes at most `max_step_count` warp instructions. The result does not depend on how a run is sliced.
  RunStatus run(uint64_t max_step_count = UINT64_MAX);
  const RunResult& get_result() const;
  // After a run that has ended, lets the lanes that wait at a block barrier continue. A GPU does that too, as far as
  // their next memory access (BAR.DEFER_BLOCKING).
  void release_block_barriers();

  // These may also be called by an observer.
  unsigned get_block_rank(Dim3 block_index) const;
  const RegisterFile& get_registers(unsigned block_rank, unsigned warp_index) const;
  MemoryImage read_shared_memory(unsigned block_rank, AddressRange range) const;
  MemoryImage read_local_memory(unsigned block_rank, unsigned warp_index, unsigned lane, AddressRange range) const;
  const Launch& get_launch() const;  // With bank 0, the windows and the stack filled in.
  bool is_polling() const;  // Whether the warps have lately only been reading unchanged values from global memory.

 private:
  explicit BlockRunner(std::unique_ptr<Cluster> cluster);
  std::unique_ptr<Cluster> cluster_;
};

}  // namespace cudarr::emulator
