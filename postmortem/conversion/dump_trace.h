// Turns a GPU core dump into a trace.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "postmortem/conversion/stop_history.h"
#include "postmortem/source_directory.h"
#include "replayer/trace.h"

namespace cudarr {

struct DumpOptions {
  std::optional<SourceDirectory> sources;
  std::string version;                      // Of cudarr.
  std::filesystem::path listing_directory;  // For a ListingCache; empty for none.
  HistoryOptions history;
};

// The trace has the dump's path. Its own file is temporary, and is already deleted.
Result<Trace> convert_core_dump(const std::filesystem::path& path, const DumpOptions& options);

}  // namespace cudarr
