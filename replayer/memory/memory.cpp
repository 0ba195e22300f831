// Memory is searched for in the position's own launch first. Global memory that the launch does not access is then
// followed along the host log, in both directions, for as long as everything that could write it was recorded.
#include "replayer/memory/memory.h"

#include <algorithm>

#include "replayer/memory/launch_memory.h"
#include "replayer/order/host_order.h"
#include "schema/log_gap.h"
#include "schema/omissions.h"

namespace cudarr {
namespace {

constexpr uint64_t kMaxSearchBytes = 4096;  // A search costs about the square of its length.
constexpr uint64_t kMaxReadBytes = 16 * kMiB;

bool is_log_complete(const Trace& trace, RunId run) { return !trace.has_loss(run, kHidesWrites); }

// Where a position's launch is in the host log, and the events around it.
class LaunchContext {
 public:
  static Result<std::optional<LaunchContext>> create(const Trace& trace, WarpId id, const MemoryQuery& query) {
    const Warp& warp = trace.warp(id);
    if (query.space != Space::kGlobal || !warp.launch) return std::nullopt;
    CUDARR_TRY(event, trace.find_launch(warp.run, *warp.launch));
    if (!event) return std::nullopt;
    CUDARR_TRY(events, trace.get_events());
    CUDARR_TRY(order, trace.get_host_order());
    return LaunchContext(trace, query, events, *order, *event);
  }

  Result<bool> has_concurrent_writer() const { return has_concurrent_writer(launch_event_); }

  Result<bool> is_allocated() const {
    AddressRange run = query_.range;
    CUDARR_TRY(lifetime, find_lifetime(run));
    return lifetime != nullptr && run.size == query_.range.size;
  }

  // The bytes as the nearest event before or after the launch shows them.
  Result<MemoryReadResult> search_host_log(bool forwards, AddressRange& run) const {
    if (!is_log_complete(*trace_, events_[launch_event_].run)) return MemoryReadResult{};
    CUDARR_TRY(lifetime, find_lifetime(run));
    // The host and other devices write exported memory, and the other kinds, without a driver call.
    if (lifetime == nullptr || lifetime->allocation.exported ||
        !std::ranges::contains(kPrivateKinds, lifetime->allocation.kind))
      return MemoryReadResult{};
    const size_t end = forwards ? lifetime->free_event.value_or(events_.size()) : lifetime->allocation_event;
    for (size_t index = forwards ? launch_event_ + 1 : launch_event_ - 1; index != end; forwards ? ++index : --index) {
      if (events_[index].run != events_[launch_event_].run) continue;
      CUDARR_TRY(read_result, read_at_event(index, forwards, run));
      if (!read_result) continue;
      CUDARR_TRY(has_racing_writer, has_concurrent_writer(index));
      if (has_racing_writer || !order_->happens_before(std::min(index, launch_event_), std::max(index, launch_event_)))
        return MemoryReadResult{};
      return std::move(*read_result);
    }
    return MemoryReadResult{};
  }

  Result<std::optional<Writer>> find_last_writer(AddressRange run) const {
    CUDARR_TRY(lifetime, find_lifetime(run));
    for (size_t index = launch_event_; index-- > (lifetime != nullptr ? lifetime->allocation_event : 0);) {
      if (const LogGap* gap = events_[index + 1].gap_before.get(); gap != nullptr && gap->may_write(run)) break;
      if (!order_->happens_before(index, launch_event_)) continue;
      if (const auto written = get_written_range(events_[index]); written && written->overlaps(run)) break;
      const auto warps = get_event_warps(index);
      if (warps.empty()) continue;
      CUDARR_TRY(memory, LaunchMemory::open(*trace_, query_, {QueryPoint::kLaunchEnd, {warps[0]}}, false));
      CUDARR_TRY(writer, memory.find_last_writer(run));
      if (writer) return writer;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::array kPrivateKinds = {MemoryKind::kDevice, MemoryKind::kPool, MemoryKind::kVariable};

  LaunchContext(const Trace& trace, const MemoryQuery& query, std::span<const HostEvent> events, const HostOrder& order,
                size_t launch_event)
      : trace_(&trace), query_(query), events_(events), order_(&order), launch_event_(launch_event) {}

  std::span<const WarpId> get_event_warps(size_t event) const {
    const auto* launch = std::get_if<Launch>(&events_[event].payload);
    return launch != nullptr ? trace_->get_launch_warps(events_[event].run, launch->id) : std::span<const WarpId>();
  }

  // The driver's allocation that holds the run's first byte during the launch.
  Result<const AllocationLifetime*> find_lifetime(AddressRange& run) const {
    CUDARR_TRY(lifetimes, trace_->get_allocations());
    for (const AllocationLifetime& lifetime : lifetimes)
      if (!lifetime.allocation.parent && lifetime.allocation_event < launch_event_ &&
          lifetime.free_event.value_or(SIZE_MAX) > launch_event_ &&
          events_[lifetime.allocation_event].run == events_[launch_event_].run &&
          clip_run_to({lifetime.allocation.address, lifetime.allocation.size}, run))
        return &lifetime;
    return nullptr;
  }

  Result<bool> may_write(size_t event) const {
    if (const auto written = get_written_range(events_[event])) return written->overlaps(query_.range);
    CUDARR_TRY(is_complete, is_fully_recorded(*trace_, get_event_warps(event)));
    if (!is_complete) return true;
    for (const WarpId warp : get_event_warps(event)) {
      CUDARR_TRY(access_index, WarpAccessIndex::find(*trace_, warp, query_));
      if (access_index.may_have(LaneMemoryAccess::kStore)) return true;
    }
    return false;
  }

  Result<bool> has_concurrent_writer(size_t event) const {
    for (const size_t other : order_->get_concurrent_events(event)) {
      CUDARR_TRY(writes, may_write(other));
      if (writes) return true;
    }
    return false;
  }

  // Nullopt if the event neither shows the bytes nor may change them.
  Result<std::optional<MemoryReadResult>> read_at_event(size_t event, bool forwards, AddressRange& run) const {
    if (const auto written = get_written_range(events_[event])) {
      if (!clip_run_to(*written, run)) return std::nullopt;
      const auto* memset = std::get_if<Memset>(&events_[event].payload);
      if (forwards) return MemoryReadResult{};
      if (memset == nullptr)
        return MemoryReadResult{.unknown_reason = "a copy wrote it, and no recorded step has read it since"};
      MemoryReadResult read_result;
      for (uint64_t i = 0; memset->rows == 1 && i < run.size; ++i)
        read_result.bytes.push_back(memset->value >> (8 * ((run.start - written->start + i) % memset->value_size)));
      return read_result;
    }
    if (!std::holds_alternative<Launch>(events_[event].payload)) return std::nullopt;
    CUDARR_TRY(is_complete, is_fully_recorded(*trace_, get_event_warps(event)));
    if (!is_complete) return MemoryReadResult{};
    const QueryPoint query_point{forwards ? QueryPoint::kLaunchStart : QueryPoint::kLaunchEnd,
                                 {get_event_warps(event)[0]}};
    CUDARR_TRY(memory, LaunchMemory::open(*trace_, query_, query_point, false));
    CUDARR_TRY(read_result, memory.read(run));
    if (read_result.bytes.empty() && !read_result.written_before && !read_result.written_after) return std::nullopt;
    return MemoryReadResult{std::move(read_result.bytes)};
  }

  const Trace* trace_;
  MemoryQuery query_;
  std::span<const HostEvent> events_;
  const HostOrder* order_;
  size_t launch_event_;
};

// Resolves the bytes that need no step: the kernel's arguments, and invalid addresses.
Result<std::optional<MemoryReadResult>> read_without_steps(const Trace& trace, WarpId id, const MemoryQuery& query,
                                                           AddressRange& run) {
  const Warp& warp = trace.warp(id);
  if (query.space == Space::kConstant && query.bank == 0 && warp.launch) {
    CUDARR_TRY(event, trace.find_launch(warp.run, *warp.launch));
    if (!event) return std::nullopt;
    CUDARR_TRY(events, trace.get_events());
    const Bytes& arguments = std::get<Launch>(events[*event].payload).arguments;
    const Kernel& kernel = trace.kernel(warp.kernel);
    const DeviceAddress base(kernel.layout.parameter_base);
    if (clip_run_to({base, arguments.size()}, run)) {
      // A recorded step may still have loaded the bytes that a copy for sharing omits.
      const auto is_omitted = [&](uint64_t index) {
        return is_argument_omitted(kernel, arguments, run.start - base + index);
      };
      for (uint64_t index = 1; index < run.size; ++index)
        if (is_omitted(index) != is_omitted(0)) run.size = index;
      if (!is_omitted(0)) return MemoryReadResult{slice_run_bytes(arguments, base, run)};
    }
  }
  CUDARR_TRY(stopped, trace.find_stopped_warp(id));
  if (stopped == nullptr) return std::nullopt;
  if (query.space == Space::kShared && stopped->shared_size != 0) {
    CUDARR_TRY(base, find_shared_base(trace, id));
    if (base && !clip_run_to({*base, stopped->shared_size}, run))
      return MemoryReadResult{.unknown_reason = "it lies outside the block's shared memory"};
  }
  CUDARR_TRY(stops, trace.get_stops());
  for (const AddressRange& unmapped_range : std::ranges::find(stops, warp.run, &Stop::run)->unmapped)
    if (query.space == Space::kGlobal && clip_run_to(unmapped_range, run))
      return MemoryReadResult{.unknown_reason = "the GPU has no memory there"};
  return std::nullopt;
}

void append_run(MemoryValue& value, const MemoryReadResult& read_result, uint64_t size) {
  const bool known = !read_result.bytes.empty();
  value.known.insert(value.known.end(), size, known);
  if (known) value.partial.insert(value.partial.end(), read_result.bytes.begin(), read_result.bytes.begin() + size);
  value.partial.resize(value.known.size());
  value.assumed |= known && read_result.assumed;
  if (!known && value.unknown_reason.empty()) value.unknown_reason = read_result.unknown_reason;
}

Result<MemoryReadResult> read_run(LaunchMemory& memory, const std::optional<LaunchContext>& context,
                                  AddressRange& run) {
  CUDARR_TRY(read_result, memory.read(run));
  for (const bool forwards : {false, true}) {
    if (!context || !read_result.bytes.empty() || (forwards ? read_result.written_after : read_result.written_before))
      continue;
    CUDARR_TRY(host_result, context->search_host_log(forwards, run));
    read_result.bytes = std::move(host_result.bytes);
    if (!host_result.unknown_reason.empty()) read_result.unknown_reason = std::move(host_result.unknown_reason);
  }
  return std::move(read_result);
}

Result<> read_subrange(const Trace& trace, StepPosition position, MemoryQuery query, MemoryValue& value) {
  CUDARR_TRY(context, LaunchContext::create(trace, position.warp, query));
  std::optional<LaunchMemory> memory;
  for (uint64_t offset = 0; offset < query.range.size;) {
    AddressRange run{query.range.start + offset, query.range.size - offset};
    CUDARR_TRY(known, read_without_steps(trace, position.warp, query, run));
    if (!known && !memory) {
      CUDARR_TRY(has_other_writer, context ? context->has_concurrent_writer() : false);
      CUDARR_TRY(allocated, context ? context->is_allocated() : false);
      query.allocated = allocated;
      CUDARR_TRY(opened, LaunchMemory::open(trace, query, {QueryPoint::kAtPosition, position}, has_other_writer));
      memory = std::move(opened);
    }
    CUDARR_TRY(read_result, known ? Result<MemoryReadResult>(std::move(*known)) : read_run(*memory, context, run));
    append_run(value, read_result, run.size);
    offset += run.size;
  }
  return {};
}

MemoryLocation resolve_location(const Trace& trace, StepPosition position, MemoryLocation location) {
  const MemoryLocation at =
      make_memory_location(location.space, location.address.value, trace.warp(position.warp).windows);
  return {at.space == Space::kGeneric ? Space::kGlobal : at.space, at.address};
}

}  // namespace

Result<MemoryValue> read_memory(const Trace& trace, StepPosition position, unsigned lane, MemoryLocation location,
                                size_t size, unsigned bank, AccessCache* cache) {
  const auto [space, address] = resolve_location(trace, position, location);
  if (size > kMaxReadBytes)
    return fail("cannot read {} bytes of memory at once: the limit is {} MiB", size, kMaxReadBytes / kMiB);
  if (size > UINT64_MAX - address.value)
    return MemoryValue{
        .unknown_reason = "it lies past the last address", .partial = Bytes(size), .known = std::vector(size, false)};
  MemoryValue value;
  for (uint64_t offset = 0; offset < size; offset += kMaxSearchBytes) {
    const AddressRange subrange{address + offset, std::min(kMaxSearchBytes, size - offset)};
    CUDARR_CHECK(read_subrange(trace, position,
                               {.space = space, .range = subrange, .lane = lane, .bank = bank, .cache = cache}, value));
  }
  if (value.unknown_reason.empty()) return MemoryValue{.bytes = std::move(value.partial), .assumed = value.assumed};
  return value;
}

Result<std::optional<Writer>> find_last_writer(const Trace& trace, StepPosition position, unsigned lane,
                                               MemoryLocation location) {
  const auto [space, address] = resolve_location(trace, position, location);
  AddressRange byte{address, 1};
  const MemoryQuery query{space, byte, lane};
  CUDARR_TRY(memory, LaunchMemory::open(trace, query, {QueryPoint::kAtPosition, position}, false));
  CUDARR_TRY(writer, memory.find_last_writer(byte));
  if (writer) return writer;
  CUDARR_TRY(context, LaunchContext::create(trace, position.warp, query));
  return context ? context->find_last_writer(byte) : std::nullopt;
}

}  // namespace cudarr
