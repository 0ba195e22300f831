// Turns lines, from wherever they come, into statements and dot commands, and runs them.
#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <string_view>

#include "cli/sql_shell/row_output.h"
#include "query/database.h"

namespace cudarr {

class QueryShell {
 public:
  QueryShell(sql::Database& database, RowFormat format, std::ostream& out);

  Result<> process_line(std::string_view line);  // Runs what the line completes.
  Result<> finish();                             // Runs a last statement that lacks its semicolon.
  Result<> run_script(std::string_view script);

  bool in_statement() const { return !pending_.empty(); }
  void discard_statement() { pending_.clear(); }
  void reset_line_count() { line_count_ = 0; }
  bool has_quit() const { return has_quit_; }

 private:
  Result<> run_command(std::string_view line);

  sql::Database& database_;
  std::unique_ptr<sql::RowSink> printer_;
  std::ostream& out_;
  std::string pending_;
  size_t line_count_ = 0;
  size_t first_line_ = 1;  // Of the pending statement.
  bool has_quit_ = false;
};

}  // namespace cudarr
