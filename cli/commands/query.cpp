// cudarr query TRACE... [SQL]
#include "cli/sql_shell/sql_shell.h"

#include <unistd.h>

#include <iostream>

#include "cli/sql_shell/shell.h"
#include "cli/subcommand.h"
#include "cli/trace_input.h"
#include "common/path_text.h"
#include "common/text.h"
#include "query/export.h"

namespace cudarr {
namespace {

struct QueryOptions {
  std::vector<std::string> arguments;
  TraceInput input;
  std::optional<std::string> script, export_path;
  bool csv = false, json = false;
};

void print_error(const Error& error) {
  std::cout.flush();
  std::cerr << "cudarr: " << escape_unprintable(error.message, true) << '\n';
}

void print_problems(sql::TraceSet& traces) {
  for (const Error& problem : traces.take_diagnostics()) print_error(problem);
}

int get_exit_status(sql::TraceSet& traces) {
  traces.check_unopened();
  print_problems(traces);
  return traces.has_unreadable_traces() ? kExitUsage : 0;
}

// A trace that is missing should be reported as that, and not as bad SQL.
bool is_path(const std::string& argument) {
  std::error_code error_code;
  const bool one_word = argument.find_first_of(" \t\n(") == std::string::npos;
  return sql::has_trace_name(argument) || (one_word && argument.contains('/')) ||
         std::filesystem::exists(argument, error_code);
}

// Takes the SQL, if there is any, from the end of the arguments.
Result<std::optional<std::string>> take_statement(std::vector<std::string>& arguments) {
  std::optional<std::string> statement;
  if (arguments.size() > 1 && !is_path(arguments.back())) {
    statement = std::move(arguments.back());
    arguments.pop_back();
    if (statement->empty()) return fail("the SQL is empty");
  }
  for (const std::string& argument : arguments) {
    if (has_extension(argument, ".sql")) return fail("{0} is not a trace. To run it, write -f {0}", argument);
    if (!is_path(argument) && (argument.starts_with("select ") || argument.starts_with("SELECT ")))
      return fail("the traces come first, and then the SQL as one argument: cudarr query TRACE \"{}\"", argument);
  }
  return statement;
}

Result<int> export_traces(sql::TraceSet traces, const std::string& path) {
  constexpr std::string_view kClearLine = "\r\033[K";
  const InterruptCatcher catcher;
  const bool terminal = isatty(STDERR_FILENO) != 0;
  const Result<uint64_t> rows = sql::export_database(traces, path, [&](const sql::ExportProgress& progress) {
    if (terminal)
      std::cerr << format_text("{}Exporting trace {} of {}: {} {:.0f}%, {} rows so far", kClearLine, progress.trace + 1,
                               traces.size(), progress.table, 100 * progress.fraction, progress.row_count);
  });
  if (terminal) std::cerr << kClearLine;
  print_problems(traces);
  CUDARR_CHECK(rows);
  std::cout << format_text("Wrote {} ({} rows).\n", escape_unprintable(path), *rows);
  return get_exit_status(traces);
}

void run_repl(Prompt& prompt, QueryShell& shell, sql::TraceSet& traces) {
  traces.check_unopened();
  std::cout << "SQLite over " << (traces.is_multiple() ? "these traces" : "this trace")
            << ". Try .tables, .schema or .help.\n";
  while (!shell.has_quit()) {
    print_problems(traces);
    if (!shell.in_statement()) shell.reset_line_count();
    const PromptLine line = prompt.read(shell.in_statement() ? " ...> " : "(sql) ");
    if (line.kind == PromptLine::Kind::kEnd) return;
    if (line.kind == PromptLine::Kind::kCancelled)
      shell.discard_statement();
    else if (const Result<> result = line.text.empty() ? shell.finish() : shell.process_line(line.text); !result)
      print_error(result.error());
  }
}

Result<> run_standard_input(QueryShell& shell, sql::TraceSet& traces) {
  Prompt prompt(complete_sql);
  if (prompt.interactive()) {
    run_repl(prompt, shell, traces);
    return {};
  }
  while (!shell.has_quit()) {
    const PromptLine line = prompt.read("");
    if (line.kind == PromptLine::Kind::kEnd) break;
    CUDARR_CHECK(shell.process_line(line.text));
  }
  return shell.finish();
}

Result<int> run_query(QueryOptions options) {
  CUDARR_TRY(statement, take_statement(options.arguments));
  if (options.csv && options.json) return fail("give --csv or --json, not both");
  if (statement.has_value() + options.script.has_value() + options.export_path.has_value() > 1)
    return fail("give only one of a statement, -f FILE and --export FILE{}",
                statement ? format_text(" (no file is named \"{}\", so that was taken for SQL)", *statement) : "");
  if (options.export_path && (options.csv || options.json))
    return fail("--export writes a SQLite database, so it takes neither --csv nor --json");

  CUDARR_TRY(traces, sql::TraceSet::find(options.arguments, InterruptCatcher::interrupted,
                                         std::bind_front(&TraceInput::open, options.input)));
  if (options.export_path) return export_traces(std::move(traces), *options.export_path);

  CUDARR_TRY(database, sql::Database::open(std::move(traces)));
  const RowFormat format = options.csv ? RowFormat::kCsv : options.json ? RowFormat::kJson : RowFormat::kTable;
  QueryShell shell(database, format, std::cout);
  Result<> result;
  if (statement)
    result = shell.run_script(normalize_script(*statement));
  else if (options.script)
    result = read_script(*options.script).and_then([&](const std::string& script) { return shell.run_script(script); });
  else
    result = run_standard_input(shell, database.traces());
  const int status = get_exit_status(database.traces());
  CUDARR_CHECK(result);
  return status;
}

}  // namespace

Subcommand make_query_command() {
  auto options = std::make_shared<QueryOptions>();
  return {"query",
          "Ask SQL of one trace or many",
          {{"TRACE", "FILE",
            "Traces, GPU core dumps or directories of traces, then the SQL. Without SQL, read it from standard input "
            "or a prompt",
            &options->arguments, true},
           options->input.make_source_option(),
           options->input.make_timeout_option(),
           {"-f,--file", "FILE", "Run the statements in FILE", &options->script},
           {"--csv", "", "Print CSV with a header", &options->csv},
           {"--json", "", "Print an array of objects", &options->json},
           {"--export", "FILE.db", "Write all tables to a new SQLite database", &options->export_path}},
          false,
          [options] { return run_query(*options); }};
}

}  // namespace cudarr
