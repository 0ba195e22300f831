// Commands that set and list breakpoints and watchpoints.
#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"
#include "cli/debugger/output.h"
#include "common/plural.h"
#include "common/strings.h"
#include "common/text.h"
#include "replayer/session/inline_levels.h"

namespace cudarr {
namespace {

// Cuts " if CONDITION" off the end of the text.
Result<std::optional<Expression>> take_condition(std::string_view& text) {
  for (size_t at = text.find("if"); at != std::string_view::npos; at = text.find("if", at + 1)) {
    const std::string_view rest = text.substr(at + 2);
    if ((at > 0 && !kWhitespace.contains(text[at - 1])) ||
        !(rest.empty() || kWhitespace.contains(rest[0]) || rest[0] == '('))
      continue;
    text = trim(text.substr(0, at));
    if (rest.empty()) return fail("Argument required (a condition after \"if\").");
    return Expression::parse(trim(rest));
  }
  return std::nullopt;
}

struct SiteText {
  DeviceAddress address;
  std::string function, file;  // Colorized. `file` is empty without line information.
  uint32_t line = 0;
};

Result<SiteText> describe_site(const Debugger& debugger, const BreakpointSite& site) {
  CUDARR_TRY(code, debugger.session.trace().get_code(site.code));
  const LocationIndex index = get_shown_location(*code, site.instruction, site.hidden_levels);
  const SourceLocation* location = index ? &code->locations[*index] : nullptr;
  const std::string& symbol = location != nullptr && location->caller
                                  ? location->inlined
                                  : get_containing_function(*code, site.instruction).symbol;
  SiteText text{(*code)[site.instruction].address, debugger.colorize(Style::kFunction, get_function_name(symbol))};
  if (location == nullptr) return text;
  text.file = debugger.colorize(Style::kFile, code->files[location->file].path);
  text.line = location->line;
  return text;
}

template <bool kTemporary>
Result<> set_breakpoint(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(condition, take_condition(arguments));
  CUDARR_TRY(sites, parse_location(debugger, arguments));
  CUDARR_TRY(first, describe_site(debugger, sites.front()));
  const Breakpoint breakpoint{
      .text = std::string(arguments), .sites = sites, .condition = condition, .temporary = kTemporary};
  CUDARR_TRY(number, debugger.session.add_breakpoint(breakpoint));
  debugger.print_line("{} {} at {}{}{}", get_breakpoint_kind_name(breakpoint), number,
                      debugger.colorize(Style::kAddress, format_text("{:#x}", first.address.value)),
                      first.file.empty() ? "" : format_text(": file {}, line {}.", first.file, first.line),
                      sites.size() == 1 ? "" : format_text(" ({} locations)", sites.size()));
  return {};
}

template <WatchKind kKind>
Result<> set_watchpoint(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(condition, take_condition(arguments));
  std::string_view rest = arguments;
  const std::string_view option = take_word(rest);
  const bool by_location = option == "-l" || option == "-location";
  if (by_location) arguments = rest;
  if (arguments.empty()) return fail("Argument required (an expression to watch).");
  CUDARR_TRY(expression, Expression::parse(arguments));
  CUDARR_TRY(watch, debugger.session.make_watch(expression, kKind, by_location));
  if (condition) CUDARR_CHECK(evaluate(debugger, *condition));
  const Breakpoint breakpoint{
      .text = format_text("{}{}", by_location ? "-location " : "", arguments), .watch = watch, .condition = condition};
  CUDARR_TRY(number, debugger.session.add_breakpoint(breakpoint));
  debugger.print_line("{} {}: {}", get_breakpoint_kind_name(breakpoint), number, escape_unprintable(breakpoint.text));
  return {};
}

// The breakpoints that `arguments` names, which must all exist; all breakpoints if it is empty.
Result<std::vector<unsigned>> parse_breakpoint_numbers(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(numbers, parse_numbers(arguments));
  for (const unsigned number : numbers) CUDARR_CHECK(debugger.session.find_breakpoint(number));
  if (numbers.empty())
    for (const auto& [number, breakpoint] : debugger.session.breakpoints())
      if (number != kLaunchBreakpoint) numbers.push_back(number);
  return numbers;
}

Result<> delete_breakpoints(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(numbers, parse_breakpoint_numbers(debugger, arguments));
  for (const unsigned number : numbers) debugger.session.remove_breakpoint(number);
  return {};
}

template <bool kEnabled>
Result<> set_enabled(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(numbers, parse_breakpoint_numbers(debugger, arguments));
  for (const unsigned number : numbers) (*debugger.session.find_breakpoint(number))->enabled = kEnabled;
  return {};
}

Result<> enable_temporarily(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(numbers, parse_breakpoint_numbers(debugger, arguments));
  for (const unsigned number : numbers) (*debugger.session.find_breakpoint(number))->temporary = true;
  return set_enabled<true>(debugger, arguments);
}

Result<> clear_breakpoints(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(sites, parse_location(debugger, arguments));
  const auto same = [](const BreakpointSite& a, const BreakpointSite& b) {
    return a.code == b.code && a.instruction == b.instruction;
  };
  std::vector<unsigned> numbers;
  for (const auto& [number, breakpoint] : debugger.session.breakpoints())
    if (number != kLaunchBreakpoint &&
        std::ranges::find_first_of(breakpoint.sites, sites, same) != breakpoint.sites.end())
      numbers.push_back(number);
  if (numbers.empty()) return fail("No breakpoint at {}.", arguments.empty() ? "this line" : arguments);
  for (const unsigned number : numbers) {
    debugger.session.remove_breakpoint(number);
    debugger.print_line("Deleted breakpoint {}", number);
  }
  return {};
}

Result<unsigned> take_breakpoint(Debugger& debugger, std::string_view& arguments) {
  if (arguments.empty()) return fail("Argument required (a breakpoint's number).");
  CUDARR_TRY(numbers, parse_breakpoint_numbers(debugger, take_word(arguments)));
  return numbers.front();
}

Result<> set_ignore_count(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(number, take_breakpoint(debugger, arguments));
  CUDARR_TRY(count, parse_number(arguments));
  (*debugger.session.find_breakpoint(number))->ignore_count = count;
  if (count == 0)
    debugger.print_line("Will stop next time breakpoint {} is reached.", number);
  else
    debugger.print_line("Will ignore next {} of breakpoint {}.", format_count(count, "crossing"), number);
  return {};
}

Result<> set_breakpoint_condition(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(number, take_breakpoint(debugger, arguments));
  if (arguments.empty()) {
    debugger.print_line("Breakpoint {} now unconditional.", number);
    return debugger.session.set_condition(number, std::nullopt);
  }
  CUDARR_TRY(expression, Expression::parse(arguments));
  return debugger.session.set_condition(number, expression);
}

Result<> set_command_list(Debugger& debugger, std::string_view arguments) {
  CUDARR_TRY(numbers, parse_breakpoint_numbers(debugger, arguments));
  if (numbers.empty()) return fail("No breakpoints specified.");
  debugger.begin_command_list(arguments.empty() ? std::vector{numbers.back()} : numbers);
  return {};
}

Result<> show_breakpoint(Debugger& debugger, unsigned number, const Breakpoint& breakpoint) {
  std::vector<std::string> sites;
  for (const BreakpointSite& site : breakpoint.sites) {
    CUDARR_TRY(text, describe_site(debugger, site));
    sites.push_back(format_text("{} in {}{}", format_code_address(debugger, text.address), text.function,
                                text.file.empty() ? "" : format_text(" at {}:{}", text.file, text.line)));
  }
  constexpr std::array<std::string_view, 3> kWatchTypes = {"watchpoint", "read watchpoint", "acc watchpoint"};
  debugger.print_line("{:<7} {:<15} {:<4} {:<3} {}", number,
                      breakpoint.watch ? kWatchTypes[std::to_underlying(breakpoint.watch->kind())] : "breakpoint",
                      breakpoint.temporary ? "del" : "keep", breakpoint.enabled ? 'y' : 'n',
                      sites.size() == 1 ? sites.front()
                                        : format_text("{:<18} {}", sites.empty() ? "" : "<MULTIPLE>",
                                                      escape_unprintable(breakpoint.text)));
  if (breakpoint.condition) debugger.print_line("\tstop only if {}", escape_unprintable(breakpoint.condition->text()));
  if (breakpoint.hit_count > 0)
    debugger.print_line("\tbreakpoint already hit {}", format_count(breakpoint.hit_count, "time"));
  if (breakpoint.ignore_count > 0)
    debugger.print_line("\tWill ignore next {} of breakpoint.", format_count(breakpoint.ignore_count, "crossing"));
  for (const std::string& command : debugger.get_command_list(number))
    debugger.print_line("        {}", escape_unprintable(command));
  for (size_t i = 0; sites.size() > 1 && i < sites.size(); ++i)
    debugger.print_line("{:<32} {}", format_text("{}.{}", number, i + 1), sites[i]);
  return {};
}

template <bool kOnlyWatchpoints>
Result<> info_breakpoints(Debugger& debugger, std::string_view arguments) {
  const Breakpoints& all = debugger.session.breakpoints();
  CUDARR_TRY(numbers, parse_breakpoint_numbers(debugger, arguments));
  std::erase_if(numbers, [&](unsigned number) { return kOnlyWatchpoints && !all.at(number).watch; });
  if (numbers.empty())
    debugger.print_line("No {}watchpoints.", kOnlyWatchpoints ? "" : "breakpoints or ");
  else
    debugger.print_line("Num     Type            Disp Enb Address            What");
  for (const unsigned number : numbers) CUDARR_CHECK(show_breakpoint(debugger, number, all.at(number)));
  return {};
}

}  // namespace

std::vector<Command> get_stop_commands() {
  constexpr RepeatMode kNoRepeat = RepeatMode::kNever;
  constexpr std::string_view kBreakUsage = "[LOCATION] [if CONDITION]";
  constexpr std::string_view kWatchUsage = "[-l] EXPRESSION [if CONDITION]";
  return {
      {"break", "b br", kBreakUsage,
       "Stop at a location, in either direction.\n"
       "LOCATION is FUNCTION, LINE, +N, -N, FILE:LINE, FILE:FUNCTION or *ADDRESS. A condition is tried in every\n"
       "recorded thread, so \"break 29 if threadIdx.x == 70\" finds that thread.",
       set_breakpoint<false>, kNoRepeat, CompletionKind::kLocation},
      {"tbreak", "tb", kBreakUsage, "Stop at a location once.", set_breakpoint<true>, kNoRepeat,
       CompletionKind::kLocation},
      {"watch", "wa", kWatchUsage,
       "Stop where a variable, a register or memory changes, in either direction.\n"
       "A write to global or shared memory is found in any recorded warp, and the focus goes to the thread that made "
       "it.\n"
       "With -l the expression is evaluated once, and the address that it names is watched.",
       set_watchpoint<WatchKind::kWrite>, kNoRepeat, CompletionKind::kExpression},
      {"rwatch", "rw", kWatchUsage, "Stop where a value is read.", set_watchpoint<WatchKind::kRead>, kNoRepeat,
       CompletionKind::kExpression},
      {"awatch", "aw", kWatchUsage, "Stop where a value is read or written, even with what it held.",
       set_watchpoint<WatchKind::kAccess>, kNoRepeat, CompletionKind::kExpression},
      {"delete", "d del", "[N...]", "Delete breakpoints and watchpoints; all, if none is named.", delete_breakpoints},
      {"delete breakpoints", "", "[N...]", "The same as delete.", delete_breakpoints},
      {"clear", "cl", "[LOCATION]", "Delete the breakpoints at a location.", clear_breakpoints, kNoRepeat,
       CompletionKind::kLocation},
      {"disable", "dis disa", "[N...]", "Switch breakpoints and watchpoints off.", set_enabled<false>},
      {"disable breakpoints", "", "[N...]", "The same as disable.", set_enabled<false>},
      {"enable", "en", "[N...]", "Switch them on again.", set_enabled<true>},
      {"enable breakpoints", "", "[N...]", "The same as enable.", set_enabled<true>},
      {"enable delete", "", "[N...]", "Switch them on, to be deleted at their next hit.", enable_temporarily},
      {"ignore", "", "N COUNT", "Pass over the next COUNT hits of a breakpoint.", set_ignore_count},
      {"condition", "cond", "N [CONDITION]", "Change or remove a breakpoint's condition.", set_breakpoint_condition,
       kNoRepeat, CompletionKind::kExpression},
      {"commands", "", "[N...]",
       "Run the lines that follow, up to \"end\", each time that a breakpoint stops.\n"
       "Without N it is the latest. If the first line is \"silent\", the stop itself is not shown.",
       set_command_list},
      {"info breakpoints", "b", "[N...]", "List breakpoints and watchpoints.", info_breakpoints<false>},
      {"info watchpoints", "", "[N...]", "List watchpoints.", info_breakpoints<true>},
  };
}

}  // namespace cudarr
