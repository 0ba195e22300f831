// Runs a block that had not finished forwards from its stopped state, to find what keeps each thread from finishing.
//
// The run ends when the block exits, when no instruction gives a new result any more, or at a step limit. Other blocks
// do not run. Where a branch depends on an unknown value, the lane takes the shortest path back to its stop PC.
#pragma once

#include "postmortem/reexecution/block_run.h"

namespace cudarr::reexecution {

// Sets StoppedWarp::forecasts in `block`, whose code must be decoded. The first steps run even if `budget` is spent.
void add_forecasts(const KernelModel& model, CapturedBlock& block, TimeBudget& budget);

}  // namespace cudarr::reexecution
