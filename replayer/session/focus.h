// The recorded threads by the coordinates that CUDA gives them.
#pragma once

#include "replayer/cursor.h"

namespace cudarr {

// The recorded warps of one launch. cuda-gdb calls this a kernel, and numbers them from 0.
using Grid = std::span<const WarpId>;

std::vector<Grid> list_recorded_grids(const Trace& trace);
size_t get_grid_index(const Trace& trace, WarpId warp);

// The lanes that run the cursor's step or, at the end, that the GPU was to run next.
Result<LaneMask> get_active_lanes(const Cursor& cursor);

// An omitted coordinate keeps its current value if that was recorded, and otherwise takes the first recorded value.
struct FocusCoordinates {
  std::optional<uint64_t> grid, launch;
  std::optional<Dim3> block, thread;
  std::optional<uint64_t> warp, lane;
};

struct Thread {
  WarpId warp;
  unsigned lane = 0;
};

// The error says what was recorded, and how to record what was asked for.
Result<Thread> find_thread(const Trace& trace, Thread current, const FocusCoordinates& requested);

}  // namespace cudarr
