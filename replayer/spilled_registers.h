// Repairs the stops of traces from cudarr 0.1.0, which hold 0 for a register that the recorder had spilled.
#pragma once

#include <set>

#include "schema/io/reader.h"

namespace cudarr {

// Makes each zero that may be such a register unknown in `reader`'s stops. Returns the warps that changed, whose stored
// keyframes and summaries are then stale. A stop that cannot be read is left for its next reader to report.
std::set<WarpId> invalidate_spilled_registers(TraceReader& reader);

}  // namespace cudarr
