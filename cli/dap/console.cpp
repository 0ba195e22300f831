#include "cli/dap/console.h"

#include <set>

#include "cli/debugger/arguments.h"
#include "cli/debugger/commands.h"

namespace cudarr::dap {
namespace {

constexpr std::string_view kCommandPrefix = "-exec ";  // As in the editors' front ends for gdb and cuda-gdb.

}  // namespace

std::optional<std::string_view> extract_command(Debugger& debugger, std::string_view line) {
  if (line.starts_with(kCommandPrefix)) return line.substr(kCommandPrefix.size());
  const auto expression = Expression::parse(line);
  std::string_view rest = line;
  const std::string_view word = take_word(rest);
  const bool one_word = word.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") >= word.find('/');
  if (!expression)
    return one_word && (find_command(line) || !evaluate(debugger, word)) ? std::optional(line) : std::nullopt;
  if (!one_word || evaluate(debugger, *expression)) return std::nullopt;
  // A variable that is out of scope must not be taken for `k`ill, `d`elete or `n`ext.
  if (word.size() == 1 && (word != "p" || rest.empty())) return std::nullopt;
  const auto call = find_command(line);
  return call ? std::optional(line) : std::nullopt;
}

Completion complete_line(Debugger& debugger, std::string_view before_cursor) {
  const bool has_command_prefix = before_cursor.starts_with(kCommandPrefix);
  if (has_command_prefix) before_cursor.remove_prefix(kCommandPrefix.size());
  const auto filter_by_prefix = [&](Completion completion) {
    const std::string_view typed = before_cursor.substr(before_cursor.size() - completion.replaced_length);
    std::erase_if(completion.candidates, [&](const std::string& word) { return !word.starts_with(typed); });
    return completion;
  };
  Completion found = filter_by_prefix(complete_command(debugger, before_cursor));
  const Completion names = filter_by_prefix(complete_command(debugger, format_text("print {}", before_cursor)));
  if (!has_command_prefix && found.candidates.empty()) found.replaced_length = names.replaced_length;
  std::set<std::string> words(found.candidates.begin(), found.candidates.end());
  if (!has_command_prefix && (words.empty() || names.replaced_length == before_cursor.size()))
    words.insert(names.candidates.begin(), names.candidates.end());
  return {found.replaced_length, {words.begin(), words.end()}};
}

}  // namespace cudarr::dap
