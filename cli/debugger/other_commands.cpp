// Settings, scripts, SQL, and the commands that a recording has to refuse.
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/printf.h"
#include "common/strings.h"
#include "common/text.h"

namespace cudarr {
namespace {

Result<> reject_modification(Debugger&, std::string_view) {
  return fail(
      "A recording cannot be changed: what follows this step has already happened, with the values that it had.\n"
      "\"print\" computes with them, and \"set $name = EXPRESSION\" keeps a result.");
}

Result<> reject_call(Debugger&, std::string_view) {
  return fail(
      "A recording cannot run code: there is no GPU behind it.\n"
      "To see a call that was made, \"break\" on the function and \"finish\".");
}

Result<> reject_jump(Debugger&, std::string_view) {
  return fail("A recording cannot take another path than it took. \"advance\", \"finish\" and \"seek\" move along it.");
}

Result<> assign_convenience_variable(Debugger& debugger, std::string_view arguments) {
  const size_t equals = arguments.find('=');
  if (equals == std::string_view::npos) return fail("Unknown setting \"{}\".  Try \"help set\".", arguments);
  const std::string_view name = trim(arguments.substr(0, equals));
  const bool is_convenience_variable = name.size() > 1 && name.starts_with('$') && name != "$pc" &&
                                       !parse_register(name.substr(1)) && !parse_number(name.substr(1)) &&
                                       name.find_first_of(" $.[+-*/", 1) == std::string_view::npos;
  if (!is_convenience_variable) return reject_modification(debugger, arguments);
  CUDARR_TRY(value, evaluate(debugger, trim(arguments.substr(equals + 1))));
  debugger.convenience_variables.insert_or_assign(std::string(name), value);
  return {};
}

Result<> run_set(Debugger& debugger, std::string_view arguments) {
  std::string_view rest = arguments;
  const std::string_view setting = take_word(rest);
  if (setting == "var" || setting == "variable") return assign_convenience_variable(debugger, rest);
  if (setting == "exec-direction") {
    if (rest != "forward" && rest != "reverse") return fail("The direction is \"forward\" or \"reverse\".");
    debugger.is_reverse_direction = rest == "reverse";
    return {};
  }
  if (setting == "trace-commands") {
    if (rest != "on" && rest != "off") return fail("\"on\" or \"off\" expected.");
    debugger.traces_commands = rest == "on";
    return {};
  }
  if (std::string_view value = rest; setting == "cuda" && take_word(value) == "break_on_launch") {
    if (!std::ranges::contains(std::array{"none", "application", "system", "all"}, value))
      return fail("\"none\", \"application\", \"system\" or \"all\" expected.");
    return debugger.session.set_launch_breakpoint(value == "application" || value == "all");
  }
  // Scripts for gdb begin with these, and the behaviour that they select is the only one here.
  if (std::ranges::contains(std::array{"pagination", "confirm", "width", "height", "breakpoint"}, setting)) return {};
  if (!std::ranges::contains(std::array{"cuda", "print", "logging", "style", "args", "history"}, setting))
    return assign_convenience_variable(debugger, arguments);
  debugger.print_line("\"set {}\" has no effect on a recording.", escape_unprintable(arguments));
  return {};
}

Result<> echo(Debugger& debugger, std::string_view arguments) {
  debugger.out << escape_unprintable(unescape(arguments), true);
  return {};
}

Result<> source_script(Debugger& debugger, std::string_view arguments) {
  if (arguments.empty()) return fail("Argument required (a file of commands).");
  return debugger.execute_file(arguments);
}

Result<> run_sql(Debugger& debugger, std::string_view arguments) {
  if (arguments.empty()) return fail("Argument required (a statement). \"sql .tables\" lists the tables.");
  return debugger.sql.run(arguments, debugger.out);
}

Result<> quit(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(status, arguments.empty() ? 0 : evaluate_integer(debugger, arguments));
  debugger.exit_status = static_cast<int>(status);
  return {};
}

}  // namespace

std::vector<Command> get_other_commands() {
  return {
      {"help", "h", "[COMMAND|TOPIC]", "List the commands, or describe one.", show_help, RepeatMode::kNever,
       CompletionKind::kCommand},
      {"sql", "", "STATEMENT",
       "Run SQL on the recording, as \"cudarr query\" does.\n\"sql .tables\" lists the tables. \"seek\" takes a value "
       "of the column step.",
       run_sql, RepeatMode::kNever, CompletionKind::kSql},
      {"set", "", "$NAME = EXPRESSION | exec-direction forward|reverse | trace-commands on|off",
       "Keep a value under a name, make the moves go backwards, or echo each command.\n"
       "\"set cuda break_on_launch application\" stops at the start of each recorded launch.\n"
       "The program's own variables cannot be set.",
       run_set},
      {"source", "", "FILE", "Run the commands in a file, up to its first error.", source_script},
      {"echo", "", "TEXT", "Show a text. \\n ends a line.", echo},
      {"printf", "", "\"FORMAT\", EXPRESSION...",
       "Show values as C's printf would.\n%s shows any value as \"print\" does, and so does each conversion for an "
       "unknown value.",
       print_formatted, RepeatMode::kNever, CompletionKind::kExpression},
      {"call", "", "EXPRESSION", "Refused: a recording cannot run code.", reject_call},
      {"jump", "", "LOCATION", "Refused: a recording cannot take another path.", reject_jump},
      {"return", "", "[EXPRESSION]", "Refused: a recording cannot take another path.", reject_jump},
      {"quit", "q exit", "[STATUS]", "Leave.", quit},
  };
}

}  // namespace cudarr
