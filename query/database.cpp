#include "query/database.h"

#include <algorithm>
#include <array>

#include "query/functions.h"
#include "query/hints.h"
#include "query/schema.h"
#include "query/sqlite.h"
#include "query/virtual_table.h"

namespace cudarr::sql {
namespace {

constexpr int kInstructionsBetweenPolls = 10000;

bool is_built_in(std::string_view name) {
  return std::ranges::find(get_tables(), name, &Table::name) != get_tables().end() ||
         std::ranges::find(get_views(), name, &View::name) != get_views().end();
}

bool is_read_only_pragma(const char* pragma) {
  constexpr std::array kPragmas = {"table_info", "table_xinfo", "table_list", "function_list", "compile_options"};
  return std::ranges::any_of(kPragmas, [&](const char* name) { return sqlite3_stricmp(pragma, name) == 0; });
}

// Users may make tables and views of their own, which live in the private database. VACUUM INTO is an ATTACH.
int authorize(void*, int action, const char* first, const char* second, const char*, const char*) {
  switch (action) {
    case SQLITE_ATTACH:
    case SQLITE_CREATE_VTABLE:
    case SQLITE_DROP_VTABLE:
      return SQLITE_DENY;
    case SQLITE_DROP_VIEW:
      return is_built_in(first) ? SQLITE_DENY : SQLITE_OK;
    case SQLITE_ALTER_TABLE:
      return is_built_in(second) ? SQLITE_DENY : SQLITE_OK;
    case SQLITE_PRAGMA:
      return is_read_only_pragma(first) ? SQLITE_OK : SQLITE_DENY;
    default:
      return SQLITE_OK;
  }
}

Result<> restrict_to_reading(sqlite3* connection) {
  for (const auto& [option, setting] : {std::pair{SQLITE_DBCONFIG_DEFENSIVE, 1},
                                        // Otherwise a misspelt "column" is silently treated as a string literal.
                                        {SQLITE_DBCONFIG_DQS_DML, 0},
                                        // Debian turns these on. They let SQL load a library and hand SQLite a pointer.
                                        {SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, 0},
                                        {SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, 0}})
    CUDARR_CHECK(check_status(connection, sqlite3_db_config(connection, option, setting, nullptr)));
  return check_status(connection, sqlite3_set_authorizer(connection, authorize, nullptr));
}

// SQLite declares no type for an expression, such as `min(address)`.
bool is_min_or_max_of_bits(const char* header) {
  for (const Table& table : get_tables())
    for (const Column& column : table.columns)
      for (const char* function : {"min(", "max("})
        if (column.type == ColumnType::kBits && sqlite3_stricmp(header, (function + column.name + ')').c_str()) == 0)
          return true;
  return false;
}

std::vector<ColumnHeader> get_column_headers(sqlite3_stmt* statement) {
  std::vector<ColumnHeader> headers;
  for (int column = 0; column < sqlite3_column_count(statement); ++column) {
    const char* declared = sqlite3_column_decltype(statement, column);
    const char* name = sqlite3_column_name(statement, column);
    headers.push_back({name, declared != nullptr ? declared == kBitsDeclaration : is_min_or_max_of_bits(name)});
  }
  return headers;
}

Error get_last_error(sqlite3* connection) {
  if (sqlite3_errcode(connection) != SQLITE_AUTH) return {sqlite3_errmsg(connection)};
  return {"not allowed: SQL here can neither change a trace's tables nor open files. --export writes a database"};
}

Result<> send_rows(sqlite3_stmt* statement, RowSink& sink) {
  sqlite3* connection = sqlite3_db_handle(statement);
  int status = sqlite3_step(statement);
  if (status != SQLITE_ROW && status != SQLITE_DONE) return std::unexpected(get_last_error(connection));
  std::vector<Cell> cells(sqlite3_column_count(statement));
  if (cells.empty()) return {};
  sink.begin(get_column_headers(statement));
  Result<> sent;
  while (status == SQLITE_ROW && sent) {
    // Reading a column's value so is safe where one thread alone uses the connection.
    for (int column = 0; Cell& cell : cells) cell = to_cell(sqlite3_column_value(statement, column++));
    sent = sink.add_row(cells);
    if (sent) status = sqlite3_step(statement);
  }
  sink.end();
  if (sent && status != SQLITE_DONE) return std::unexpected(get_last_error(connection));
  return sent;
}

}  // namespace

struct Database::State {
  TraceSet traces;
  Functions functions{traces};
  Connection connection;
};

Database::Database(std::unique_ptr<State> state) : state_(std::move(state)) {}
Database::Database(Database&&) noexcept = default;
Database::~Database() = default;

TraceSet& Database::traces() { return state_->traces; }

Result<Database> Database::open(TraceSet traces) {
  auto state = std::make_unique<State>(std::move(traces));
  CUDARR_TRY(opened, open_connection(""));
  state->connection = std::move(opened);
  sqlite3* connection = state->connection.get();
  CUDARR_CHECK(create_virtual_tables(connection, state->traces));
  for (const View& view : get_views())
    CUDARR_CHECK(execute(connection, format_create_view(view, state->traces.is_multiple())));
  CUDARR_CHECK(state->functions.install(connection));
  CUDARR_CHECK(restrict_to_reading(connection));
  sqlite3_progress_handler(
      connection, kInstructionsBetweenPolls,
      [](void* polled) { return static_cast<int>(static_cast<TraceSet*>(polled)->is_interrupted()); }, &state->traces);
  return Database(std::move(state));
}

Result<> Database::run(std::string_view script, RowSink& sink, size_t first_line) {
  if (script.contains('\0')) return fail("the SQL holds a NUL byte: is it UTF-16, or not text? Save it as UTF-8");
  sqlite3* connection = state_->connection.get();
  const std::string terminated(script);  // SQLite copies text whose length it is given, once for each statement.
  for (const char* rest = terminated.c_str(); *rest != '\0';) {
    const size_t start = rest - terminated.c_str();
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(connection, rest, -1, &prepared, &rest) != SQLITE_OK) {
      FailedStatement failed{script, first_line, start};
      if (const int offset = sqlite3_error_offset(connection); offset >= 0) failed.error_offset = start + offset;
      return fail("{}", format_sql_error(get_last_error(connection).message, failed, traces().is_multiple()));
    }
    const Statement statement(prepared);
    if (!statement) continue;  // Only a comment.
    const Result<> sent = send_rows(statement.get(), sink);
    const Result<> evaluated = state_->functions.finish_statement();
    CUDARR_CHECK(sent);
    CUDARR_CHECK(evaluated);
  }
  return {};
}

bool is_complete(const std::string& script) { return sqlite3_complete((';' + script).c_str()) != 0; }

}  // namespace cudarr::sql
