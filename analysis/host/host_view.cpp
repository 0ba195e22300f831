#include "analysis/host/host_view.h"

#include <algorithm>
#include <cstring>

#include "replayer/source_location.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

AddressRange get_address_range(const Allocation& allocation) { return {allocation.address, allocation.size}; }

uint64_t get_distance(DeviceAddress address, const Allocation& allocation) {
  if (address < allocation.address) return allocation.address - address;
  return std::max(address - allocation.address, allocation.size) - allocation.size;
}

bool is_gpu_work(const HostEvent& event) {
  return std::holds_alternative<Launch>(event.payload) || get_written_range(event);
}

// Only a launch names its graph. A graph's copies and memsets have the same time and thread as its launches.
uint64_t find_graph(std::span<const HostEvent> events, size_t index) {
  constexpr size_t kMaxNodeDistance = 64;
  if (index >= events.size() || !is_gpu_work(events[index])) return 0;
  const HostEvent& current_event = events[index];
  if (const auto* launch = std::get_if<Launch>(&current_event.payload)) return launch->graph;
  const size_t end = std::min(index + kMaxNodeDistance, events.size());
  for (size_t other = index - std::min(index, kMaxNodeDistance); other < end; ++other) {
    const HostEvent& event = events[other];
    const auto* launch = std::get_if<Launch>(&event.payload);
    if (launch != nullptr && event.run == current_event.run && event.thread == current_event.thread &&
        event.time == current_event.time)
      return launch->graph;
  }
  return 0;
}

}  // namespace

Result<HostView> HostView::create(const Trace& trace, RunId run, std::optional<LaunchId> launch) {
  CUDARR_TRY(events, trace.get_events());
  CUDARR_TRY(stacks, trace.get_stacks());
  CUDARR_TRY(allocations, trace.get_allocations());
  CUDARR_TRY(stops, trace.get_stops());
  HostView view;
  view.run_ = run;
  view.events_ = events;
  view.stacks_ = stacks;
  view.allocations_ = allocations;
  view.event_index_ = events.size();
  std::optional<LaunchId> latest = launch;
  if (const auto stop = std::ranges::find(stops, run, &Stop::run); stop != stops.end()) {
    view.mappings_ = stop->host_mappings;
    if (trace.has_loss(run, LossKind::kNoHostLog)) view.stop_addresses_.emplace(trace, *stop);
    if (!latest) latest = stop->last_started;
  }
  if (!latest) return view;
  CUDARR_TRY(event, trace.find_launch(run, *latest));
  view.move_to(event.value_or(view.event_index_));
  if (launch) view.launch_event_ = event;
  return view;
}

HostView HostView::get_view_before(size_t event) const {
  HostView view = *this;
  view.move_to(event);
  view.launch_event_.reset();
  return view;
}

void HostView::move_to(size_t event) {
  event_index_ = event;
  graph_ = find_graph(events_, event);
}

std::pair<size_t, size_t> HostView::find_intact_events() const {
  size_t first = event_index_, last = event_index_;
  while (first > 0 && !events_[first].gap_before) --first;
  while (last + 1 < events_.size() && !events_[last + 1].gap_before) ++last;
  return {first, last};
}

bool HostView::may_lack_allocations(size_t after, size_t until) const {
  for (size_t index = after + 1; index <= until && index < events_.size(); ++index)
    if (const HostEvent& event = events_[index];
        event.run == run_ && event.gap_before && event.gap_before->may_allocate())
      return true;
  return false;
}

const AllocationLifetime& HostView::get_backing(const AllocationLifetime& lifetime) const {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): `lifetime` is an element of allocations_.
  return graph_ != 0 && lifetime.parent && is_released(lifetime) ? allocations_[*lifetime.parent] : lifetime;
}

bool HostView::is_exported(const AllocationLifetime& lifetime) const {
  return lifetime.allocation.exported || (lifetime.parent && allocations_[*lifetime.parent].allocation.exported);
}

// Nothing runs during a capture, so a block with no GPU work during its lifetime is treated as a temporary of a graph.
// The log does not record which node used which temporary.
bool HostView::is_ambiguous_in_graph(DeviceAddress address, const AllocationLifetime& block) const {
  const auto is_other_temporary = [&](const AllocationLifetime& lifetime) {
    return &lifetime != &block && lifetime.parent == block.parent && is_released(lifetime) &&
           get_address_range(lifetime.allocation).contains(address) &&
           std::ranges::none_of(
               events_.subspan(lifetime.allocation_event + 1, *lifetime.free_event - lifetime.allocation_event),
               [](const HostEvent& event) {
                 return is_gpu_work(event) || (event.gap_before && event.gap_before->launch_count > 0);
               });
  };
  if (std::ranges::any_of(allocations_, is_other_temporary)) return true;
  if (!is_released(block)) return false;
  // The log may have dropped other temporaries of the same capture.
  size_t first = block.allocation_event, last = *block.free_event;
  while (first > 0 && !is_gpu_work(events_[first])) --first;
  while (last < event_index_ && !is_gpu_work(events_[last])) ++last;
  return may_lack_allocations(first, last);
}

bool HostView::was_released_after_replay(const AllocationLifetime& block) const {
  return std::ranges::any_of(events_.subspan(block.allocation_event, *block.free_event - block.allocation_event),
                             [&](const HostEvent& event) {
                               const auto* launch = std::get_if<Launch>(&event.payload);
                               return launch != nullptr && event.run == run_ && launch->graph == graph_;
                             });
}

const Launch* HostView::launch() const {
  return launch_event_ ? std::get_if<Launch>(&events_[*launch_event_].payload) : nullptr;
}

HostCallSite HostView::get_call_site(size_t event) const {
  const HostStack& stack = this->get_stack(event);
  const HostFrame* frame = find_user_frame(stack);
  if (frame == nullptr) return {};
  if (frame->line == 0) return {.frame_without_line = *frame};
  HostCallSite call_site{frame->file, frame->line};
  // A line inside a helper is the same for every buffer that the helper allocates; its caller distinguishes them.
  const auto callers = std::span(stack).subspan(frame - stack.data() + 1);
  const auto caller = std::ranges::find_if(callers, [&](const HostFrame& outer) {
    return !outer.library && outer.line != 0 && (outer.line != frame->line || outer.file != frame->file);
  });
  if (caller != callers.end()) call_site.caller_frame = *caller;
  return call_site;
}

const AllocationLifetime* HostView::find_containing_allocation(DeviceAddress address) const {
  // allocations_ is in the order of the events, so the first match backwards from the view's event is the latest.
  const auto end = std::ranges::lower_bound(allocations_, event_index_, {}, &AllocationLifetime::allocation_event);
  const auto match = std::ranges::find_last_if(allocations_.begin(), end, [&](const AllocationLifetime& lifetime) {
    return get_address_range(lifetime.allocation).contains(address) && is_allocated(lifetime);
  });
  const AllocationLifetime* latest = match.empty() ? nullptr : &match.front();
  if (graph_ != 0 && latest != nullptr && latest->parent && is_ambiguous_in_graph(address, *latest)) {
    const AllocationLifetime& segment = allocations_[*latest->parent];
    // A block of an expandable segment spans several mappings, of which only the first is its parent.
    for (const AllocationLifetime& lifetime : allocations_)
      if (!lifetime.parent && is_allocated(lifetime) && !is_released(lifetime) &&
          get_address_range(lifetime.allocation).contains(address))
        return &lifetime;
    return &segment;
  }
  return latest;
}

const AllocationLifetime* HostView::find_previous_allocation(DeviceAddress address,
                                                             const AllocationLifetime& lifetime) const {
  const HostView earlier = get_view_before(lifetime.allocation_event);
  const AllocationLifetime* previous = earlier.find_containing_allocation(address);
  if (previous == nullptr || !earlier.is_freed(*previous)) return nullptr;
  return may_lack_allocations(*previous->free_event, lifetime.allocation_event) ? nullptr : previous;
}

const AllocationLifetime* HostView::find_live_allocation(DeviceAddress address) const {
  const AllocationLifetime* lifetime = find_containing_allocation(address);
  return lifetime != nullptr && !is_freed(*lifetime) ? lifetime : nullptr;
}

bool HostView::is_valid_pointer(DeviceAddress pointer) const {
  return stop_addresses_ ? stop_addresses_->is_mapped(pointer) : find_live_allocation(pointer) != nullptr;
}

bool HostView::is_buffer_start(DeviceAddress pointer) const {
  if (stop_addresses_) return stop_addresses_->is_mapped(pointer) && stop_addresses_->is_argument(pointer);
  const AllocationLifetime* lifetime = find_live_allocation(pointer);
  return lifetime != nullptr && lifetime->allocation.address == pointer;
}

const AllocationLifetime* HostView::find_nearest_allocation(DeviceAddress address) const {
  const auto rank = [&](const AllocationLifetime& lifetime) {
    return std::tuple(get_distance(address, lifetime.allocation), is_released(lifetime), ~lifetime.allocation_event);
  };
  const AllocationLifetime* best = nullptr;
  for (const AllocationLifetime& lifetime : allocations_)
    if (is_allocated(lifetime) && (best == nullptr || rank(lifetime) < rank(*best))) best = &lifetime;
  return best;
}

const HostMapping* HostView::find_host_mapping(DeviceAddress address) const {
  const auto found =
      std::ranges::find_if(mappings_, [&](const auto& mapping) { return mapping.range.contains(address); });
  return found == mappings_.end() ? nullptr : &*found;
}

AllocationInfo HostView::get_allocation_info(const AllocationLifetime& lifetime) const {
  AllocationInfo info{lifetime.allocation_event, lifetime.allocation, get_call_site(lifetime.allocation_event)};
  if (is_freed(lifetime)) {
    info.state = AllocationState::kFreed;
    info.released_at = get_call_site(*get_backing(lifetime).free_event);
  } else if (is_released(lifetime) && was_released_after_replay(lifetime)) {
    info.state = AllocationState::kReturnedToCache;
    info.released_at = get_call_site(*lifetime.free_event);
  }
  return info;
}

AllocationInfo HostView::get_info_before_free(const AllocationLifetime& previous) const {
  return get_view_before(*previous.free_event).get_allocation_info(previous);
}

AllocationOffset HostView::get_allocation_offset(DeviceAddress address, const AllocationLifetime& lifetime) const {
  return {get_allocation_info(lifetime), address};
}

ResolvedAddress HostView::resolve_address(MemoryLocation location, std::optional<DeviceAddress> base) const {
  const bool global = location.space == Space::kGlobal || location.space == Space::kGeneric;
  if (const AllocationLifetime* lifetime = global ? find_containing_allocation(location.address) : nullptr)
    return {location, get_allocation_offset(location.address, *lifetime)};
  if (global && stop_addresses_) return {location, {}, stop_addresses_->find_argument_offset(location.address, base)};
  return {location};
}

AddressDiagnosis HostView::diagnose_address(DeviceAddress address, std::optional<DeviceAddress> base) const {
  if (is_near_null(address) || (base && base->value == 0)) return invalid_address::NullPointer{address.value};
  if (stop_addresses_) return stop_addresses_->diagnose_address(address, base);
  const AllocationLifetime* lifetime = base ? find_containing_allocation(*base) : nullptr;
  if (lifetime == nullptr) lifetime = find_containing_allocation(address);
  if (lifetime != nullptr) {
    invalid_address::FromAllocation diagnosis{get_allocation_offset(address, *lifetime)};
    const bool inside = get_address_range(lifetime->allocation).contains(address);
    const std::optional<size_t> free_event = get_backing(*lifetime).free_event;
    if (inside && free_event && !is_freed(*lifetime)) diagnosis.freed_after_launch_at = get_call_site(*free_event);
    diagnosis.log_lacks_allocations = is_freed(*lifetime) && may_lack_allocations(*free_event, event_index_);
    const AllocationLifetime* other = inside ? nullptr : find_live_allocation(address);
    if (other != nullptr && lifetime->allocation.parent != other->allocation.address)
      diagnosis.other_position = get_allocation_offset(address, *other);
    return diagnosis;
  }
  if (const HostMapping* mapping = find_host_mapping(address)) return invalid_address::HostMemory{mapping->name};
  lifetime = find_nearest_allocation(address);
  if (lifetime == nullptr) return invalid_address::Unallocated{};
  return invalid_address::Unallocated{get_allocation_offset(address, *lifetime), may_lack_allocations(0, event_index_)};
}

std::optional<size_t> find_pointer_argument(const Launch& launch, const Allocation& allocation) {
  for (size_t offset = 0; offset + sizeof(uint64_t) <= launch.arguments.size(); offset += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &launch.arguments[offset], sizeof word);
    if (get_address_range(allocation).contains(DeviceAddress(word))) return offset;
  }
  return std::nullopt;
}

}  // namespace cudarr
