#include "replayer/session/moves.h"

#include <limits>

#include "replayer/session/inline_levels.h"

namespace cudarr {
namespace {

// A line of one call, real or inlined.
struct FrameLine {
  int depth = 0;
  LocationIndex location;

  bool operator==(const FrameLine&) const = default;
};

FrameLine get_origin_line(const Code& code, std::optional<InstructionIndex> instruction, unsigned hidden_levels) {
  return {0, instruction ? get_shown_location(code, *instruction, hidden_levels) : std::nullopt};
}

bool is_same_frame(const Code& code, FrameLine a, FrameLine b) {
  const unsigned level = get_inline_level(code, a.location);
  // The compiler does not always name a new inlined function, when it follows another on the caller's line.
  if (a.location && b.location && code.locations[*a.location].file != code.locations[*b.location].file) return false;
  return a.depth == b.depth && level == get_inline_level(code, b.location) &&
         level == get_common_level(code, a.location, b.location);
}

// The line of a step as seen from the frame of `frame`, or from the innermost of its callers that holds the step too.
LocationIndex project_to_frame(const Code& code, LocationIndex frame, LocationIndex location) {
  return get_location_at_level(code, location, get_common_level(code, frame, location));
}

MoveResult make_move_result(const Code& code, ThreadPosition from, FrameLine origin, const ThreadStep& visit,
                            LocationIndex shown) {
  ThreadPosition position = from.with_step(visit.step);
  position.hidden_levels = get_inline_level(code, code[visit.instruction].location) - get_inline_level(code, shown);
  return {position, false, !is_same_frame(code, origin, {visit.depth, shown})};
}

Result<MoveResult> move_to_history_end(const Timeline& timeline, ThreadPosition from, Direction direction,
                                       const WalkResult& walk) {
  if (direction == Direction::kBackward)
    return MoveResult{walk.last ? from.with_step(walk.last->step) : from, true, true};
  CUDARR_TRY(end, timeline.get_last_position(from.step_position.warp, from.lane));
  return MoveResult{end, true, true};
}

// The compiler's own routines, such as division, take the line of whatever code lies before them.
bool has_source(const Code& code, const Function& function) {
  return code[function.first].location && !function.symbol.contains("__internal_") &&
         !function.symbol.contains("__cuda_sm");
}

// gdb's rule: stop where a row of the line table begins, if its line is another. A thread that jumps or returns into
// the middle of a line goes on to the end of that line.
class ForwardRule {
 public:
  ForwardRule(const Code& code, FrameLine origin, std::optional<InstructionIndex> instruction, StepMode mode)
      : code_(code), mode_(mode), line_(origin), start_(instruction.value_or(InstructionIndex())) {}

  LocationIndex shown_location() const { return line_.location; }

  bool stops_at(const ThreadStep& visit) {
    const Function& function = get_containing_function(code_, visit.instruction);
    const LocationIndex location = code_[visit.instruction].location;
    if (mode_ == StepMode::kLine && !body_ && visit.depth > line_.depth && visit.instruction == function.first &&
        has_source(code_, function))
      body_ = find_body_start(code_, function);
    if (body_) {
      line_.location = get_location_at_level(code_, location, 0);
      return visit.instruction == *body_;
    }
    if (visit.depth > line_.depth) return false;
    if (visit.depth < line_.depth)
      line_ = {visit.depth, visit.instruction.value > 0 ? code_[visit.instruction - 1].location : std::nullopt};
    if (!location || location == line_.location) return false;
    if (mode_ == StepMode::kOverLoop && visit.depth == 0 && visit.instruction <= start_) return false;

    const LocationIndex projected = project_to_frame(code_, line_.location, location);
    if (projected == line_.location && mode_ == StepMode::kLine) {
      line_.location = get_location_at_level(code_, location, get_inline_level(code_, projected) + 1);
      return true;
    }
    return std::exchange(line_.location, projected) != projected && begins_line_table_row(code_, visit.instruction);
  }

 private:
  const Code& code_;
  StepMode mode_;
  FrameLine line_;
  InstructionIndex start_;
  std::optional<InstructionIndex> body_;  // Of a function that has been entered.
};

// Goes back to another line, and then on to where that line began. It sees that only from the step before.
class BackwardRule {
 public:
  BackwardRule(const Code& code, FrameLine origin, std::optional<InstructionIndex> instruction, StepMode mode)
      : code_(code), mode_(mode), line_(origin), start_(instruction.value_or(InstructionIndex())) {}

  const std::optional<ThreadStep>& earliest() const { return earliest_; }
  LocationIndex shown_location() const { return line_.location; }

  bool stops_at(const ThreadStep& visit) {
    const LocationIndex location = code_[visit.instruction].location;
    const bool enters = mode_ == StepMode::kLine;
    if (!location || !has_source(code_, get_containing_function(code_, visit.instruction))) return false;
    if (visit.depth > line_.depth && !enters) return false;
    const FrameLine frame_line{visit.depth, enters || visit.depth != line_.depth
                                                ? location
                                                : project_to_frame(code_, line_.location, location)};
    if (frame_line == line_) {
      if (earliest_) earliest_ = visit;
      return false;
    }
    // Going forward does not stop in the middle of a row either.
    if (earliest_ && begins_line_table_row(code_, earliest_->instruction)) return true;
    if (mode_ == StepMode::kOverLoop && !earliest_ && visit.depth == 0 && visit.instruction >= start_) return false;
    line_ = frame_line;
    earliest_ = visit;
    return false;
  }

 private:
  const Code& code_;
  StepMode mode_;
  FrameLine line_;
  InstructionIndex start_;
  std::optional<ThreadStep> earliest_;  // Of the line in which it will stop.
};

// Distinguishes the steps of a frame and its callees from those of its callers.
class FrameExtent {
 public:
  FrameExtent(const Code& code, const Frame& frame)
      : code_(code),
        level_(frame.inline_depth),
        frame_line_{-static_cast<int>(frame.call_depth),
                    get_location_at_level(code, code[frame.instruction].location, level_)} {}

  FrameLine frame_line() const { return frame_line_; }

  bool is_exited_at(const ThreadStep& visit) const {
    const LocationIndex location = code_[visit.instruction].location;
    return visit.depth < frame_line_.depth || (visit.depth == frame_line_.depth && location &&
                                               get_common_level(code_, frame_line_.location, location) < level_);
  }

  // The caller's line, without any other inlined call that begins there.
  LocationIndex get_caller_location(const ThreadStep& visit, Direction direction) const {
    const LocationIndex location = code_[visit.instruction].location;
    if (visit.depth == frame_line_.depth) return project_to_frame(code_, frame_line_.location, location);
    if (direction == Direction::kBackward || visit.instruction.value == 0) return location;
    return project_to_frame(code_, code_[visit.instruction - 1].location, location);
  }

 private:
  const Code& code_;
  unsigned level_;
  FrameLine frame_line_;
};

struct VisitCount {
  uint64_t visits = 0;
  std::optional<WarpStep> last;
};

// Counts a thread's visits of the `selected` instructions, up to `max_visits`.
Result<VisitCount> count_visits(const Timeline& timeline, ThreadPosition thread, StepRange range, Direction direction,
                                const std::vector<bool>& selected, uint64_t max_visits) {
  VisitCount count;
  const auto visit_chunk = [&](std::span<const Step> steps, WarpStep first) -> Result<bool> {
    for (size_t n = 0; n < steps.size() && count.visits < max_visits; ++n) {
      const size_t i = direction == Direction::kForward ? n : steps.size() - 1 - n;
      if (selected[steps[i].instruction.value] && steps[i].active.has(thread.lane))
        count = {count.visits + 1, first + i};
    }
    return count.visits == max_visits;
  };
  const auto has_selected = [&](const ChunkSummary& summary) { return contains_any_instruction(summary, selected); };
  CUDARR_CHECK(timeline.for_each_chunk(thread.step_position.warp, range, direction, has_selected, visit_chunk));
  return count;
}

// The step of `to` that visits the `selected` instructions for the same time as `from` does, or the nearest visit.
Result<std::optional<WarpStep>> find_same_visit(const Timeline& timeline, ThreadPosition from, ThreadPosition to,
                                                const std::vector<bool>& selected) {
  // Histories whose start was evicted all ended at the same time, so they are counted from their ends.
  const bool have_full_history = timeline.trace().warp(from.step_position.warp).from_entry &&
                                 timeline.trace().warp(to.step_position.warp).from_entry;
  const Direction direction = have_full_history ? Direction::kForward : Direction::kBackward;
  const StepRange own_range =
      have_full_history ? StepRange{WarpStep(0), from.step_position.step + 1}
                        : StepRange{from.step_position.step, timeline.get_step_limit(from.step_position.warp)};
  CUDARR_TRY(ordinal,
             count_visits(timeline, from, own_range, direction, selected, std::numeric_limits<uint64_t>::max()));
  CUDARR_TRY(other, count_visits(timeline, to, timeline.get_step_range(to.step_position.warp), direction, selected,
                                 std::max<uint64_t>(ordinal.visits, 1)));
  return other.last;
}

Result<ThreadPosition> find_match_in_same_code(const Timeline& timeline, ThreadPosition from,
                                               InstructionIndex instruction, ThreadPosition to) {
  CUDARR_TRY(code, timeline.get_code(from.step_position.warp));
  std::vector<bool> selected(code->instructions.size());
  selected[instruction.value] = true;
  CUDARR_TRY(exact, find_same_visit(timeline, from, to, selected));
  if (exact) return ThreadPosition{{to.step_position.warp, *exact}, to.lane, from.hidden_levels};

  for (InstructionIndex at; at.value < selected.size(); at = at + 1)
    selected[at.value] = (*code)[at].location && (*code)[at].location == (*code)[instruction].location &&
                         begins_line_table_row(*code, at);
  CUDARR_TRY(in_line, find_same_visit(timeline, from, to, selected));
  if (in_line) return to.with_step(*in_line);
  return timeline.advance_to_active_step(
      to.with_step(std::min(from.step_position.step, timeline.get_step_limit(to.step_position.warp))));
}

}  // namespace

Result<MoveResult> move_by_instructions(const Timeline& timeline, ThreadPosition from,
                                        std::optional<InstructionIndex> instruction, StepMode mode, Direction direction,
                                        uint64_t count) {
  CUDARR_TRY(code, timeline.get_code(from.step_position.warp));
  int depth = 0;
  CUDARR_TRY(walk, timeline.walk(from, direction, [&](const ThreadStep& visit) {
    if (mode == StepMode::kOverInstruction && visit.depth > depth) return false;
    depth = visit.depth;
    return --count == 0;
  }));
  if (!walk.stopped) return move_to_history_end(timeline, from, direction, walk);
  return make_move_result(*code, from, get_origin_line(*code, instruction, from.hidden_levels), *walk.last,
                          (*code)[walk.last->instruction].location);
}

Result<MoveResult> move_by_line(const Timeline& timeline, ThreadPosition from,
                                std::optional<InstructionIndex> instruction, StepMode mode, Direction direction) {
  CUDARR_TRY(code, timeline.get_code(from.step_position.warp));
  const FrameLine origin = get_origin_line(*code, instruction, from.hidden_levels);
  if (direction == Direction::kBackward) {
    BackwardRule rule(*code, origin, instruction, mode);
    CUDARR_TRY(walk, timeline.walk(from, direction, [&](const ThreadStep& visit) { return rule.stops_at(visit); }));
    if (!rule.earliest()) return move_to_history_end(timeline, from, direction, walk);
    return make_move_result(*code, from, origin, *rule.earliest(), rule.shown_location());
  }
  if (mode == StepMode::kLine && from.hidden_levels > 0)
    return MoveResult{{from.step_position, from.lane, from.hidden_levels - 1}, false, true};
  ForwardRule rule(*code, origin, instruction, mode);
  CUDARR_TRY(walk, timeline.walk(from, direction, [&](const ThreadStep& visit) { return rule.stops_at(visit); }));
  if (!walk.stopped) return move_to_history_end(timeline, from, direction, walk);
  return make_move_result(*code, from, origin, *walk.last, rule.shown_location());
}

Result<MoveResult> leave_frame(const Timeline& timeline, ThreadPosition from, const Frame& frame, Direction direction) {
  return move_until(timeline, from, frame, {}, false, direction);
}

Result<MoveResult> move_until(const Timeline& timeline, ThreadPosition from, const Frame& frame,
                              const std::map<InstructionIndex, unsigned>& targets_and_hidden, bool in_callees,
                              Direction direction) {
  CUDARR_TRY(code, timeline.get_code(from.step_position.warp));
  const FrameExtent extent(*code, frame);
  CUDARR_TRY(walk, timeline.walk(from, direction, [&](const ThreadStep& visit) {
    return extent.is_exited_at(visit) ||
           ((in_callees || visit.depth == extent.frame_line().depth) && targets_and_hidden.contains(visit.instruction));
  }));
  if (!walk.stopped) return move_to_history_end(timeline, from, direction, walk);
  const ThreadStep& visit = *walk.last;
  MoveResult move_result =
      make_move_result(*code, from, extent.frame_line(), visit,
                       extent.is_exited_at(visit)
                           ? extent.get_caller_location(visit, direction)
                           : get_shown_location(*code, visit.instruction, targets_and_hidden.at(visit.instruction)));
  move_result.new_frame = true;
  return move_result;
}

Result<ThreadPosition> find_matching_position(const Timeline& timeline, ThreadPosition from,
                                              std::optional<InstructionIndex> instruction, WarpId warp, unsigned lane) {
  const ThreadPosition to{{warp, WarpStep(0)}, lane};
  CUDARR_TRY(own_stop, timeline.trace().find_stopped_warp(from.step_position.warp));
  CUDARR_TRY(other_stop, timeline.trace().find_stopped_warp(warp));
  const bool at_stop =
      own_stop != nullptr && from.step_position.step == timeline.get_step_limit(from.step_position.warp);
  if (at_stop && other_stop != nullptr) return timeline.get_last_position(warp, lane);
  if (warp == from.step_position.warp) {
    CUDARR_TRY(next_active, timeline.advance_to_active_step(to.with_step(from.step_position.step)));
    if (next_active.step_position == from.step_position)
      return ThreadPosition{from.step_position, lane, from.hidden_levels};
  }
  if (!instruction || timeline.trace().warp(warp).code != timeline.trace().warp(from.step_position.warp).code)
    return timeline.get_first_position(warp, lane);
  return find_match_in_same_code(timeline, from, *instruction, to);
}

}  // namespace cudarr
