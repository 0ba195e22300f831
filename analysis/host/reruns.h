// Finds the corresponding warp, step or allocation in a rerun that `record --follow` added to the trace.
#pragma once

#include <optional>
#include <vector>

#include "analysis/host/follow.h"

namespace cudarr {

// The Run::rerun of the run that records `target`.
RerunPurpose make_rerun_purpose(const Trace& trace, const RerunTarget& target);

bool is_rerun(const Trace& trace, RunId run);
RunId get_original_run(const Trace& trace, RunId run);  // The one that `run` repeats, or else `run` itself.
// The other runs of the same program: the first, then its reruns.
std::vector<RunId> get_other_runs(const Trace& trace, RunId run);
// Among `run` and the other runs of its program, the one that was recorded for `target`.
std::optional<RunId> find_rerun(const Trace& trace, RunId run, const RerunTarget& target);

// The allocation that `event` created, as MemoryTarget names it. Trace::allocations() must have succeeded.
const AllocationLifetime& get_allocation(const Trace& trace, size_t event);

// The allocation that corresponds to `lifetime` in `run`; null if that run has none.
Result<const AllocationLifetime*> find_matching_allocation(const Trace& trace, const AllocationLifetime& lifetime,
                                                           RunId run);

// If the warp's history lacks its start: the corresponding position in a rerun that has it. Otherwise, or if the rerun
// diverged, `position` itself.
Result<StepPosition> find_position_with_full_history(const Trace& trace, StepPosition position, unsigned lane);

}  // namespace cudarr
