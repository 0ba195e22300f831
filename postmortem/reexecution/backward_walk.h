// Infers from the stopped registers alone which instructions a warp executed last.
#pragma once

#include "postmortem/reexecution/block_run.h"

namespace cudarr::reexecution {

// Walks back from the stop PC of the active lanes. Where paths join, it continues only if the registers rule out all
// but one. `reported` is an instruction that the warp is known to have executed, such as the one that faulted.
PathSuffix infer_path_suffix(KernelModel& model, unsigned warp, const StoppedWarp& stopped,
                             std::optional<InstructionIndex> reported);

}  // namespace cudarr::reexecution
