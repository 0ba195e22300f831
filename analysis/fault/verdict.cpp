#include "analysis/fault/verdict.h"

#include <algorithm>

namespace cudarr {

Verdict find_verdict(const Trace& trace, const FaultSearchResult& search_result, RunId run) {
  const Run& run_info = trace.runs()[run.value];
  const bool has_ended = run_info.termination_reason == TerminationReason::kExited ||
                         run_info.termination_reason == TerminationReason::kSignalled;
  const bool has_fault = run_info.termination_reason == TerminationReason::kFault ||
                         std::ranges::contains(search_result.faults, run, &Fault::run);
  const bool has_checks = !run_info.checks.empty();

  Verdict verdict;
  verdict.coverage_unknown = has_checks && run_info.checks != "races" && !run_info.checked_launch_count;
  for (const Loss& loss : trace.losses())
    if (has_checks && loss.run == run && loss.has_effect(kHidesCheckFindings)) verdict.check_gaps.push_back(loss);
  verdict.checks_complete = has_checks && has_ended && !trace.is_truncated() && !verdict.coverage_unknown &&
                            verdict.check_gaps.empty() && search_result.is_fully_covered[run.value];
  if (has_fault)
    verdict.kind = VerdictKind::kFault;
  else if (!has_ended)
    verdict.kind = VerdictKind::kUnfinished;
  else if (trace.has_loss(run, kHidesFaults))
    verdict.kind = VerdictKind::kFaultMayBeMissed;
  else if (has_checks && !verdict.checks_complete)
    verdict.kind = VerdictKind::kChecksIncomplete;
  return verdict;
}

}  // namespace cudarr
