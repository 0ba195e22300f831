// Error messages that show the location and the valid names, and word completion for SQL.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cudarr::sql {

struct FailedStatement {
  std::string_view script;             // All that was to be run.
  size_t first_line = 1;               // The number of its first line.
  size_t start = 0;                    // Of the statement in the script.
  std::optional<size_t> error_offset;  // In the script, if SQLite reported it.
};

// SQLite's message, then the line with a caret under the error, then the valid names.
std::string format_sql_error(std::string_view message, const FailedStatement& statement, bool many_traces);

struct Completions {
  size_t prefix_length = 0;  // The length of the word that the text ends with.
  std::vector<std::string> words;
};

Completions find_completions(std::string_view text);

}  // namespace cudarr::sql
