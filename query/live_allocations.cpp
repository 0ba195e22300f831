#include "query/live_allocations.h"

#include <algorithm>

namespace cudarr::sql {

LiveAllocations::LiveAllocations(std::span<const HostEvent> events, std::span<const AllocationLifetime> lifetimes)
    : events_(events), lifetimes_(lifetimes) {
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    if (lifetimes[index].allocation.size == 0) continue;
    changes_.emplace_back(lifetimes[index].allocation_event, index);
    if (lifetimes[index].free_event) changes_.emplace_back(*lifetimes[index].free_event, index);
  }
  std::ranges::sort(changes_);
}

void LiveAllocations::toggle_allocation(size_t index) {
  const Allocation& allocation = lifetimes_[index].allocation;
  const Entry entry{events_[lifetimes_[index].allocation_event].run, allocation.parent.has_value(), allocation.address,
                    index};
  if (live_.erase(entry) == 0) live_.insert(entry);
}

std::optional<AllocationPosition> LiveAllocations::find(size_t event, DeviceAddress address) {
  if (event != cached_.event || address < cached_.first || address > cached_.last)
    cached_ = find_interval(event, address);
  if (!cached_.index) return std::nullopt;
  return AllocationPosition{*cached_.index + 1, address - lifetimes_[*cached_.index].allocation.address};
}

LiveAllocations::CachedInterval LiveAllocations::find_interval(size_t event, DeviceAddress address) {
  while (applied_count_ < changes_.size() && changes_[applied_count_].first < event)
    toggle_allocation(changes_[applied_count_++].second);
  while (applied_count_ > 0 && changes_[applied_count_ - 1].first >= event)
    toggle_allocation(changes_[--applied_count_].second);

  const RunId run = events_[event].run;
  CachedInterval found{event, DeviceAddress(0), DeviceAddress(UINT64_MAX)};
  for (const bool nested : {true, false}) {
    const auto same_kind = [&](const Entry& entry) { return entry.run == run && entry.nested == nested; };
    const auto after = live_.upper_bound({run, nested, address, lifetimes_.size()});
    if (after != live_.end() && same_kind(*after))
      found.last = std::min(found.last, DeviceAddress(after->start.value - 1));
    if (after == live_.begin() || !same_kind(*std::prev(after))) continue;
    const Entry& entry = *std::prev(after);
    const uint64_t size = lifetimes_[entry.index].allocation.size;
    if (address - entry.start < size)
      return {event, std::max(found.first, entry.start),
              address + std::min(found.last - address, size - 1 - (address - entry.start)), entry.index};
    found.first = std::max(found.first, entry.start + size);
  }
  return found;
}

}  // namespace cudarr::sql
