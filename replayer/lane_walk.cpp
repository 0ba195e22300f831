#include "replayer/lane_walk.h"

#include <algorithm>

namespace cudarr {
namespace {

// The latest step of the chunk, up to `limit`, before which steps are missing.
std::optional<WarpStep> find_last_gap(const ChunkSummary& summary, WarpStep limit) {
  std::optional<WarpStep> found;
  for (const ChunkSummary::Mark& mark : summary.marks)
    if (!mark.barrier && summary.first + mark.step <= limit) found = summary.first + mark.step;
  return found;
}

}  // namespace

Result<const Step*> LaneWalk::step_backward(const Filter& filter) {
  while (true) {
    while (position_.step > start_) {
      position_.step = position_.step - 1;
      const Step& step = steps_[position_.step - chunk_start_];
      if (step.active.has(lane_)) return &step;
    }
    CUDARR_TRY(entered, enter_previous_interval(filter));
    if (!entered) return nullptr;
  }
}

Result<bool> LaneWalk::enter_previous_interval(const Filter& filter) {
  if (position_.step.value == 0) return false;
  CUDARR_TRY(summaries, trace_.get_summaries(position_.warp));
  size_t chunk = trace_.find_chunk_index(position_);
  while (position_.step.value > 0 && find_last_gap(summaries[chunk], position_.step) != position_.step) {
    while (summaries[chunk].first >= position_.step) --chunk;
    chunk_start_ = summaries[chunk].first;
    start_ = find_last_gap(summaries[chunk], position_.step - 1).value_or(chunk_start_);
    if (filter(summaries[chunk].instructions)) {
      CUDARR_CHECK(trace_.read_control_flow(position_.warp, chunk, steps_));
      return true;
    }
    position_.step = start_;
  }
  return false;
}

std::span<const InstructionIndex> select_in_function(std::span<const InstructionIndex> instructions,
                                                     const Function& function) {
  return {std::ranges::lower_bound(instructions, function.first),
          std::ranges::lower_bound(instructions, function.first + function.count)};
}

}  // namespace cudarr
