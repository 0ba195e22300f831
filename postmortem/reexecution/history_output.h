// Turns a re-executed history into the chunks of a trace.
#pragma once

#include "postmortem/reexecution/block_run.h"

namespace cudarr::reexecution {

// Adds to a suffix the patches that give the registers before its first step: those of `stopped` that it does not
// write in `lanes`, and those of `inferred`.
void add_initial_registers(const Code& code, StepChunk& history, const StoppedWarp& stopped, const Registers& inferred,
                           LaneMask lanes);

// Moves the history of `run` to `warp.steps`. The history of `unverified_lanes` does not end at their stopped state,
// so it ends at their last step with the other lanes, after which their registers are unknown.
void write_history(const Code& code, WarpRun& run, LaneMask unverified_lanes, CapturedWarp& warp);

}  // namespace cudarr::reexecution
