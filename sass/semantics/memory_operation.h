// The attributes of Family::kMemory. The address is Operation::addresses[0]. A lane in which
// predicate_sources[0] is false accesses nothing, and loads zeros.
#pragma once

#include <cstdint>

#include "sass/instruction.h"
#include "sass/semantics/atomic_operation.h"

namespace cudarr::sass {

enum class MemoryKind : uint8_t {
  kLoad,    // Into destinations[0]. With 32 bytes, destinations[0] gets the upper half and destinations[1] the lower.
  kStore,   // Of sources[0], followed by sources[1] if there are 32 bytes.
  kAtomic,  // With sources[0]; destinations[0] gets the old value.
  kCompareAndSwap,   // Stores sources[1] if memory equals sources[0]; destinations[0] gets the old value.
  kCompareAndStore,  // Likewise, but the results say whether it stored. It may fail although the values are equal.
  kMulticastLoad,    // Reduces the copies that several GPUs hold into destinations[0].
  kQuerySpace,       // predicate_destinations[0] says whether a generic address is in `space`.
};

struct MemoryAttributes {
  MemoryKind kind = MemoryKind::kLoad;
  Space space = Space::kGlobal;
  uint8_t size = 4;              // Bytes for each lane.
  bool is_signed = false;        // A load of 1 or 2 bytes extends the sign.
  bool is_strong = false;        // Volatile, relaxed or stronger.
  bool is_invariant = false;     // No store of the launch changes the bytes.
  bool is_cluster_wide = false;  // For kQuerySpace: the shared memory of any block of the cluster counts.
  AtomicOperation operation = AtomicOperation::kAdd;
  AtomicType type = AtomicType::kU32;
};

}  // namespace cudarr::sass
