#include "replayer/memory/launch_memory.h"

#include <algorithm>
#include <ranges>

#include "replayer/search.h"

namespace cudarr {
namespace {

constexpr unsigned kWrites = LaneMemoryAccess::kStore | LaneMemoryAccess::kAtomic;

uint64_t count_block_warps(const Warp& warp) { return (warp.block_size.volume() + kLanes - 1) / kLanes; }

// Whether the history reaches the warp's exit, or the stop.
Result<bool> has_recorded_end(const Trace& trace, WarpId warp) {
  CUDARR_TRY(stopped, trace.find_stopped_warp(warp));
  CUDARR_TRY(summaries, trace.get_summaries(warp));
  LaneMask exited;
  for (const ChunkSummary& summary : summaries) exited |= summary.exited;
  // Of a history without its start, some lanes may have left before it began.
  return stopped != nullptr || (trace.warp(warp).from_entry ? exited == trace.warp(warp).lanes() : !exited.empty());
}

}  // namespace

Result<bool> is_fully_recorded(const Trace& trace, std::span<const WarpId> warps, bool block_only) {
  if (warps.empty()) return false;
  const Warp& first_warp = trace.warp(warps.front());
  if (warps.size() != count_block_warps(first_warp) * (block_only ? 1 : first_warp.grid_size.volume())) return false;
  for (const WarpId warp : warps) {
    CUDARR_TRY(summaries, trace.get_summaries(warp));
    CUDARR_TRY(ends, has_recorded_end(trace, warp));
    if (!trace.warp(warp).from_entry || !ends || std::ranges::any_of(summaries, &ChunkSummary::unknown_writes))
      return false;
  }
  return true;
}

Result<LaunchMemory> LaunchMemory::open(const Trace& trace, const MemoryQuery& query, QueryPoint query_point,
                                        bool has_concurrent_writer) {
  LaunchMemory memory(trace, query, query_point);
  const WarpId own_warp = query_point.position.warp;
  const bool own_only = query.space == Space::kLocal, block_only = query.space == Space::kShared;
  const auto block = own_only ? std::span(&own_warp, 1) : trace.get_block_warps(own_warp);
  const auto scope = own_only || block_only ? block : trace.get_launch_warps(own_warp);
  CUDARR_CHECK(memory.add_warp(own_warp, true));
  for (const WarpId warp : block)
    if (warp != own_warp) CUDARR_CHECK(memory.add_warp(warp, true));
  for (const WarpId& warp : scope)
    if (&warp < block.data() || &warp > &block.back()) CUDARR_CHECK(memory.add_warp(warp, false));
  CUDARR_CHECK(memory.add_images());

  memory.is_complete_ = own_only || query.space == Space::kConstant;
  if (memory.is_complete_) return memory;
  CUDARR_TRY(is_complete, is_fully_recorded(trace, scope, block_only));
  memory.is_complete_ = is_complete && !has_concurrent_writer;
  if (memory.is_complete_ && !block_only) return memory;
  CUDARR_TRY(synchronization, find_block_synchronization(trace, own_warp));
  memory.is_complete_ = memory.is_complete_ && !synchronization.has_cluster_sync;
  if (memory.is_complete_) return memory;
  memory.unrecorded_.has_unbounded_write |= has_concurrent_writer || synchronization.has_operations ||
                                            block.size() != count_block_warps(trace.warp(own_warp));
  if (!synchronization.has_operations || !memory.is_at_position()) return memory;
  CUDARR_TRY(interval, find_unsynchronized_interval(trace, query_point.position));
  memory.unsynchronized_interval_ = interval;
  return memory;
}

Result<> LaunchMemory::add_warp(WarpId warp, bool in_block) {
  CUDARR_TRY(accesses, WarpAccessIndex::find(*trace_, warp, query_));
  const bool ordered = in_block && is_at_position();
  if (ordered && query_.space != Space::kConstant) CUDARR_CHECK(add_gaps(warp));
  if (!accesses.may_have(ordered ? ~0U : LaneMemoryAccess::kLoad | kWrites)) return {};

  const uint64_t steps = trace_->step_count(warp);
  WarpAccesses& warp_accesses = warp_accesses_.emplace_back(std::move(accesses), 0, steps, steps);
  if (query_point_.kind == QueryPoint::kLaunchStart) warp_accesses.after = 0;
  if (query_point_.kind == QueryPoint::kLaunchEnd) warp_accesses.before = steps;
  if (!ordered) return {};
  CUDARR_TRY(before, find_partition_step({}, WarpStep(steps), [&](WarpStep step) {
               return trace_->happens_before({warp, step}, get_query_position());
             }));
  CUDARR_TRY(after, find_partition_step({}, WarpStep(steps), [&](WarpStep step) {
               return trace_->happens_before(get_query_position(), {warp, step}).transform(std::logical_not());
             }));
  warp_accesses.before = before.value;
  warp_accesses.after = warp == get_query_position().warp ? before.value : after.value;
  return add_unknown_address_writes(warp_accesses);
}

Result<> LaunchMemory::add_gaps(WarpId warp) {
  std::vector<WarpStep> gaps;
  if (!trace_->warp(warp).from_entry) gaps.emplace_back(0);
  CUDARR_TRY(summaries, trace_->get_summaries(warp));
  for (const ChunkSummary& summary : summaries | std::views::filter(&ChunkSummary::unknown_writes))
    for (const ChunkSummary::Mark& mark : summary.marks)
      if (!mark.barrier) gaps.push_back(summary.first + mark.step);
  for (const WarpStep step : gaps) {
    const StepPosition gap{warp, step};
    CUDARR_TRY(precedes, warp == get_query_position().warp ? step <= get_query_position().step
                                                           : trace_->happens_before(gap, get_query_position()));
    CUDARR_TRY(is_in_same_phase,
               warp == get_query_position().warp ? false : trace_->is_same_phase(gap, get_query_position()));
    unrecorded_.ordered.push_back({gap, InterveningWrite::kGap, !precedes && !is_in_same_phase});
  }
  CUDARR_TRY(ends, has_recorded_end(*trace_, warp));
  if (!ends) unrecorded_.ordered.push_back({{warp, WarpStep(trace_->step_count(warp))}, InterveningWrite::kGap, true});
  return {};
}

Result<> LaunchMemory::add_unknown_address_writes(WarpAccesses& warp_accesses) {
  AddressRange all = query_.range;
  CUDARR_TRY(before, warp_accesses.accesses.find_nearest(
                         {LaneMemoryAccess::kUnknownAddress, 0, warp_accesses.before, true}, all));
  CUDARR_TRY(after, warp_accesses.accesses.find_nearest(
                        {LaneMemoryAccess::kUnknownAddress, warp_accesses.after, warp_accesses.steps}, all));
  if (!before.empty()) unrecorded_.ordered.push_back({before[0]->position, InterveningWrite::kUnknownAddress, false});
  if (!after.empty()) unrecorded_.ordered.push_back({after[0]->position, InterveningWrite::kUnknownAddress, true});
  for (const bool backwards : {false, true}) {
    CUDARR_TRY(unordered,
               warp_accesses.accesses.find_nearest(
                   {LaneMemoryAccess::kUnknownAddress, warp_accesses.before, warp_accesses.after, backwards}, all));
    if (unordered.empty()) break;
    CUDARR_TRY(would_race, trace_->is_same_phase(unordered[0]->position, get_query_position()));
    unrecorded_.has_unbounded_write |= !would_race;
  }
  return {};
}

Result<> LaunchMemory::add_images() {
  if (!is_at_position()) return {};
  CUDARR_TRY(stops, trace_->get_stops());
  CUDARR_TRY(stopped, trace_->find_stopped_warp(get_query_position().warp));
  stopped_ = stopped != nullptr;
  const auto same_launch = [&](WarpId warp) {
    return trace_->get_launch_warps(warp).data() == trace_->get_launch_warps(get_query_position().warp).data();
  };
  const auto is_relevant = [&](const MemoryImage& image) {
    if (image.space == Space::kLocal) return image.warp == get_query_position().warp && image.lane == query_.lane;
    if (image.space == Space::kShared)
      return trace_->get_block_warps(image.warp).data() == trace_->get_block_warps(get_query_position().warp).data();
    return image.space == Space::kGlobal || (image.bank == query_.bank && same_launch(image.warp));
  };
  for (const Stop& stop : stops) {
    if (std::ranges::none_of(stop.warps, same_launch, &StoppedWarp::warp)) continue;
    CUDARR_TRY(base,
               query_.space == Space::kShared ? find_shared_base(*trace_, get_query_position().warp) : DeviceAddress());
    for (const MemoryImage& image : stop.memory) {
      if (image.space != query_.space || !base) continue;
      const DeviceAddress start = image.address + base->value;
      if (query_.range.overlaps({start, image.bytes.size()}) && is_relevant(image))
        images_.emplace_back(start, &image.bytes);
    }
  }
  return {};
}

Result<LaunchMemory::InterveningWrites> LaunchMemory::find_intervening_writes(AddressRange& run) {
  InterveningWrites intervening_writes = unrecorded_;
  for (WarpAccesses& warp_accesses : warp_accesses_) {
    if (!warp_accesses.accesses.may_have(kWrites)) continue;
    CUDARR_TRY(racing_writes,
               warp_accesses.accesses.find_nearest({kWrites, warp_accesses.before, warp_accesses.after}, run));
    intervening_writes.has_race = !racing_writes.empty();
    if (intervening_writes.has_race) break;
    for (const bool follows : {false, true}) {
      const WarpAccessIndex::Search search{kWrites, follows ? warp_accesses.after : 0,
                                           follows ? warp_accesses.steps : warp_accesses.before, !follows};
      CUDARR_TRY(writes, warp_accesses.accesses.find_nearest(search, run));
      if (writes.empty()) continue;
      intervening_writes.ordered.push_back({writes[0]->position, InterveningWrite::kWrite, follows});
      intervening_writes.contended |= writes[0]->contended;
    }
  }
  return intervening_writes;
}

// Whether any other warp's write between it and the query point would be a race.
Result<bool> LaunchMemory::is_race_protected(const Observation& observation) const {
  if (!is_at_position() || (!observation.position && !stopped_)) return false;
  if (observation.read_only) return true;
  const StepPosition observed_position = observation.position.value_or(
      StepPosition{get_query_position().warp, WarpStep(trace_->step_count(get_query_position().warp))});
  if (unsynchronized_interval_ && (observed_position.warp != get_query_position().warp ||
                                   observed_position.step < unsynchronized_interval_->first ||
                                   observed_position.step > unsynchronized_interval_->last))
    return false;
  return trace_->is_same_phase(observed_position, get_query_position());
}

Result<bool> LaunchMemory::is_observation_valid(const Observation& observation,
                                                const InterveningWrites& intervening_writes) const {
  if (!is_complete_ && (observation.contended || intervening_writes.contended)) return false;
  CUDARR_TRY(is_protected, is_race_protected(observation));
  if (intervening_writes.has_unbounded_write && !is_protected) return false;
  const bool is_own_observation = !observation.position || observation.position->warp == get_query_position().warp;
  for (const InterveningWrite& intervening_write : intervening_writes.ordered) {
    const bool is_own_write = intervening_write.position.warp == get_query_position().warp;
    if (intervening_write.kind != InterveningWrite::kWrite && is_protected && !(is_own_write && is_own_observation))
      continue;
    if (!observation.position) {
      if (intervening_write.follows) return false;
      continue;
    }
    const StepPosition observed_position = *observation.position;
    // A step reads before it writes, and a gap comes before both.
    if (intervening_write.position == observed_position) {
      const bool comes_first =
          intervening_write.kind == InterveningWrite::kGap || observation.kind == LaneMemoryAccess::kStore;
      if (comes_first == intervening_write.follows) return false;
      continue;
    }
    StepPosition from = intervening_write.position;
    if (intervening_write.kind == InterveningWrite::kGap && intervening_write.follows &&
        from.warp != observed_position.warp) {
      if (from.step.value == 0) return false;
      from.step = from.step - 1;
    }
    CUDARR_TRY(is_outside_interval, intervening_write.follows ? trace_->happens_before(observed_position, from)
                                                              : trace_->happens_before(from, observed_position));
    if (is_outside_interval) continue;
    if (intervening_write.kind == InterveningWrite::kWrite || from.warp == observed_position.warp) return false;
    CUDARR_TRY(would_race, trace_->is_same_phase(from, observed_position));
    if (!would_race) return false;
  }
  return true;
}

Result<std::optional<LaunchMemory::Observation>> LaunchMemory::find_observation(WarpAccesses& warp_accesses,
                                                                                const WarpAccessIndex::Search& search,
                                                                                AddressRange& run) {
  CUDARR_TRY(accesses, warp_accesses.accesses.find_nearest(search, run));
  std::optional<Observation> observation;
  for (const LaneMemoryAccess* lane_access : accesses) {
    if (!lane_access->bytes) return std::nullopt;
    Bytes bytes = slice_run_bytes(*lane_access->bytes, lane_access->range.start, run);
    if (observation && observation->bytes != bytes)
      return std::nullopt;  // The hardware does not define which lane stored last.
    observation = {lane_access->position, lane_access->kind, lane_access->contended, lane_access->read_only,
                   std::move(bytes)};
  }
  return observation;
}

std::optional<LaunchMemory::Observation> LaunchMemory::find_image_observation(AddressRange& run) const {
  for (const auto& [start, bytes] : images_)
    if (clip_run_to({start, bytes->size()}, run)) return Observation{.bytes = slice_run_bytes(*bytes, start, run)};
  return std::nullopt;
}

// An observation of the query point itself: the image at a stop, or the load that is about to run.
Result<std::optional<LaunchMemory::Observation>> LaunchMemory::find_direct_observation(AddressRange& run) {
  if (!is_at_position()) return std::nullopt;
  const uint64_t step = get_query_position().step.value;
  if (step == trace_->step_count(get_query_position().warp))
    return stopped_ ? find_image_observation(run) : std::nullopt;
  if (warp_accesses_.empty() || warp_accesses_[0].accesses.warp() != get_query_position().warp) return std::nullopt;
  return find_observation(warp_accesses_[0], {LaneMemoryAccess::kLoad | LaneMemoryAccess::kAtomic, step, step + 1},
                          run);
}

// The valid observations of the first warp that has any, or else the image.
Result<LaunchMemory::ObservationSet> LaunchMemory::collect_observations(const InterveningWrites& intervening_writes,
                                                                        AddressRange& run) {
  ObservationSet observations;
  const auto consider = [&](std::optional<Observation> observation) -> Result<> {
    if (!observation) return {};
    CUDARR_TRY(is_valid, is_observation_valid(*observation, intervening_writes));
    if (is_valid) observations.valid.push_back(std::move(observation->bytes));
    observations.rejected |= !is_valid;
    return {};
  };
  for (WarpAccesses& warp_accesses : warp_accesses_) {
    const std::array<WarpAccessIndex::Search, 3> searches = {
        {{LaneMemoryAccess::kLoad | LaneMemoryAccess::kStore, 0, warp_accesses.before, true},
         {LaneMemoryAccess::kLoad, warp_accesses.before, warp_accesses.after},
         {LaneMemoryAccess::kLoad | LaneMemoryAccess::kAtomic, warp_accesses.after, warp_accesses.steps}}};
    for (const WarpAccessIndex::Search& search : searches) {
      CUDARR_TRY(observation, find_observation(warp_accesses, search, run));
      CUDARR_CHECK(consider(std::move(observation)));
      // A second observation could only reveal a write that was not recorded.
      if (is_complete_ && !observations.valid.empty()) break;
    }
    if (!observations.valid.empty()) break;
  }
  if (observations.valid.empty()) CUDARR_CHECK(consider(find_image_observation(run)));
  for (Bytes& bytes : observations.valid) bytes.resize(run.size);  // Later searches may have shortened the run.
  return observations;
}

std::string_view LaunchMemory::describe_unknown_reason(const InterveningWrites& intervening_writes,
                                                       const ObservationSet& observations) const {
  if (intervening_writes.has_race)
    return "another warp writes it, and no barrier says whether before or after this step";
  if (!observations.valid.empty()) return "code that was not recorded changes it around this step";
  if (!is_complete_ && intervening_writes.contended) return "threads that were not recorded may change it at any time";
  if (std::ranges::any_of(intervening_writes.ordered,
                          [](InterveningWrite one) { return one.kind == InterveningWrite::kWrite && !one.follows; }))
    return "the recording does not show what the last write left there";
  if (std::ranges::contains(intervening_writes.ordered, InterveningWrite::kWrite, &InterveningWrite::kind))
    return "it is written later, and no recorded step reads it before that";
  if (observations.rejected) return "code that was not recorded may change it between this step and those that show it";
  return "no recorded step reads or writes it";
}

Result<MemoryReadResult> LaunchMemory::read(AddressRange& run) {
  CUDARR_TRY(direct, find_direct_observation(run));
  if (direct) return MemoryReadResult{std::move(direct->bytes)};
  CUDARR_TRY(intervening_writes, find_intervening_writes(run));
  CUDARR_TRY(observations,
             intervening_writes.has_race ? ObservationSet() : collect_observations(intervening_writes, run));
  if (!observations.valid.empty() &&
      std::ranges::count(observations.valid, observations.valid[0]) == std::ssize(observations.valid))
    return MemoryReadResult{.bytes = std::move(observations.valid[0]), .assumed = !is_complete_};
  const bool anywhere = !is_complete_ || intervening_writes.has_race;
  return MemoryReadResult{
      .unknown_reason = std::string(describe_unknown_reason(intervening_writes, observations)),
      .written_before =
          anywhere || std::ranges::contains(intervening_writes.ordered, false, &InterveningWrite::follows),
      .written_after = anywhere || std::ranges::contains(intervening_writes.ordered, true, &InterveningWrite::follows)};
}

Result<std::optional<Writer>> LaunchMemory::find_last_writer(AddressRange& run) {
  std::optional<Writer> last;
  StepIndex latest;
  for (WarpAccesses& warp_accesses : warp_accesses_) {
    CUDARR_TRY(writes, warp_accesses.accesses.find_nearest({kWrites, 0, warp_accesses.before, true}, run));
    if (writes.empty()) continue;
    CUDARR_TRY(number, trace_->get_step_number(writes.back()->position));
    if (last && number < latest) continue;
    last = {writes.back()->position, writes.back()->lane};
    latest = number;
  }
  return last;
}

}  // namespace cudarr
