#include "analysis/fault/rerun_target.h"

#include "analysis/fault/diagnosis.h"
#include "analysis/host/reruns.h"

namespace cudarr {

Result<std::optional<RerunTarget>> find_next_rerun_target(const Trace& trace) {
  CUDARR_TRY(faults, find_faults(trace));
  if (faults.empty()) return std::nullopt;
  CUDARR_TRY(diagnosis, diagnose_fault(trace, faults.front(), faults));
  for (const RerunTarget& end : diagnosis.chain.rerun_targets)
    if (!find_rerun(trace, faults.front().run, end)) return end;
  return std::nullopt;
}

}  // namespace cudarr
