#include "report/pack/host_log_reduction.h"

#include <map>
#include <set>

#include "common/plural.h"
#include "schema/log_gap.h"

namespace cudarr {

void shorten_host_log(TraceBuilder& builder) {
  constexpr size_t kEventsBeforeLaunch = 256;
  std::set<std::pair<RunId, std::optional<LaunchId>>> launches;
  for (const TraceBuilder::RetainedWarp& retained : builder.warps)
    launches.emplace(retained.warp.run, retained.warp.launch);
  std::vector<bool> drop(builder.events.size());
  std::vector<HostStack> stacks(builder.stacks.size());
  std::map<RunId, uint64_t> dropped_counts;
  size_t remaining = 0;
  for (size_t index = builder.events.size(); index-- > 0;) {
    const HostEvent& event = builder.events[index];
    const auto* launch = std::get_if<Launch>(&event.payload);
    const auto* order = std::get_if<Order>(&event.payload);
    if (launch != nullptr && launches.contains({event.run, launch->id})) remaining = kEventsBeforeLaunch;
    // The last event of a run carries the gap before it.
    const auto [dropped_count, is_last] = dropped_counts.try_emplace(event.run);
    drop[index] = remaining == 0 && !is_last && !std::holds_alternative<Allocation>(event.payload) &&
                  !std::holds_alternative<Free>(event.payload) &&
                  (order == nullptr || order->kind != OrderKind::kStreamCreate);
    remaining -= remaining > 0 ? 1 : 0;
    if (drop[index])
      ++dropped_count->second;
    else
      stacks[event.stack.value] = builder.stacks[event.stack.value];
  }
  drop_events(builder.events, drop);
  builder.stacks = std::move(stacks);
  for (const auto& [run, count] : dropped_counts)
    if (count > 0)
      builder.losses.push_back({run, LossKind::kHostEventsDropped, count,
                                format_text("To fit, packing left out {}.", format_count(count, "host call"))});
}

}  // namespace cudarr
