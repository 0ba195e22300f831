// The attributes of the operations of Family::kSync: asynchronous copies, mbarriers, cluster barriers and fences.
#pragma once

#include <cstdint>

#include "sass/semantics/atomic_operation.h"

namespace cudarr::sass {

// How a copy combines each source element with its destination.
struct CopyReduction {
  AtomicOperation operation = AtomicOperation::kExchange;  // A plain copy.
  AtomicType type = AtomicType::kU32;

  bool is_copy() const { return operation == AtomicOperation::kExchange; }
};

// LDGSTS copies `size` bytes from the global addresses[1] to the shared addresses[0]. Where predicate_sources[0] is
// false, it stores zeros and reads nothing.
struct LaneCopy {
  uint8_t size = 4;
  bool has_partial_size = false;  // The source address modulo `size` is the number of trailing zeros to store.
};

// A count that SYNCS.ARRIVE applies for each lane.
enum class BarrierCount : uint8_t { kZero, kOne, kMinusOne, kSource, kNegatedSource };

// Updates the mbarrier at addresses[0]. A count may come from sources[0].
struct BarrierUpdate {
  enum class Result : uint8_t {
    kNone,              // Only this form can address another block of the cluster.
    kOldWord,           // destinations[0] is the word before the update.
    kHighWord,          // Only its high half; the low register keeps its value.
    kHighWordAndLanes,  // Its high half, over the mask of the lanes that address the same mbarrier.
  };

  BarrierCount arrivals = BarrierCount::kZero;
  BarrierCount transactions = BarrierCount::kZero;  // Added to the pending transaction count.
  bool drops_arrivals = false;                      // Later phases also expect that many fewer arrivals.
  Result result = Result::kNone;
};

// predicate_destinations[0] is whether the phase of the mbarrier at addresses[0] differs from bit 31 of sources[0].
struct BarrierTest {
  bool may_suspend = false;
};

// Exchanges the word at addresses[0] with sources[0], once for the warp. This initializes an mbarrier.
struct BarrierExchange {};

// UBLKCP and UBLKRED. Each address is the first of consecutive uniform registers: a pair for global memory; for a
// shared destination, its address and its mbarrier's. sources[0] has the size in units of 16 bytes in its low half, and
// a mask in its high half.
struct BulkCopy {
  enum class Mask : uint8_t { kNone, kBlocks, kBytes };

  bool has_global_destination = false, has_global_source = false;
  Mask mask = Mask::kNone;  // kBlocks selects ranks of the cluster; kBytes selects bytes of each 16.
  CopyReduction reduction;
};

// UTMALDG, UTMASTG and UTMAREDG. addresses[0] is the first of consecutive uniform registers: a shared address, for a
// load its mbarrier's, and the coordinates. addresses[1] is a pair with the generic address of the tensor map.
// sources[0] has the offsets of im2col in its low half, and the ranks of a multicast in its high half.
struct TensorCopy {
  enum class Mode : uint8_t { kTile, kIm2col, kFourRows };

  bool is_load = false;
  uint8_t dimension_count = 1;
  Mode mode = Mode::kTile;
  bool is_multicast = false;
  bool signals_block_pair = false;  // Each destination signals the block of its pair with the parity of the mbarrier's.
  CopyReduction reduction;          // The tensor map has the type.
};

// STAS and REDAS store sources[0] at the cluster-wide address in the base register of addresses[0], and complete `size`
// transaction bytes of the mbarrier in the next register.
struct RemoteStore {
  uint8_t size = 4;
  CopyReduction reduction;
};

// UMEMSETS stores sources[1] zero words of 64 bits at the shared addresses[0].
struct SharedFill {};

// UGETNEXTWORKID tries to cancel a cluster that has not started. It writes a response of 16 bytes at addresses[0], and
// completes them on the mbarrier at addresses[1].
struct ClusterCancellation {
  bool is_multicast = false;  // To every block of the cluster.
};

struct ClusterBarrier {
  bool waits = false;  // Otherwise it arrives.
};

// USETMAXREG. predicate_destinations[0] is whether the block's pool had the registers.
struct RegisterLimit {
  uint16_t register_count = 0;
};

struct MemoryFence {};

}  // namespace cudarr::sass
