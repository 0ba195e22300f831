// The rows of the `stats` table.
#pragma once

#include <vector>

#include "replayer/trace.h"

namespace cudarr::sql {

// Returns the data losses, and then what was not selected for recording. A report omits the latter, but it affects
// every count or sum over the steps.
Result<std::vector<Loss>> find_missing_data(const Trace& trace);

}  // namespace cudarr::sql
