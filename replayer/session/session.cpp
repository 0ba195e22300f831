#include "replayer/session/session.h"

#include "replayer/session/inline_levels.h"

namespace cudarr {

Session::Session(const Trace& trace, std::vector<ThreadPosition> faults, std::function<bool()> interrupted)
    : timeline_(trace, std::move(faults), std::move(interrupted)), evaluator_(trace) {}

Result<ThreadPosition> Session::require_position() const {
  if (position_) return *position_;
  if (trace().warps().empty())
    return fail("This recording holds no warp. \"cudarr info\" says what it holds and lacks.");
  return fail("The program is not being run. \"run\" or \"start\" begins the replay.");
}

Result<const Cursor*> Session::get_cursor() const {
  return require_position().transform([&](ThreadPosition) { return &*cursor_; });
}

Result<> Session::set_position(std::optional<ThreadPosition> position) {
  std::optional<Cursor> cursor;
  std::optional<InstructionIndex> instruction;
  if (position) {
    CUDARR_TRY(opened, Cursor::open(trace(), position->step_position));
    CUDARR_TRY(next, opened.find_next_instruction(position->lane));
    cursor = std::move(opened);
    instruction = next;
  }
  position_ = position;
  cursor_ = std::move(cursor);
  instruction_ = instruction;
  stack_.reset();
  selected_ = 0;
  return {};
}

Result<const Backtrace*> Session::get_backtrace() {
  CUDARR_TRY(position, require_position());
  if (stack_) return &*stack_;
  CUDARR_TRY(found, compute_backtrace(*cursor_, position.lane));
  if (position.hidden_levels < found.frames.size())
    found.frames.erase(found.frames.begin(), found.frames.begin() + position.hidden_levels);
  return &stack_.emplace(std::move(found));
}

Result<> Session::select_frame(size_t index) {
  CUDARR_TRY(found, get_backtrace());
  if (index >= found->frames.size()) return fail("No frame at level {}.", index);
  selected_ = index;
  return {};
}

Result<const Frame*> Session::get_frame() {
  CUDARR_TRY(found, get_backtrace());
  if (found->frames.empty()) return fail("No frame: this thread's position was not recorded.");
  return &found->frames[selected_];
}

Result<Scope> Session::get_scope(size_t frame) {
  CUDARR_TRY(position, require_position());
  if (frame == 0 && position.hidden_levels == 0) return Scope{*cursor_, position.lane};
  CUDARR_TRY(found, get_backtrace());
  return Scope{*cursor_, position.lane, frame < found->frames.size() ? &found->frames[frame] : nullptr};
}

Result<> Session::run_transaction(const std::function<Result<>()>& command) {
  const std::optional<ThreadPosition> before = position_;
  const size_t selected = selected_;
  undone_ = false;
  auto outcome = command();
  if (!outcome) {
    if (position_ != before) CUDARR_CHECK(set_position(before));
    if (selected != selected_) CUDARR_CHECK(select_frame(selected));
  } else if (position_ != before && !undone_) {
    undo_stack_.push_back(before);
  }
  return outcome;
}

Result<StopEvent> Session::undo() {
  if (undo_stack_.empty()) return fail("There is no move to undo.");
  CUDARR_CHECK(set_position(undo_stack_.back()));
  undo_stack_.pop_back();
  undone_ = true;
  return StopEvent{};
}

Result<ThreadPosition> Session::get_start_position() {
  const auto order = trace().get_ordered_warps();
  if (order.empty()) return require_position();
  const auto first = std::ranges::find_if(order, [&](WarpId warp) { return trace().step_count(warp) > 0; });
  CUDARR_TRY(cursor, Cursor::open(trace(), {first == order.end() ? order.front() : *first, WarpStep(0)}));
  const bool has_active_lane = !cursor.at_end() && !cursor.step().active.empty();
  return ThreadPosition{cursor.position(), has_active_lane ? cursor.step().active.lowest() : 0};
}

Result<StopEvent> Session::open() {
  CUDARR_TRY(first, timeline_.faults().empty() ? get_start_position() : timeline_.faults().front());
  return jump(first);
}

Result<StopEvent> Session::run() {
  CUDARR_CHECK(get_start_position());
  for (auto& [number, breakpoint] : breakpoints_) breakpoint.hit_count = 0;
  return run_until(std::nullopt, Direction::kForward, std::nullopt);
}

Result<StopEvent> Session::go_to_first_instruction() {
  CUDARR_TRY(first, get_start_position());
  return trace().warp(first.step_position.warp).from_entry ? jump(first)
                                                           : complete_move({first, true, true}, Direction::kBackward);
}

Result<StopEvent> Session::start() {
  CUDARR_TRY(first, get_start_position());
  CUDARR_TRY(code, timeline_.get_code(first.step_position.warp));
  if (!trace().warp(first.step_position.warp).from_entry) return go_to_first_instruction();
  const InstructionIndex body = find_body_start(*code, get_containing_function(*code, code->entry));
  if (body == code->entry) return jump(first);
  CUDARR_TRY(walk,
             timeline_.walk(first, Direction::kForward, [&](const ThreadStep& at) { return at.instruction == body; }));
  if (!walk.stopped) return jump(first);
  return jump(
      {{first.step_position.warp, walk.last->step}, first.lane, get_inline_level(*code, (*code)[body].location)});
}

void Session::kill() { std::ignore = set_position(std::nullopt); }

Result<StopEvent> Session::resume(Direction direction) {
  CUDARR_TRY(from, require_position());
  return run_until(from, direction, std::nullopt);
}

Result<StopEvent> Session::step(StepMode stride, Direction direction, uint64_t instructions) {
  CUDARR_TRY(from, require_position());
  const bool by_line = stride != StepMode::kInstruction && stride != StepMode::kOverInstruction;
  CUDARR_TRY(goal, by_line ? move_by_line(timeline_, from, instruction_, stride, direction)
                           : move_by_instructions(timeline_, from, instruction_, stride, direction, instructions));
  return run_until(from, direction, goal);
}

Result<StopEvent> Session::finish(Direction direction) {
  CUDARR_TRY(selected, get_frame());
  const Code& code = cursor_->code();
  if (selected->inline_depth == 0 && code[selected->instruction].function == code[code.entry].function)
    return fail("\"finish\" not meaningful in the outermost frame.");
  CUDARR_TRY(goal, leave_frame(timeline_, *position_, *selected, direction));
  return run_until(position_, direction, goal);
}

Result<StopEvent> Session::until(const std::vector<BreakpointSite>& sites, bool in_callees, Direction direction) {
  CUDARR_TRY(selected, get_frame());
  std::map<InstructionIndex, unsigned> targets;
  for (const BreakpointSite& site : sites)
    if (site.code == cursor_->warp().code) targets.emplace(site.instruction, site.hidden_levels);
  if (targets.empty())
    return fail("That location is not in this kernel. \"tbreak\" and \"continue\" reach other kernels.");
  CUDARR_TRY(goal, move_until(timeline_, *position_, *selected, targets, in_callees, direction));
  return run_until(position_, direction, goal);
}

Result<StopEvent> Session::seek(StepIndex number) {
  if (trace().step_count() == 0) return fail("This recording holds no steps.");
  if (number.value >= trace().step_count())
    return fail("There is no step {}: they run from 0 to {}.", number.value, trace().step_count() - 1);
  CUDARR_TRY(step_position, trace().get_step_position(number));
  step_position.step = std::min(step_position.step, timeline_.get_step_limit(step_position.warp));
  CUDARR_TRY(cursor, Cursor::open(trace(), step_position));
  const LaneMask active = cursor.step().active;
  const unsigned lane = position_ ? position_->lane : 0;
  return jump({step_position, active.has(lane) || active.empty() ? lane : active.lowest()});
}

Result<StopEvent> Session::set_focus(const FocusCoordinates& requested) {
  CUDARR_TRY(from, require_position());
  CUDARR_TRY(thread, find_thread(trace(), {from.step_position.warp, from.lane}, requested));
  if (thread.warp == from.step_position.warp && thread.lane == from.lane) return jump(from);
  CUDARR_TRY(to, find_matching_position(timeline_, from, instruction_, thread.warp, thread.lane));
  CUDARR_TRY(stop_event, jump(to));
  // Switching to another lane of a faulting warp does not report the fault.
  if (stop_event.reason == StopEvent::Reason::kFault && timeline_.faults()[stop_event.fault].lane != to.lane)
    return StopEvent{};
  return stop_event;
}

Result<StopEvent> Session::jump(ThreadPosition position) {
  return complete_move({position, false, true}, Direction::kForward);
}

Result<StopEvent> Session::complete_move(const MoveResult& move_result, Direction direction) {
  const ThreadPosition& to = move_result.position;
  CUDARR_CHECK(set_position(to));
  StopEvent stop_event{.new_frame = move_result.new_frame};
  const bool at_limit = to.step_position.step == timeline_.get_step_limit(to.step_position.warp);
  const auto fault = timeline_.find_fault(to.step_position.warp, to.lane);
  if (direction == Direction::kBackward) {
    if (move_result.reached_history_end) stop_event.reason = StopEvent::Reason::kStart;
  } else if (at_limit && fault) {
    stop_event.reason = StopEvent::Reason::kFault;
    stop_event.fault = *fault;
  } else if (move_result.reached_history_end) {
    stop_event.reason = at_limit ? StopEvent::Reason::kEnd : StopEvent::Reason::kExited;
  }
  return stop_event;
}

// Where `continue` ends if no breakpoint is hit. Like the program, it does not get past a fault.
Result<MoveResult> Session::find_history_end(std::optional<ThreadPosition> from, Direction direction) {
  const auto faults = timeline_.faults();
  if (direction == Direction::kForward && !faults.empty()) {
    const auto own_fault = from ? timeline_.find_fault(from->step_position.warp, from->lane) : std::nullopt;
    return MoveResult{faults[own_fault.value_or(0)], true, true};
  }
  CUDARR_TRY(thread, from ? *from : get_start_position());
  CUDARR_TRY(end, direction == Direction::kForward
                      ? timeline_.get_last_position(thread.step_position.warp, thread.lane)
                      : timeline_.get_first_position(thread.step_position.warp, thread.lane));
  return MoveResult{end, true, true};
}

// Counts a hit, and stops there unless it is to be ignored.
Result<std::optional<StopEvent>> Session::process_hit(const Hit& hit, std::optional<ThreadPosition> from,
                                                      Direction direction) {
  std::optional<StopEvent> stop_event;
  for (const unsigned number : hit.numbers) {
    Breakpoint& breakpoint = breakpoints_.at(number);
    ++breakpoint.hit_count;
    if (breakpoint.ignore_count > 0) {
      --breakpoint.ignore_count;
      continue;
    }
    if (!stop_event) stop_event = StopEvent{StopEvent::Reason::kHit, true, number, breakpoint, hit.watch};
    if (breakpoint.temporary) breakpoints_.erase(number);
  }
  if (!stop_event) return std::nullopt;
  if (hit.watch && from && from->step_position.warp != hit.position.step_position.warp &&
      from->step_position.step.value < trace().step_count(from->step_position.warp)) {
    const StepPosition cause = hit.watch->cause.step_position;
    CUDARR_TRY(ordered, direction == Direction::kForward ? trace().happens_before(from->step_position, cause)
                                                         : trace().happens_before(cause, from->step_position));
    stop_event->watch_unordered = !ordered;
  }
  CUDARR_CHECK(set_position(hit.position));
  return stop_event;
}

Result<StopEvent> Session::run_until(std::optional<ThreadPosition> from, Direction direction,
                                     std::optional<MoveResult> goal) {
  HitSearch search(timeline_, evaluator_, breakpoints_, direction);
  // Only watchpoints need the order of steps, which is slow to compute for a long history.
  CUDARR_TRY(start, from && has_enabled_watchpoint(breakpoints_) ? timeline_.get_boundary_number(from->step_position)
                                                                 : StepIndex(0));
  StepIndex boundary = start;
  for (std::optional<ThreadPosition> at = from;;) {
    CUDARR_TRY(hit, goal ? search.find_before_goal(*at, boundary, goal->position) : search.find_next_hit(at, boundary));
    if (!hit) break;
    CUDARR_TRY(stop_event, process_hit(*hit, from, direction));
    if (stop_event) {
      stop_event->undecided_count = search.undecided_count();
      return *stop_event;
    }
    CUDARR_TRY(passed, timeline_.get_boundary_number(hit->position.step_position));
    boundary = passed;
    if (!goal || hit->position.step_position.warp == at->step_position.warp)
      at = goal ? at->with_step(hit->position.step_position.step) : hit->position;
  }

  CUDARR_TRY(move_result, goal ? *goal : find_history_end(from, direction));
  CUDARR_TRY(passed, from && !goal ? search.find_unordered_hit(*from, start) : std::nullopt);
  CUDARR_TRY(stop_event, complete_move(move_result, direction));
  stop_event.undecided_count = search.undecided_count();
  stop_event.unordered_hit = std::move(passed);
  return stop_event;
}

Result<Breakpoint*> Session::find_breakpoint(unsigned number) {
  const auto found = breakpoints_.find(number);
  if (found == breakpoints_.end() || number == kLaunchBreakpoint) return fail("No breakpoint number {}.", number);
  return &found->second;
}

Result<unsigned> Session::add_breakpoint(Breakpoint breakpoint) {
  if (breakpoint.condition)
    CUDARR_CHECK(check_condition(timeline_, evaluator_, breakpoint.sites, *breakpoint.condition));
  breakpoints_.emplace(++last_breakpoint_, std::move(breakpoint));
  return last_breakpoint_;
}

Result<> Session::set_launch_breakpoint(bool enabled) {
  breakpoints_.erase(kLaunchBreakpoint);
  if (!enabled) return {};
  CUDARR_TRY(sites, find_kernel_sites(trace()));
  breakpoints_.emplace(kLaunchBreakpoint, Breakpoint{.sites = std::move(sites)});
  return {};
}

Result<> Session::set_condition(unsigned number, std::optional<Expression> condition) {
  CUDARR_TRY(found, find_breakpoint(number));
  if (condition) CUDARR_CHECK(check_condition(timeline_, evaluator_, found->sites, *condition));
  found->condition = std::move(condition);
  return {};
}

Result<Watch> Session::make_watch(const Expression& expression, WatchKind kind, bool by_location) {
  CUDARR_CHECK(get_frame());
  // A register is watched in the thread, whichever call has it at the time.
  const std::string& text = expression.text();
  const size_t index = text.starts_with('$') && parse_register(text.substr(1)) ? 0 : selected_;
  CUDARR_TRY(frame_scope, get_scope(index));
  return Watch::create(timeline_, evaluator_, expression, frame_scope, stack_->frames[index], kind, by_location);
}

Result<unsigned> Session::add_checkpoint() {
  CUDARR_TRY(position, require_position());
  checkpoints_.emplace(++last_checkpoint_, position);
  return last_checkpoint_;
}

Result<ThreadPosition> Session::find_checkpoint(unsigned number) const {
  const auto found = checkpoints_.find(number);
  if (found == checkpoints_.end()) return fail("No checkpoint number {}.", number);
  return found->second;
}

}  // namespace cudarr
