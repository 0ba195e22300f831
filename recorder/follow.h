// `record --follow`: runs the program again for what a trace's chain lacks, and merges each rerun into that trace.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "recorder/record.h"
#include "schema/rerun.h"

namespace cudarr {

struct FaultOutcome {
  std::optional<std::string> signature;  // Absent for a hang.
  std::optional<LaunchId> launch;

  bool operator==(const FaultOutcome&) const = default;
};

// How a run ended: with Run::status, or with a fault. A rerun is merged only if its outcome equals the first run's.
using RunOutcome = std::variant<int32_t, FaultOutcome>;

struct OutcomeMismatch {
  RunOutcome expected, actual;
};

enum class FollowObstacle : uint8_t {
  kRerunLimit,
  kAllocationNumberUnknown,  // The host log dropped an unknown count of allocations.
  kRerunInterrupted,
  kRerunUsedNoGpu,
};

// Why the reruns stopped before the chain reached its origins.
using FollowStopReason = std::variant<FollowObstacle, OutcomeMismatch>;

// Called before each rerun. `rerun_number` counts from 1.
using RerunCallback = std::function<void(uint64_t rerun_number, const RerunPurpose& purpose)>;

// Returns nullopt if the chain reached its origins. The trace of `first` must be finished, and stays valid on failure.
Result<std::optional<FollowStopReason>> record_reruns(const RecordOptions& options, const RecordedProcess& first,
                                                      uint64_t max_reruns, const RerunCallback& on_rerun);

}  // namespace cudarr
