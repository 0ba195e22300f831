// Commands that show values.
#include <set>

#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/examine.h"
#include "cli/debugger/output.h"
#include "common/text.h"
#include "replayer/source_location.h"
#include "report/slice/evidence_text.h"

namespace cudarr {
namespace {

constexpr size_t kMaxHistoryLength = 10'000;
constexpr size_t kLaneTableWidth = 100;

struct FormattedArgument {
  Expression expression;
  Format format;
};

Result<FormattedArgument> parse_formatted(std::string_view arguments, std::string_view default_expression = "") {
  const std::string_view letters = take_format(arguments);
  CUDARR_TRY(letter, letters.empty() ? Result<char>(0) : parse_format_letter(letters));
  if (arguments.empty() && default_expression.empty()) return fail("Argument required (an expression).");
  CUDARR_TRY(expression, Expression::parse(arguments.empty() ? default_expression : arguments));
  return FormattedArgument{expression, {.letter = letter}};
}

Result<> print_expression(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(request, parse_formatted(arguments, "$"));
  CUDARR_TRY(value, evaluate(debugger, request.expression));
  const auto scope = debugger.session.get_scope();
  CUDARR_TRY(text, scope ? format_value(debugger, request.expression, value, *scope, request.format)
                         : format_value(debugger, value, request.format));
  debugger.value_history.push_back(value);
  debugger.print_line("${} = {}", debugger.value_history.size(), text);
  return {};
}

Result<> output_expression(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(request, parse_formatted(arguments));
  CUDARR_TRY(value, evaluate(debugger, request.expression));
  debugger.out << format_value(debugger, value, request.format);
  return {};
}

Result<> examine_memory(Debugger& debugger, std::string_view arguments) {
  const std::string_view format = take_format(arguments);
  if (arguments.empty()) return examine(debugger, debugger.examine_state, format, nullptr);
  CUDARR_TRY(address, evaluate(debugger, arguments));
  return examine(debugger, debugger.examine_state, format, &address);
}

Result<> add_display(Debugger& debugger, std::string_view arguments) {
  if (arguments.empty()) {
    for (const auto& [number, shown] : debugger.displays) std::ignore = show_display(debugger, number);
    return {};
  }
  const std::string_view format = take_format(arguments);
  CUDARR_TRY(expression, Expression::parse(arguments));
  const unsigned number = debugger.last_display_number + 1;
  debugger.displays.emplace(number, Display{std::string(format), expression});
  auto shown = debugger.session.position() ? show_display(debugger, number) : Result<>();
  if (shown)
    debugger.last_display_number = number;
  else
    debugger.displays.erase(number);
  return shown;
}

Result<> remove_displays(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(numbers, parse_numbers(arguments));
  if (numbers.empty()) debugger.displays.clear();
  for (const unsigned number : numbers)
    if (debugger.displays.erase(number) == 0) return fail("No display number {}.", number);
  return {};
}

Result<> info_display(Debugger& debugger, std::string_view) {
  if (debugger.displays.empty()) debugger.print_line("There are no auto-display expressions now.");
  for (const auto& [number, shown] : debugger.displays)
    debugger.print_line("{}: {}{}", number,
                        shown.format.empty() ? "" : escape_unprintable(format_text("/{} ", shown.format)),
                        escape_unprintable(shown.expression.text()));
  return {};
}

template <Result<std::string> (Evaluator::*kDescribe)(std::string_view, const Scope&)>
Result<> show_type(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(scope, debugger.session.get_scope());
  CUDARR_TRY(type, (debugger.session.evaluator().*kDescribe)(arguments.empty() ? "$" : arguments, scope));
  debugger.print_line("type = {}", escape_unprintable(type, true));
  return {};
}

Result<> show_register(Debugger& debugger, std::string_view name) {
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  if (name.starts_with('$')) name.remove_prefix(1);
  if (name == "pc") {
    CUDARR_TRY(frame, debugger.session.get_frame());
    debugger.print_line("{:<14} {:<#19x} {}", name, cursor->code()[frame->instruction].address.value,
                        format_symbol(debugger, cursor->code(), frame->instruction));
    return {};
  }
  if (!parse_register(name)) return fail("Invalid register `{}'. They are R0, P0, UR0, UP0 and so on, and pc.", name);
  CUDARR_TRY(value, evaluate(debugger, format_text("${}", name)));
  CUDARR_TRY(scope, debugger.session.get_scope());
  CUDARR_TRY(evidence, find_register_evidence(*cursor, *parse_register(name), scope.lane));
  // An outer frame's registers are restored from elsewhere.
  const std::string suffix =
      scope.frame == nullptr || scope.frame->call_depth == 0 ? format_evidence_suffix(evidence) : std::string();
  if (const auto number = to_integer(value))
    debugger.print_line("{:<14} {:<#19x} {}{}", name, static_cast<uint32_t>(*number), static_cast<int32_t>(*number),
                        suffix);
  else
    debugger.print_line("{:<14} {}{}", name, format_value(debugger, value, {.show_reasons = false}), suffix);
  return {};
}

Result<> info_registers(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  if (arguments.empty()) {
    for (const Register reg : get_used_registers(*cursor)) CUDARR_CHECK(show_register(debugger, to_string(reg)));
    if (debugger.session.instruction()) return show_register(debugger, "pc");
  }
  while (!arguments.empty()) CUDARR_CHECK(show_register(debugger, take_word(arguments)));
  return {};
}

// The value in another lane of the warp: in its frame of the selected function, if it has one.
Result<std::string> format_lane_value(Debugger& debugger, const FormattedArgument& request, unsigned lane) {
  Session& session = debugger.session;
  CUDARR_TRY(focus_scope, session.get_scope());
  CUDARR_TRY(next, focus_scope.cursor.find_next_instruction(lane));
  if (!next && lane != focus_scope.lane) return "exited";
  Backtrace stack;
  const Frame* frame = lane == focus_scope.lane ? focus_scope.frame : nullptr;
  if (const auto selected = session.get_frame(); selected && lane != focus_scope.lane) {
    CUDARR_TRY(found, compute_backtrace(focus_scope.cursor, lane));
    stack = std::move(found);
    const auto in_function = [&](const Frame& other) { return other.function == (*selected)->function; };
    const auto in_call = [&](const Frame& other) {
      return in_function(other) && other.call_depth == (*selected)->call_depth;
    };
    auto match = std::ranges::find_if(stack.frames, in_call);
    if (match == stack.frames.end()) match = std::ranges::find_if(stack.frames, in_function);
    if (match != stack.frames.end()) frame = &*match;
  }
  const Scope scope{focus_scope.cursor, lane, frame};
  const auto value = session.evaluator().evaluate(request.expression, scope);
  if (!value) return "<not in scope>";
  return format_value(debugger, request.expression, *value, scope,
                      {.letter = request.format.letter, .pointer_type = false, .show_reasons = false});
}

void show_cells(Debugger& debugger, const std::vector<std::string>& cells) {
  const size_t width = std::ranges::max(cells, {}, &std::string::size).size() + 2;
  const size_t columns = std::bit_floor(std::max<size_t>(kLaneTableWidth / width, 1));
  Rows rows;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (i % columns == 0) rows.emplace_back();
    rows.back().push_back(cells[i]);
  }
  show_table(debugger, rows);
}

Result<> show_lanes(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(request, parse_formatted(arguments));
  CUDARR_TRY(cursor, debugger.session.get_cursor());
  CUDARR_CHECK(evaluate(debugger, request.expression));
  CUDARR_TRY(active, get_active_lanes(*cursor));
  std::vector<std::string> texts;
  for (const unsigned lane : cursor->warp().lanes()) {
    CUDARR_TRY(text, format_lane_value(debugger, request, lane));
    texts.push_back(active.has(lane) || text == "exited" ? text : text + " (inactive)");
  }
  std::vector<std::string> cells;
  for (size_t first = 0, last = 0; first < texts.size(); first = ++last) {
    while (last + 1 < texts.size() && texts[last + 1] == texts[first]) ++last;
    cells.push_back(first == last ? format_text("[{}] {}", first, texts[first])
                                  : format_text("[{}-{}] {}", first, last, texts[first]));
  }
  if (!cells.empty()) show_cells(debugger, cells);
  return {};
}

Result<> show_value_history(Debugger& debugger, std::string_view arguments) {
  Session& session = debugger.session;
  CUDARR_TRY(request, parse_formatted(arguments));
  CUDARR_TRY(watch, session.make_watch(request.expression, WatchKind::kWrite, false));
  CUDARR_TRY(hits, watch.find_all(kMaxHistoryLength));
  const bool is_truncated = hits.size() == kMaxHistoryLength;
  CUDARR_TRY(initial, watch.get_initial_value());
  if (initial && (hits.empty() || initial->number <= hits.front().number)) hits.insert(hits.begin(), *initial);
  if (hits.empty()) {
    debugger.print_line("No value of {} was recorded.", escape_unprintable(request.expression.text()));
    return {};
  }
  const ThreadPosition focus = *session.position();
  CUDARR_TRY(now, session.timeline().get_boundary_number(focus.step_position));
  const auto is_past = [&](const WatchHit& hit) { return hit.number < now || (!hit.is_write && hit.number == now); };
  const size_t past_hit_count = std::ranges::count_if(hits, is_past);
  Rows rows = {{"  ", "Step", "Line", "Value", ""}};
  for (const WatchHit& hit : hits) {
    CUDARR_TRY(code, session.timeline().get_code(hit.cause.step_position.warp));
    const bool is_focus_thread =
        hit.cause.step_position.warp == focus.step_position.warp && hit.cause.lane == focus.lane;
    rows.push_back({rows.size() == past_hit_count ? "=>" : "", std::to_string(hit.number.value),
                    escape_unprintable(describe_location(*code, hit.instruction)),
                    session.evaluator().format(
                        hit.after, {.letter = request.format.letter, .pointer_type = false, .show_reasons = false}),
                    !hit.is_write     ? "(before this step)"
                    : is_focus_thread ? ""
                                      : "written by " + format_thread(session.trace(), hit.cause)});
  }
  show_table(debugger, rows);
  if (is_truncated)
    debugger.print_line("These are the first {} changes. \"watch\" reaches the rest.", kMaxHistoryLength);
  return {};
}

}  // namespace

std::set<Register> get_used_registers(const Cursor& cursor) {
  const std::vector<Register> known = cursor.registers().get_known_registers();
  std::set<Register> used;
  for (const Instruction& instruction : cursor.code().instructions) {
    used.insert(instruction.writes.begin(), instruction.writes.end());
    used.insert(instruction.reads.begin(), instruction.reads.end());
  }
  if (used.empty()) used.insert(known.begin(), known.end());
  unsigned highest = 0;
  for (const Register reg : used)
    if (reg.kind == RegisterKind::kGeneral) highest = reg.number;
  for (unsigned number = 0; number <= highest; ++number) used.insert(Register{} + number);
  return used;
}

std::vector<Command> get_data_commands() {
  constexpr RepeatMode kNoRepeat = RepeatMode::kNever;
  constexpr CompletionKind kCompletesExpression = CompletionKind::kExpression;
  return {
      {"print", "p inspect", "[/FORMAT] [EXPRESSION]",
       "Show the value of a C expression.\n"
       "It may name variables (-G), threadIdx and its like, registers ($R4, $P0, $UR4, $pc) and earlier values ($, "
       "$2).\n"
       "a[i]@n shows n elements. FORMAT is one of x, z, o, t, d, u, c, a, f and s.",
       print_expression, RepeatMode::kWithArguments, kCompletesExpression},
      {"output", "", "[/FORMAT] EXPRESSION", "As print, without a number or a line end.", output_expression, kNoRepeat,
       kCompletesExpression},
      {"x", "", "[/NFU] [ADDRESS]",
       "Show N units of memory, from an address on or, with -N, before it.\nF is a format of print's, or i for "
       "instructions. U is b, h, w or g, for 1, 2, 4 or 8 "
       "bytes.",
       examine_memory, RepeatMode::kWithoutArguments, kCompletesExpression},
      {"lanes", "", "[/FORMAT] EXPRESSION", "Show a value in all lanes of the warp.", show_lanes, kNoRepeat,
       kCompletesExpression},
      {"history", "", "[/FORMAT] EXPRESSION",
       "List every value that an expression took, with the step and the line that gave it.\n"
       "That is over the selected call for a local variable, and over all recorded warps for memory that they share.",
       show_value_history, kNoRepeat, kCompletesExpression},
      {"display", "disp", "[/FORMAT] [EXPRESSION]", "Show a value after every move.", add_display, kNoRepeat,
       kCompletesExpression},
      {"undisplay", "", "[N...]", "Stop showing it.", remove_displays},
      {"delete display", "", "[N...]", "The same as undisplay.", remove_displays},
      {"info display", "", "", "List what is shown after every move.", info_display},
      {"whatis", "", "EXPRESSION|TYPE", "Show a type's name.", show_type<&Evaluator::whatis>, kNoRepeat,
       kCompletesExpression},
      {"ptype", "pt", "EXPRESSION|TYPE", "Show a type with its members.", show_type<&Evaluator::ptype>, kNoRepeat,
       kCompletesExpression},
      {"info registers", "r", "[NAME...]", "Show the thread's registers, a line each.", info_registers},
      {"info all-registers", "", "[NAME...]", "The same.", info_registers},
  };
}

}  // namespace cudarr
