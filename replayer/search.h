// A binary search over a warp's steps, with a predicate that may have to read the trace.
#pragma once

#include "common/ids.h"
#include "common/result.h"

namespace cudarr {

// The first of the steps [low, high) for which `predicate` is false, given that it is false for all later steps; else
// `high`. Most warps lie wholly on one side, so the ends are tried first.
template <class Predicate>
Result<WarpStep> find_partition_step(WarpStep low, WarpStep high, Predicate predicate) {
  for (unsigned iteration = 0; low < high; ++iteration) {
    const WarpStep pivot = iteration == 0 ? low : iteration == 1 ? high - 1 : low + ((high - low) / 2);
    CUDARR_TRY(passes, predicate(pivot));
    if (passes)
      low = pivot + 1;
    else
      high = pivot;
  }
  return low;
}

}  // namespace cudarr
