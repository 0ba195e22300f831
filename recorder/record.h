// Runs a program under the debugger API, and writes a trace for each of its processes that uses a GPU.
#pragma once

#include "common/result.h"
#include "recorder/job/coordinator.h"
#include "recorder/state/options.h"

namespace cudarr {

// Fails only before the program has started. The traces are left unfinished.
Result<Recording> record(const RecordOptions& options);

}  // namespace cudarr
