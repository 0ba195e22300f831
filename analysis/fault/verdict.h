// Decides whether a run is clean. Every output that states so uses this.
#pragma once

#include <vector>

#include "analysis/fault/faults.h"

namespace cudarr {

enum class VerdictKind : uint8_t {
  kFault,             // The faults table has a row, or the run ended at a fault.
  kUnfinished,        // The program was not seen to end.
  kFaultMayBeMissed,  // A loss has the effect kHidesFaults.
  kChecksIncomplete,
  kClean,
};

struct Verdict {
  VerdictKind kind = VerdictKind::kClean;
  bool checks_complete = false;  // The checks of Run::checks covered the whole run.
  // The run had probes, and its recorder did not count what they covered.
  bool coverage_unknown = false;
  std::vector<Loss> check_gaps;  // The losses that limit those checks.
};

Verdict find_verdict(const Trace& trace, const FaultSearchResult& search_result, RunId run);

}  // namespace cudarr
