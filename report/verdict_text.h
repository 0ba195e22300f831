// The sentences of a verdict, which the report, its JSON, `info` and `record` share.
#pragma once

#include <string>
#include <vector>

#include "analysis/fault/verdict.h"
#include "analysis/host/launch_count.h"

namespace cudarr {

// "no GPU fault, but the checks were incomplete", or the headline of the run's first fault.
std::string describe_verdict(const Verdict& verdict, const FaultSearchResult& search_result, RunId run);

// For a run that ended without a fault: lines on what its checks did and did not cover. None if it had no checks.
std::vector<std::string> describe_check_coverage(const Verdict& verdict, const Run& run, const LaunchCount& launches);

}  // namespace cudarr
