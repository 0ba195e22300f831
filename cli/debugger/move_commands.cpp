// Commands that move the focused thread through its history.
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/output.h"
#include "common/plural.h"

namespace cudarr {
namespace {

constexpr Direction kForward = Direction::kForward;
constexpr Direction kBackward = Direction::kBackward;

Direction get_effective_direction(const Debugger& debugger, Direction typed) {
  return debugger.is_reverse_direction ? kBackward : typed;
}

template <Direction kTyped>
Result<> resume(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(count, evaluate_count(debugger, arguments));
  Result<StopEvent> stop_event;
  do stop_event = debugger.session.resume(get_effective_direction(debugger, kTyped));
  while (--count > 0 && stop_event && stop_event->reason == StopEvent::Reason::kHit);
  return show_stop(debugger, stop_event);
}

template <StepMode kStride, Direction kTyped>
Result<> step_by_instructions(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(count, evaluate_count(debugger, arguments));
  return show_stop(debugger, debugger.session.step(kStride, get_effective_direction(debugger, kTyped), count), true);
}

template <StepMode kStride, Direction kTyped>
Result<> step_by_lines(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(count, evaluate_count(debugger, arguments));
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  if (cursor->code().locations.empty()) {
    if (!std::exchange(debugger.warned_of_no_line_info, true))
      debugger.print_line("This code has no line information (compile with -lineinfo), so moves go by instructions.");
    constexpr StepMode kInstructionStride =
        kStride == StepMode::kLine ? StepMode::kInstruction : StepMode::kOverInstruction;
    return step_by_instructions<kInstructionStride, kTyped>(debugger, arguments);
  }
  for (bool new_frame = false;;) {
    CUDARR_TRY(stop_event, debugger.session.step(kStride, get_effective_direction(debugger, kTyped)));
    new_frame = new_frame || stop_event.new_frame;
    stop_event.new_frame = new_frame;
    if (--count == 0 || stop_event.reason != StopEvent::Reason::kDone) return show_stop(debugger, stop_event);
  }
}

Result<> show_return_value(Debugger& debugger, InstructionIndex callee) {
  CUDARR_TRY(scope, debugger.session.get_scope());
  CUDARR_TRY(value, debugger.session.evaluator().get_return_value(callee, scope));
  if (!value) return {};
  debugger.value_history.push_back(*value);
  debugger.print_line("Value returned is ${} = {}", debugger.value_history.size(), format_value(debugger, *value));
  return {};
}

template <Direction kTyped>
Result<> finish(Debugger& debugger, std::string_view) {
  Session& session = debugger.session;
  const Direction direction = get_effective_direction(debugger, kTyped);
  const size_t index = session.selected_frame();
  CUDARR_TRY(frame, session.get_frame().transform([](const Frame* selected) { return *selected; }));
  CUDARR_TRY(text, format_frame(debugger, index));
  CUDARR_TRY(stop_event, session.finish(direction));
  debugger.print_line("Run {} #{:<2} {}", direction == kForward ? "till exit from" : "back to call of", index, text);
  CUDARR_CHECK(show_stop(debugger, stop_event));
  if (direction == kBackward || frame.inline_depth > 0 || stop_event.reason != StopEvent::Reason::kDone) return {};
  return show_return_value(debugger, frame.instruction);
}

template <bool kInCallees, Direction kTyped>
Result<> until(Debugger& debugger, std::string_view arguments) {
  if (arguments.empty() && kInCallees) return fail("Argument required (a location).");
  if (arguments.empty()) return step_by_lines<StepMode::kOverLoop, kTyped>(debugger, "");
  CUDARR_TRY(sites, parse_location(debugger, arguments));
  return show_stop(debugger, debugger.session.until(sites, kInCallees, get_effective_direction(debugger, kTyped)));
}

Result<> run(Debugger& debugger, std::string_view) {
  debugger.announced_position.reset();
  return show_stop(debugger, debugger.session.run());
}

Result<> start(Debugger& debugger, std::string_view) {
  debugger.announced_position.reset();
  return show_stop(debugger, debugger.session.start());
}

Result<> starti(Debugger& debugger, std::string_view) {
  debugger.announced_position.reset();
  return show_stop(debugger, debugger.session.go_to_first_instruction(), true);
}

Result<> kill(Debugger& debugger, std::string_view) {
  CUDARR_CHECK(debugger.session.get_cursor());
  debugger.session.kill();
  return show_stop(debugger, StopEvent{});
}

Result<> show_step_number(Debugger& debugger, std::string_view) {
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  CUDARR_TRY(step, format_step(debugger, cursor->position()));
  const Trace& trace = debugger.session.trace();
  const uint64_t warp_step_count = trace.step_count(cursor->position().warp);
  debugger.print_line("At {}. The recording has {}{}.", step, format_count(trace.step_count(), "step"),
                      warp_step_count == 0 ? ""
                                           : format_text("; this warp has done {} of its {}",
                                                         cursor->position().step.value, warp_step_count));
  return {};
}

Result<> seek(Debugger& debugger, std::string_view arguments) {
  if (arguments.empty()) return fail("Argument required (the number of a step, as \"when\" shows it).");
  CUDARR_TRY(number, evaluate_integer(debugger, arguments));
  if (number < 0) return fail("There is no step {}: they count from 0.", number);
  return show_stop(debugger, debugger.session.seek(StepIndex(number)), true);
}

Result<> undo(Debugger& debugger, std::string_view) { return show_stop(debugger, debugger.session.undo()); }

Result<> add_checkpoint(Debugger& debugger, std::string_view) {
  CUDARR_TRY(number, debugger.session.add_checkpoint());
  CUDARR_TRY(step, format_step(debugger, debugger.session.position()->step_position));
  debugger.print_line("Checkpoint {} at {}.", number, step);
  return {};
}

Result<unsigned> parse_checkpoint_number(const Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(numbers, parse_numbers(arguments));
  if (numbers.size() != 1) return fail("Argument required (the number of one checkpoint).");
  CUDARR_CHECK(debugger.session.find_checkpoint(numbers.front()));
  return numbers.front();
}

Result<> restart(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(number, parse_checkpoint_number(debugger, arguments));
  return show_stop(debugger, debugger.session.jump(*debugger.session.find_checkpoint(number)));
}

Result<> delete_checkpoint(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(number, parse_checkpoint_number(debugger, arguments));
  debugger.session.remove_checkpoint(number);
  return {};
}

Result<> info_checkpoints(Debugger& debugger, std::string_view) {
  const Trace& trace = debugger.session.trace();
  Rows rows = {{"Num", "When", "Thread", "Where"}};
  for (const auto& [number, position] : debugger.session.checkpoints()) {
    CUDARR_TRY(step, format_step(debugger, position.step_position));
    CUDARR_TRY(cursor, Cursor::open(trace, position.step_position));
    CUDARR_TRY(next, cursor.find_next_instruction(position.lane));
    rows.push_back({std::to_string(number), step, format_thread(trace, position),
                    next ? format_source_location(debugger, cursor.code(), *next) : ""});
  }
  if (rows.size() == 1)
    debugger.print_line("No checkpoints.");
  else
    show_table(debugger, rows);
  return {};
}

}  // namespace

std::vector<Command> get_move_commands() {
  using enum StepMode;
  constexpr RepeatMode kRepeats = RepeatMode::kWithArguments;
  constexpr CompletionKind kCompletesLocation = CompletionKind::kLocation;
  return {
      {"run", "r", "", "Go from before the first warp to the first breakpoint, or else to the fault.", run},
      {"start", "", "", "Go to the first line of the first recorded kernel.", start},
      {"starti", "", "", "Go to its first instruction.", starti},
      {"continue", "c cont fg", "[N]",
       "Go on to the next breakpoint, watchpoint or fault, or the Nth.\n"
       "When the focused thread has no hit left, it looks in the rest of its warp and then in later warps.",
       resume<kForward>, kRepeats},
      {"step", "s", "[N]", "Go to the next source line, into calls.", step_by_lines<kLine, kForward>, kRepeats},
      {"next", "n", "[N]", "Go to the next source line, over calls.", step_by_lines<kOverLine, kForward>, kRepeats},
      {"stepi", "si", "[N]", "Go on by one instruction of this thread.", step_by_instructions<kInstruction, kForward>,
       kRepeats},
      {"nexti", "ni", "[N]", "Go on by one instruction, over calls.", step_by_instructions<kOverInstruction, kForward>,
       kRepeats},
      {"finish", "fin", "", "Go on until the selected frame returns.", finish<kForward>, kRepeats},
      {"until", "u", "[LOCATION]", "Go on to a location in this frame, or to the next line that is past a loop.",
       until<false, kForward>, kRepeats, kCompletesLocation},
      {"advance", "", "LOCATION", "Go on to a location in this frame or in one that it calls.", until<true, kForward>,
       kRepeats, kCompletesLocation},
      {"reverse-continue", "rc", "[N]",
       "Go back to the last breakpoint or watchpoint, or else to the start of the thread's history.", resume<kBackward>,
       kRepeats},
      {"reverse-step", "rs", "[N]", "Go back to the start of the line before, into calls.",
       step_by_lines<kLine, kBackward>, kRepeats},
      {"reverse-next", "rn", "[N]", "Go back to the start of the line before, over calls.",
       step_by_lines<kOverLine, kBackward>, kRepeats},
      {"reverse-stepi", "rsi", "[N]", "Go back by one instruction of this thread.",
       step_by_instructions<kInstruction, kBackward>, kRepeats},
      {"reverse-nexti", "rni", "[N]", "Go back by one instruction, over calls.",
       step_by_instructions<kOverInstruction, kBackward>, kRepeats},
      {"reverse-finish", "rf", "", "Go back to the call that made the selected frame.", finish<kBackward>, kRepeats},
      {"reverse-until", "ru", "[LOCATION]",
       "Go back to a location in this frame, or to the last line that is before a loop.", until<false, kBackward>,
       kRepeats, kCompletesLocation},
      {"kill", "k", "", "Go back to before the start.", kill},
      {"when", "", "", "Show the number of the step at which the thread is stopped.", show_step_number},
      {"seek", "", "N",
       "Go to step N, in whichever warp made it.\nThe numbers are those of \"when\", \"history\" and SQL's column "
       "step.",
       seek},
      {"undo", "", "", "Take back the last command that moved or changed the focus.", undo, kRepeats},
      {"checkpoint", "", "", "Remember this position, for \"restart\".", add_checkpoint},
      {"restart", "", "N", "Go to checkpoint N.", restart},
      {"info checkpoints", "", "", "List the checkpoints.", info_checkpoints},
      {"delete checkpoint", "", "N", "Forget a checkpoint.", delete_checkpoint},
  };
}

}  // namespace cudarr
