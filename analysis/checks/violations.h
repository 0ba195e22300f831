// The checks that need nothing of the GPU but its steps: races, and reads of shared memory that nothing wrote.
//
// They see only the recorded steps, and report only what those prove. Order that they cannot
// follow counts as present.
#pragma once

#include <vector>

#include "analysis/checks/coverage.h"
#include "analysis/fault.h"

namespace cudarr {

// One thread's invalid access, which did not stop the GPU.
struct CheckViolation {
  FaultKind kind = FaultKind::kRace;
  StepPosition step_position;
  unsigned lane = 0;
  const Access* access = nullptr;
  Counterpart counterpart;
};

struct CheckResults {
  std::vector<CheckViolation> violations;
  std::vector<CoverageNote> coverage;
  bool is_complete = true;  // The checks covered the entire run.
};

// Runs the checks that Run::checks names. Of violations between the same lines, only the first is returned.
Result<CheckResults> find_violations(const Trace& trace, RunId run);

// The part of find_violations() that checks between streams. It appends to `results`.
Result<> find_stream_races(const Trace& trace, RunId run, CheckResults& results);

}  // namespace cudarr
