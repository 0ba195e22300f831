#include "query/sqlite.h"

namespace cudarr::sql {
namespace {

// SQLite takes a null pointer for NULL, and an empty view may hold one.
const char* to_non_null(const void* data) { return data != nullptr ? static_cast<const char*>(data) : ""; }

}  // namespace

Result<Connection> open_connection(const std::string& path) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  Connection connection(opened);
  CUDARR_CHECK(check_status(opened, status));
  return connection;
}

Result<> check_status(sqlite3* connection, int status) {
  if (status == SQLITE_OK || status == SQLITE_DONE) return {};
  return fail("{}", sqlite3_errmsg(connection));
}

Result<> execute(sqlite3* connection, const std::string& statements) {
  return check_status(connection, sqlite3_exec(connection, statements.c_str(), nullptr, nullptr, nullptr));
}

Cell to_cell(sqlite3_value* value) {
  switch (sqlite3_value_type(value)) {
    case SQLITE_INTEGER:
      return sqlite3_value_int64(value);
    case SQLITE_FLOAT:
      return sqlite3_value_double(value);
    case SQLITE_TEXT: {
      const char* text = to_non_null(sqlite3_value_text(value));
      return std::string_view(text, sqlite3_value_bytes(value));
    }
    case SQLITE_BLOB: {
      const auto* bytes = static_cast<const uint8_t*>(sqlite3_value_blob(value));
      return Blob(bytes, sqlite3_value_bytes(value));
    }
    default:
      return {};
  }
}

void set_result(sqlite3_context* context, const Cell& cell) {
  const auto set_text = [&](std::string_view text) {
    sqlite3_result_text64(context, to_non_null(text.data()), text.size(), SQLITE_TRANSIENT, SQLITE_UTF8);
  };
  if (const auto* integer = cell.as<int64_t>())
    sqlite3_result_int64(context, *integer);
  else if (const auto* view = cell.as<std::string_view>())
    set_text(*view);
  else if (const auto* owned = cell.as<std::string>())
    set_text(*owned);
  else if (const auto* real = cell.as<double>())
    sqlite3_result_double(context, *real);
  else if (const auto* blob = cell.as<Blob>())
    sqlite3_result_blob64(context, to_non_null(blob->data()), blob->size(), SQLITE_TRANSIENT);
  else if (const auto* error = cell.as<Error>())
    sqlite3_result_error(context, error->message.c_str(), -1);
  else
    sqlite3_result_null(context);
}

int bind_cell(sqlite3_stmt* statement, int parameter, const Cell& cell) {
  if (const auto* integer = cell.as<int64_t>()) return sqlite3_bind_int64(statement, parameter, *integer);
  if (const auto text = cell.get_text())
    return sqlite3_bind_text64(statement, parameter, to_non_null(text->data()), text->size(), SQLITE_TRANSIENT,
                               SQLITE_UTF8);
  if (const auto* real = cell.as<double>()) return sqlite3_bind_double(statement, parameter, *real);
  if (const auto* blob = cell.as<Blob>())
    return sqlite3_bind_blob64(statement, parameter, to_non_null(blob->data()), blob->size(), SQLITE_TRANSIENT);
  return sqlite3_bind_null(statement, parameter);
}

}  // namespace cudarr::sql
