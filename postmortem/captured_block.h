// A block of a stopped GPU, in the terms of a trace.
#pragma once

#include <optional>
#include <vector>

#include "postmortem/snapshot.h"

namespace cudarr {

// It goes into the trace if it has `stopped` or `steps`. The ids in `warp` and `stopped` are set then.
struct CapturedWarp {
  Warp warp;
  std::optional<WarpState> state;      // Absent if the warp had exited.
  std::optional<StoppedWarp> stopped;  // For a warp that had exited, only if it owns an exception.
  std::vector<StepChunk> steps;        // They end with the registers at the stop.
};

struct CapturedBlock {
  GridInfo grid;
  Dim3 index;
  const KernelImage* kernel = nullptr;  // Its instructions have no text if nvdisasm was not found or failed.
  std::vector<CapturedWarp> warps;      // Every warp of the block, by Warp::index.
  std::optional<uint32_t> stack_top;    // The initial stack pointer, if a faulting lane implies it.
};

}  // namespace cudarr
