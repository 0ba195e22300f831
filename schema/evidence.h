// How far a value of a history can be trusted.
#pragma once

#include <cstdint>

#include "common/ids.h"
#include "sass/semantics/unknown_reason.h"

namespace cudarr {

// In ascending order of certainty.
enum class Evidence : uint8_t {
  kUnknown,
  kRecomputed,  // Re-executed, and the stopped GPU neither proves nor contradicts it.
  kConfirmed,   // Re-executed, and it feeds a register or stored byte that equals the hardware's. Each load that it
                // depends on is determined by the stopped state, whatever the memory holds now.
  kObserved,    // The hardware gave it.
};

// The evidence for what one step wrote to one register. Each mask is a subset of the one before it.
struct ResultEvidence {
  LaneMask known, confirmed, observed;
  UnknownReason reason = UnknownReason::kNone;  // For the changed lanes that are not `known`.

  Evidence get_level(unsigned lane) const {
    if (observed.has(lane)) return Evidence::kObserved;
    if (confirmed.has(lane)) return Evidence::kConfirmed;
    return known.has(lane) ? Evidence::kRecomputed : Evidence::kUnknown;
  }
  bool operator==(const ResultEvidence&) const = default;
};

}  // namespace cudarr
