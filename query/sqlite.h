// Owning handles to SQLite's objects, and conversions between cells and SQLite values.
#pragma once

#include <sqlite3.h>

#include <memory>
#include <string>

#include "common/result.h"
#include "query/cell.h"

namespace cudarr::sql {

struct SqliteDeleter {
  void operator()(sqlite3* connection) const { sqlite3_close(connection); }
  void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
};

using Connection = std::unique_ptr<sqlite3, SqliteDeleter>;
using Statement = std::unique_ptr<sqlite3_stmt, SqliteDeleter>;

// An empty path gives a private database, which stays in memory while it is small.
Result<Connection> open_connection(const std::string& path);

Result<> check_status(sqlite3* connection, int status);
Result<> execute(sqlite3* connection, const std::string& statements);

Cell to_cell(sqlite3_value* value);  // Does not copy text or blobs.
void set_result(sqlite3_context* context, const Cell& cell);
int bind_cell(sqlite3_stmt* statement, int parameter, const Cell& cell);  // `cell` must not be an error.

}  // namespace cudarr::sql
