// Copies every table and view into a plain SQLite database.
#pragma once

#include <filesystem>
#include <functional>

#include "common/result.h"
#include "query/trace_set.h"

namespace cudarr::sql {

struct ExportProgress {
  size_t trace = 0;
  std::string_view table;
  double fraction = 0;     // Of this table in this trace, from 0 to 1.
  uint64_t row_count = 0;  // The total so far.
};

// The file must not exist, and appears only once the export is complete. Returns the number of rows.
Result<uint64_t> export_database(TraceSet& traces, const std::filesystem::path& path,
                                 const std::function<void(const ExportProgress&)>& on_progress = {});

}  // namespace cudarr::sql
