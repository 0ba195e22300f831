#include "replayer/block_phases.h"

#include <algorithm>

#include "replayer/summarize.h"

namespace cudarr {
namespace {

constexpr int64_t kUnboundedPhase = INT64_MIN / 2;

// The barriers at which the lanes of a stopped warp may be waiting; nullopt if a lane is certainly elsewhere.
std::optional<std::vector<InstructionIndex>> find_waiting_barriers(const Code& code, const StoppedWarp& warp) {
  std::vector<InstructionIndex> barriers;
  for (const unsigned lane : warp.valid) {
    const auto next = warp.next[lane];
    if (!next) continue;
    const size_t count = barriers.size();
    if (is_block_barrier(code[*next])) barriers.push_back(*next);
    if (next->value != 0 && is_block_barrier(code[*next - 1])) barriers.push_back(*next - 1);
    if (barriers.size() == count) return std::nullopt;
  }
  return barriers;
}

}  // namespace

Result<uint64_t> BlockPhases::WarpPhases::get_phase_start(int64_t block_phase) {
  const int64_t local_phase = block_phase - shift;
  if (local_phase <= 0) return 0;
  return local_phase <= get_last_local_phase() ? barriers.get_barrier_step(local_phase - 1) : steps;
}

WarpBarriers::StepBounds BlockPhases::WarpPhases::get_phase_start_bounds(int64_t block_phase) const {
  const int64_t local_phase = block_phase - shift;
  if (local_phase <= 0) return {0, 0};
  return local_phase <= get_last_local_phase() ? barriers.get_step_bounds(local_phase - 1)
                                               : WarpBarriers::StepBounds{steps, steps};
}

Result<BlockPhases> BlockPhases::find(const Trace& trace, std::span<const WarpId> warps, BarrierIndex* index) {
  BlockPhases block;
  block.has_barriers_ = index != nullptr;
  const auto get_warp_index = [&](WarpId warp) { return trace.warp(warp).index; };
  block.is_single_block_ = std::ranges::adjacent_find(warps, {}, get_warp_index) == warps.end();
  block.warps_.reserve(warps.size());
  for (const WarpId id : warps) {
    WarpPhases& warp = block.warps_.emplace_back();
    warp.steps = trace.step_count(id);
    warp.from_entry = trace.warp(id).from_entry;
    if (index == nullptr) continue;
    if (auto indexed_barriers = index->find(id)) {
      warp.barriers = *std::move(indexed_barriers);
    } else {
      CUDARR_TRY(summaries, trace.get_summaries(id));
      warp.barriers = WarpBarriers(summaries);
    }
    block.last_phase_ = std::max(block.last_phase_, warp.get_last_local_phase());
  }
  if (index == nullptr) return block;
  // Where nothing is proved, histories that lack their beginning are numbered as if they had ended together.
  for (WarpPhases& warp : block.warps_)
    if (!warp.from_entry || !warp.barriers.gaps().empty()) warp.shift = block.last_phase_ - warp.get_last_local_phase();
  CUDARR_CHECK(block.align_at_stop(trace, warps));
  return block;
}

Result<> BlockPhases::align_at_stop(const Trace& trace, std::span<const WarpId> warps) {
  std::vector<std::vector<InstructionIndex>> waiting_barriers(warps.size());
  std::vector<std::optional<InstructionIndex>> last_passed(warps.size());
  std::optional<InstructionIndex> last_released;
  bool any_stopped = false;
  for (size_t i = 0; i < warps.size(); ++i) {
    CUDARR_TRY(stopped, trace.find_stopped_warp(warps[i]));
    if (stopped == nullptr) continue;
    CUDARR_TRY(code, trace.get_code(trace.warp(warps[i]).code));
    any_stopped = true;
    const auto barriers = find_waiting_barriers(*code, *stopped);
    warps_[i].at_stop = PhaseRange{barriers ? -1 : 0, 0};
    if (barriers) waiting_barriers[i] = *barriers;
    CUDARR_TRY(last, warps_[i].barriers.get_last_instruction());
    last_passed[i] = last;
    if (!barriers && last) last_released = last;
  }
  for (size_t i = 0; any_stopped && i < warps.size(); ++i) {
    WarpPhases& warp = warps_[i];
    if (!warp.at_stop) warp.at_stop = PhaseRange{kUnboundedPhase, 0};
    // It has left the barrier that the running warps left last, and is stopped at another, so it is waiting there.
    if (last_released && last_passed[i] == last_released && !waiting_barriers[i].empty() &&
        !std::ranges::contains(waiting_barriers[i], *last_released))
      warp.at_stop = PhaseRange{0, 0};
  }
  return {};
}

Result<BlockPhases::PhaseBounds> BlockPhases::get_phase_bounds(BlockStep block_step) {
  WarpPhases& warp = warps_[block_step.warp];
  CUDARR_TRY(passed, warp.barriers.count_passed(block_step.step));
  const auto local_phase = static_cast<int64_t>(passed);
  const std::span<const uint64_t> gaps = warp.barriers.gaps();
  PhaseBounds phase_bounds{local_phase + warp.shift,
                           static_cast<size_t>(std::ranges::upper_bound(gaps, block_step.step) - gaps.begin())};
  if (warp.from_entry && phase_bounds.gaps_passed == 0) phase_bounds.since_entry = PhaseRange{local_phase, local_phase};
  if (warp.at_stop) {
    const int64_t phase_distance = warp.get_last_local_phase() - local_phase;
    const bool gap_follows = phase_bounds.gaps_passed < gaps.size();
    phase_bounds.until_stop = PhaseRange{gap_follows ? kUnboundedPhase : warp.at_stop->min_phase - phase_distance,
                                         warp.at_stop->max_phase - phase_distance};
  }
  return phase_bounds;
}

Result<uint64_t> BlockPhases::count_steps_before(int64_t phase) {
  uint64_t steps = 0;
  for (WarpPhases& warp : warps_) {
    CUDARR_TRY(start, warp.get_phase_start(phase));
    steps += start;
  }
  return steps;
}

// Whether the phase's first number is `number` or less. Barriers are read only where that is close.
Result<bool> BlockPhases::begins_by(int64_t phase, uint64_t number) {
  WarpBarriers::StepBounds first;
  for (const WarpPhases& warp : warps_) {
    const auto [min_step, max_step] = warp.get_phase_start_bounds(phase);
    first = {first.min_step + min_step, first.max_step + max_step};
  }
  if (first.max_step <= number || first.min_step > number) return first.max_step <= number;
  return count_steps_before(phase).transform([&](uint64_t steps) { return steps <= number; });
}

Result<BlockPhases::Segment> BlockPhases::find_segment_by_step(BlockStep block_step) {
  WarpPhases& warp_phases = warps_[block_step.warp];
  CUDARR_TRY(passed, warp_phases.barriers.count_passed(block_step.step));
  const int64_t phase = static_cast<int64_t>(passed) + warp_phases.shift;
  uint64_t number = 0;
  for (size_t i = 0; i < warps_.size(); ++i) {
    CUDARR_TRY(start, warps_[i].get_phase_start(i < block_step.warp ? phase + 1 : phase));
    number += start;
  }
  CUDARR_TRY(first, warp_phases.get_phase_start(phase));
  CUDARR_TRY(end, warp_phases.get_phase_start(phase + 1));
  return Segment{block_step.warp, first, end, number};
}

Result<BlockPhases::Segment> BlockPhases::find_segment_by_number(uint64_t number) {
  int64_t phase = 0;
  for (int64_t last = last_phase_; phase < last;) {
    const int64_t middle = last - ((last - phase) / 2);
    CUDARR_TRY(begun, begins_by(middle, number));
    if (begun)
      phase = middle;
    else
      last = middle - 1;
  }
  CUDARR_TRY(first_number, count_steps_before(phase));
  for (size_t warp = 0;; ++warp) {
    CUDARR_TRY(first, warps_[warp].get_phase_start(phase));
    CUDARR_TRY(end, warps_[warp].get_phase_start(phase + 1));
    if (number - first_number < end - first) return Segment{warp, first, end, first_number};
    first_number += end - first;
  }
}

Result<bool> BlockPhases::precedes(BlockStep earlier, BlockStep later) {
  if (!is_single_block_) return false;
  CUDARR_TRY(first, get_phase_bounds(earlier));
  CUDARR_TRY(second, get_phase_bounds(later));
  const auto proves = [](std::optional<PhaseRange> one, std::optional<PhaseRange> other) {
    return one && other && one->max_phase < other->min_phase;
  };
  return first.assigned_phase < second.assigned_phase &&
         (proves(first.since_entry, second.since_entry) || proves(first.until_stop, second.until_stop));
}

Result<bool> BlockPhases::is_same_phase(BlockStep one, BlockStep other) {
  if (!has_barriers_) return true;
  CUDARR_TRY(first, get_phase_bounds(one));
  CUDARR_TRY(second, get_phase_bounds(other));
  if (one.warp == other.warp)
    return first.assigned_phase == second.assigned_phase && first.gaps_passed == second.gaps_passed;
  const auto proves = [](std::optional<PhaseRange> a, std::optional<PhaseRange> b) {
    return a && b && a->min_phase == a->max_phase && b->min_phase == b->max_phase && a->min_phase == b->min_phase;
  };
  return is_single_block_ &&
         (proves(first.since_entry, second.since_entry) || proves(first.until_stop, second.until_stop));
}

}  // namespace cudarr
