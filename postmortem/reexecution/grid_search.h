// Finds the block that made an invalid access, when its warp has exited and only the instruction is known.
#pragma once

#include "postmortem/reexecution/block_run.h"

namespace cudarr::reexecution {

// A copy of `code` in which each instruction that cannot affect the address of `access`, or whether it runs, is a NOP.
Code slice_code(const KernelModel& model, InstructionIndex access);

// The lowest block of the grid in which `access` faults on the memory of the snapshot.
Result<std::optional<Dim3>> search_grid(const KernelModel& model, const KernelImage& kernel, InstructionIndex access,
                                        TimeBudget& budget);

}  // namespace cudarr::reexecution
