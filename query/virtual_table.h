// Registers the tables with SQLite as virtual tables.
#pragma once

#include "query/sqlite.h"
#include "query/trace_set.h"

namespace cudarr::sql {

// How a column of bits is declared. SQLite gives it INTEGER affinity, and reports it for each column of a result.
inline constexpr std::string_view kBitsDeclaration = "BITS INTEGER";

Result<> create_virtual_tables(sqlite3* connection, TraceSet& traces);

}  // namespace cudarr::sql
