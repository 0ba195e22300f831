// Chooses the steps to retain of a history that is too long to retain in full.
#pragma once

#include "postmortem/reexecution/block_run.h"

namespace cudarr::reexecution {

// For each warp of `run`: its first steps, its last ones, and between them those that its exception depends on.
std::vector<StepSelection> select_steps(const Code& code, const CapturedBlock& block, const BlockRun& run);

}  // namespace cudarr::reexecution
