// Opens a file that the user names as a trace, which may also be a GPU core dump.
#pragma once

#include <optional>
#include <string>

#include "cli/subcommand.h"
#include "replayer/trace.h"

namespace cudarr {

struct TraceInput {
  std::optional<std::string> source_directory;
  std::optional<uint64_t> history_timeout;  // In seconds.

  // Their targets are in this object.
  Option make_source_option();
  Option make_timeout_option();
  Result<Trace> open(const std::string& path) const;
};

}  // namespace cudarr
