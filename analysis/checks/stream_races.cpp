// Races between streams: a launch whose recorded steps access the same bytes as another launch, a copy or a memset,
// when the host's log orders neither before the other.
#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <unordered_map>

#include "analysis/checks/block_walk.h"
#include "analysis/host/provenance.h"
#include "replayer/order/host_order.h"

namespace cudarr {
namespace {

constexpr size_t kMaxRaces = 16;
constexpr uint64_t kMaxSteps = 1 << 23;  // That are decoded in all. Only those near a likely conflict are.

bool is_direct_launch(const HostEvent& event) {
  const auto* launch = std::get_if<Launch>(&event.payload);
  return launch != nullptr && launch->graph == 0;
}

// HostOrder holds the order that is certain, and a race report needs the opposite. So this is a log in which each call
// that may wait does. It begins with `added` events that the real one lacks.
struct MaximallyOrderedLog {
  MaximallyOrderedLog(std::span<const HostEvent> real, const HostView& host) {
    std::set<uint64_t> streams = {0};
    for (const HostEvent& event : real) {
      const auto* order = std::get_if<Order>(&event.payload);
      const bool created = order != nullptr && order->kind == OrderKind::kStreamCreate;
      // One that was never created is a thread's default stream, which waits for the legacy stream.
      if (event.run == host.run() && streams.insert(event.stream).second && !created)
        events.push_back({.run = event.run, .stream = event.stream, .payload = Order{OrderKind::kStreamCreate}});
    }
    added = events.size();
    for (size_t index = 0; index < real.size(); ++index) {
      HostEvent& event = events.emplace_back(real[index]);
      const auto* copy = std::get_if<Copy>(&event.payload);
      const auto* free = std::get_if<Free>(&event.payload);
      const auto* launch = std::get_if<Launch>(&event.payload);
      if (event.run != host.run()) continue;
      // A graph may hold nodes that record or await an event, and the log does not.
      if ((free != nullptr && !free->nested && !event.asynchronous) || (launch != nullptr && launch->graph != 0)) {
        event.payload = Order{OrderKind::kDeviceSynchronize};
      } else if ((copy != nullptr && (!event.asynchronous || is_staged(*copy, host.get_view_before(index)))) ||
                 (std::holds_alternative<Memset>(event.payload) && !event.asynchronous)) {
        event.payload = Copy{CopyKind::kDeviceToHost};
        event.asynchronous = false;
      }
    }
  }

  // A copy into ordinary host memory has ended when the call returns.
  static bool is_staged(const Copy& copy, const HostView& host) {
    return copy.kind == CopyKind::kDeviceToHost && host.find_live_allocation(copy.destination) == nullptr;
  }

  std::vector<HostEvent> events;
  size_t added = 0;
};

struct Extent {
  AddressRange range;
  bool written = false;
};

// What a copy or memset accesses. Of several rows with gaps between them, only the first.
std::vector<Extent> get_extents(const HostEvent& event) {
  const auto rows = [](DeviceAddress start, uint64_t size, uint64_t count, uint64_t pitch) {
    return AddressRange{start, pitch == size ? size * count : size};
  };
  if (const auto* fill = std::get_if<Memset>(&event.payload))
    return {{rows(fill->destination, fill->size, fill->rows, fill->pitch), true}};
  if (const auto* copy = std::get_if<Copy>(&event.payload))
    return {{rows(copy->destination, copy->size, copy->rows, copy->destination_pitch), true},
            {rows(copy->source, copy->size, copy->rows, copy->source_pitch), false}};
  return {};
}

bool conflicts(std::span<const Extent> extents, AddressRange range, bool written) {
  return std::ranges::any_of(
      extents, [&](const Extent& extent) { return (written || extent.written) && extent.range.overlaps(range); });
}

// One lane's access to global memory.
struct GlobalAccess {
  StepPosition step_position;
  unsigned lane = 0;
  const Access* access = nullptr;
  AddressRange range;
  std::optional<std::array<uint8_t, 16>> stored;
};

bool conflicts(const GlobalAccess& one, const GlobalAccess& other) {
  const AccessKind kind = one.access->kind;
  const DeviceAddress start = std::max(one.range.start, other.range.start);
  if (!one.range.contains(start) || !other.range.contains(start)) return false;
  if (kind != other.access->kind) return true;
  if (kind != AccessKind::kWrite || !one.stored || !other.stored) return false;
  const uint64_t into_one = start - one.range.start, into_other = start - other.range.start;
  const uint64_t size = std::min(one.range.size - into_one, other.range.size - into_other);
  return std::memcmp(&(*one.stored)[into_one], &(*other.stored)[into_other], size) != 0;
}

class StreamRaceChecker {
 public:
  StreamRaceChecker(const Trace& trace, const HostView& host, CheckResults& results)
      : trace_(trace), host_(host), events_(host.events()), results_(results) {}

  Result<> run() && {
    const MaximallyOrderedLog log(events_, host_);
    const HostOrder order(log.events);
    for (size_t event = 0; event < events_.size(); ++event) {
      CUDARR_TRY(own, find_recorded_launch(event));
      if (own == nullptr) continue;
      for (const size_t other : order.get_concurrent_events(event + log.added))
        if (events_[other - log.added].stream != events_[event].stream) CUDARR_CHECK(compare(*own, other - log.added));
    }
    for (const EarlyWait early : find_early_waits(trace_, host_)) CUDARR_CHECK(compare_across_early_wait(early));
    results_.is_complete &= !skipped_waiting_kernel_ && remaining_steps_ > 0 && !uncompared_launches_;
    if (skipped_waiting_kernel_) results_.coverage.emplace_back(StreamCheckLimit::kSynchronizingKernels);
    if (remaining_steps_ == 0) results_.coverage.emplace_back(StreamCheckLimit::kTooManySteps);
    if (uncompared_launches_)
      results_.coverage.emplace_back(UncomparedLaunches{uncompared_launches_->first, uncompared_launches_->second});
    return {};
  }

 private:
  struct RecordedLaunch {
    size_t event = 0;
    const Launch* launch = nullptr;
    std::span<const WarpId> warps;
    std::vector<Extent> extents;   // They cover all that it accessed, and more.
    bool may_synchronize = false;  // It may wait for another kernel by itself.
  };

  // Null unless the event is a launch with recorded steps.
  Result<const RecordedLaunch*> find_recorded_launch(size_t event) {
    if (events_[event].run != host_.run() || !is_direct_launch(events_[event])) return nullptr;
    const auto& launch = std::get<Launch>(events_[event].payload);
    const auto warps = trace_.get_launch_warps(host_.run(), launch.id);
    if (warps.empty()) return nullptr;
    const auto [entry, added] = recorded_launches_.try_emplace(event, RecordedLaunch{event, &launch, warps});
    if (added) CUDARR_CHECK(summarize(entry->second));
    return &entry->second;
  }

  Result<> summarize(RecordedLaunch& recorded) const {
    std::vector<Extent> all;
    std::set<const InstructionIndex*> seen;
    for (const WarpId warp : recorded.warps) {
      CUDARR_TRY(code, trace_.get_code(trace_.warp(warp).code));
      CUDARR_TRY(summaries, trace_.get_summaries(warp));
      for (const ChunkSummary& summary : summaries) {
        for (const ChunkSummary::AccessedRange& accessed : summary.accessed_ranges)
          if (accessed.space == Space::kGlobal) all.push_back({accessed.range, accessed.written});
        if (!seen.insert(summary.instructions.data()).second) continue;
        for (const InstructionIndex at : summary.instructions)
          for (const Access& access : (*code)[at].accesses)
            recorded.may_synchronize = recorded.may_synchronize || (access.space != Space::kShared &&
                                                                    may_observe_other_threads((*code)[at], access));
      }
    }
    constexpr uint64_t kMaxMergedGap = 64 << 10;
    std::ranges::sort(all, {}, [](const Extent& extent) { return std::pair(extent.written, extent.range.start); });
    for (const auto& [range, written] : all) {
      AddressRange* last = recorded.extents.empty() || recorded.extents.back().written != written
                               ? nullptr
                               : &recorded.extents.back().range;
      if (last != nullptr && range.start - last->start <= last->size + kMaxMergedGap)
        last->size = std::max(last->size, range.start - last->start + range.size);
      else
        recorded.extents.push_back({range, written});
    }
    return {};
  }

  Result<> compare(const RecordedLaunch& own, size_t event, bool only_reads = false) {
    CUDARR_TRY(other, find_recorded_launch(event));
    skipped_waiting_kernel_ |= own.may_synchronize;
    if (own.may_synchronize || reported_calls_.size() == kMaxRaces) return {};
    const auto calls = std::minmax(events_[own.event].stack, events_[event].stack);
    if (reported_calls_.contains(calls)) return {};
    if (other == nullptr && is_direct_launch(events_[event])) return note_unrecorded_launch(own, event);
    if (other != nullptr && (other->may_synchronize || event < own.event)) return {};
    CUDARR_TRY(race, other != nullptr ? find_race_between_launches(own, *other, only_reads)
                                      : find_race_with_transfer(own, event));
    if (!race) return {};
    reported_calls_.insert(calls);
    results_.violations.push_back(*race);
    return {};
  }

  // A host thread that waits for an event before another thread has recorded it has lost a race on the host. Its launch
  // then reads what the other's has yet to write, even if it has ended by the time that one is made.
  Result<> compare_across_early_wait(EarlyWait early) {
    const HostEvent &wait = events_[early.wait], &record = events_[early.record];
    if (wait.thread == record.thread) return {};
    std::vector<const RecordedLaunch*> readers;
    for (size_t event = early.wait; event < early.record; ++event) {
      CUDARR_TRY(launch, find_recorded_launch(event));
      if (launch == nullptr) continue;
      const HostEvent& call = events_[event];
      if (call.stream == wait.stream && call.thread == wait.thread) readers.push_back(launch);
      if (call.stream != record.stream || call.thread != record.thread) continue;
      for (const RecordedLaunch* reader : readers) CUDARR_CHECK(compare(*reader, event, true));
    }
    return {};
  }

  Result<> note_unrecorded_launch(const RecordedLaunch& own, size_t event) {
    const auto& other = std::get<Launch>(events_[event].payload);
    if (uncompared_launches_ || ++unrecorded_launch_count_ > 256) return {};
    const HostView host = host_.get_view_before(own.event);
    for (const Extent& extent : own.extents) {
      const AllocationLifetime* allocation = extent.written ? host.find_live_allocation(extent.range.start) : nullptr;
      if (allocation != nullptr && find_pointer_argument(other, allocation->allocation))
        uncompared_launches_ = std::minmax(own.launch->id, other.id);
    }
    return {};
  }

  // A pool may hand the same address to two streams, and order them by itself.
  bool is_same_buffer(DeviceAddress address, size_t one, size_t other) const {
    const AllocationLifetime* allocation = host_.get_view_before(one).find_live_allocation(address);
    return allocation != nullptr && allocation == host_.get_view_before(other).find_live_allocation(address);
  }

  // Calls `visit` with the launch's uses that may conflict with `other_extents`, until it returns true.
  Result<> for_each_access(const RecordedLaunch& recorded, std::span<const Extent> other_extents, const auto& visit) {
    const auto may_conflict = [&](const ChunkSummary::AccessedRange& accessed) {
      return accessed.space == Space::kGlobal && conflicts(other_extents, accessed.range, accessed.written);
    };
    for (const WarpId warp : recorded.warps) {
      CUDARR_TRY(summaries, trace_.get_summaries(warp));
      for (const ChunkSummary& summary : summaries) {
        if (remaining_steps_ == 0 || std::ranges::none_of(summary.accessed_ranges, may_conflict)) continue;
        remaining_steps_ -= std::min<uint64_t>(remaining_steps_, summary.step_count);
        CUDARR_TRY(cursor, Cursor::open(trace_, {warp, summary.first}));
        for (uint32_t count = 0; count < summary.step_count && !cursor.at_end(); ++count) {
          if (count > 0) CUDARR_CHECK(cursor.advance());
          if (!cursor.at_end() && visit_step(cursor, other_extents, visit)) return {};
        }
      }
    }
    return {};
  }

  static bool visit_step(const Cursor& cursor, std::span<const Extent> other_extents, const auto& visit) {
    const Instruction& instruction = cursor.instruction();
    for (const Access& access : instruction.accesses) {
      if (access.space != Space::kGlobal && access.space != Space::kGeneric) continue;
      // A volatile store is meant to race, and a load that has a predicate among its sources may load nothing.
      if ((access.kind == AccessKind::kWrite && instruction.has_modifier("STRONG")) ||
          std::ranges::contains(instruction.reads, RegisterKind::kPredicate, &Register::kind))
        continue;
      const LaneAddresses addresses = compute_lane_addresses(access, cursor.registers());
      for (const unsigned lane : cursor.step().executed & addresses.known) {
        const MemoryLocation at = make_memory_location(access.space, addresses.lanes[lane], cursor.warp().windows);
        const AddressRange range{at.address, access.size};
        if (at.space == Space::kGlobal && conflicts(other_extents, range, access.kind != AccessKind::kRead) &&
            visit(GlobalAccess{cursor.position(), lane, &access, range, cursor.get_stored_bytes(access, lane)}))
          return true;
      }
    }
    return false;
  }

  Result<std::optional<CheckViolation>> find_race_with_transfer(const RecordedLaunch& own, size_t event) {
    std::optional<CheckViolation> race;
    const std::vector<Extent> extents = get_extents(events_[event]);
    if (!extents_conflict(own.extents, extents)) return race;
    CUDARR_CHECK(for_each_access(own, extents, [&](const GlobalAccess& use) {
      if (is_same_buffer(use.range.start, own.event, event))
        race = {FaultKind::kRace, use.step_position, use.lane, use.access, {.event = event}};
      return true;
    }));
    return race;
  }

  static bool extents_conflict(std::span<const Extent> one, std::span<const Extent> other) {
    return std::ranges::any_of(one,
                               [&](const Extent& extent) { return conflicts(other, extent.range, extent.written); });
  }

  Result<std::optional<CheckViolation>> find_race_between_launches(const RecordedLaunch& first,
                                                                   const RecordedLaunch& second, bool first_reads) {
    std::optional<CheckViolation> race;
    if (!extents_conflict(first.extents, second.extents)) return race;
    // For each word and kind of access, the first launch's last store or else its first access.
    std::unordered_map<uint64_t, GlobalAccess> uses;
    const auto key = [](uint64_t word, AccessKind kind) { return (word << 2) | std::to_underlying(kind); };
    const auto words = [](const GlobalAccess& use) {
      return std::views::iota(use.range.start.value / 4, ((use.range.start.value / 4) + ((use.range.size + 3) / 4)));
    };
    CUDARR_CHECK(for_each_access(first, second.extents, [&](const GlobalAccess& use) {
      if (first_reads && use.access->kind != AccessKind::kRead) return false;
      for (const uint64_t word : words(use))
        if (const auto [entry, added] = uses.try_emplace(key(word, use.access->kind), use); use.stored && !added)
          entry->second = use;
      return uses.size() >= kMaxWords;
    }));
    if (uses.empty()) return race;
    CUDARR_CHECK(for_each_access(second, first.extents, [&](const GlobalAccess& use) {
      for (const uint64_t word : words(use)) {
        for (const AccessKind kind : {AccessKind::kRead, AccessKind::kWrite, AccessKind::kAtomic}) {
          const auto found = uses.find(key(word, kind));
          if (found == uses.end() || !conflicts(use, found->second)) continue;
          // The violation is attributed to the reader.
          const GlobalAccess &own = kind == AccessKind::kRead ? found->second : use,
                             &other = kind == AccessKind::kRead ? use : found->second;
          const size_t event = kind == AccessKind::kRead ? second.event : first.event;
          if (is_same_buffer(use.range.start, first.event, second.event))
            race = {
                FaultKind::kRace, own.step_position, own.lane, own.access, {other.step_position, other.lane, event}};
          return true;
        }
      }
      return false;
    }));
    return race;
  }

  static constexpr size_t kMaxWords = 1 << 20;

  const Trace& trace_;
  const HostView& host_;
  std::span<const HostEvent> events_;
  CheckResults& results_;
  std::map<size_t, RecordedLaunch> recorded_launches_;
  std::set<std::pair<StackId, StackId>> reported_calls_;
  std::optional<std::pair<LaunchId, LaunchId>> uncompared_launches_;
  size_t unrecorded_launch_count_ = 0;
  bool skipped_waiting_kernel_ = false;
  uint64_t remaining_steps_ = kMaxSteps;
};

}  // namespace

Result<> find_stream_races(const Trace& trace, RunId run, CheckResults& results) {
  CUDARR_TRY(host, HostView::create(trace, run, std::nullopt));
  std::set<uint64_t> streams;
  // In an incomplete log, a stream may have had work that is missing.
  const bool lacks_work = trace.has_loss(run, kHidesWrites);
  for (const HostEvent& event : host.events())
    if (event.run == run &&
        (lacks_work || std::holds_alternative<Launch>(event.payload) || !get_extents(event).empty()))
      streams.insert(event.stream);
  if (streams.size() < 2) return {};
  if (trace.is_truncated() || trace.has_loss(run, kHidesOrder)) {
    results.is_complete = false;
    results.coverage.emplace_back(StreamCheckLimit::kIncompleteHostLog);
    return {};
  }
  results.coverage.emplace_back(StreamCoverage{streams.size()});
  return StreamRaceChecker(trace, host, results).run();
}

}  // namespace cudarr
