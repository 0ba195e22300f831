// Chooses what the next rerun of `record --follow` records.
#pragma once

#include <optional>

#include "analysis/host/follow.h"

namespace cudarr {

// Returns nullopt once the chain of the primary fault has reached its origins. Skips targets that have a rerun.
Result<std::optional<RerunTarget>> find_next_rerun_target(const Trace& trace);

}  // namespace cudarr
