#include "analysis/host/launch_count.h"

#include <algorithm>

#include "schema/log_gap.h"

namespace cudarr {

Result<LaunchCount> count_launches(const Trace& trace, RunId run) {
  CUDARR_TRY(events, trace.get_events());
  LaunchCount count;
  // Dropped launches are numbered, and unlogged ones are not.
  count.exact = !trace.is_truncated() && std::ranges::none_of(trace.losses(), [&](const Loss& loss) {
    return loss.run == run && loss.kind != LossKind::kHostEventsDropped && loss.has_effect(kHidesLaunches);
  });
  for (const HostEvent& event : events) {
    if (event.run != run) continue;
    if (const LogGap* gap = event.gap_before.get()) {
      count.exact &= !gap->uncounted;
      if (gap->launch_count > 0) count.total = std::max(count.total, gap->first_launch.value + gap->launch_count - 1);
    }
    if (const auto* launch = std::get_if<Launch>(&event.payload))
      count.total = std::max({count.total, launch->id.value, ++count.logged});
  }
  return count;
}

}  // namespace cudarr
