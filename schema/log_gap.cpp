#include "schema/log_gap.h"

#include <algorithm>
#include <map>
#include <utility>

namespace cudarr {
namespace {

constexpr size_t kMaxWrittenRanges = 16;

// Keeps `ranges` sorted and disjoint. Above kMaxWrittenRanges, the two closest are joined.
void add_written_range(std::vector<AddressRange>& ranges, AddressRange added) {
  const auto get_end = [](AddressRange range) { return range.start + range.size; };
  const auto get_distance = [&](size_t index) {
    return std::max(ranges[index + 1].start, get_end(ranges[index])) - get_end(ranges[index]);
  };
  ranges.insert(std::ranges::upper_bound(ranges, added.start, {}, &AddressRange::start), added);
  while (ranges.size() > 1) {
    size_t closest = 0;
    for (size_t index = 1; index + 1 < ranges.size(); ++index)
      if (get_distance(index) < get_distance(closest)) closest = index;
    if (get_distance(closest) > 0 && ranges.size() <= kMaxWrittenRanges) return;
    ranges[closest].size = std::max(get_end(ranges[closest]), get_end(ranges[closest + 1])) - ranges[closest].start;
    ranges.erase(ranges.begin() + static_cast<ptrdiff_t>(closest) + 1);
  }
}

}  // namespace

bool LogGap::may_write(AddressRange range) const {
  return unlogged || uncounted || std::ranges::any_of(written, [&](AddressRange one) { return one.overlaps(range); });
}

std::optional<AddressRange> get_written_range(const HostEvent& event) {
  const auto get_extent = [](DeviceAddress start, uint64_t size, uint64_t rows, uint64_t pitch) {
    return AddressRange{start, rows == 0 ? 0 : size + ((rows - 1) * pitch)};
  };
  if (const auto* copy = std::get_if<Copy>(&event.payload))
    return get_extent(copy->destination, copy->size, copy->rows, copy->destination_pitch);
  if (const auto* memset = std::get_if<Memset>(&event.payload))
    return get_extent(memset->destination, memset->size, memset->rows, memset->pitch);
  return std::nullopt;
}

LogGap& edit_gap(std::shared_ptr<LogGap>& gap) {
  if (gap.use_count() != 1) gap = std::make_shared<LogGap>(gap ? *gap : LogGap());
  return *gap;
}

void merge_gaps(std::shared_ptr<LogGap> earlier, std::shared_ptr<LogGap>& later) {
  if (!earlier) return;
  if (later) {
    LogGap& merged = edit_gap(earlier);
    merged.dropped |= later->dropped;
    merged.uncounted |= later->uncounted;
    merged.unlogged |= later->unlogged;
    if (merged.launch_count == 0) merged.first_launch = later->first_launch;
    merged.launch_count += later->launch_count;
    merged.allocation_count += later->allocation_count;
    for (const AddressRange range : later->written) add_written_range(merged.written, range);
  }
  later = std::move(earlier);
}

void drop_event(HostEvent& event, std::shared_ptr<LogGap>& next_gap) {
  LogGap& gap = edit_gap(event.gap_before);
  gap.dropped = true;
  if (const auto* launch = std::get_if<Launch>(&event.payload); launch != nullptr && gap.launch_count++ == 0)
    gap.first_launch = launch->id;
  if (std::holds_alternative<Allocation>(event.payload)) ++gap.allocation_count;
  if (const auto range = get_written_range(event)) add_written_range(gap.written, *range);
  merge_gaps(std::move(event.gap_before), next_gap);
}

void drop_events(std::vector<HostEvent>& events, const std::vector<bool>& drop) {
  std::vector<HostEvent> retained;
  std::map<RunId, std::shared_ptr<LogGap>> pending_gaps;
  for (size_t index = 0; index < events.size(); ++index) {
    HostEvent& event = events[index];
    std::shared_ptr<LogGap>& pending = pending_gaps[event.run];
    merge_gaps(std::exchange(pending, {}), event.gap_before);
    if (drop[index])
      drop_event(event, pending);
    else
      retained.push_back(std::move(event));
  }
  events = std::move(retained);
}

}  // namespace cudarr
