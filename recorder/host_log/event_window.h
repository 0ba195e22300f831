// Bounds the size of the host log. It retains the head, the tail, and the events in between that are still relevant.
// Each run of dropped events leaves a LogGap.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "schema/log_gap.h"

namespace cudarr {

using EventNumber = Id<struct EventNumberTag, uint64_t>;  // Counts all events, including evicted ones.

class EventWindow {
 public:
  // `creation_event` is the allocation that a Free ends, or the creation of a stream that is being destroyed. It is
  // retained while its resource is live, and the two events are retained or evicted together.
  EventNumber add(HostEvent event, std::optional<EventNumber> creation_event = {});
  void remove_event(EventNumber number);  // For an event whose call the driver rejected.
  void restore(EventNumber number, const HostEvent& event);
  void pin_launch(LaunchId launch) { pinned_.insert(launch); }
  void mark_unlogged() { edit_gap(pending_gap_).unlogged = true; }  // Before the next event.
  void mark_exported(EventNumber allocation);

  EventNumber next() const { return next_; }
  std::vector<HostEvent> events() const;
  uint64_t get_dropped_count() const { return dropped_count_; }

 private:
  struct Entry {
    HostEvent event;
    std::optional<EventNumber> creation_event;
  };

  using Entries = std::map<EventNumber, Entry>;

  void retire_oldest();
  void retain_write(EventNumber number, AddressRange range);
  void drop_writes_within(AddressRange range);
  void drop_write(EventNumber number);
  void drop_entry(Entries::iterator entry);
  std::shared_ptr<LogGap>& get_gap_before(Entries::iterator entry);

  Entries entries_;
  std::shared_ptr<LogGap> pending_gap_;  // After the last entry.
  // Retired copies and memsets that no later one has overwritten, by age and by destination.
  std::map<EventNumber, AddressRange> retained_writes_;
  std::set<std::pair<DeviceAddress, EventNumber>> retained_destinations_;
  std::set<LaunchId> pinned_;
  EventNumber next_;
  EventNumber tail_begin_;
  EventNumber needed_until_;  // A resource created before this was live during a permanently retained event.
  uint64_t head_bytes_ = 0, tail_bytes_ = 0;
  uint64_t dropped_count_ = 0;
};

}  // namespace cudarr
