// Earlier writers counted the events that they dropped, but stored no gaps. Their rules are fixed by the traces that
// exist, so the constants here must not follow later changes of the recorder or of `pack`.
#include "schema/io/gap_inference.h"

#include <algorithm>
#include <map>
#include <set>

#include "schema/limits.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

// The recorder retained the first and the latest events by size: a fixed amount, plus the size of a launch's arguments.
constexpr uint64_t kLegacyEventBytes = 128, kLegacyHeadBytes = kMiB, kLegacyTailBytes = 4 * kMiB;
constexpr uint64_t kLegacyMarginBytes = 128
                                        << 10;  // For launches that the driver rejected after their size was counted.
// `pack` retained this many events up to each launch that had a warp.
constexpr size_t kLegacyPackedEvents = 256;
constexpr std::string_view kLegacyPackedDetail = "To fit, packing left out";

struct RunLog {
  RunId run;
  std::vector<HostEvent*> events;
  std::vector<const Loss*> drops;
  bool has_dropped_gap = false, has_unlogged_gap = false;
  bool unlogged_anywhere = false;
};

// The recorder marks the position of these in the log.
bool has_position(LossKind kind) {
  using enum LossKind;
  return kind == kHostEventsDamaged || kind == kHostCallsNotLogged || kind == kLaunchesNotLogged ||
         kind == kGraphNodesNotLogged;
}

// For each event, whether the recorder's window proves that none is missing before it. Empty if it was never full.
std::vector<bool> find_intact_in_window(const RunLog& log, const GapEvidence& evidence) {
  std::vector<uint64_t> bytes_before = {0};
  for (const HostEvent* event : log.events) {
    uint64_t argument_bytes = 0;
    if (const auto* launch = std::get_if<Launch>(&event->payload)) {
      // The layout gives the original size of arguments that were redacted.
      const auto& parameters = evidence.kernels[launch->kernel.value].layout.parameters;
      argument_bytes = parameters.empty() ? 0 : uint64_t{parameters.back().offset} + parameters.back().size;
      argument_bytes = std::max<uint64_t>(argument_bytes, launch->arguments.size());
    }
    bytes_before.push_back(bytes_before.back() + kLegacyEventBytes + argument_bytes);
  }
  const uint64_t total = bytes_before.back();
  if (total + kLegacyMarginBytes < kLegacyHeadBytes + kLegacyTailBytes) return {};
  std::vector<bool> intact(log.events.size());
  for (size_t index = 0; index < intact.size(); ++index)
    intact[index] = bytes_before[index] + kLegacyMarginBytes < kLegacyHeadBytes ||
                    total - bytes_before[index] + kLegacyMarginBytes < kLegacyTailBytes;
  return intact;
}

std::vector<bool> find_intact_in_pack(const RunLog& log, const std::set<std::pair<RunId, LaunchId>>& recorded) {
  std::vector<bool> intact(log.events.size());
  size_t remaining = 0;
  // The first event always gets a gap, which shows that the run's counts are lower bounds.
  for (size_t index = intact.size(); index-- > 1;) {
    const auto* launch = std::get_if<Launch>(&log.events[index]->payload);
    if (launch != nullptr && recorded.contains({log.run, launch->id})) remaining = kLegacyPackedEvents;
    remaining -= remaining > 0 ? 1 : 0;
    intact[index] = remaining > 0;
  }
  return intact;
}

void add_gaps(const RunLog& log, const std::vector<bool>& intact, const LogGap& gap) {
  const auto shared = std::make_shared<LogGap>(gap);
  for (size_t index = 0; index < log.events.size(); ++index)
    if (intact.empty() || !intact[index]) merge_gaps(shared, log.events[index]->gap_before);
}

void infer_dropped_gaps(const std::map<RunId, RunLog>& logs, const GapEvidence& evidence) {
  std::set<std::pair<RunId, LaunchId>> recorded;
  for (const Warp& warp : evidence.warps)
    if (warp.launch) recorded.emplace(warp.run, *warp.launch);
  // `pack` shortened every run, but attributed its loss to the first run.
  size_t pack_count = 0;
  bool pack_is_certain = true;
  for (const auto& [run, log] : logs) {
    if (log.has_dropped_gap) continue;
    const size_t pack_drop_count = std::ranges::count_if(
        log.drops, [](const Loss* loss) { return loss->detail.starts_with(kLegacyPackedDetail); });
    const size_t other_drop_count = log.drops.size() - pack_drop_count;
    std::vector<bool> intact = other_drop_count == 1 ? find_intact_in_window(log, evidence) : std::vector<bool>();
    if (run == RunId()) {
      pack_count = pack_drop_count;
      pack_is_certain = other_drop_count == 0 || !intact.empty();  // Redaction replaces a loss's detail.
    }
    if (log.drops.empty() && pack_count == 0 && pack_is_certain) continue;
    if (pack_count > 0 || !pack_is_certain)
      intact = pack_count == 1 && pack_is_certain && other_drop_count == 0 ? find_intact_in_pack(log, recorded)
                                                                           : std::vector<bool>();
    add_gaps(log, intact, {.dropped = true, .uncounted = true});
  }
}

}  // namespace

void infer_gaps(std::span<HostEvent> events, const GapEvidence& evidence) {
  // Redaction removes the memsets and the arguments of every run.
  const bool unlogged_in_all_runs =
      evidence.is_truncated || std::ranges::contains(evidence.losses, LossKind::kRedactedValues, &Loss::kind);
  const auto hides_writes = [](const Loss& loss) { return loss.has_effect(kHidesWrites); };
  if (!unlogged_in_all_runs && std::ranges::none_of(evidence.losses, hides_writes)) return;

  std::map<RunId, RunLog> logs;
  for (HostEvent& event : events) {
    RunLog& log = logs[event.run];
    log.run = event.run;
    log.events.push_back(&event);
    log.has_dropped_gap |= event.gap_before && event.gap_before->dropped;
    log.has_unlogged_gap |= event.gap_before && event.gap_before->unlogged;
  }
  for (const Loss& loss : evidence.losses) {
    RunLog& log = logs[loss.run];
    if (loss.kind == LossKind::kHostEventsDropped)
      log.drops.push_back(&loss);
    else if (hides_writes(loss) && !(has_position(loss.kind) && log.has_unlogged_gap))
      log.unlogged_anywhere = true;
  }
  infer_dropped_gaps(logs, evidence);
  for (const auto& [run, log] : logs)
    if (unlogged_in_all_runs || log.unlogged_anywhere) add_gaps(log, {}, {.unlogged = true});
}

}  // namespace cudarr
