// Chooses the blocks of a snapshot that a trace should hold, and reads their state and code.
#pragma once

#include <deque>

#include "postmortem/captured_block.h"
#include "postmortem/stop_search.h"
#include "sass/decode/disassembler.h"

namespace cudarr {

// The code of one launch.
struct CapturedKernel {
  std::optional<GridInfo> grid;  // Absent if the launch had ended.
  std::string symbol;
  KernelImage image;
};

// An exception whose warp had exited.
struct OrphanException {
  WarpSlot slot;  // Of the SM that holds it.
  Exception exception;
  const CapturedKernel* kernel = nullptr;  // Null if no module has the instruction.
};

struct CapturedStop {
  std::deque<CapturedKernel> kernels;  // The other members point into this.
  std::vector<CapturedBlock> blocks;   // The faulting block, or the lowest few that are running.
  std::optional<OrphanException> orphan;
  bool is_fault = false;
  uint32_t other_warp_count = 0;  // In other blocks: those that faulted if `is_fault`, and otherwise all.
  std::vector<Loss> losses;
};

// `disassemble` is empty if there is no disassembler. The result has no blocks and no orphan if the GPU was idle.
Result<CapturedStop> read_stop(const Snapshot& snapshot, const Disassembler::DisassembleFunction& disassemble);

// The block `index` of `kernel.grid`. `states` are its warps that had not exited. `running` is the kind of exception
// for those that have not faulted.
Result<CapturedBlock> read_block(const Snapshot& snapshot, const CapturedKernel& kernel, Dim3 index,
                                 std::span<const WarpState> states, std::optional<FaultKind> running = std::nullopt);

}  // namespace cudarr
