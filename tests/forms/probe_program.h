// The sm_90 machine code that runs a probe's trials on the GPU, one trial in each block of 32 threads.
#pragma once

#include <array>
#include <vector>

#include "tests/forms/probe.h"

namespace cudarr::test {

// The parameter of the kernel in probe_template.cu. The first three are device addresses.
struct ProbeParameters {
  uint64_t operands = 0;  // kPoolSize LaneOperands.
  uint64_t results = 0;   // 32 words for each trial and output. A predicate's words hold all predicates of its kind.
  uint64_t cells = 0;     // kCellBytes for each lane of each trial.
  uint32_t probe_index = 0;
  std::array<uint32_t, 5> padding = {};
  std::array<uint32_t, kConstantWordCount> constants = {};
};

// Returns a kernel that runs the probe at ProbeParameters::probe_index.
std::vector<sm90::Word> assemble_probes(std::span<const Probe> probes);

// Converts what the program stored for one trial.
TrialResult pack_trial_result(const Probe& probe, const uint32_t* stored_words);

}  // namespace cudarr::test
