// The static analysis that precedes planning, and decides whether the inline engine supports a kernel.
#pragma once

#include <vector>

#include "common/result.h"
#include "cubin/module.h"
#include "sass/analysis/liveness.h"

namespace cudarr {

struct KernelAnalysis {
  // For each instruction.
  std::vector<bool> starts_block;
  std::vector<bool> entered_indirectly;  // By the launch, a return, or a call through a register.
  std::vector<uint32_t>
      atomic_prefix_length;         // How many instructions from here must run with nothing added among them.
  std::vector<uint32_t> frequency;  // An estimate of its relative execution count.

  std::vector<Register> scratch_candidates;  // General registers, in order.
  RegisterSet written_asynchronously;        // Written by asynchronous instructions.
};

// After such an instruction other lanes may run, or registers may be deallocated.
bool ends_segment(const Instruction& instruction);

bool begins_collective(const Instruction& instruction);

Result<KernelAnalysis> analyze_kernel(const KernelImage& kernel);

}  // namespace cudarr
