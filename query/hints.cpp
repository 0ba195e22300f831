#include "query/hints.h"

#include <sqlite3.h>

#include <algorithm>
#include <cctype>

#include "common/strings.h"
#include "common/text.h"
#include "query/functions.h"
#include "query/schema.h"

namespace cudarr::sql {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool is_word_character(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

std::string to_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

size_t find_word(std::string_view text, std::string_view word) {
  const std::string lower = to_lower_case(text), lower_word = to_lower_case(word);
  for (size_t at = lower.find(lower_word); at != kNotFound; at = lower.find(lower_word, at + 1))
    if ((at == 0 || !is_word_character(lower[at - 1])) && !is_word_character(lower[at + lower_word.size()])) return at;
  return kNotFound;
}

std::string_view get_first_statement(std::string_view text) {
  for (size_t end = text.find(';'); end != kNotFound; end = text.find(';', end + 1))
    if (sqlite3_complete(std::string(text.substr(0, end + 1)).c_str()) != 0) return text.substr(0, end);
  return text;
}

template <class Named>
std::string join_names(const std::vector<Named>& items) {
  return join_strings(items, ", ", &Named::name);
}

std::string format_columns_hint(std::string_view statement, bool many_traces) {
  std::string hint;
  for (const Relation& relation : get_relations(many_traces))
    if (find_word(statement, relation.name) != kNotFound)
      hint += format_text("\nThe columns of {} are {}.", relation.name, join_names(relation.columns));
  return hint.empty() ? "\n.schema lists the columns of each table." : hint;
}

std::string format_error_location(const FailedStatement& statement, size_t error_offset) {
  const std::string_view before = statement.script.substr(0, error_offset);
  const size_t line_start = before.rfind('\n') + 1;
  std::string_view line = statement.script.substr(line_start);
  line = line.substr(0, line.find_first_of("\r\n"));
  std::string indent;
  for (const char byte : escape_unprintable(before.substr(line_start)))
    if ((byte & 0xc0) != 0x80) indent += byte == '\t' ? '\t' : ' ';
  const std::string number = std::to_string(statement.first_line + std::ranges::count(before, '\n'));
  return format_text("\n  {} | {}\n  {:{}} | {}^", number, line, "", number.size(), indent);
}

}  // namespace

std::string format_sql_error(std::string_view message, const FailedStatement& statement, bool many_traces) {
  const std::string_view text = get_first_statement(statement.script.substr(statement.start));
  std::optional<size_t> error_offset = statement.error_offset;
  // SQLite reports no offset for these two errors.
  if (!error_offset && message.starts_with("no such ")) {
    const size_t found = find_word(text, message.substr(message.find_last_of(" .") + 1));
    if (found != kNotFound) error_offset = statement.start + found;
  }
  if (!error_offset && message == "incomplete input")
    error_offset = statement.start + text.find_last_not_of(" \t\r\n") + 1;

  std::string explained(message);
  if (error_offset && *error_offset <= statement.script.size())
    explained += format_error_location(statement, *error_offset);
  if (message.starts_with("no such table"))
    explained += format_text("\nThe tables are {}.", join_names(get_relations(many_traces)));
  else if (message.starts_with("no such column") || message.starts_with("cannot join using column"))
    explained += format_columns_hint(text, many_traces);
  else if (message.starts_with("no such function"))
    explained += format_text("\nBesides SQLite's functions there are {}.", join_names(get_function_help()));
  if (message.starts_with("no such column") && error_offset && statement.script.substr(*error_offset).starts_with('"'))
    explained += "\nDouble quotes name a column; text takes 'single quotes'.";
  for (const FunctionHelp& function : get_function_help())
    if (to_lower_case(message) == format_text("wrong number of arguments to function {}()", function.name))
      explained += format_text("\nIt is {}({}).", function.name, function.parameters);
  return explained;
}

Completions find_completions(std::string_view text) {
  Completions completions;
  while (completions.prefix_length < text.size() &&
         is_word_character(text[text.size() - 1 - completions.prefix_length]))
    ++completions.prefix_length;
  const std::string_view typed = text.substr(text.size() - completions.prefix_length);
  std::string before = ' ' + to_lower_case(text.substr(0, text.size() - completions.prefix_length));
  before.erase(before.find_last_not_of(" \t") + 1);

  const std::vector<Relation> all = get_relations(true);
  for (const Relation& relation : all) completions.words.push_back(relation.name);
  if (before.ends_with(" from") || before.ends_with(" join") || before == " .schema") return completions;

  const auto named = [&](const Relation& relation) { return find_word(text, relation.name) != kNotFound; };
  const bool any_named = std::ranges::any_of(all, named);
  for (const Relation& relation : all)
    if (!any_named || named(relation))
      for (const Column& column : relation.columns) completions.words.push_back(column.name);
  for (const FunctionHelp& function : get_function_help()) completions.words.emplace_back(function.name);
  for (int i = 0; i < sqlite3_keyword_count() && !typed.empty(); ++i) {
    const char* keyword = nullptr;
    int length = 0;
    sqlite3_keyword_name(i, &keyword, &length);
    const std::string upper(keyword, length);
    completions.words.push_back(upper.starts_with(typed) ? upper : to_lower_case(upper));
  }
  return completions;
}

}  // namespace cudarr::sql
