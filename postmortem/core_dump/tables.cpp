#include "postmortem/core_dump/tables.h"

#include <algorithm>
#include <set>

#include "common/text.h"

namespace cudarr::core_dump {
namespace {

constexpr uint32_t kMaxThreadsPerBlock = 1024;
// Tables can overlap in the file, so its size does not bound their rows. Eight full GPUs have 170,000.
constexpr uint64_t kMaxTotalRows = 400'000;

bool is_inside(Dim3 coordinates, Dim3 size) {
  return coordinates.x < size.x && coordinates.y < size.y && coordinates.z < size.z;
}

bool has_valid_dimensions(const GridRow& grid) {
  return is_inside({}, grid.size) && is_inside(grid.size, {1U << 31, 1 << 16, 1 << 16}) &&
         is_inside({}, grid.block_size) &&
         std::max({grid.block_size.x, grid.block_size.y, grid.block_size.z}) <= kMaxThreadsPerBlock &&
         grid.block_size.volume() <= kMaxThreadsPerBlock;
}

// A launch without clusters has a cluster size of zeros.
Result<Dim3> get_cluster_size(const GridRow& grid) {
  const Dim3 size = grid.cluster_size;
  if (!is_inside({}, size)) return Dim3{1, 1, 1};
  if (std::max({size.x, size.y, size.z}) > kMaxClusterBlocks || size.volume() > kMaxClusterBlocks)
    return fail("is damaged: grid {} has clusters of {} blocks", grid.id, to_string(size));
  return size;
}

class TableReader {
 public:
  explicit TableReader(const SectionReader& sections) : sections_(sections) {}

  Result<DumpTables> read_all() && {
    CUDARR_TRY(metadata, read_table<MetadataRow>({}));
    if (!metadata.rows.empty()) tables_.metadata = metadata.rows.front();
    CUDARR_TRY(devices, read_table<DeviceRow>({}));
    if (devices.rows.empty()) return fail("is damaged: it has no device table");
    for (size_t row = 0; row < devices.rows.size(); ++row)
      CUDARR_CHECK(read_device(devices.rows[row], devices.get_row_id(row)));
    CUDARR_CHECK(read_regions());
    return std::move(tables_);
  }

 private:
  template <class Row>
  Result<Table<Row>> read_table(RowId parent) {
    CUDARR_TRY(table, sections_.read_table<Row>(parent));
    row_count_ += table.rows.size();
    if (row_count_ > kMaxTotalRows) return fail("is damaged: its tables have over {} rows", kMaxTotalRows);
    return std::move(table);
  }

  DumpedDevice& get_device() { return tables_.devices.back(); }

  Result<> read_device(const DeviceRow& row, RowId id) {
    tables_.devices.push_back({{sections_.read_string(row.name), format_text("sm_{}{}", row.sm_major, row.sm_minor)}});
    CUDARR_TRY(contexts, read_table<ContextRow>(id));
    get_device().has_context = !contexts.rows.empty();
    for (size_t index = 0; index < contexts.rows.size(); ++index)
      CUDARR_CHECK(read_modules(contexts.get_row_id(index)));
    CUDARR_CHECK(read_grids(id, contexts.rows));
    seen_warps_.clear();
    CUDARR_TRY(sms, read_table<SmRow>(id));
    for (size_t index = 0; index < sms.rows.size(); ++index)
      CUDARR_CHECK(read_sm(sms.rows[index], sms.get_row_id(index), id.row));
    return {};
  }

  Result<> read_modules(RowId context) {
    CUDARR_TRY(modules, read_table<ModuleRow>(context));
    for (size_t index = 0; index < modules.rows.size(); ++index)
      if (tables_.modules.try_emplace(modules.rows[index].handle, modules.get_row_id(index)).second)
        get_device().modules.push_back(modules.rows[index].handle);
    return {};
  }

  Result<> read_grids(RowId device, std::span<const ContextRow> contexts) {
    CUDARR_TRY(grids, read_table<GridRow>(device));
    for (size_t index = 0; index < grids.rows.size(); ++index) {
      const GridRow& row = grids.rows[index];
      if (!has_valid_dimensions(row))
        return fail("is damaged: grid {} has {} blocks of {} threads", row.id, to_string(row.size),
                    to_string(row.block_size));
      CUDARR_TRY(cluster_size, get_cluster_size(row));
      GridInfo info{device.row, row.id,         row.context, row.module, DeviceAddress(row.entry),
                    row.size,   row.block_size, cluster_size};
      const auto context = std::ranges::find(contexts, row.context, &ContextRow::id);
      if (context != contexts.end() && context->shared_window != 0 && context->local_window != 0)
        info.windows = {DeviceAddress(context->shared_window), DeviceAddress(context->local_window)};
      get_device().grids.try_emplace(row.id, info, grids.get_row_id(index), row.parameter_offset);
    }
    return {};
  }

  Result<> read_sm(const SmRow& row, RowId id, uint32_t device) {
    const WarpSlot slot{device, id.row};
    const std::vector<DumpedWarp>& warps = get_device().sm_warps.emplace_back();
    CUDARR_TRY(blocks, read_table<BlockRow>(id));
    for (size_t index = 0; index < blocks.rows.size(); ++index)
      CUDARR_CHECK(read_block(blocks.rows[index], blocks.get_row_id(index), slot));

    SmException exception{slot, ExceptionCode{row.exception}};
    if (row.has_error_pc != 0) exception.error_pc = DeviceAddress(row.error_pc);
    // Before driver 555 only the warps have exceptions.
    const auto faulted = std::ranges::find_if(warps, &WarpState::has_faulted, &DumpedWarp::state);
    if (exception.exception == ExceptionCode::kNone && faulted != warps.end())
      get_device().exceptions.push_back({slot, faulted->state.exception, faulted->state.error_pc});
    else if (exception.exception != ExceptionCode::kNone)
      get_device().exceptions.push_back(exception);
    return {};
  }

  Result<> read_block(const BlockRow& block, RowId id, WarpSlot slot) {
    CUDARR_TRY(warps, read_table<WarpRow>(id));
    for (size_t index = 0; index < warps.rows.size(); ++index) {
      const WarpRow& row = warps.rows[index];
      if (row.valid_lanes == 0) continue;
      slot.warp = row.id;
      DumpedWarp warp{{.slot = slot, .grid = block.grid, .block = block.index, .broken = row.is_broken != 0},
                      warps.get_row_id(index),
                      id};
      if (row.has_error_pc != 0) warp.state.error_pc = DeviceAddress(row.error_pc);
      if (warps.section.row_size > offsetof(WarpRow, shared_size)) warp.shared_size = row.shared_size;
      CUDARR_CHECK(read_lanes(row, warp));
      std::vector<DumpedWarp>& sm_warps = get_device().sm_warps.back();
      if (sm_warps.size() >= 2 * WarpRow::kMaxCount ||
          std::ranges::contains(sm_warps, slot, [](const DumpedWarp& other) { return other.state.slot; }))
        return fail("is damaged: SM {} has warp {} twice, or too many warps", slot.sm, slot.warp);
      sm_warps.push_back(warp);
    }
    return {};
  }

  Result<> read_lanes(const WarpRow& row, DumpedWarp& warp) {
    WarpState& state = warp.state;
    const auto grid = get_device().grids.find(state.grid);
    if (grid == get_device().grids.end() || !is_inside(state.block, grid->second.info.size))
      return fail("is damaged: block {} of grid {} is in no grid of the dump", to_string(state.block), state.grid);
    const Dim3 block_size = grid->second.info.block_size;
    CUDARR_TRY(lanes, sections_.read_table<LaneRow>(warp.row));
    warp.lane_table = lanes.section.index;
    for (size_t index = 0; index < lanes.rows.size(); ++index) {
      const LaneRow& lane = lanes.rows[index];
      if (lane.lane >= kLanes || !LaneMask{row.valid_lanes}.has(lane.lane)) continue;
      if (!is_inside(lane.thread, block_size))
        return fail("is damaged: it has thread {} in a block of {} threads", to_string(lane.thread),
                    to_string(block_size));
      const LaneMask mask = LaneMask::only(lane.lane);
      state.valid |= mask;
      if (lane.lane == state.valid.lowest()) state.thread = lane.thread;
      warp.lane_rows[lane.lane] = index;
      state.pc[lane.lane] = DeviceAddress(lane.pc);
      if (lane.driver_call_depth > 0 || LaneMask{row.lanes_in_driver}.has(lane.lane)) state.in_driver |= mask;
      if (lane.exception == 0) continue;
      state.exception = ExceptionCode{lane.exception};
      state.exception_lanes |= mask;
    }
    state.active = state.valid & LaneMask{row.active_lanes};
    const uint32_t warp_index = state.get_warp_index(block_size);
    if (state.valid.bits != row.valid_lanes ||
        !(state.valid & ~LaneMask::first(block_size.volume() - (uint64_t{warp_index} * kLanes))).empty() ||
        !seen_warps_.emplace(state.grid, grid->second.info.size.to_linear_index(state.block), warp_index).second)
      return fail(
          "is damaged: the threads of warp {} on SM {} do not match its lanes {:#x}, or are in another warp too",
          state.slot.warp, state.slot.sm, row.valid_lanes);
    return {};
  }

  // Where regions overlap, as those of two contexts can, the first is used.
  Result<> read_regions() {
    CUDARR_TRY(regions, sections_.list_sections(SectionType::kGlobalMemory));
    CUDARR_TRY(managed_regions, sections_.list_sections(SectionType::kManagedMemory));
    regions.insert(regions.end(), managed_regions.begin(), managed_regions.end());
    std::ranges::sort(regions, {}, [](const Section& region) { return std::pair(region.address, ~region.size); });
    for (uint64_t end = 0; Section region : regions) {
      if (region.size > UINT64_MAX - region.address)
        return fail("is damaged: the memory of section {} runs past the last address", region.index);
      const uint64_t overlap = end - std::min(end, region.address);
      if (overlap >= region.size) continue;
      region.address += overlap;
      region.offset += overlap;
      region.size -= overlap;
      end = region.address + region.size;
      tables_.regions.push_back(region);
    }
    return {};
  }

  const SectionReader& sections_;
  DumpTables tables_;
  uint64_t row_count_ = 0;
  std::set<std::tuple<uint64_t, uint64_t, uint32_t>> seen_warps_;  // Of the current device: grid, block and warp.
};

}  // namespace

Result<DumpTables> read_tables(const SectionReader& sections) { return TableReader(sections).read_all(); }

}  // namespace cudarr::core_dump
