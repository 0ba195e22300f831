#include "replayer/session/timeline.h"

#include "replayer/search.h"

namespace cudarr {

int get_depth_change(const Code& code, const ThreadStep& earlier, InstructionIndex later) {
  if (!earlier.executed) return 0;
  const Flow flow = code[earlier.instruction].flow;
  if (flow == Flow::kReturn) return -1;
  // A driver routine leaves no steps, and the compiler also uses CALL as a plain jump.
  return flow == Flow::kCall && code.functions[code[later].function].first == later ? 1 : 0;
}

Timeline::Timeline(const Trace& trace, std::vector<ThreadPosition> faults, std::function<bool()> interrupted)
    : trace_(trace), faults_(std::move(faults)), interrupted_(std::move(interrupted)) {
  for (size_t i = 0; i < faults_.size(); ++i) faults_by_warp_[faults_[i].step_position.warp].push_back(i);
  for (auto& [warp, indices] : faults_by_warp_) {
    const WarpStep earliest =
        faults_[std::ranges::min(indices, {}, [&](size_t i) { return faults_[i].step_position; })].step_position.step;
    std::erase_if(indices, [&](size_t i) { return faults_[i].step_position.step != earliest; });
  }
}

Result<> Timeline::check_interrupt() const {
  if (interrupted_ && interrupted_()) return fail("Interrupted. The position is as it was.");
  return {};
}

std::optional<size_t> Timeline::find_fault(WarpId warp, unsigned lane) const {
  const auto found = faults_by_warp_.find(warp);
  if (found == faults_by_warp_.end()) return std::nullopt;
  const auto own_fault = std::ranges::find(found->second, lane, [&](size_t i) { return faults_[i].lane; });
  return own_fault != found->second.end() ? *own_fault : found->second.front();
}

WarpStep Timeline::get_step_limit(WarpId warp) const {
  const auto fault = find_fault(warp, 0);
  return fault ? faults_[*fault].step_position.step : WarpStep(trace_.step_count(warp));
}

Result<StepIndex> Timeline::get_boundary_number(StepPosition step_position) const {
  const uint64_t count = trace_.step_count(step_position.warp);
  if (count == 0) return get_number_range().end;
  if (step_position.step.value < count) return trace_.get_step_number(step_position);
  return trace_.get_step_number({step_position.warp, WarpStep(count - 1)}).transform([](StepIndex last) {
    return last + 1;
  });
}

Result<WarpStep> Timeline::find_first_step_from(WarpId warp, StepIndex number) const {
  const auto [begin, end] = get_step_range(warp);
  if (number.value == 0) return begin;
  return find_partition_step(begin, end, [&](WarpStep step) {
    return trace_.get_step_number({warp, step}).transform([&](StepIndex found) { return found < number; });
  });
}

Result<StepRange> Timeline::get_step_range(WarpId warp, NumberRange numbers) const {
  CUDARR_TRY(begin, find_first_step_from(warp, numbers.begin));
  CUDARR_TRY(end, find_first_step_from(warp, numbers.end));
  return StepRange{begin, end};
}

Result<ThreadPosition> Timeline::get_first_position(WarpId warp, unsigned lane) const {
  return advance_to_active_step({{warp, WarpStep(0)}, lane});
}

Result<ThreadPosition> Timeline::get_last_position(WarpId warp, unsigned lane) const {
  const ThreadPosition end{{warp, get_step_limit(warp)}, lane};
  CUDARR_TRY(code, this->get_code(warp));
  CUDARR_TRY(found, visit_steps(end, get_step_range(warp), Direction::kBackward, [](ThreadStep&) { return true; }));
  const bool exits = found.last && found.last->executed && (*code)[found.last->instruction].flow == Flow::kExit;
  return exits ? end.with_step(found.last->step) : end;
}

Result<ThreadPosition> Timeline::advance_to_active_step(ThreadPosition position) const {
  const StepRange remaining{position.step_position.step, get_step_limit(position.step_position.warp)};
  CUDARR_TRY(found, visit_steps(position, remaining, Direction::kForward, [](ThreadStep&) { return true; }));
  return found.last ? position.with_step(found.last->step)
                    : get_last_position(position.step_position.warp, position.lane);
}

Result<WalkResult> Timeline::visit_steps(ThreadPosition thread, StepRange range, Direction direction,
                                         const std::function<bool(ThreadStep&)>& visitor) const {
  WalkResult result;
  const auto visit_chunk = [&](std::span<const Step> steps, WarpStep first) -> Result<bool> {
    for (size_t n = 0; n < steps.size(); ++n) {
      const size_t i = direction == Direction::kForward ? n : steps.size() - 1 - n;
      if (!steps[i].active.has(thread.lane)) continue;
      result.last = ThreadStep{first + i, steps[i].instruction, steps[i].executed.has(thread.lane)};
      if (visitor(*result.last)) return true;
    }
    return false;
  };
  CUDARR_TRY(stopped, for_each_chunk(thread.step_position.warp, range, direction, {}, visit_chunk));
  result.stopped = stopped;
  return result;
}

Result<WalkResult> Timeline::walk(ThreadPosition from, Direction direction,
                                  const std::function<bool(const ThreadStep&)>& visitor) const {
  const WarpId warp = from.step_position.warp;
  CUDARR_TRY(code, this->get_code(warp));
  // The thread's current step may be the faulting one, which lies past the limit.
  const StepRange recorded{from.step_position.step, WarpStep(trace_.step_count(warp))};
  CUDARR_TRY(origin, visit_steps(from, recorded, Direction::kForward, [](ThreadStep&) { return true; }));
  std::optional<ThreadStep> previous = origin.last;
  if (direction == Direction::kForward) {
    if (!previous) return WalkResult{};
    return visit_steps(from, {previous->step + 1, get_step_limit(warp)}, direction, [&](ThreadStep& visit) {
      visit.depth = previous->depth + get_depth_change(*code, *previous, visit.instruction);
      previous = visit;
      return visitor(visit);
    });
  }
  if (!previous) {
    CUDARR_TRY(stopped, trace_.find_stopped_warp(warp));
    if (stopped != nullptr && stopped->next[from.lane])
      previous = ThreadStep{from.step_position.step, *stopped->next[from.lane]};
  }
  return visit_steps(from, {WarpStep(0), from.step_position.step}, direction, [&](ThreadStep& visit) {
    if (previous) visit.depth = previous->depth - get_depth_change(*code, visit, previous->instruction);
    previous = visit;
    return visitor(visit);
  });
}

Result<bool> Timeline::for_each_chunk(WarpId warp, StepRange range, Direction direction, const ChunkFilter& filter,
                                      const ChunkVisitor& visit_chunk) const {
  if (range.begin >= range.end) return false;
  // A walk that skips nothing needs no summaries, which are slow to read for a long history.
  CUDARR_TRY(summaries, filter ? trace_.get_summaries(warp) : std::span<const ChunkSummary>());
  const size_t begin = trace_.find_chunk_index({warp, range.begin});
  const size_t end = trace_.find_chunk_index({warp, range.end - 1}) + 1;
  std::vector<Step> chunk_steps;
  for (size_t n = begin; n < end; ++n) {
    const size_t index = direction == Direction::kForward ? n : end - 1 - (n - begin);
    if (filter && !filter(summaries[index])) continue;
    CUDARR_CHECK(check_interrupt());
    CUDARR_CHECK(trace_.read_control_flow(warp, index, chunk_steps));
    const WarpStep first = trace_.get_chunk_start(warp, index);
    const StepRange part = range & StepRange{first, first + chunk_steps.size()};
    if (part.begin >= part.end) continue;
    const auto steps = std::span(chunk_steps).subspan(part.begin - first, part.end - part.begin);
    CUDARR_TRY(done, visit_chunk(steps, part.begin));
    if (done) return true;
  }
  return false;
}

Result<std::optional<ThreadPosition>> Timeline::find(WarpId warp, StepRange range, Direction direction,
                                                     const Search& search) const {
  std::optional<ThreadPosition> found;
  // Registers can only be replayed forwards, so a backward search returns a chunk's last match.
  const auto visit_chunk = [&](std::span<const Step> steps, WarpStep first) -> Result<bool> {
    std::optional<Cursor> cursor;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (!search.step(steps[i])) continue;
      if (!cursor) {
        CUDARR_TRY(opened, Cursor::open(trace_, {warp, first + i}));
        cursor = std::move(opened);
      }
      CUDARR_CHECK(cursor->seek(first + i));
      CUDARR_CHECK(check_interrupt());
      CUDARR_TRY(lane, search.lane(*cursor));
      if (!lane) continue;
      found = ThreadPosition{cursor->position(), *lane};
      if (direction == Direction::kForward) break;
    }
    return found.has_value();
  };
  CUDARR_CHECK(for_each_chunk(warp, range, direction, search.chunk, visit_chunk));
  return found;
}

}  // namespace cudarr
