// A smaller copy of a trace, to send to someone.
#pragma once

#include <filesystem>

#include "common/selection.h"
#include "report/pack/redaction.h"
#include "report/pack/sharing.h"

namespace cudarr {

struct PackOptions {
  Selection selection;  // If it is empty, the blocks that the report names; all of a run that has no fault.
  Redactions redactions;
  uint64_t max_size = 24'000'000;  // GitHub takes attachments of 25 MB.
  SourcePolicy source_policy;
};

// Writes a trace within `max_size`, or else the smallest that it can. What it leaves out for size becomes a loss.
// Returns the size.
Result<uint64_t> pack_trace(const Trace& trace, const PackOptions& options, const std::filesystem::path& path);

}  // namespace cudarr
