// Writes what was read from a snapshot as the only run of a trace.
#pragma once

#include "postmortem/conversion/stop_reader.h"
#include "postmortem/source_directory.h"
#include "schema/io/writer.h"

namespace cudarr {

// Writes everything but the Run. This sets the ids in `captured`, and reads the memory that its steps access.
Result<> write_stop(const Snapshot& snapshot, CapturedStop& captured, const std::optional<SourceDirectory>& sources,
                    TraceWriter& writer);

}  // namespace cudarr
