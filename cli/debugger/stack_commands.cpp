// Commands that show and choose frames.
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/output.h"
#include "common/text.h"
#include "replayer/session/inline_levels.h"

namespace cudarr {
namespace {

Result<> show_variables(Debugger& debugger, const Scope& scope, std::span<const NamedValue> variables,
                        std::string_view indent) {
  const Format format{.pointer_type = false, .show_reasons = false};
  for (const auto& [name, value] : variables) {
    const auto expression = Expression::parse(name);
    // Only the innermost of two variables with one name can be asked for by that name.
    const bool reachable = expression && &std::ranges::find(variables, name, &NamedValue::name)->name == &name;
    CUDARR_TRY(text, reachable ? format_value(debugger, *expression, value, scope, format)
                               : debugger.session.evaluator().format(value, scope, format));
    debugger.print_line("{}{} = {}", indent, debugger.colorize(Style::kVariable, name), text);
  }
  return {};
}

template <bool kLocals>
Result<> info_variables(Debugger& debugger, std::string_view) {
  Evaluator& evaluator = debugger.session.evaluator();
  CUDARR_TRY(scope, debugger.session.get_scope());
  CUDARR_TRY(variables, kLocals ? evaluator.get_locals(scope) : evaluator.get_arguments(scope));
  if (variables.empty())
    debugger.print_line("No {}.{}", kLocals ? "locals" : "arguments",
                        has_variables(scope.cursor.code())
                            ? ""
                            : " Only code compiled with -G describes variables; \"info registers\" works without.");
  return show_variables(debugger, scope, variables, "");
}

Result<> show_backtrace(Debugger& debugger, std::string_view arguments) {
  Session& session = debugger.session;
  const bool full = arguments.starts_with("full") || arguments.starts_with("-full");
  if (full) take_word(arguments);
  CUDARR_TRY(stack, session.get_backtrace());
  const auto size = std::ssize(stack->frames);
  CUDARR_TRY(count, arguments.empty() ? size : evaluate_integer(debugger, arguments));
  const int64_t end = count < 0 ? size : std::min(count, size);
  for (int64_t index = count < 0 ? std::max<int64_t>(size + count, 0) : 0; index < end; ++index) {
    CUDARR_CHECK(session.timeline().check_interrupt());
    CUDARR_TRY(text, format_frame(debugger, index));
    debugger.print_line("#{:<2} {}", index, text);
    if (!full) continue;
    CUDARR_TRY(scope, session.get_scope(index));
    CUDARR_TRY(locals, session.evaluator().get_locals(scope));
    CUDARR_CHECK(show_variables(debugger, scope, locals, "        "));
  }
  if (end < size)
    debugger.print_line("(More stack frames follow...)");
  else if (!stack->incomplete_reason.empty())
    debugger.print_line("Backtrace stopped: {}", escape_unprintable(stack->incomplete_reason));
  return {};
}

Result<> select_frame_by_index(Debugger& debugger, std::string_view arguments) {
  if (!arguments.empty()) {
    CUDARR_TRY(index, parse_number(arguments));
    CUDARR_CHECK(debugger.session.select_frame(index));
  }
  return show_selected_frame(debugger);
}

Result<> select_function_frame(Debugger& debugger, std::string_view arguments) {
  if (arguments.empty()) return fail("Argument required (a function's name).");
  CUDARR_TRY(stack, debugger.session.get_backtrace());
  const auto matches_name = [&](const Frame& frame) { return matches_function_name(arguments, frame.function); };
  const auto found = std::ranges::find_if(stack->frames, matches_name);
  if (found == stack->frames.end()) return fail("No frame for function \"{}\".", arguments);
  CUDARR_CHECK(debugger.session.select_frame(found - stack->frames.begin()));
  return show_selected_frame(debugger);
}

Result<> info_frame(Debugger& debugger, std::string_view) {
  CUDARR_TRY(selected, debugger.session.get_frame());
  CUDARR_TRY(stack, debugger.session.get_backtrace());
  const size_t index = debugger.session.selected_frame();
  CUDARR_TRY(text, format_frame(debugger, index));
  debugger.print_line("Stack level {}{}:\n {}", index,
                      selected->base ? format_text(", frame at {:#x} in local memory", *selected->base) : "", text);
  if (index + 1 < stack->frames.size())
    debugger.print_line(" {} frame {}", selected->inline_depth > 0 ? "inlined into" : "called by", index + 1);
  return {};
}

template <bool kOutward>
Result<> change_frame(Debugger& debugger, std::string_view arguments) {
  Session& session = debugger.session;
  CUDARR_TRY(count, evaluate_count(debugger, arguments));
  CUDARR_CHECK(session.get_frame());
  const size_t selected = session.selected_frame();
  const size_t max_distance = kOutward ? (*session.get_backtrace())->frames.size() - 1 - selected : selected;
  if (max_distance == 0 && kOutward) return fail("Initial frame selected; you can't go up.");
  if (max_distance == 0) return fail("Bottom (innermost) frame selected; you can't go down.");
  CUDARR_CHECK(session.select_frame(kOutward ? selected + std::min(count, max_distance)
                                             : selected - std::min(count, max_distance)));
  return show_selected_frame(debugger);
}

}  // namespace

std::vector<Command> get_stack_commands() {
  return {
      {"backtrace", "bt where", "[full] [N|-N]",
       "Show the calls, real and inlined, that led here: all, the innermost N or the outermost.", show_backtrace},
      {"frame", "f", "[N]", "Select a frame, or show the selected one.", select_frame_by_index},
      {"frame level", "", "N", "The same as frame.", select_frame_by_index},
      {"frame function", "", "NAME", "Select a function's innermost frame.", select_function_frame, RepeatMode::kNever,
       CompletionKind::kLocation},
      {"up", "", "[N]", "Select the caller's frame.", change_frame<true>, RepeatMode::kWithArguments},
      {"down", "", "[N]", "Select the callee's frame.", change_frame<false>, RepeatMode::kWithArguments},
      {"info frame", "f", "", "Describe the selected frame.", info_frame},
      {"info locals", "lo", "", "Show the selected frame's variables.", info_variables<true>},
      {"info args", "a", "", "Show the selected frame's arguments.", info_variables<false>},
      {"info stack", "s", "[full] [N|-N]", "The same as backtrace.", show_backtrace},
  };
}

}  // namespace cudarr
