// The hardware reports the faulting instruction late, and for all lanes or none. This finds the step and the lanes.
#pragma once

#include <optional>
#include <vector>

#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

constexpr bool is_check(FaultKind kind) { return kind >= FaultKind::kOutOfBounds; }

// A lane that provably faulted.
struct FaultingLane {
  unsigned lane = 0;
  FaultKind kind = FaultKind::kOther;
  const Access* access = nullptr;  // Null if it was the stack pointer that left the stack.
  std::optional<MemoryLocation> location;
};

struct FaultingStep {
  WarpStep step;  // The warp's end if the step was not recorded.
  std::optional<InstructionIndex> instruction;
  std::vector<FaultingLane> faulting_lanes;  // Empty if the trace does not identify them.
};

// `exception` is not a hang. It is the warp's own or, if it has none, that of another warp of its launch: the GPU stops
// at the first fault that it notices, when other warps may have made the same invalid access.
Result<FaultingStep> find_faulting_step(const Trace& trace, const Stop& stop, const StoppedWarp& stopped,
                                        const Exception& exception);

}  // namespace cudarr
