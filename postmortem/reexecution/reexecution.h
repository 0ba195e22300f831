// Computes the history of a stopped block, and checks it against the stopped state.
//
// The block runs from its entry on the memory of the snapshot, and each lane stops at the first visit of its stop PC
// at which its registers equal the hardware's. That memory is not always what the block read, so the run is repeated
// until it is consistent:
// - Bytes that the block loaded and later stored are unknown, as are the results of atomic and volatile accesses.
// - The loads of a lane that contradicts the hardware are unknown.
// - Unknown results that the stopped registers and the stored bytes imply are recovered, and used in the next run.
// A warp for which no such history exists, or more than one, gets only the steps that its registers imply.
#pragma once

#include "postmortem/reexecution/block_run.h"

namespace cudarr::reexecution {

struct BlockOutcome {
  // The stopped warps that have no history from their entry, by cause.
  unsigned timed_out_warp_count = 0;
  unsigned unknown_path_warp_count =
      0;  // A branch depends on an unknown value, or several visits of the stop PC match.
  unsigned contradicted_warp_count = 0;
  std::optional<InstructionIndex> unsupported_instruction;  // The first that ended a lane.

  unsigned shortened_warp_count = 0;
  std::vector<std::pair<unsigned, InstructionIndex>> faults;  // In the histories from the entry: warp and instruction.
};

// Sets `steps` and `from_entry` of the warps of `block`, whose code must be decoded.
Result<BlockOutcome> reexecute_block(KernelModel& model, CapturedBlock& block, TimeBudget& budget);

}  // namespace cudarr::reexecution
