#include "replayer/step_order.h"

#include <algorithm>
#include <tuple>

#include "replayer/summarize.h"
#include "schema/pages.h"

namespace cudarr {
namespace {

constexpr size_t kMaxCachedBlocks = 64;

// Launches are counted in the order of the host's calls, which never contradicts what the log proves.
auto make_launch_key(const Warp& warp) {
  return std::tuple(warp.run, warp.launch.value_or(LaunchId(UINT64_MAX)), warp.device, warp.kernel, warp.code);
}

auto make_block_key(const Warp& warp) {
  return std::tuple_cat(make_launch_key(warp), std::tuple(warp.block.z, warp.block.y, warp.block.x));
}

bool are_in_same_block(const Warp& one, const Warp& other) {
  return one.block == other.block && make_launch_key(one) == make_launch_key(other);
}

}  // namespace

StepOrder::StepOrder(const Trace& trace, TraceReader& reader) : barriers_(reader) {
  const std::span<const Warp> warps = trace.warps();
  reserve_pages(ranks_, warps.size());
  ranks_.resize(warps.size());
  reserve_pages(sorted_, warps.size());
  for (size_t i = 0; i < warps.size(); ++i) sorted_.emplace_back(i);

  // Warps mostly come in order, and there may be so many that one pass over them matters. False if they do not.
  const auto rank_warps = [&] {
    launch_starts_.clear();
    blocks_.clear();
    uint64_t steps = 0;
    for (uint32_t i = 0; i < sorted_.size(); ++i) {
      const Warp &warp = warps[sorted_[i].value], &before = warps[sorted_[i == 0 ? 0 : i - 1].value];
      if (i == 0 || !are_in_same_block(before, warp)) {
        if (make_block_key(warp) < make_block_key(before)) return false;
        if (i == 0 || make_launch_key(before) != make_launch_key(warp)) launch_starts_.push_back(i);
        blocks_.push_back({i, static_cast<uint32_t>(launch_starts_.size() - 1), steps});
      } else if (warp.index < before.index) {
        return false;
      }
      ranks_[sorted_[i].value] = {static_cast<uint32_t>(blocks_.size() - 1), i - blocks_.back().first_warp};
      steps += trace.step_count(sorted_[i]);
    }
    launch_starts_.push_back(sorted_.size());
    blocks_.push_back({static_cast<uint32_t>(sorted_.size()), 0, steps});
    return true;
  };
  if (rank_warps()) return;
  std::ranges::sort(sorted_, {},
                    [&](WarpId id) { return std::tuple(make_block_key(warps[id.value]), warps[id.value].index, id); });
  rank_warps();
}

std::span<const WarpId> StepOrder::get_block_warps(WarpId warp) const {
  const uint32_t block = ranks_[warp.value].block;
  return {sorted_.begin() + blocks_[block].first_warp, sorted_.begin() + blocks_[block + 1].first_warp};
}

std::span<const WarpId> StepOrder::get_launch_warps(WarpId warp) const {
  const uint32_t launch = blocks_[ranks_[warp.value].block].launch;
  return {sorted_.begin() + launch_starts_[launch], sorted_.begin() + launch_starts_[launch + 1]};
}

Result<BlockPhases*> StepOrder::get_phases(const Trace& trace, uint32_t block) {
  if (const auto cached = phases_.find(block); cached != phases_.end()) return &cached->second;
  const WarpId first = sorted_[blocks_[block].first_warp];
  const CodeId id = trace.warp(first).code;
  if (!has_barriers_.contains(id)) {
    CUDARR_TRY(code, trace.get_code(id));
    has_barriers_[id] = std::ranges::any_of(code->instructions, is_block_barrier);
  }
  CUDARR_TRY(found, BlockPhases::find(trace, get_block_warps(first), has_barriers_[id] ? &barriers_ : nullptr));
  if (phases_.size() == kMaxCachedBlocks) phases_.clear();
  return &phases_.emplace(block, std::move(found)).first->second;
}

void StepOrder::cache_segment(uint32_t block, BlockPhases::Segment segment) {
  cached_interval_ = {sorted_[blocks_[block].first_warp + segment.warp], segment.first, segment.end,
                      blocks_[block].first_step + segment.number};
}

Result<StepIndex> StepOrder::get_step_number(const Trace& trace, StepPosition position) {
  if (position.warp != cached_interval_.warp || position.step.value < cached_interval_.first ||
      position.step.value >= cached_interval_.end) {
    if (position.step.value >= trace.step_count(position.warp))
      return fail("the warp has no step {}: it has {}", position.step.value, trace.step_count(position.warp));
    const uint32_t block = ranks_[position.warp.value].block;
    CUDARR_TRY(phases, get_phases(trace, block));
    CUDARR_TRY(segment, phases->find_segment_by_step(to_block_step(position)));
    cache_segment(block, segment);
  }
  return StepIndex(cached_interval_.number + (position.step.value - cached_interval_.first));
}

Result<StepPosition> StepOrder::get_step_position(const Trace& trace, StepIndex number) {
  if (number.value < cached_interval_.number ||
      number.value - cached_interval_.number >= cached_interval_.end - cached_interval_.first) {
    if (number.value >= trace.step_count())
      return fail("there is no step {}: the trace has {}, counted from 0", number.value, trace.step_count());
    const uint32_t block =
        std::ranges::upper_bound(blocks_, number.value, {}, &Block::first_step) - blocks_.begin() - 1;
    CUDARR_TRY(phases, get_phases(trace, block));
    CUDARR_TRY(segment, phases->find_segment_by_number(number.value - blocks_[block].first_step));
    cache_segment(block, segment);
  }
  return StepPosition{cached_interval_.warp,
                      WarpStep(cached_interval_.first + (number.value - cached_interval_.number))};
}

Result<bool> StepOrder::precedes(const Trace& trace, StepPosition earlier, StepPosition later) {
  CUDARR_TRY(phases, get_phases(trace, ranks_[earlier.warp.value].block));
  return phases->precedes(to_block_step(earlier), to_block_step(later));
}

Result<bool> StepOrder::is_same_phase(const Trace& trace, StepPosition one, StepPosition other) {
  CUDARR_TRY(phases, get_phases(trace, ranks_[one.warp.value].block));
  return phases->is_same_phase(to_block_step(one), to_block_step(other));
}

}  // namespace cudarr
