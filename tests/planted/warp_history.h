// The steps of a warp of a trace, indexed by lane.
#pragma once

#include <map>
#include <vector>

#include "replayer/trace.h"

namespace cudarr::test::planted {

struct RegisterResult {
  Register reg;
  LaneValues values;  // After the step. Lanes whose guard is false have their previous value.
  ResultEvidence evidence;
  // The value may differ between two runs. It derives from the driver's constants (descriptors, windows, the stack
  // pointer), a convergence barrier, a register that was never written, or an atomic on `tickets`.
  LaneMask varying;
};

struct HistoryStep {
  Step step;
  bool is_guard_unknown = false;  // In some of the active lanes that did not execute it.
  std::vector<RegisterResult> results;
};

struct WarpHistory {
  std::vector<HistoryStep> steps;
  std::array<std::vector<uint32_t>, kLanes> step_indices;  // Of the steps in which each lane is active.
  std::vector<Patch> inferred_registers;                   // Before the first step.
  std::map<unsigned, DeviceAddress> planted_addresses;     // By lane: its access to the faulting page.
  std::optional<uint32_t> first_planted_step;
};

WarpHistory read_warp_history(const Trace& trace, WarpId warp, DeviceAddress buffers_address);

}  // namespace cudarr::test::planted
