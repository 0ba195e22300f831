#include "replayer/session/focus.h"

#include <algorithm>

#include "common/text.h"

namespace cudarr {
namespace {

bool is_inside_extent(Dim3 coordinates, Dim3 size) {
  return coordinates.x < size.x && coordinates.y < size.y && coordinates.z < size.z;
}

Result<Grid> find_grid(const Trace& trace, WarpId current, const FocusCoordinates& requested) {
  const std::vector<Grid> grids = list_recorded_grids(trace);
  if (requested.grid && *requested.grid >= grids.size())
    return fail("There is no kernel {}. \"info cuda kernels\" lists those that were recorded.", *requested.grid);
  const Grid& requested_grid = grids[requested.grid.value_or(get_grid_index(trace, current))];
  if (!requested.launch) return requested_grid;
  const Grid* found = nullptr;
  for (const Grid& grid : grids) {
    const Warp& warp = trace.warp(grid.front());
    if (warp.launch == LaunchId(*requested.launch) && (found == nullptr || warp.run == trace.warp(current).run))
      found = &grid;
  }
  if (found == nullptr)
    return fail(
        "Launch {0} was not recorded. \"info cuda kernels\" lists those that were; to record it: "
        "cudarr record --launch {0}",
        *requested.launch);
  if (requested.grid && found != &requested_grid)
    return fail("Kernel {} is not launch {}.", *requested.grid, *requested.launch);
  return *found;
}

Result<std::vector<WarpId>> find_block(const Trace& trace, Grid grid, Dim3 current, std::optional<Dim3> requested) {
  const Warp& first = trace.warp(grid.front());
  if (requested && !is_inside_extent(*requested, first.grid_size))
    return fail("Block {} lies outside the grid, whose size is {}.", to_string(*requested), to_string(first.grid_size));
  for (const Dim3 block : {requested.value_or(current), requested.value_or(first.block)}) {
    std::vector<WarpId> warps(grid.begin(), grid.end());
    std::erase_if(warps, [&](WarpId warp) { return trace.warp(warp).block != block; });
    if (!warps.empty()) return warps;
  }
  return fail(
      "Block {} was not recorded. \"info cuda blocks\" lists those that were; to record it: "
      "cudarr record {}--block {}",
      to_string(*requested), first.launch ? format_text("--launch {} ", first.launch->value) : "",
      first.grid_size.to_linear_index(*requested));
}

}  // namespace

std::vector<Grid> list_recorded_grids(const Trace& trace) {
  std::vector<Grid> grids;
  for (Grid remaining = trace.get_ordered_warps(); !remaining.empty();
       remaining = remaining.subspan(grids.back().size()))
    grids.push_back(trace.get_launch_warps(remaining.front()));
  return grids;
}

size_t get_grid_index(const Trace& trace, WarpId warp) {
  const std::vector<Grid> grids = list_recorded_grids(trace);
  return std::ranges::find(grids, trace.get_launch_warps(warp).data(), &Grid::data) - grids.begin();
}

Result<LaneMask> get_active_lanes(const Cursor& cursor) {
  if (!cursor.at_end()) return cursor.step().active;
  CUDARR_TRY(stopped, cursor.trace().find_stopped_warp(cursor.position().warp));
  return stopped != nullptr ? stopped->active : LaneMask{};
}

Result<Thread> find_thread(const Trace& trace, Thread current, const FocusCoordinates& requested) {
  const Warp& current_warp = trace.warp(current.warp);
  CUDARR_TRY(grid, find_grid(trace, current.warp, requested));
  CUDARR_TRY(warps, find_block(trace, grid, current_warp.block, requested.block));
  const Warp& first = trace.warp(warps.front());

  std::optional<uint64_t> index = requested.warp, lane = requested.lane;
  if (requested.thread) {
    if (index || lane) return fail("Name a thread, or a warp and a lane, but not both.");
    if (!is_inside_extent(*requested.thread, first.block_size))
      return fail("Thread {} lies outside the block, whose size is {}.", to_string(*requested.thread),
                  to_string(first.block_size));
    index = first.block_size.to_linear_index(*requested.thread) / kLanes;
    lane = first.block_size.to_linear_index(*requested.thread) % kLanes;
  }
  const uint64_t warps_per_block = (first.block_size.volume() + kLanes - 1) / kLanes;
  if (index && *index >= warps_per_block) return fail("There is no warp {}: a block has {}.", *index, warps_per_block);
  auto warp =
      std::ranges::find(warps, index.value_or(current_warp.index), [&](WarpId id) { return trace.warp(id).index; });
  if (warp == warps.end() && index)
    return fail(
        "Warp {} of block {} was not recorded, or had exited before the GPU stopped. \"info cuda warps\" lists "
        "those that were.",
        *index, to_string(first.block));
  if (warp == warps.end()) warp = warps.begin();

  const LaneMask lanes = trace.warp(*warp).lanes();
  if (lane && *lane >= lanes.count()) return fail("There is no lane {}: this warp has {}.", *lane, lanes.count());
  return Thread{*warp, static_cast<unsigned>(lane.value_or(lanes.has(current.lane) ? current.lane : 0))};
}

}  // namespace cudarr
