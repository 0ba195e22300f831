#include "cli/sql_shell/shell.h"

#include <ranges>

#include "cli/sql_shell/sql_shell.h"
#include "common/strings.h"
#include "common/text.h"
#include "query/functions.h"
#include "query/hints.h"
#include "query/schema.h"

namespace cudarr {
namespace {

std::string format_shell_help() {
  std::string text =
      "End a statement with a semicolon. Tab completes names, and Ctrl-C stops a query.\n"
      "  .tables         List the tables and views\n"
      "  .schema [NAME]  Describe their columns\n"
      "  .quit           Leave\n"
      "Functions, besides SQLite's:\n";
  for (const sql::FunctionHelp& function : sql::get_function_help())
    text += format_text("  {}({}): {}\n", function.name, function.parameters, function.description);
  return text;
}

}  // namespace

QueryShell::QueryShell(sql::Database& database, RowFormat format, std::ostream& out)
    : database_(database), printer_(make_row_printer(format, out)), out_(out) {}

Result<> QueryShell::process_line(std::string_view line) {
  ++line_count_;
  const bool first = pending_.empty();
  if (first && trim(line).starts_with('.')) return run_command(trim(line, " \t\r;"));
  if (first) first_line_ = line_count_;
  pending_.append(line) += '\n';
  const bool may_end = first || line.contains(';') || line.contains("*/");
  return may_end && sql::is_complete(pending_) ? finish() : Result<>();
}

Result<> QueryShell::finish() { return database_.run(std::exchange(pending_, {}), *printer_, first_line_); }

Result<> QueryShell::run_script(std::string_view script) {
  for (const auto line : std::views::split(script, '\n')) {
    CUDARR_CHECK(process_line(std::string_view(line)));
    if (has_quit_) break;
  }
  return finish();
}

Result<> QueryShell::run_command(std::string_view line) {
  const std::string_view command = line.substr(0, line.find_first_of(" \t"));
  if (command == ".tables") {
    out_ << sql::list_relations();
  } else if (command == ".schema") {
    CUDARR_TRY(schema, sql::describe_relations(trim(line.substr(command.size())), database_.traces().is_multiple()));
    out_ << schema;
  } else if (command == ".help") {
    out_ << format_shell_help();
  } else if (command == ".quit" || command == ".exit") {
    has_quit_ = true;
  } else {
    return fail("there is no command {}; there are .tables, .schema, .help and .quit", command);
  }
  return {};
}

SqlConsole::SqlConsole(const Trace& trace) : trace_(trace) {}
SqlConsole::~SqlConsole() = default;

Result<> SqlConsole::run(std::string_view text, std::ostream& out) {
  if (!database_) {
    CUDARR_TRY(opened, sql::Database::open(sql::TraceSet::from_open_trace(trace_, InterruptCatcher::interrupted)));
    database_ = std::make_unique<sql::Database>(std::move(opened));
  }
  const Result<> outcome = QueryShell(*database_, RowFormat::kTable, out).run_script(text);
  for (const Error& notice : database_->traces().take_diagnostics())
    out << "Note: " << escape_unprintable(notice.message) << '\n';
  return outcome;
}

Completion complete_sql(std::string_view before_cursor) {
  if (before_cursor.starts_with('.') && !before_cursor.contains(' '))
    return {before_cursor.size(), {".help", ".quit", ".schema", ".tables"}};
  auto [typed, words] = sql::find_completions(before_cursor);
  return {typed, std::move(words)};
}

}  // namespace cudarr
