#include "cli/debugger/output.h"

#include <ranges>

#include "cli/debugger/arguments.h"
#include "cli/debugger/examine.h"
#include "common/plural.h"
#include "common/text.h"
#include "replayer/session/inline_levels.h"
#include "replayer/source_location.h"
#include "report/fault_text.h"

namespace cudarr {
namespace {

using Reason = StopEvent::Reason;

std::string format_file_line(const Debugger& debugger, std::string_view file, uint32_t line) {
  return format_text("{}:{}", debugger.colorize(Style::kFile, file), line);
}

void show_headline(Debugger& debugger, const Fault& fault) {
  debugger.print_line(
      "{}", debugger.colorize(
                Style::kFault,
                format_text("{}: {}", fault.is_still_running() || fault.counterpart ? "Stopped" : "CUDA Exception",
                            format_headline(fault))));
  if (fault.unknown_thread) debugger.print_line("{}", escape_unprintable(format_unknown_thread(*fault.unknown_thread)));
}

void show_fault(Debugger& debugger, size_t index) {
  const ThreadPosition fault = debugger.session.timeline().faults()[index];
  show_headline(debugger, debugger.faults[index]);
  if (fault.lane != debugger.session.position()->lane && !debugger.faults[index].is_still_running())
    debugger.print_line("It is in {}, of the same warp, so this thread's history ends here too.",
                        format_thread(debugger.session.trace(), fault));
}

void show_history_start(Debugger& debugger, const Warp& warp) {
  debugger.print_line("No more reverse-execution history.");
  if (warp.from_entry) return debugger.print_line("This is the thread's first instruction.");
  if (debugger.session.trace().step_count(debugger.session.position()->step_position.warp) == 0)
    return debugger.print_line("Only the state of this warp at the stop was recorded. \"cudarr info\" says why.");
  debugger.print_line("The thread's earlier steps were not recorded. To record them: cudarr record --history STEPS{}",
                      warp.launch ? format_text(", or --launch {} --block {}", warp.launch->value,
                                                warp.grid_size.to_linear_index(warp.block))
                                  : "");
}

Result<std::string> format_watch_access(const Debugger& debugger, const WatchHit& hit) {
  const Timeline& timeline = debugger.session.timeline();
  const Warp& warp = timeline.trace().warp(hit.cause.step_position.warp);
  CUDARR_TRY(code, timeline.get_code(hit.cause.step_position.warp));
  const bool other_launch =
      debugger.announced_position &&
      timeline.trace().warp(debugger.announced_position->step_position.warp).launch != warp.launch;
  return format_text("{} by {}{} at {}, step {}", hit.is_write ? "Written" : "Read",
                     format_thread(timeline.trace(), hit.cause),
                     other_launch && warp.launch ? format_text(" of launch {}", warp.launch->value) : "",
                     format_source_location(debugger, *code, hit.instruction), hit.number.value);
}

Result<> show_watch_hit(Debugger& debugger, const StopEvent& stop_event) {
  const WatchHit& hit = *stop_event.watch;
  debugger.print_line("{} {}: {}\n", get_breakpoint_kind_name(*stop_event.breakpoint), stop_event.number,
                      escape_unprintable(stop_event.breakpoint->text));
  // As in gdb, "new" is the value at the thread's new position, in either direction.
  const bool undone = debugger.session.position()->step_position == hit.cause.step_position;
  const auto text = [&](const Value& value) { return format_value(debugger, value, {.show_reasons = false}); };
  if (hit.is_write && !hit.before.has_same_contents(hit.after))
    debugger.print_line("Old value = {}\nNew value = {}", text(undone ? hit.after : hit.before),
                        text(undone ? hit.before : hit.after));
  else
    debugger.print_line("Value = {}", text(hit.after));
  CUDARR_TRY(access, format_watch_access(debugger, hit));
  debugger.print_line("{}.", access);
  if (stop_event.watch_unordered)
    debugger.print_line("No barrier orders that step and the one that you came from, so either may have been first.");
  return {};
}

Result<> show_stop_reason(Debugger& debugger, const StopEvent& stop_event, const Warp& warp) {
  if (stop_event.undecided_count > 0)
    debugger.print_line("A condition was passed over {}, because it needs a value that is not known there.",
                        format_count(stop_event.undecided_count, "time"));
  if (stop_event.unordered_hit) {
    CUDARR_TRY(access, format_watch_access(debugger, *stop_event.unordered_hit->watch));
    debugger.print_line(
        "Watchpoint {}: {}, which no barrier orders with the step that you came from. \"seek {}\" goes there.",
        stop_event.unordered_hit->numbers.front(), access, stop_event.unordered_hit->watch->number.value);
  }
  if (stop_event.reason != Reason::kDone && debugger.announced_position) debugger.out << '\n';
  if (stop_event.watch) return show_watch_hit(debugger, stop_event);
  if (stop_event.reason == Reason::kFault) show_fault(debugger, stop_event.fault);
  if (stop_event.reason == Reason::kStart) show_history_start(debugger, warp);
  if (stop_event.reason == Reason::kExited)
    debugger.print_line(
        "No more forward history: the thread exits here.\n\"info cuda kernels\" lists what else was recorded. "
        "To record more: cudarr record --kernel, --launch or --block");
  if (stop_event.reason != Reason::kEnd) return {};
  CUDARR_TRY(stopped, debugger.session.trace().find_stopped_warp(debugger.session.position()->step_position.warp));
  if (stopped != nullptr)
    debugger.print_line(
        "No more forward history: the thread was here when the GPU stopped. \"continue\" goes to the cause.");
  else
    debugger.print_line(
        "No more forward history: the recording of this thread ends here.\n\"cudarr info\" says why. "
        "To record a block to its end: cudarr record --launch N --block X");
  return {};
}

// The first frame from `index` outwards that is in the user's own source, or else that one.
size_t find_user_frame(const Backtrace& stack, size_t index) {
  const auto user_frame = std::ranges::find_if(stack.frames | std::views::drop(index), [](const Frame& frame) {
    return !frame.file.empty() && !is_library_file(frame.file);
  });
  return user_frame == stack.frames.end() ? index : user_frame - stack.frames.begin();
}

// A bare line number should mean one of the user's own, even when the thread is in a header of the toolkit.
Result<> update_list_state(Debugger& debugger) {
  CUDARR_TRY(stack, debugger.session.get_backtrace());
  const Frame& user_frame = stack->frames[find_user_frame(*stack, debugger.session.selected_frame())];
  if (!user_frame.file.empty()) debugger.list_state = {.file = user_frame.file, .center_line = user_frame.line};
  return {};
}

Result<> show_frame(Debugger& debugger, size_t index) {
  CUDARR_TRY(stack, debugger.session.get_backtrace());
  CUDARR_TRY(text, format_frame(debugger, index));
  debugger.print_line("#{:<2} {}", index, text);
  if (const Frame& frame = stack->frames[index]; !frame.file.empty())
    show_source_line(debugger, frame.file, frame.line);
  return {};
}

Result<> show_position(Debugger& debugger, const StopEvent& stop_event, bool instruction) {
  Session& session = debugger.session;
  CUDARR_TRY(cursor, session.get_cursor());
  CUDARR_TRY(stack, session.get_backtrace());
  if (stack->frames.empty()) {
    debugger.print_line("This thread's position was not recorded, or it had exited before its warp's history begins.");
    return {};
  }
  const Frame& frame = stack->frames.front();
  const bool shows_frame = stop_event.new_frame || frame.file.empty();
  if (shows_frame) {
    if (stop_event.breakpoint && !stop_event.watch && stop_event.number != kLaunchBreakpoint)
      debugger.out << get_breakpoint_kind_name(*stop_event.breakpoint) << ' ' << stop_event.number << ", ";
    CUDARR_TRY(text, format_frame(debugger, 0));
    debugger.print_line("{}", text);
  }
  const Code& code = cursor->code();
  const bool shows_address = !shows_frame && !begins_line_table_row(code, frame.instruction);
  if (!frame.file.empty())
    show_source_line(debugger, frame.file, frame.line,
                     shows_address ? format_code_address(debugger, code[frame.instruction].address) + '\t' : "");
  if (instruction || frame.file.empty() || stop_event.reason == Reason::kFault)
    debugger.print_line("{}", format_instruction(debugger, code, frame.instruction, false));
  if (const size_t user_frame_index = find_user_frame(*stack, 0);
      user_frame_index > 0 && stop_event.reason == Reason::kFault)
    CUDARR_CHECK(show_frame(debugger, user_frame_index));
  return update_list_state(debugger);
}

Result<std::string> format_arguments(Debugger& debugger, size_t index) {
  Evaluator& evaluator = debugger.session.evaluator();
  CUDARR_TRY(scope, debugger.session.get_scope(index));
  CUDARR_TRY(arguments, evaluator.get_arguments(scope));
  std::string text;
  for (const auto& [name, value] : arguments)
    text += format_text(
        "{}{}={}", text.empty() ? "" : ", ", debugger.colorize(Style::kVariable, name),
        evaluator.format(value, scope, {.pointer_type = false, .scalars_only = true, .show_reasons = false}));
  return text;
}

}  // namespace

Result<> show_stop(Debugger& debugger, const Result<StopEvent>& stop_event, bool instruction) {
  CUDARR_CHECK(stop_event);
  debugger.last_stop = *stop_event;
  const std::optional<ThreadPosition> position = debugger.session.position();
  if (!position) {
    debugger.announced_position.reset();
    debugger.print_line("Before the start. \"run\" or \"start\" begins the replay.");
    return {};
  }
  if (stop_event->breakpoint) {
    debugger.pending_breakpoint = stop_event->number;
    const auto commands = debugger.get_command_list(stop_event->number);
    if (!commands.empty() && commands.front() == "silent") return {};
  }
  const Trace& trace = debugger.session.trace();
  CUDARR_CHECK(show_stop_reason(debugger, *stop_event, trace.warp(position->step_position.warp)));
  const std::optional<ThreadPosition> before = std::exchange(debugger.announced_position, position);
  if (!before || before->step_position.warp != position->step_position.warp || before->lane != position->lane)
    debugger.print_line("[Switching focus to CUDA {}]", format_focus(trace, *position));
  CUDARR_CHECK(show_position(debugger, *stop_event, instruction));
  // As in gdb, a display is left out where its names are not in scope.
  for (const auto& [number, display] : debugger.displays) std::ignore = show_display(debugger, number);
  return {};
}

void show_fault_without_warp(Debugger& debugger, const Fault& fault) {
  show_headline(debugger, fault);
  debugger.print_line("No recorded warp is stopped at it.");
  if (!fault.file.empty())
    show_source_line(debugger, fault.file, fault.line, debugger.colorize(Style::kFile, fault.file) + ':');
}

Result<std::string> format_frame(Debugger& debugger, size_t index) {
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  CUDARR_TRY(stack, debugger.session.get_backtrace());
  const Code& code = cursor->code();
  const Frame& frame = stack->frames[index];
  const Function& function = get_containing_function(code, frame.instruction);
  const bool innermost = index == 0 || stack->frames[index - 1].call_depth != frame.call_depth;

  std::string text;
  if (innermost && (frame.call_depth > 0 || frame.file.empty() || !begins_line_table_row(code, frame.instruction))) {
    // gdb names a caller by its return address.
    const bool returns = frame.call_depth > 0 && frame.instruction.value + 1 < code.instructions.size();
    text = format_code_address(debugger, code[frame.instruction + (returns ? 1 : 0)].address) + " in ";
  }
  const LocationIndex location_index =
      get_location_at_level(code, code[frame.instruction].location, frame.inline_depth);
  const std::string name = get_function_name(
      frame.inline_depth > 0 && location_index ? code.locations[*location_index].inlined : function.symbol);
  text += debugger.colorize(Style::kFunction, name.empty() ? "??" : name);
  if (frame.inline_depth == 0 && &function == &get_containing_function(code, code.entry))
    text += format_text("<<<{},{}>>>", to_string(cursor->warp().grid_size), to_string(cursor->warp().block_size));
  CUDARR_TRY(arguments, format_arguments(debugger, index));
  text += format_text(" ({})", arguments);
  return frame.file.empty() ? text : format_text("{} at {}", text, format_file_line(debugger, frame.file, frame.line));
}

Result<> show_selected_frame(Debugger& debugger) {
  CUDARR_CHECK(debugger.session.get_frame());
  CUDARR_CHECK(show_frame(debugger, debugger.session.selected_frame()));
  return update_list_state(debugger);
}

void show_source_line(Debugger& debugger, std::string_view file, uint32_t line, std::string_view before) {
  const auto text = debugger.session.trace().get_source_line(file, line);
  debugger.print_line("{}{}\t{}", before, line,
                      text ? escape_unprintable(*text) : debugger.colorize(Style::kNote, format_text("in {}", file)));
}

Result<> show_display(Debugger& debugger, unsigned number) {
  const Display& display = debugger.displays.at(number);
  const std::string name = debugger.colorize(Style::kVariable, display.expression.text());
  CUDARR_TRY(value, evaluate(debugger, display.expression));
  if (is_examine_format(display.format)) {
    debugger.print_line("{}: x/{} {}", number, escape_unprintable(display.format), name);
    ExamineState own;
    return examine(debugger, own, display.format, &value);
  }
  CUDARR_TRY(letter, display.format.empty() ? Result<char>(0) : parse_format_letter(display.format));
  debugger.print_line("{}: {}{} = {}", number, letter == 0 ? "" : format_text("/{} ", letter), name,
                      format_value(debugger, value, {.letter = letter, .show_reasons = false}));
  return {};
}

std::string format_code_address(const Debugger& debugger, DeviceAddress address) {
  return debugger.colorize(Style::kAddress, format_text("{:#018x}", address.value));
}

std::string format_symbol(const Debugger& debugger, const Code& code, InstructionIndex instruction) {
  const Function& function = get_containing_function(code, instruction);
  return format_text("<{}+{}>", debugger.colorize(Style::kFunction, get_short_name(function.symbol)),
                     code[instruction].address - code[function.first].address);
}

std::string format_source_location(const Debugger& debugger, const Code& code, InstructionIndex instruction) {
  return debugger.colorize(Style::kFile, describe_location(code, instruction));
}

std::string format_instruction(const Debugger& debugger, const Code& code, InstructionIndex instruction, bool named) {
  const auto cursor = debugger.session.get_cursor();
  const bool current = cursor && &(*cursor)->code() == &code && debugger.session.instruction() == instruction;
  const Instruction& shown = code[instruction];
  return format_text(
      "{} {} {}:\t{}", current ? "=>" : "  ", format_code_address(debugger, shown.address),
      named ? format_symbol(debugger, code, instruction)
            : format_text("<+{}>", shown.address - code[get_containing_function(code, instruction).first].address),
      shown.text.empty() ? "<not recorded: there was no nvdisasm>" : escape_unprintable(shown.text));
}

std::string format_thread(const Trace& trace, ThreadPosition position) {
  const Warp& warp = trace.warp(position.step_position.warp);
  return format_text("block {}, thread {}", to_string(warp.block),
                     to_string(warp.get_thread_coordinates(position.lane)));
}

std::string format_focus(const Trace& trace, ThreadPosition position) {
  const Warp& warp = trace.warp(position.step_position.warp);
  return format_text("kernel {}, launch {}, {}, warp {}, lane {}", get_grid_index(trace, position.step_position.warp),
                     warp.launch ? std::to_string(warp.launch->value) : "unknown", format_thread(trace, position),
                     warp.index, position.lane);
}

Result<std::string> format_step(const Debugger& debugger, StepPosition requested_position) {
  const uint64_t count = debugger.session.trace().step_count(requested_position.warp);
  if (count == 0) return "the stop, without steps";
  CUDARR_TRY(number, debugger.session.timeline().get_boundary_number(requested_position));
  return requested_position.step.value < count ? format_text("step {}", number.value)
                                               : format_text("the end, after step {}", number.value - 1);
}

std::string format_value(Debugger& debugger, const Value& value, const Format& format) {
  const auto scope = debugger.session.get_scope();
  Evaluator& evaluator = debugger.session.evaluator();
  return scope ? evaluator.format(value, *scope, format) : evaluator.format(value, format);
}

Result<std::string> format_value(Debugger& debugger, const Expression& expression, const Value& value,
                                 const Scope& scope, const Format& format) {
  Evaluator& evaluator = debugger.session.evaluator();
  std::string text = evaluator.format(value, scope, format);
  if (value.absence != Absence::kOptimizedOut) return text;
  Scope last_known_scope = scope;
  last_known_scope.use_last_known_value = true;
  const auto last_known_value = evaluator.evaluate(expression, last_known_scope);
  if (!last_known_value || !last_known_value->is_complete()) return text;
  return format_text("{} (last known: {})", text, evaluator.format(*last_known_value, scope, format));
}

std::string get_breakpoint_kind_name(const Breakpoint& breakpoint) {
  if (!breakpoint.watch) return breakpoint.temporary ? "Temporary breakpoint" : "Breakpoint";
  if (breakpoint.watch->kind() == WatchKind::kWrite) return "Watchpoint";
  return breakpoint.watch->kind() == WatchKind::kRead ? "Read watchpoint" : "Access (read/write) watchpoint";
}

void show_table(Debugger& debugger, const Rows& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows)
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += format_text("{:{}}", row[i], widths[i] + 2);
    debugger.print_line("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace cudarr
