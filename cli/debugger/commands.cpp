#include "cli/debugger/commands.h"

#include <cctype>
#include <ranges>
#include <set>

#include "cli/debugger/arguments.h"
#include "common/strings.h"
#include "replayer/expression/type.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

using Words = std::set<std::string_view>;

auto get_all_commands() { return get_topics() | std::views::transform(&HelpTopic::commands) | std::views::join; }

const Command* find_command_by_name(std::string_view name) {
  for (const Command& command : get_all_commands())
    if (command.name == name) return &command;
  return nullptr;
}

// What is left of a command's name after the words of `group`; empty if it is not in that group.
std::string_view strip_group_prefix(const Command& command, std::string_view group) {
  if (group.empty()) return command.name;
  const bool inside = command.name.starts_with(group) && command.name.substr(group.size()).starts_with(' ');
  return inside ? command.name.substr(group.size() + 1) : "";
}

Words get_subcommand_words(std::string_view group) {
  Words words;
  for (const Command& command : get_all_commands())
    if (std::string_view rest = strip_group_prefix(command, group); !rest.empty()) words.insert(take_word(rest));
  return words;
}

// The words of a group that `typed` can abbreviate.
Words find_matching_words(std::string_view group, std::string_view typed) {
  Words words = get_subcommand_words(group);
  if (words.contains(typed)) return {*words.find(typed)};
  if (group.empty() && typed == "i") return {"info"};
  for (const Command& command : get_all_commands()) {
    const std::string_view word = strip_group_prefix(command, group);
    for (std::string_view aliases = command.aliases; words.contains(word) && !aliases.empty();)
      if (take_word(aliases) == typed) return {word};
  }
  std::erase_if(words, [&](std::string_view word) { return typed.empty() || !word.starts_with(typed); });
  return words;
}

// Whether one insertion, deletion, substitution or transposition turns `a` into `b`.
bool is_one_edit_apart(std::string_view a, std::string_view b) {
  const size_t same = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(same);
  b.remove_prefix(same);
  const auto rest = [](std::string_view text, size_t count) { return text.substr(std::min(count, text.size())); };
  const bool swapped = a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0] && rest(a, 2) == rest(b, 2);
  return swapped || rest(a, 1) == b || a == rest(b, 1) || rest(a, 1) == rest(b, 1);
}

// Advice for a gdb command that does not apply to a recording; empty for any other `command`.
std::string_view get_unsupported_command_advice(std::string_view command) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kAdvice = {{
      {"thread|info threads|info inferiors|inferior",
       "Host threads are not replayed. \"cuda thread\" and \"info cuda threads\" are for the GPU's."},
      {"info cuda sms", "A recording does not say on which SM a warp ran. Try \"info cuda blocks\"."},
      {"info cuda launch|info cuda contexts|info cuda managed",
       "The host's calls are in SQL: try \"sql select * from launches\" or \"sql .tables\"."},
      {"record|target|attach|detach|file", "This is a recording already. \"cudarr record\" makes another."},
      {"layout|tui|focus", "There are no windows. \"list\", \"disassemble /s\" and \"display\" show the same."},
      {"autostep", "It is not needed: a recording stops at the very instruction that faulted."},
      {"catch", "\"continue\" always stops at a fault. \"set cuda break_on_launch application\" stops at launches."},
      {"info address|info scope", "\"info locals\" lists the variables, and \"print &NAME\" shows the address of one."},
      {"info program", "\"when\" and \"frame\" show the thread's position."},
      {"dprintf", "Give a breakpoint \"commands\": silent, printf and continue."},
      {"shell|python|make", "The debugger runs no other programs."},
  }};
  for (const auto& [commands, advice] : kAdvice)
    for (const auto name : commands | std::views::split('|'))
      if (std::string_view(name) == command) return advice;
  return "";
}

Error make_undefined_command_error(const std::string& group, std::string_view typed) {
  const std::string full_name = format_text("{}{}{}", group, group.empty() ? "" : " ", typed);
  if (const std::string_view advice = get_unsupported_command_advice(full_name); !advice.empty())
    return {format_text("There is no \"{}\". {}", full_name, advice)};
  Words similar_words = get_subcommand_words(group);
  std::erase_if(similar_words,
                [&](std::string_view word) { return typed.size() < 3 || !is_one_edit_apart(typed, word); });
  const std::string advice = similar_words.empty() ? format_text("Try \"help{}{}\".", group.empty() ? "" : " ", group)
                                                   : format_text("Did you mean {}?", join_strings(similar_words));
  return {format_text("Undefined {}{}command: \"{}\".  {}", group, group.empty() ? "" : " ", typed, advice)};
}

size_t count_word_characters(auto text, std::string_view extra_characters) {
  const auto outside = [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) == 0 && !extra_characters.contains(c);
  };
  return std::ranges::find_if(text, outside) - text.begin();
}

void print_command_summary(Debugger& debugger, const Command& command) {
  debugger.print_line("  {:<20} {}", command.name, command.help.substr(0, command.help.find('\n')));
}

void show_overview(Debugger& debugger) {
  debugger.print_line("The commands are gdb's and cuda-gdb's, and those that move have a reverse- form.");
  for (const HelpTopic& topic : get_topics()) {
    debugger.print_line("\n{} (\"help {}\")", topic.title, topic.name);
    std::string line;
    for (const Command& command : topic.commands) {
      if (line.size() + command.name.size() > 92) debugger.print_line(" {}", std::exchange(line, ""));
      line += format_text(" {}{}", command.name, &command == &topic.commands.back() ? "" : ",");
    }
    debugger.print_line(" {}", line);
  }
  debugger.print_line("\n\"help COMMAND\" tells more. Tab completes, Enter repeats a move, and Ctrl-C interrupts one.");
}

std::vector<std::string> get_location_names(const Trace& trace) {
  std::vector<std::string> names = list_function_names(trace).value_or(std::vector<std::string>());
  for (CodeId id; id.value < trace.code_count(); id = id + 1)
    if (const auto code = trace.get_code(id))
      for (const CodeFile& file : (*code)->files) names.push_back(format_text("{}:", get_base_name(file.path)));
  return names;
}

std::vector<std::string> get_names_in_scope(Debugger& debugger) {
  const auto names = [&](const Scope& scope) { return debugger.session.evaluator().list_names(scope); };
  return debugger.session.get_scope().and_then(names).value_or(std::vector<std::string>());
}

void add_members(const Type& record, std::vector<std::string>& names, unsigned depth = 0) {
  constexpr unsigned kMaxBaseDepth = 16;  // In a damaged trace, a type may be its own base.
  for (const Member& member : record.strip_qualifiers().members) {
    if (!member.is_base && !member.name.empty())
      names.push_back(member.name);
    else if (depth < kMaxBaseDepth)
      add_members(*member.type, names, depth + 1);
  }
}

// After "." or "->" the members of the preceding expression, and otherwise all names in scope.
Completion complete_name(Debugger& debugger, std::string_view text) {
  const size_t word = count_word_characters(text | std::views::reverse, "_$");
  text.remove_suffix(word);
  const bool arrow = text.ends_with("->");
  if (!arrow && !text.ends_with('.')) return {word, get_names_in_scope(debugger)};
  text.remove_suffix(arrow ? 2 : 1);
  const std::string_view object =
      text.substr(text.size() - count_word_characters(text | std::views::reverse, "_$.[]->:"));
  Completion completion{word};
  if (const auto value = evaluate(debugger, format_text("{}{}", arrow ? "*" : "", object)))
    add_members(*value->type, completion.candidates);
  return completion;
}

}  // namespace

std::span<const HelpTopic> get_topics() {
  static const std::vector<HelpTopic> all = {
      {"running", "Moving, forwards and backwards", get_move_commands()},
      {"breakpoints", "Stopping", get_stop_commands()},
      {"cuda", "Choosing a thread", get_focus_commands()},
      {"data", "Values", get_data_commands()},
      {"origins", "Where a value came from", get_why_commands()},
      {"stack", "Frames", get_stack_commands()},
      {"files", "Source and machine code", get_source_commands()},
      {"support", "The rest", get_other_commands()},
  };
  return all;
}

Result<CommandCall> find_command(std::string_view line) {
  CommandCall call{.arguments = line};
  while (!call.arguments.empty() && !get_subcommand_words(call.group).empty()) {
    const std::string_view typed = call.arguments.substr(0, count_word_characters(call.arguments, "-_"));
    const Words words = find_matching_words(call.group, typed);
    if (words.size() != 1 && call.command != nullptr) break;
    if (words.empty())
      return std::unexpected(make_undefined_command_error(call.group, typed.empty() ? call.arguments : typed));
    if (words.size() > 1) return fail("Ambiguous command \"{}\": {}.", typed, join_strings(words));
    call.group += format_text("{}{}", call.group.empty() ? "" : " ", *words.begin());
    call.command = find_command_by_name(call.group);
    call.arguments = trim(call.arguments.substr(typed.size()));
  }
  return call;
}

Result<> show_help(Debugger& debugger, std::string_view subject) {
  if (subject.empty()) {
    show_overview(debugger);
    return {};
  }
  const auto topic = std::ranges::find(get_topics(), subject, &HelpTopic::name);
  const auto call = find_command(subject);
  if (!call && topic == get_topics().end()) return std::unexpected(call.error());
  if (const Command* command = call ? call->command : nullptr; command != nullptr) {
    debugger.print_line("Usage: {}{}{}\n{}", command->name, command->usage.empty() ? "" : " ", command->usage,
                        command->help);
    if (!command->aliases.empty()) debugger.print_line("Short for it: {}", command->aliases);
  }
  if (topic != get_topics().end()) {
    for (const Command& command : topic->commands) print_command_summary(debugger, command);
    return {};
  }
  for (const Command& command : get_all_commands())
    if (!strip_group_prefix(command, call->group).empty()) print_command_summary(debugger, command);
  return {};
}

Completion complete_command(Debugger& debugger, std::string_view before_cursor) {
  const auto last = [&](std::string_view extra_characters) {
    return count_word_characters(before_cursor | std::views::reverse, extra_characters);
  };
  const size_t word = last("-_");
  const auto call = find_command(trim(before_cursor.substr(0, before_cursor.size() - word)));
  if (!call) return {};
  switch (call->command == nullptr ? CompletionKind::kNothing : call->command->completion_kind) {
    case CompletionKind::kExpression:
      return complete_name(debugger, before_cursor);
    case CompletionKind::kLocation:
      if (before_cursor.contains(" if ")) return complete_name(debugger, before_cursor);
      return {last("_:.-"), get_location_names(debugger.session.trace())};
    case CompletionKind::kCommand:
      return complete_command(debugger,
                              format_text("{} {}", call->arguments, before_cursor.substr(before_cursor.size() - word)));
    case CompletionKind::kCoordinate:
      return {word, {"kernel", "launch", "block", "thread", "warp", "lane"}};
    case CompletionKind::kSql:
      return complete_sql(before_cursor.substr(before_cursor.find("sq") + 2));
    case CompletionKind::kNothing:
      break;
  }
  const Words words = call->arguments.empty() ? get_subcommand_words(call->group) : Words();
  return {word, {words.begin(), words.end()}};
}

}  // namespace cudarr
