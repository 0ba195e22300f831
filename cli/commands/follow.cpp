#ifdef CUDARR_RECORDER
#include "cli/commands/follow.h"

#include <iostream>
#include <utility>

#include "common/format.h"
#include "common/plural.h"
#include "common/text.h"
#include "recorder/follow.h"

namespace cudarr {
namespace {

std::string format_run_outcome(const RunOutcome& outcome) {
  const auto* fault = std::get_if<FaultOutcome>(&outcome);
  if (fault == nullptr) return format_text("status {}", std::get<int32_t>(outcome));
  const std::string launch = fault->launch ? format_text("launch {}", fault->launch->value) : "an unknown launch";
  return format_text("{} in {}", fault->signature.value_or("a hang"), launch);
}

std::string format_follow_stop(const FollowStopReason& reason, uint64_t max_reruns) {
  if (const auto* mismatch = std::get_if<OutcomeMismatch>(&reason))
    return format_text("the rerun diverged: it ended with {}, and not {}", format_run_outcome(mismatch->actual),
                       format_run_outcome(mismatch->expected));
  switch (std::get<FollowObstacle>(reason)) {
    case FollowObstacle::kRerunLimit:
      return format_text("the chain goes on after {}; --reruns allows more", format_count(max_reruns, "rerun"));
    case FollowObstacle::kAllocationNumberUnknown:
      return "the host log lacks an unknown count of allocations, so a rerun cannot find this one";
    case FollowObstacle::kRerunInterrupted:
      return "the rerun was interrupted";
    case FollowObstacle::kRerunUsedNoGpu:
      return "the rerun diverged: it did not use the GPU";
  }
  std::unreachable();
}

}  // namespace

void follow_fault(const RecordOptions& options, const RecordedProcess& first, uint64_t max_reruns) {
  const auto print_progress = [&](uint64_t rerun_number, const RerunPurpose& purpose) {
    std::cerr << format_text("cudarr: running {} again ({} of at most {}), for {}\n",
                             escape_unprintable(options.program), rerun_number, max_reruns,
                             escape_unprintable(format_rerun_selection(purpose)));
  };
  const auto result = record_reruns(options, first, max_reruns, print_progress);
  if (result && !*result) return;
  std::cerr << format_text(
      "cudarr: stopped following, and retained the runs so far: {}\n",
      escape_unprintable(result ? format_follow_stop(**result, max_reruns) : result.error().message));
}

}  // namespace cudarr
#endif
