// Turns the losses that have no position in the host log into gaps, so that readers only consult gaps.
#pragma once

#include <span>

#include "schema/host.h"
#include "schema/steps.h"

namespace cudarr {

struct GapEvidence {
  std::span<const Loss> losses;
  std::span<const Kernel> kernels;
  std::span<const Warp> warps;
  bool is_truncated = false;
};

// Adds a gap wherever one cannot be ruled out. The ids in `events` must be valid.
void infer_gaps(std::span<HostEvent> events, const GapEvidence& evidence);

}  // namespace cudarr
