// The three output formats for rows. In each, text from a trace stays text.
#pragma once

#include <memory>
#include <ostream>

#include "query/database.h"

namespace cudarr {

enum class RowFormat : uint8_t { kTable, kCsv, kJson };

std::unique_ptr<sql::RowSink> make_row_printer(RowFormat format, std::ostream& out);

}  // namespace cudarr
