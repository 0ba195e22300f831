// The state of the host's allocations at the time of a launch, and address lookups in that state.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include "analysis/host/address_info.h"
#include "analysis/host/arguments.h"
#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

// The host runs ahead of the GPU, so what counts is the log up to the launch, and not up to the stop.
class HostView {
 public:
  // Without a launch, the view is that of the last launch known to have started, or else of the end of the run.
  static Result<HostView> create(const Trace& trace, RunId run, std::optional<LaunchId> launch);

  HostView get_view_before(size_t event) const;  // The view of an earlier call of the same run.

  RunId run() const { return run_; }
  size_t get_event_index() const { return event_index_; }  // The host had issued the events before this index.
  std::span<const HostEvent> events() const { return events_; }
  const Launch* launch() const;  // Null if it is unknown.
  HostCallSite get_launch_call_site() const { return launch_event_ ? get_call_site(*launch_event_) : HostCallSite{}; }
  HostCallSite get_call_site(size_t event) const;
  const HostStack& get_stack(size_t event) const { return stacks_[events_[event].stack.value]; }

  // The events around get_event_index() between which no call is missing, as a closed interval.
  std::pair<size_t, size_t> find_intact_events() const;

  // The latest allocation that contains or contained `address`. These lookups return null if there is none. In a graph,
  // it is the caching allocator's segment if several of the graph's temporaries had the address.
  const AllocationLifetime* find_containing_allocation(DeviceAddress address) const;
  const AllocationLifetime* find_nearest_allocation(DeviceAddress address) const;
  const HostMapping* find_host_mapping(DeviceAddress address) const;  // Known only around an address that faulted.
  bool is_freed(const AllocationLifetime& lifetime) const { return is_released(get_backing(lifetime)); }
  // A graph continues to use the blocks that a caching allocator freed, for as long as their segment lives. For such a
  // block this is the segment, and otherwise `lifetime` itself.
  const AllocationLifetime& get_backing(const AllocationLifetime& lifetime) const;
  bool is_exported(const AllocationLifetime& lifetime) const;
  // The allocation that contained `address` before `lifetime` did, and was freed.
  const AllocationLifetime* find_previous_allocation(DeviceAddress address, const AllocationLifetime& lifetime) const;
  // The allocation that a pointer belongs to, if the launch may use it.
  const AllocationLifetime* find_live_allocation(DeviceAddress address) const;
  // Whether `pointer` is in a live allocation, and whether it is the start of one. Without a host log: whether it is
  // mapped, and whether it is also an argument.
  bool is_valid_pointer(DeviceAddress pointer) const;
  bool is_buffer_start(DeviceAddress pointer) const;

  AllocationInfo get_allocation_info(const AllocationLifetime& lifetime) const;
  // The state of `previous`, which must have been freed, just before its free.
  AllocationInfo get_info_before_free(const AllocationLifetime& previous) const;
  AllocationOffset get_allocation_offset(DeviceAddress address, const AllocationLifetime& lifetime) const;
  // `base` is the pointer from which the address was computed, if that is known.
  ResolvedAddress resolve_address(MemoryLocation location, std::optional<DeviceAddress> base = std::nullopt) const;

  // Classifies a global address that the GPU could not access. `base` is the pointer from which it was computed.
  AddressDiagnosis diagnose_address(DeviceAddress address, std::optional<DeviceAddress> base) const;

 private:
  HostView() = default;
  bool is_allocated(const AllocationLifetime& lifetime) const {
    return lifetime.allocation_event < event_index_ && events_[lifetime.allocation_event].run == run_;
  }
  bool is_released(const AllocationLifetime& lifetime) const {
    return lifetime.free_event && *lifetime.free_event < event_index_;
  }
  void move_to(size_t event);
  bool may_lack_allocations(size_t after, size_t until) const;
  bool is_ambiguous_in_graph(DeviceAddress address, const AllocationLifetime& block) const;
  bool was_released_after_replay(const AllocationLifetime& block) const;

  RunId run_;
  std::span<const HostEvent> events_;
  std::span<const HostStack> stacks_;
  std::span<const AllocationLifetime> allocations_;
  std::span<const HostMapping> mappings_;
  std::optional<StopAddresses> stop_addresses_;  // Only without a host log.
  std::optional<size_t> launch_event_;
  size_t event_index_ = 0;
  uint64_t graph_ = 0;  // The graph of which the view's event is a node, or 0.
};

// The offset of the first of a launch's arguments, or of a part of one, that points into the allocation.
std::optional<size_t> find_pointer_argument(const Launch& launch, const Allocation& allocation);

}  // namespace cudarr
