// Adds their history to the blocks of a stop.
#pragma once

#include <chrono>
#include <functional>

#include "postmortem/conversion/stop_reader.h"

namespace cudarr {

struct HistoryOptions {
  // After this time, the warps get only the steps that their stopped registers imply.
  std::chrono::seconds timeout{10};
  // Called many times a second while blocks are re-executed. Returning false has the effect of the timeout.
  std::function<bool()> report_progress;
};

// Sets the steps of each block. If the faulting warp had exited, this also searches for it, and replaces
// `stop.orphan` by its block. What stays missing is in `stop.losses`.
void add_history(const Snapshot& snapshot, CapturedStop& stop, const HistoryOptions& options);

}  // namespace cudarr
