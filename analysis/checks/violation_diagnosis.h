// The diagnosis of a race or an uninitialized read: both steps, and the barriers or host calls around them.
#pragma once

#include <variant>
#include <vector>

#include "analysis/fault.h"
#include "analysis/host/host_view.h"
#include "analysis/slice/chain.h"

namespace cudarr {

// Here and below, `offset` counts from the start of the shared memory that the program declared.
struct UninitializedSharedAddress {
  int64_t offset = 0;
};

struct SharedRaceAddress {
  int64_t offset = 0;
  const Code* code = nullptr;
  InstructionIndex counterpart;  // The other warp's access.
};

struct StreamRaceAddress {
  ResolvedAddress address;
};

// The launch, copy or memset on another stream that accesses the same bytes.
struct RacingOperation {
  const HostEvent* call = nullptr;
  bool is_ordered_after = false;  // It follows the fault's launch, whose wait for it came too early to take effect.
};

using ViolationFact = std::variant<UninitializedSharedAddress, SharedRaceAddress, StreamRaceAddress, RacingOperation>;

struct ViolationDiagnosis {
  std::vector<ViolationFact> facts;
  Chain chain;
};

// `fault` must have a counterpart, and `host` must be the view at its launch.
Result<ViolationDiagnosis> diagnose_violation(const Trace& trace, const Fault& fault, const HostView& host);

}  // namespace cudarr
