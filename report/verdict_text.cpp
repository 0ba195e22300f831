#include "report/verdict_text.h"

#include <algorithm>
#include <utility>

#include "common/plural.h"
#include "report/fault_text.h"
#include "report/host/host_text.h"

namespace cudarr {

std::string describe_verdict(const Verdict& verdict, const FaultSearchResult& search_result, RunId run) {
  switch (verdict.kind) {
    case VerdictKind::kFault: {
      const auto fault = std::ranges::find(search_result.faults, run, &Fault::run);
      return fault != search_result.faults.end() ? format_headline(*fault)
                                                 : "the GPU faulted, but the trace does not say where";
    }
    case VerdictKind::kUnfinished:
      return "no GPU fault or running thread was recorded";
    case VerdictKind::kFaultMayBeMissed:
      return "no GPU fault was seen, but one could have been missed";
    case VerdictKind::kChecksIncomplete:
      return verdict.coverage_unknown ? "no GPU fault, but the checks may have been incomplete"
                                      : "no GPU fault, but the checks were incomplete";
    case VerdictKind::kClean:
      return "no GPU fault";
  }
  std::unreachable();
}

std::vector<std::string> describe_check_coverage(const Verdict& verdict, const Run& run, const LaunchCount& launches) {
  if (run.checks.empty()) return {};
  std::vector<std::string> lines = {
      verdict.checks_complete
          ? format_text("These checks found nothing: {}.", run.checks)
          : format_text("In the part of the run that they covered, the checks found nothing: {}.", run.checks)};
  // The recorder also counts a launch that the driver then refuses.
  if (run.checked_launch_count)
    lines.push_back(format_text("Global accesses were checked in {} of {}{}.",
                                std::min(*run.checked_launch_count, launches.total), format_qualifier(launches),
                                format_count(launches.total, "launch", "launches")));
  if (verdict.coverage_unknown)
    lines.emplace_back("The cudarr that recorded this did not count what they covered. Record again to find out.");
  if (!verdict.check_gaps.empty()) lines.emplace_back("Not covered:");
  for (const Loss& gap : verdict.check_gaps) lines.push_back("  " + gap.detail);
  return lines;
}

}  // namespace cudarr
