// The context of a fault, for the Markdown and HTML reports: the preceding host calls, and the memory near the address.
#pragma once

#include <variant>
#include <vector>

#include "analysis/fault.h"
#include "analysis/host/host_view.h"
#include "analysis/slice/chain.h"

namespace cudarr {

enum class HostCallKind : uint8_t { kLaunch, kAllocation, kFree, kCopy, kMemset };

struct PrecedingHostCall {
  HostCallKind kind = HostCallKind::kLaunch;
  const HostEvent* event = nullptr;  // Into Trace::events().
  HostCallSite call_site;
  uint64_t skipped_count = 0;          // Calls between the previous listed call and this one that are not listed.
  bool is_skipped_count_exact = true;  // If false, the log dropped calls there, and `skipped_count` is a lower bound.
  bool is_faulting_launch = false;
  bool is_in_chain = false;  // The chain passes through this launch, or a buffer that this call allocated or freed.
};

// The calls up to the last launch of `fault` and its chain, oldest first. If `fault` is null, the last calls of the
// first run.
Result<std::vector<PrecedingHostCall>> find_preceding_calls(const Trace& trace, const Fault* fault, const Chain& chain);

struct AllocationRegion {
  AllocationInfo allocation;
  bool contains_base_pointer = false;  // The faulting address was computed from a pointer into this allocation.
};

struct HostMemoryRegion {
  const HostMapping* mapping = nullptr;
};

// The block's shared memory or the thread's stack.
struct AddressSpaceRegion {
  Space space = Space::kShared;
};

enum class GapKind : uint8_t {
  kUnallocated,
  kUnlistedAllocations,  // Contains allocations that are too far from the faulting address to be listed.
  kOutsideAddressSpace,  // Next to an AddressSpaceRegion.
  kFirstBytePastEnd,     // Only the faulting address, directly after the last region.
  kNoRegions,            // Only the faulting address, with no other region.
};

struct GapRegion {
  GapKind kind = GapKind::kUnallocated;
  uint64_t distance = 0;  // In bytes, to the next region or else to the faulting address.
};

struct MemoryRegion {
  AddressRange range;
  std::variant<AllocationRegion, HostMemoryRegion, AddressSpaceRegion, GapRegion> contents;
};

// The regions around the address of `fault`, in ascending order. One of them contains the address. Empty if the address
// is unknown.
Result<std::vector<MemoryRegion>> find_nearby_regions(const Trace& trace, const Fault& fault, const Chain& chain);

}  // namespace cudarr
