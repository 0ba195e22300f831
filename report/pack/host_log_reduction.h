#pragma once

#include "replayer/trace_builder.h"

namespace cudarr {

// Retains the calls just before each launch that has a warp, and all allocations, frees and stream creations. The
// others become gaps, and a loss of their run.
void shorten_host_log(TraceBuilder& builder);

}  // namespace cudarr
