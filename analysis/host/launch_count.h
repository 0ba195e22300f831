// How many launches a run made, which can be more than its host log lists.
#pragma once

#include "replayer/trace.h"

namespace cudarr {

struct LaunchCount {
  uint64_t total = 0;
  uint64_t logged = 0;
  bool exact = true;  // Otherwise `total` is a lower bound.
};

Result<LaunchCount> count_launches(const Trace& trace, RunId run);

}  // namespace cudarr
