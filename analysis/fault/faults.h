// Finds the faults of a trace, from the state at each stop and from the checks of the recorded steps.
#pragma once

#include <string>
#include <vector>

#include "analysis/checks/coverage.h"
#include "analysis/fault.h"
#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

// The first is the primary fault. Threads that faulted come first, in ascending order, then those that were
// running, then those that were waiting.
Result<std::vector<Fault>> find_faults(const Trace& trace);

struct FaultSearchResult {
  std::vector<Fault> faults;
  std::vector<std::vector<CoverageNote>> coverage;  // For each run, what the checks of its recorded steps covered.
  std::vector<bool> is_fully_covered;               // For each run, whether they covered all of it.
};
Result<FaultSearchResult> search_for_faults(const Trace& trace);  // find_faults(), with the coverage of the checks.

// An identifier that is equal for the same bug across runs, addresses and machines.
Result<std::string> compute_signature(const Trace& trace, const Fault& fault);

}  // namespace cudarr
