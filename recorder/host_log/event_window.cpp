#include "recorder/host_log/event_window.h"

#include <algorithm>
#include <utility>

namespace cudarr {
namespace {

// About 7,000 and 28,000 events, or fewer if launches have large arguments.
constexpr uint64_t kHeadBytes = 1 << 20;
constexpr uint64_t kTailBytes = 4 << 20;
constexpr uint64_t kEventBytes = 128;
constexpr size_t kMaxRetainedWrites = 1024;

uint64_t estimate_event_size(const HostEvent& event) {
  const auto* launch = std::get_if<Launch>(&event.payload);
  return kEventBytes + (launch != nullptr ? launch->arguments.size() : 0);
}

bool creates_resource(const HostEvent& event) {
  const auto* order = std::get_if<Order>(&event.payload);
  return std::holds_alternative<Allocation>(event.payload) ||
         (order != nullptr && order->kind == OrderKind::kStreamCreate);
}

bool writes_host_memory(const HostEvent& event) {
  const auto* copy = std::get_if<Copy>(&event.payload);
  return copy != nullptr && (copy->kind == CopyKind::kDeviceToHost || copy->kind == CopyKind::kHostToHost);
}

uint64_t count_written_bytes(const HostEvent& event) {
  if (const auto* copy = std::get_if<Copy>(&event.payload)) return copy->size * copy->rows;
  return std::get<Memset>(event.payload).size * std::get<Memset>(event.payload).rows;
}

}  // namespace

EventNumber EventWindow::add(HostEvent event, std::optional<EventNumber> creation_event) {
  const EventNumber number = next_;
  next_ = next_ + 1;
  if (head_bytes_ < kHeadBytes) {
    head_bytes_ += estimate_event_size(event);
    tail_begin_ = needed_until_ = next_;
  } else {
    tail_bytes_ += estimate_event_size(event);
  }
  event.gap_before = std::exchange(pending_gap_, {});
  entries_.emplace_hint(entries_.end(), number, Entry{std::move(event), creation_event});
  while (tail_bytes_ > kTailBytes) retire_oldest();
  return number;
}

void EventWindow::retire_oldest() {
  const auto oldest = entries_.lower_bound(tail_begin_);
  const auto& [event, creation_event] = oldest->second;
  tail_begin_ = oldest->first + 1;
  tail_bytes_ -= estimate_event_size(event);
  if (const auto* launch = std::get_if<Launch>(&event.payload); launch != nullptr && pinned_.erase(launch->id) != 0) {
    needed_until_ = tail_begin_;
    // The launch may have read what these wrote, so they stay permanently.
    retained_writes_.clear();
    retained_destinations_.clear();
    return;
  }
  if (const auto range = get_written_range(event); range && !writes_host_memory(event)) {
    if (count_written_bytes(event) == range->size) drop_writes_within(*range);
    return retain_write(oldest->first, *range);
  }
  if (creates_resource(event) || (creation_event && *creation_event < needed_until_)) return;
  if (const auto creation_entry = creation_event ? entries_.find(*creation_event) : entries_.end();
      creation_entry != entries_.end()) {
    if (const auto* allocation = std::get_if<Allocation>(&creation_entry->second.event.payload))
      drop_writes_within({allocation->address, allocation->size});
    drop_entry(creation_entry);
  }
  drop_entry(oldest);
}

void EventWindow::retain_write(EventNumber number, AddressRange range) {
  retained_writes_.emplace(number, range);
  retained_destinations_.emplace(range.start, number);
  if (retained_writes_.size() > kMaxRetainedWrites) drop_write(retained_writes_.begin()->first);
}

void EventWindow::drop_writes_within(AddressRange range) {
  for (auto next = retained_destinations_.lower_bound({range.start, EventNumber()});
       next != retained_destinations_.end() && range.contains(next->first);) {
    const auto [start, number] = *next++;
    if (retained_writes_.at(number).size <= range.size - (start - range.start)) drop_write(number);
  }
}

void EventWindow::drop_write(EventNumber number) {
  retained_destinations_.erase({retained_writes_.extract(number).mapped().start, number});
  if (const auto entry = entries_.find(number); entry != entries_.end()) drop_entry(entry);
}

void EventWindow::drop_entry(Entries::iterator entry) {
  drop_event(entry->second.event, get_gap_before(std::next(entry)));
  entries_.erase(entry);
  ++dropped_count_;
}

std::shared_ptr<LogGap>& EventWindow::get_gap_before(Entries::iterator entry) {
  return entry == entries_.end() ? pending_gap_ : entry->second.event.gap_before;
}

void EventWindow::remove_event(EventNumber number) {
  const auto entry = entries_.find(number);
  if (entry == entries_.end()) return;
  if (number >= tail_begin_) tail_bytes_ -= estimate_event_size(entry->second.event);
  merge_gaps(entry->second.event.gap_before, get_gap_before(std::next(entry)));
  entries_.erase(entry);
}

// The launch splits a gap. The order of the gap's writes relative to it is unknown, so both halves retain them.
void EventWindow::restore(EventNumber number, const HostEvent& event) {
  const auto [entry, added] = entries_.try_emplace(number, event);
  if (!added) return;
  --dropped_count_;
  LogGap& after = edit_gap(get_gap_before(std::next(entry)));
  LogGap& before = edit_gap(entry->second.event.gap_before) = after;
  const LaunchId id = std::get<Launch>(event.payload).id;
  before.launch_count = std::min(id - after.first_launch, after.launch_count);
  after.launch_count -= std::min(before.launch_count + 1, after.launch_count);
  after.first_launch = id + 1;
  after.allocation_count = 0;
}

void EventWindow::mark_exported(EventNumber allocation) {
  if (const auto entry = entries_.find(allocation); entry != entries_.end())
    std::get<Allocation>(entry->second.event.payload).exported = true;
}

std::vector<HostEvent> EventWindow::events() const {
  std::vector<HostEvent> events;
  events.reserve(entries_.size());
  for (const auto& [number, entry] : entries_) events.push_back(entry.event);
  return events;
}

}  // namespace cudarr
