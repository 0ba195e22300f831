// A recorded store counts only if it wrote exactly the bytes that were read: code that was not recorded may have
// followed.
#include "analysis/host/provenance.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <set>

#include "analysis/host/reruns.h"
#include "analysis/host/write_history.h"
#include "replayer/cursor.h"
#include "replayer/memory/launch_memory.h"
#include "replayer/order/host_order.h"
#include "replayer/store_targets.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

constexpr size_t kMaxCopies = 4;  // From device memory to device memory, one after the other.

std::vector<RecordedWrite> find_unknown_atomics(std::span<const RecordedWrite> writes) {
  std::vector<RecordedWrite> updates;
  std::ranges::copy_if(writes, std::back_inserter(updates),
                       [](const RecordedWrite& write) { return write.atomic && !write.value; });
  return updates;
}

// The first launch after the view's event, logged or dropped; nothing if its number is unknown.
std::optional<LaunchId> find_next_launch(const HostView& host) {
  for (const HostEvent& event : host.events().subspan(host.get_event_index() + 1)) {
    if (event.run != host.run()) continue;
    const LogGap* gap = event.gap_before.get();
    if (gap != nullptr && gap->uncounted) break;
    if (gap != nullptr && gap->launch_count > 0) return gap->first_launch;
    if (const auto* launch = std::get_if<Launch>(&event.payload)) return launch->id;
  }
  return std::nullopt;
}

class ProvenanceSearch {
 public:
  ProvenanceSearch(const Trace& trace, const MemoryRead& read)
      : trace_(trace), read_(read), warp_(trace.warp(read.position.warp)) {
    if (read_.value && read_.size < 8) *read_.value &= (uint64_t{1} << (8 * read_.size)) - 1;
  }

  Result<Provenance> run() && {
    const Space space = read_.location.space;
    if (space == Space::kConstant) return Provenance{};
    CUDARR_TRY(overwritten, search_own_launch());
    if (provenance_.write) return std::move(provenance_);
    if (space == Space::kShared || space == Space::kLocal) {
      CUDARR_TRY(complete, has_complete_history(space));
      if (complete && !overwritten)
        add_caveat(writer_caveat::NeverWritten{space});
      else
        add_caveat(writer_caveat::NoRecordedStore{});
      return std::move(provenance_);
    }
    CUDARR_TRY(host, HostView::create(trace_, warp_.run, warp_.launch));
    if (host.launch() != nullptr) CUDARR_CHECK(search_before_launch(host, overwritten));
    return std::move(provenance_);
  }

 private:
  Result<bool> has_complete_history(Space space) const {
    if (space == Space::kShared) return is_fully_recorded(trace_, trace_.get_block_warps(read_.position.warp), true);
    CUDARR_TRY(summaries, trace_.get_summaries(read_.position.warp));
    return warp_.from_entry && std::ranges::none_of(summaries, &ChunkSummary::unknown_writes);
  }

  // Returns whether the launch is known to have written the bytes before the read.
  Result<bool> search_own_launch() {
    CUDARR_TRY(writes, find_writes(trace_, get_warps_sharing_memory(trace_, read_.position.warp, read_.location.space),
                                   {read_.location, read_.size, read_.position, read_.lane}));
    const auto unordered = std::ranges::stable_partition(writes, &RecordedWrite::ordered);
    const auto ordered = std::span(writes.begin(), unordered.begin());
    const auto get_step_index = [&](const RecordedWrite& write) {
      return trace_.get_step_number(write.position).value_or(StepIndex());
    };
    std::vector<RecordedWrite> latest;  // Those that no other is proved to have replaced, the latest first.
    for (const RecordedWrite& write : ordered)
      if (std::ranges::none_of(ordered, [&](const RecordedWrite& other) {
            return trace_.happens_before(write.position, other.position).value_or(false);
          }))
        latest.push_back(write);
    std::ranges::stable_sort(latest, std::greater(), get_step_index);
    const RecordedWrite* write = find_matching_write(latest, read_.value);
    if (write == nullptr) write = find_matching_write(unordered, read_.value);
    if (write == nullptr && !latest.empty() && (!latest.front().value || !read_.value)) write = &latest.front();
    if (write != nullptr)
      provenance_.write = *write;
    else
      provenance_.unknown_atomics = find_unknown_atomics(unordered);
    provenance_.unordered = write != nullptr && !write->ordered;
    if (provenance_.unordered)
      provenance_.same_value_write_count = std::ranges::count(unordered, read_.value, &RecordedWrite::value) - 1;
    for (const RecordedWrite& other : unordered)
      if (!provenance_.racing_write && !read_.contended && !other.contended && other.value != read_.value &&
          read_.location.space == Space::kShared &&
          trace_.is_same_phase(other.position, read_.position).value_or(false))
        provenance_.racing_write = other;
    return !ordered.empty();
  }

  // A pointer has another value in another run.
  Result<std::optional<uint64_t>> translate_value(RunId run, const HostView& host) const {
    const AllocationLifetime* lifetime =
        read_.size == 8 && read_.value ? host.find_containing_allocation(DeviceAddress(*read_.value)) : nullptr;
    if (lifetime == nullptr) return read_.value;
    CUDARR_TRY(rerun_allocation, find_matching_allocation(trace_, *lifetime, run));
    if (rerun_allocation == nullptr) return read_.value;
    return rerun_allocation->allocation.address.value + (*read_.value - lifetime->allocation.address.value);
  }

  Result<std::optional<RecordedWrite>> search_other_runs(const HostView& host, const AllocationLifetime& lifetime,
                                                         const MemoryTarget& target) {
    for (const RunId run : get_other_runs(trace_, warp_.run) | std::views::reverse) {
      CUDARR_TRY(rerun_allocation, find_matching_allocation(trace_, lifetime, run));
      CUDARR_TRY(rerun_view, HostView::create(trace_, run, target.reader));
      if (rerun_allocation == nullptr || rerun_view.launch() == nullptr) continue;
      CUDARR_TRY(value, translate_value(run, host));
      const DeviceAddress address = rerun_allocation->allocation.address + target.offset;
      if (target.during_reader) {
        CUDARR_TRY(writes, find_writes(trace_, trace_.get_launch_warps(run, target.reader),
                                       {{Space::kGlobal, address}, read_.size}));
        // The reader's own stores before the read have been examined, so these came after it.
        std::erase_if(writes, [&](const RecordedWrite& write) {
          const Warp& writer = trace_.warp(write.position.warp);
          return warp_.from_entry && !write.atomic && writer.block == warp_.block && writer.index == warp_.index;
        });
        if (const RecordedWrite* write = find_matching_write(writes, value)) return *write;
        if (auto updates = find_unknown_atomics(writes);
            !updates.empty() && (provenance_.unknown_atomics.empty() || run == find_rerun(trace_, warp_.run, target)))
          provenance_.unknown_atomics = std::move(updates);
        if (!provenance_.unknown_atomics.empty()) continue;
      }
      CUDARR_TRY(history, find_write_history(trace_, rerun_view, *rerun_allocation, {address, read_.size}, value));
      if (history.write) return history.write;
    }
    return std::nullopt;
  }

  // Whether the reader's own launch is known to have changed the bytes before the read.
  Result<bool> was_changed_in_own_launch(bool overwritten) const {
    if (overwritten || !provenance_.unknown_atomics.empty() || !read_.value)
      return overwritten || !provenance_.unknown_atomics.empty();
    CUDARR_TRY(earlier,
               find_loaded_value(trace_, {&read_.position.warp, 1}, {read_.location, read_.size, read_.position}));
    return earlier && earlier != read_.value;
  }

  // Returns nullopt unless unrecorded steps of the reader's launch can have written `allocation`.
  Result<std::optional<writer_caveat::UnrecordedOwnStores>> find_own_stores(const HostView& host,
                                                                            const Allocation& allocation) const {
    CUDARR_TRY(targets, trace_.get_store_targets(read_.position.warp));
    const Bytes& arguments = host.launch()->arguments;
    const auto& parameters = trace_.kernel(warp_.kernel).layout.parameters;
    bool may_store = targets->has_unknown_target || read_.contended;
    writer_caveat::UnrecordedOwnStores stores;
    for (const uint64_t offset : targets->argument_offsets) {
      uint64_t pointer = 0;
      const bool known = offset + sizeof pointer <= arguments.size();
      if (known) std::memcpy(&pointer, &arguments[offset], sizeof pointer);
      may_store |= !known;
      if (pointer - allocation.address.value >= allocation.size) continue;
      may_store = true;
      const auto after = std::ranges::upper_bound(parameters, offset, {}, &Parameter::offset);
      stores.argument_number = after - parameters.begin();
    }
    if (!may_store) return std::nullopt;
    CUDARR_TRY(complete, is_fully_recorded(trace_, trace_.get_launch_warps(read_.position.warp)));
    return complete ? std::nullopt : std::optional(stores);
  }

  // Whether the rerun would have recorded any kernel's store to the watched bytes, with its launch.
  bool observed_all_stores(RunId rerun) const {
    return !trace_.has_loss(rerun, LossKind::kLaunchesUnchecked) &&
           !trace_.has_loss(rerun, LossKind::kWatchUnmatched) &&
           std::ranges::none_of(trace_.warps(), [&](const Warp& warp) { return warp.run == rerun && !warp.launch; });
  }

  // One location of the value: where it was read, or where a copy took it from.
  struct ValueLocation {
    HostView host;
    DeviceAddress address;
    std::optional<LaunchId> next_launch;
    const AllocationLifetime* lifetime = nullptr;
    WriteHistory history;
    bool known_own_write = false;  // The reader's launch, or the host or a peer meanwhile, must have written it.
    std::optional<writer_caveat::UnrecordedOwnStores> own_stores;  // Only without `known_own_write`.
  };

  // Looks in the reruns, and otherwise requests one. Returns the rerun that watched the bytes, if there was one.
  Result<std::optional<RunId>> follow_in_reruns(const ValueLocation& value_location, bool during_reader) {
    if (!value_location.next_launch) return std::nullopt;
    // A watch ends when its allocation is freed.
    const AllocationLifetime& lifetime = value_location.host.get_backing(*value_location.lifetime);
    const MemoryTarget target{lifetime.allocation_event, value_location.address - lifetime.allocation.address,
                              read_.size, *value_location.next_launch, during_reader};
    if (target.offset >= lifetime.allocation.size) return std::nullopt;
    CUDARR_TRY(write, search_other_runs(value_location.host, lifetime, target));
    provenance_.write = write;
    if (!write) provenance_.rerun_target = target;
    return find_rerun(trace_, warp_.run, target);
  }

  Result<> search_before_launch(const HostView& launch, bool overwritten) {
    ValueLocation first{launch, read_.location.address, warp_.launch,
                        launch.find_live_allocation(read_.location.address)};
    if (first.lifetime == nullptr) return {};
    CUDARR_TRY(changed, was_changed_in_own_launch(overwritten));
    CUDARR_TRY(history, changed ? WriteHistory() : find_history(first));
    first.history = std::move(history);
    first.known_own_write = changed || (first.history.conflict && first.history.is_conclusive());
    // A recorded store or a memset of exactly that value is trusted.
    if (!first.known_own_write && (read_.contended || (!first.history.write && !first.history.value_matches))) {
      CUDARR_TRY(own_stores, find_own_stores(launch, first.lifetime->allocation));
      first.own_stores = own_stores;
    }

    ValueLocation value_location = first;
    for (size_t copies = 0;; ++copies) {
      CUDARR_TRY(is_origin, add_value_location(value_location, copies == 0));
      const auto copy = is_origin && !value_location.history.partial ? value_location.history.host_write : std::nullopt;
      const auto source = copy ? get_copy_source(launch.events()[*copy], value_location.address) : std::nullopt;
      if (!source || copies == kMaxCopies) return {};
      const HostView host = launch.get_view_before(*copy);
      provenance_.causes.push_back({*copy, host_cause::CopySource{host.resolve_address({Space::kGlobal, *source})}});
      value_location = {host, *source, find_next_launch(host), host.find_live_allocation(*source)};
      if (value_location.lifetime == nullptr) return {};
      CUDARR_TRY(source_history, find_history(value_location));
      value_location.history = std::move(source_history);
      if (value_location.history.conflict && value_location.history.is_conclusive() &&
          !find_external_writer(value_location))
        return reject_copy(first);
    }
  }

  Result<WriteHistory> find_history(const ValueLocation& value_location) const {
    return find_write_history(trace_, value_location.host, *value_location.lifetime,
                              {value_location.address, read_.size}, read_.value);
  }

  // The source of the last copy held another value, so that copy cannot be the origin.
  Result<> reject_copy(ValueLocation first) {
    provenance_ = {};
    first.history.conflict = std::exchange(first.history.host_write, {});
    first.known_own_write = first.history.is_conclusive();
    return add_value_location(first, true).transform([](bool) {});
  }

  // Returns whether the history's copy or memset is the likeliest origin.
  Result<bool> add_value_location(const ValueLocation& value_location, bool is_first) {
    const WriteHistory& history = value_location.history;
    const bool during_reader =
        value_location.known_own_write || value_location.own_stores || (is_first && read_.contended);
    // A launch that was not given the buffer seldom writes it, so a recorded store or a host write is trusted.
    const bool has_trusted_writer =
        history.candidates.empty() && !history.lacks_launches() && (history.write || history.host_write);
    const bool needs_rerun = during_reader || (history.has_launches() && !has_trusted_writer);
    CUDARR_TRY(rerun, needs_rerun ? follow_in_reruns(value_location, during_reader) : std::nullopt);
    if (needs_rerun && provenance_.write) return false;
    if (!provenance_.unknown_atomics.empty()) return add_atomic_updates().transform([] { return false; });
    provenance_.write = history.write;

    const bool confirmed = rerun && observed_all_stores(*rerun) && history.host_write && !history.partial &&
                           !history.has_missing_write && !find_external_writer(value_location);
    if (confirmed) {
      provenance_.causes.push_back({*history.host_write, host_cause::ConfirmedHostWrite{}});
    } else {
      if (value_location.known_own_write)
        add_caveat(writer_caveat::UnrecordedWrite{});
      else
        add_history(value_location);
      if (const auto writer = find_external_writer(value_location)) add_caveat(*writer);
      if (rerun)
        add_caveat(writer_caveat::NoStoreInRerun{});
      else if (value_location.own_stores)
        add_caveat(*value_location.own_stores);
    }
    if (is_first) CUDARR_CHECK(add_ordering(value_location));
    return confirmed || (history.candidates.empty() && !history.has_gap() && !value_location.own_stores);
  }

  Result<> add_atomic_updates() {
    const RecordedWrite& first = provenance_.unknown_atomics.front();
    CUDARR_TRY(cursor, Cursor::open(trace_, first.position));
    add_caveat(
        writer_caveat::UnknownAtomicResults{&cursor.code(), cursor.step().instruction, cursor.warp().run != warp_.run});
    return {};
  }

  void add_caveat(WriterCaveat caveat) { provenance_.caveats.push_back(std::move(caveat)); }

  static std::optional<writer_caveat::ExternalWriter> find_external_writer(const ValueLocation& value_location) {
    using enum writer_caveat::ExternalWriter;
    const Allocation& allocation = value_location.lifetime->allocation;
    if (allocation.kind == MemoryKind::kPinned || allocation.kind == MemoryKind::kManaged) return kHost;
    if (value_location.host.is_exported(*value_location.lifetime)) return kImporter;
    // A caching allocator maps memory for its own use.
    if (allocation.kind == MemoryKind::kMapped && !allocation.parent) return kOtherMapping;
    return std::nullopt;
  }

  void add_history(const ValueLocation& value_location) {
    const WriteHistory& history = value_location.history;
    const InterveningLaunches launches{
        history.candidates,
        history.candidates_have_pointer && value_location.lifetime->allocation.kind != MemoryKind::kVariable,
        history.other_launch_count, history.lacks_launches()};
    if (history.write) {
      if (!history.candidates.empty()) add_caveat(writer_caveat::LaunchesAfterStore{launches});
    } else if (history.conflict) {
      writer_caveat::ConflictingValue conflict{.event = *history.conflict, .launches = launches};
      if (!std::holds_alternative<Launch>(value_location.host.events()[conflict.event].payload))
        conflict.host_write_site = value_location.host.get_call_site(conflict.event);
      add_caveat(std::move(conflict));
    } else if (history.host_write && !history.candidates.empty()) {
      add_caveat(writer_caveat::LaunchesAfterHostWrite{
          *history.host_write, value_location.host.get_call_site(*history.host_write), launches});
    } else if (history.host_write) {
      const bool certain = !history.has_gap() && !value_location.own_stores && !find_external_writer(value_location);
      provenance_.causes.push_back(
          {*history.host_write, host_cause::LastHostWrite{history.partial, certain, launches}});
    } else {
      add_history_without_write(value_location, launches);
    }
    if (history.dropped_launch_count > 0)
      add_caveat(writer_caveat::DroppedLaunches{history.dropped_launch_count, history.has_uncounted_launches});
    if (history.has_missing_write) add_caveat(writer_caveat::IncompleteLog{});
  }

  void add_history_without_write(const ValueLocation& value_location, const InterveningLaunches& launches) {
    const WriteHistory& history = value_location.history;
    const AllocationLifetime& lifetime = *value_location.lifetime;
    if (history.has_gap()) {
      add_caveat(writer_caveat::NoLoggedHostWrite{launches});
    } else if (!history.candidates.empty()) {
      add_caveat(writer_caveat::NoHostWrite{launches, find_external_writer(value_location).has_value()});
    } else if (lifetime.allocation.kind == MemoryKind::kVariable) {
      add_caveat(writer_caveat::InitialValue{});
    } else if (!find_external_writer(value_location)) {
      provenance_.causes.push_back({lifetime.allocation_event, host_cause::UninitializedAllocation{launches},
                                    launches.empty() && !value_location.own_stores && !read_.contended});
      if (const AllocationLifetime* previous =
              value_location.host.find_previous_allocation(value_location.address, lifetime))
        provenance_.causes.push_back(
            {*previous->free_event, host_cause::ReusedMemory{value_location.host.get_info_before_free(*previous)}});
    }
  }

  // Adds work that the log does not order with the reader's launch. The log lacks the edges within a graph.
  Result<> add_ordering(const ValueLocation& value_location) {
    const HostView& host = value_location.host;
    const AllocationLifetime& lifetime = *value_location.lifetime;
    if (trace_.has_loss(host.run(), LossKind::kHostOrderNotLogged)) return {};
    CUDARR_TRY(order, trace_.get_host_order());
    const Launch& reader_launch = *host.launch();
    // A missing call may have been the one that ordered them.
    const auto [first, last] = host.find_intact_events();
    const size_t end = std::min(last, host.get_backing(lifetime).free_event.value_or(SIZE_MAX));
    for (const size_t event : order->get_concurrent_events(host.get_event_index())) {
      const HostEvent& call = host.events()[event];
      const auto* launch = std::get_if<Launch>(&call.payload);
      if (event < std::max(first, lifetime.allocation_event) || event > end) continue;
      if (launch == nullptr ? !writes_any_byte(call, {value_location.address, read_.size})
                            : !find_pointer_argument(*launch, lifetime.allocation))
        continue;
      if (reader_launch.graph != 0 && (launch == nullptr || launch->graph == reader_launch.graph)) continue;
      provenance_.causes.push_back({event, host_cause::UnorderedWork{},
                                    launch == nullptr && (value_location.history.host_write == event ||
                                                          value_location.history.conflict == event)});
      break;
    }
    if (const auto wait = find_ineffective_wait(trace_, host, lifetime)) provenance_.causes.push_back(*wait);
    return {};
  }

  const Trace& trace_;
  MemoryRead read_;
  const Warp& warp_;
  Provenance provenance_;
};

}  // namespace

std::vector<EarlyWait> find_early_waits(const Trace& trace, const HostView& host) {
  const std::span<const HostEvent> events = host.events();
  const RunId run = host.run();
  std::vector<EarlyWait> early_waits;
  if (trace.has_loss(run, LossKind::kHostOrderNotLogged)) return early_waits;
  std::map<uint64_t, std::vector<size_t>> waits;  // By CUDA event.
  std::set<uint64_t> recorded;
  for (size_t event = 0; event < events.size(); ++event) {
    if (events[event].run != run) continue;
    // A missing call, or a node of a graph, may have recorded any event.
    const auto* launch = std::get_if<Launch>(&events[event].payload);
    if (events[event].gap_before || (launch != nullptr && launch->graph != 0)) break;
    const auto* order = std::get_if<Order>(&events[event].payload);
    if (order == nullptr || recorded.contains(order->event)) continue;
    if (order->kind == OrderKind::kStreamWaitEvent) waits[order->event].push_back(event);
    if (order->kind != OrderKind::kEventRecord) continue;
    recorded.insert(order->event);
    for (const size_t wait : waits[order->event])
      if (events[wait].stream != events[event].stream) early_waits.push_back({wait, event});
  }
  return early_waits;
}

std::optional<HostCause> find_ineffective_wait(const Trace& trace, const HostView& host,
                                               const AllocationLifetime& lifetime) {
  const std::span<const HostEvent> events = host.events();
  for (const auto [wait, record] : find_early_waits(trace, host)) {
    if (wait > host.get_event_index() || events[wait].stream != events[host.get_event_index()].stream) continue;
    for (size_t event = record; event > host.get_event_index(); --event) {
      const auto* launch = std::get_if<Launch>(&events[event].payload);
      if (launch == nullptr || events[event].run != host.run() || events[event].stream != events[record].stream ||
          !find_pointer_argument(*launch, lifetime.allocation))
        continue;
      return HostCause{wait, host_cause::IneffectiveWait{event, host.get_call_site(record)}, true};
    }
  }
  return std::nullopt;
}

Result<Provenance> find_provenance(const Trace& trace, const MemoryRead& read) {
  return ProvenanceSearch(trace, read).run();
}

}  // namespace cudarr
