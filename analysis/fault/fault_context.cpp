#include "analysis/fault/fault_context.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "sass/target/abi.h"
#include "sass/target/target.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

constexpr size_t kRecentLaunchCount = 6, kRecentCallCount = 8;
constexpr size_t kNeighborCount = 3;  // Allocations on each side of the address.

// Absent for synchronization calls and for the allocation of a __device__ variable.
std::optional<HostCallKind> classify_host_call(const HostEvent& event) {
  if (std::holds_alternative<Launch>(event.payload)) return HostCallKind::kLaunch;
  if (const auto* allocation = std::get_if<Allocation>(&event.payload);
      allocation != nullptr && allocation->kind != MemoryKind::kVariable)
    return HostCallKind::kAllocation;
  if (std::holds_alternative<Free>(event.payload)) return HostCallKind::kFree;
  if (std::holds_alternative<Copy>(event.payload)) return HostCallKind::kCopy;
  if (std::holds_alternative<Memset>(event.payload)) return HostCallKind::kMemset;
  return std::nullopt;
}

// The allocation that contains the chain's base pointer, or else the faulting address.
const AllocationLifetime* find_intended_allocation(const HostView& host, const Fault& fault, const Chain& chain) {
  if (!fault.location || fault.location->space != Space::kGlobal) return nullptr;
  const AllocationLifetime* lifetime = chain.base ? host.find_containing_allocation(*chain.base) : nullptr;
  return lifetime != nullptr ? lifetime : host.find_containing_allocation(fault.location->address);
}

// Inserts the gaps between `regions`, and before or after them as far as `address`.
std::vector<MemoryRegion> insert_gaps(std::vector<MemoryRegion> regions, DeviceAddress address,
                                      const auto& classify_gap) {
  std::ranges::sort(regions, {}, [](const MemoryRegion& region) { return region.range.start; });
  std::vector<MemoryRegion> result;
  const auto add_gap = [&](DeviceAddress start, DeviceAddress end) {
    const AddressRange gap{start, end - start};
    if (start < end) result.push_back({gap, GapRegion{classify_gap(gap), gap.size}});
  };
  DeviceAddress covered_end = address;
  if (!regions.empty()) covered_end = std::min(covered_end, regions.front().range.start);
  for (MemoryRegion& region : regions) {
    add_gap(covered_end, region.range.start);
    covered_end = std::max(covered_end, region.range.start + region.range.size);
    result.push_back(std::move(region));
  }
  // The last gap contains `address`, so its size is its distance plus 1.
  if (covered_end == address)
    result.push_back({{address, 1}, GapRegion{result.empty() ? GapKind::kNoRegions : GapKind::kFirstBytePastEnd}});
  add_gap(covered_end, address);
  if (covered_end < address) ++result.back().range.size;
  return result;
}

Result<std::vector<MemoryRegion>> find_global_regions(const Trace& trace, const Fault& fault, const Chain& chain) {
  CUDARR_TRY(host, HostView::create(trace, fault.run, fault.launch));
  CUDARR_TRY(lifetimes, trace.get_allocations());
  const DeviceAddress address = fault.location->address;
  CUDARR_TRY(events, trace.get_events());
  CUDARR_TRY(launch, fault.launch ? trace.find_launch(fault.run, *fault.launch) : std::nullopt);
  const auto is_live = [&](const AllocationLifetime& lifetime) {
    return lifetime.allocation_event < launch.value_or(events.size()) &&
           events[lifetime.allocation_event].run == fault.run &&
           lifetime.free_event.value_or(SIZE_MAX) >= host.get_event_index();
  };
  // A caching allocator's suballocations are listed instead of their parent segments.
  std::set<DeviceAddress> parents;
  for (const AllocationLifetime& lifetime : lifetimes)
    if (lifetime.allocation.parent && is_live(lifetime)) parents.insert(*lifetime.allocation.parent);
  std::map<DeviceAddress, const AllocationLifetime*> live;
  for (const AllocationLifetime& lifetime : lifetimes)
    if (is_live(lifetime) && (lifetime.allocation.parent || !parents.contains(lifetime.allocation.address)))
      live[lifetime.allocation.address] = &lifetime;

  const AllocationLifetime* intended = find_intended_allocation(host, fault, chain);
  std::set<const AllocationLifetime*> listed = {intended, host.find_containing_allocation(address)};
  auto above = live.upper_bound(address), below = above;
  for (size_t count = 0; count < kNeighborCount; ++count) {
    if (above != live.end()) listed.insert((above++)->second);
    if (below != live.begin()) listed.insert((--below)->second);
  }
  listed.erase(nullptr);

  std::vector<MemoryRegion> regions;
  regions.reserve(listed.size() + 1);
  for (const AllocationLifetime* lifetime : listed)
    regions.push_back({{lifetime->allocation.address, lifetime->allocation.size},
                       AllocationRegion{host.get_allocation_info(*lifetime), lifetime == intended && chain.base}});
  if (const HostMapping* mapping = host.find_host_mapping(address);
      mapping != nullptr && host.find_containing_allocation(address) == nullptr)
    regions.push_back({mapping->range, HostMemoryRegion{mapping}});
  return insert_gaps(std::move(regions), address, [&](AddressRange gap) {
    const auto next = live.lower_bound(gap.start);
    return next == live.end() || !gap.contains(next->first) ? GapKind::kUnallocated : GapKind::kUnlistedAllocations;
  });
}

}  // namespace

Result<std::vector<PrecedingHostCall>> find_preceding_calls(const Trace& trace, const Fault* fault,
                                                            const Chain& chain) {
  const Fault no_fault;
  if (fault == nullptr) fault = &no_fault;
  CUDARR_TRY(events, trace.get_events());
  CUDARR_TRY(host, HostView::create(trace, fault->run, fault->launch));
  std::set<std::optional<size_t>> buffer_events;
  if (const AllocationLifetime* buffer = find_intended_allocation(host, *fault, chain))
    buffer_events = {buffer->allocation_event, host.get_backing(*buffer).free_event};
  for (const RerunTarget& end : chain.rerun_targets)
    if (const auto* memory = std::get_if<MemoryTarget>(&end)) buffer_events.insert(memory->allocation);
  CUDARR_TRY(faulting_event, fault->launch ? trace.find_launch(fault->run, *fault->launch) : std::nullopt);

  size_t end = faulting_event ? *faulting_event + 1 : events.size();
  // The other access of a race may be in a later launch.
  for (const Link& link : chain.links) {
    CUDARR_TRY(event, link.launch ? trace.find_launch(fault->run, *link.launch) : std::nullopt);
    if (event) end = std::max(end, *event + 1);
  }

  std::vector<PrecedingHostCall> calls;
  size_t launch_count = 0, call_count = 0;
  for (size_t index = end; index-- > 0;) {
    const HostEvent& event = events[index];
    if (const LogGap* gap = calls.empty() ? nullptr : events[index + 1].gap_before.get();
        gap != nullptr && gap->dropped && events[index + 1].run == fault->run) {
      calls.back().skipped_count += gap->launch_count;
      calls.back().is_skipped_count_exact &= !gap->may_allocate() && gap->written.empty();
    }
    const auto kind = event.run == fault->run ? classify_host_call(event) : std::nullopt;
    if (!kind) continue;
    const auto* launch = std::get_if<Launch>(&event.payload);
    const bool is_in_chain = launch != nullptr
                                 ? std::ranges::contains(chain.links, std::optional(launch->id), &Link::launch)
                                 : buffer_events.contains(index);
    const bool is_recent = ++call_count <= kRecentCallCount;
    if ((launch != nullptr && ++launch_count <= kRecentLaunchCount) || is_recent || is_in_chain)
      calls.push_back({.kind = *kind,
                       .event = &event,
                       .call_site = host.get_call_site(index),
                       .is_faulting_launch = index == faulting_event,
                       .is_in_chain = is_in_chain});
    else
      ++calls.back().skipped_count;
  }
  std::ranges::reverse(calls);
  return calls;
}

Result<std::vector<MemoryRegion>> find_nearby_regions(const Trace& trace, const Fault& fault, const Chain& chain) {
  if (!fault.location) return {};
  const auto [space, address] = *fault.location;
  if (space == Space::kGlobal || space == Space::kGeneric) return find_global_regions(trace, fault, chain);
  std::optional<AddressRange> valid_range;
  if (space == Space::kShared && fault.position) {
    CUDARR_TRY(stopped, trace.find_stopped_warp(fault.position->warp));
    CUDARR_TRY(code, trace.get_code(trace.warp(fault.position->warp).code));
    const uint32_t reserved = get_target(code->architecture).reserved_shared_size;
    if (stopped != nullptr && stopped->shared_size >= reserved && get_shared_offset(address) == address.value)
      valid_range = {DeviceAddress(reserved), stopped->shared_size - reserved};
  }
  CUDARR_TRY(stops, trace.get_stops());
  const auto stop = std::ranges::find(stops, fault.run, &Stop::run);
  if (space == Space::kLocal && stop != stops.end()) valid_range = stop->stack;
  if (!valid_range) return {};
  return insert_gaps({{*valid_range, AddressSpaceRegion{space}}}, address,
                     [](AddressRange) { return GapKind::kOutsideAddressSpace; });
}

}  // namespace cudarr
