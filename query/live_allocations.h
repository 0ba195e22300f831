// Finds the allocation that contains an address, fast enough to call for every access of every launch.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "replayer/trace.h"

namespace cudarr::sql {

struct AllocationPosition {
  uint64_t allocation = 0;  // Counts Trace::allocations() from 1.
  uint64_t offset = 0;
};

// Maintains the set that is live at one event and updates it incrementally, so lookups in log order are cheap.
class LiveAllocations {
 public:
  LiveAllocations(std::span<const HostEvent> events, std::span<const AllocationLifetime> lifetimes);

  // Just before `event`, in its run. A caching allocator's block is preferred to the segment that contains it.
  std::optional<AllocationPosition> find(size_t event, DeviceAddress address);

 private:
  struct Entry {
    RunId run;
    bool nested = false;
    DeviceAddress start;
    size_t index = 0;

    auto operator<=>(const Entry&) const = default;
  };

  // An address interval with one lookup result. The lanes of a warp usually access the same allocation.
  struct CachedInterval {
    size_t event = SIZE_MAX;
    DeviceAddress first, last;
    std::optional<size_t> index;
  };

  void toggle_allocation(size_t index);
  CachedInterval find_interval(size_t event, DeviceAddress address);

  std::span<const HostEvent> events_;
  std::span<const AllocationLifetime> lifetimes_;
  std::vector<std::pair<size_t, size_t>> changes_;  // An event, and an allocation that it creates or frees. In order.
  size_t applied_count_ = 0;
  std::set<Entry> live_;
  CachedInterval cached_;
};

}  // namespace cudarr::sql
