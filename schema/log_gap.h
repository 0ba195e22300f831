// Where the host log is incomplete, and what the missing calls may have done.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "schema/host.h"
#include "schema/stop.h"

namespace cudarr {

// What is missing between two consecutive events of a run. It is the later event's HostEvent::gap_before.
struct LogGap {
  bool dropped = false;    // Events were logged here and then removed. The members after the flags summarize them.
  bool uncounted = false;  // With `dropped`: the trace has no summary, so any events may be missing, or none.
  bool unlogged = false;   // Work that was never logged may have run here, and may have written any memory.
  LaunchId first_launch;
  uint64_t launch_count = 0;
  uint64_t allocation_count = 0;
  std::vector<AddressRange> written;  // A superset of the destinations of the dropped copies and memsets.

  bool may_write(AddressRange range) const;  // Other than by the counted launches.
  bool may_allocate() const { return uncounted || allocation_count > 0; }
};

// From the first to the last byte that a copy or memset writes; nullopt for other events.
std::optional<AddressRange> get_written_range(const HostEvent& event);

// Events share gaps when they are copied, so this clones a shared one. It creates one if `gap` is null.
LogGap& edit_gap(std::shared_ptr<LogGap>& gap);

// Adds `earlier` to the adjacent gap `later`. Either may be null.
void merge_gaps(std::shared_ptr<LogGap> earlier, std::shared_ptr<LogGap>& later);

// Accounts for the removal of `event` in `next_gap`, the gap before the next retained event.
void drop_event(HostEvent& event, std::shared_ptr<LogGap>& next_gap);

// Removes each event whose element of `drop` is set. A gap after the last remaining event of a run is not recorded.
void drop_events(std::vector<HostEvent>& events, const std::vector<bool>& drop);

}  // namespace cudarr
