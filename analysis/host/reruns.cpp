#include "analysis/host/reruns.h"

#include <algorithm>

#include "analysis/host/host_view.h"
#include "replayer/cursor.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

constexpr uint64_t kComparedStepCount = 64;  // On each side of a position.

struct LaneStep {
  InstructionIndex instruction;
  WarpStep step;
};

// Divergent lanes may be scheduled differently in each run, so only one lane's steps are compared.
Result<std::vector<LaneStep>> get_lane_steps(const Trace& trace, WarpId warp, unsigned lane, uint64_t first,
                                             uint64_t end) {
  std::vector<LaneStep> found;
  std::vector<Step> steps;
  for (size_t chunk = trace.find_chunk_index({warp, WarpStep(first)}); chunk < trace.chunk_count(warp); ++chunk) {
    const WarpStep start = trace.get_chunk_start(warp, chunk);
    if (start.value >= end) break;
    CUDARR_CHECK(trace.read_control_flow(warp, chunk, steps));
    for (size_t i = 0; i < steps.size(); ++i)
      if (steps[i].active.has(lane) && start.value + i >= first && start.value + i < end)
        found.push_back({steps[i].instruction, start + i});
  }
  return found;
}

// Returns the registers whose values a rerun must repeat: all known ones except pointers.
std::vector<Register> get_distinguishing_registers(const Registers& registers, unsigned lane) {
  std::vector<Register> distinguishing = registers.get_known_registers();
  std::erase_if(distinguishing, [&](Register reg) {
    const auto pair = registers.read_pair({reg.kind, static_cast<uint8_t>(reg.number & ~1U)}, lane);
    return !registers.read(reg, lane) || (pair && looks_like_pointer(*pair));
  });
  return distinguishing;
}

// The instructions around `position` must match. Register values then select among the iterations of a loop.
Result<std::optional<StepPosition>> align_position(const Trace& trace, StepPosition position, unsigned lane,
                                                   WarpId rerun_warp) {
  const uint64_t step_index = position.step.value;
  CUDARR_TRY(original_steps,
             get_lane_steps(trace, position.warp, lane, step_index - std::min(step_index, kComparedStepCount),
                            step_index + kComparedStepCount));
  CUDARR_TRY(rerun_steps, get_lane_steps(trace, rerun_warp, lane, 0, UINT64_MAX));
  const auto at = std::ranges::lower_bound(original_steps, position.step, {}, &LaneStep::step);
  const size_t before = at - original_steps.begin();
  CUDARR_TRY(cursor, Cursor::open(trace, {position.warp, at == original_steps.end() ? position.step : at->step}));
  CUDARR_TRY(other, Cursor::open(trace, {rerun_warp, WarpStep(0)}));
  const std::vector<Register> distinguishing = get_distinguishing_registers(cursor.registers(), lane);
  std::optional<StepPosition> best;
  size_t best_score = (distinguishing.size() + 1) / 2;
  for (size_t i = before; !original_steps.empty() && i + (at == original_steps.end() ? 0 : 1) <= rerun_steps.size();
       ++i) {
    // A warp executes some instructions after a fault, so either history may end first.
    const size_t length = before + std::min(original_steps.size() - before, rerun_steps.size() - i);
    if (!std::ranges::equal(std::span(original_steps).first(length), std::span(rerun_steps).subspan(i - before, length),
                            {}, &LaneStep::instruction, &LaneStep::instruction))
      continue;
    CUDARR_CHECK(other.seek(i < rerun_steps.size() ? rerun_steps[i].step : WarpStep(trace.step_count(rerun_warp))));
    const size_t score = std::ranges::count_if(distinguishing, [&](Register reg) {
      return cursor.registers().read(reg, lane) == other.registers().read(reg, lane);
    });
    if (score >= best_score) std::tie(best, best_score) = std::pair(other.position(), score);
  }
  return best;
}

// Libraries allocate for themselves at times that vary, so an allocation is numbered only among those of the same size
// and kind.
bool are_similar_allocations(const Allocation& one, const Allocation& other) {
  return one.size == other.size && one.kind == other.kind && one.name == other.name &&
         one.parent.has_value() == other.parent.has_value();
}

uint64_t get_allocation_ordinal(std::span<const HostEvent> events, size_t allocation_event) {
  const auto& allocation = std::get<Allocation>(events[allocation_event].payload);
  return std::ranges::count_if(events.first(allocation_event), [&](const HostEvent& event) {
    const auto* earlier = std::get_if<Allocation>(&event.payload);
    return earlier != nullptr && event.run == events[allocation_event].run &&
           are_similar_allocations(*earlier, allocation);
  });
}

// The runs of a program drop different allocations, so ordinals do not match then.
bool lacks_allocations(std::span<const HostEvent> events) {
  return std::ranges::any_of(
      events, [](const HostEvent& event) { return event.gap_before && event.gap_before->allocation_count > 0; });
}

AllocationKey make_allocation_key(const Trace& trace, size_t allocation_event) {
  const std::span<const HostEvent> events = *trace.get_events();  // They were read to find `allocation_event`.
  const AllocationLifetime& lifetime = get_allocation(trace, allocation_event);
  if (!lifetime.allocation.name.empty()) return {.name = lifetime.allocation.name};
  if (lifetime.number && lacks_allocations(events)) return {.number = lifetime.number};
  return {.ordinal = get_allocation_ordinal(events, allocation_event) + 1, .size = lifetime.allocation.size};
}

}  // namespace

const AllocationLifetime& get_allocation(const Trace& trace, size_t event) {
  return *std::ranges::lower_bound(*trace.get_allocations(), event, {}, &AllocationLifetime::allocation_event);
}

RerunPurpose make_rerun_purpose(const Trace& trace, const RerunTarget& target) {
  if (const auto* warp = std::get_if<WarpTarget>(&target)) return *warp;
  const auto& memory = std::get<MemoryTarget>(target);
  return MemoryRerun{make_allocation_key(trace, memory.allocation), memory.offset, memory.reader, memory.during_reader};
}

Result<const AllocationLifetime*> find_matching_allocation(const Trace& trace, const AllocationLifetime& lifetime,
                                                           RunId run) {
  CUDARR_TRY(events, trace.get_events());
  CUDARR_TRY(lifetimes, trace.get_allocations());
  const bool by_number = lifetime.number && lacks_allocations(events);
  uint64_t earlier = get_allocation_ordinal(events, lifetime.allocation_event);
  for (const AllocationLifetime& other : lifetimes)
    if (events[other.allocation_event].run == run && are_similar_allocations(other.allocation, lifetime.allocation) &&
        (by_number ? other.number == lifetime.number : earlier-- == 0))
      return &other;
  return nullptr;
}

bool is_rerun(const Trace& trace, RunId run) { return run.value > 0 && trace.runs()[run.value].rerun; }

RunId get_original_run(const Trace& trace, RunId run) {
  while (is_rerun(trace, run)) run = run - 1;
  return run;
}

std::vector<RunId> get_other_runs(const Trace& trace, RunId run) {
  std::vector<RunId> runs = {get_original_run(trace, run)};
  while (runs.back().value + 1 < trace.runs().size() && is_rerun(trace, runs.back() + 1))
    runs.push_back(runs.back() + 1);
  std::erase(runs, run);
  return runs;
}

std::optional<RunId> find_rerun(const Trace& trace, RunId run, const RerunTarget& target) {
  const RerunPurpose purpose = make_rerun_purpose(trace, target);
  std::vector<RunId> runs = get_other_runs(trace, run);
  runs.push_back(run);
  const auto found = std::ranges::find_if(runs, [&](RunId id) { return trace.runs()[id.value].rerun == purpose; });
  return found == runs.end() ? std::nullopt : std::optional(*found);
}

Result<StepPosition> find_position_with_full_history(const Trace& trace, StepPosition position, unsigned lane) {
  const Warp& warp = trace.warp(position.warp);
  if (warp.from_entry || !warp.launch || trace.step_count(position.warp) == 0) return position;
  for (const RunId run : get_other_runs(trace, warp.run)) {
    for (const WarpId id : trace.get_launch_warps(run, *warp.launch)) {
      const Warp& rerun_warp = trace.warp(id);
      if (!rerun_warp.from_entry || rerun_warp.block != warp.block || rerun_warp.index != warp.index ||
          trace.step_count(id) == 0 || trace.kernel(rerun_warp.kernel).symbol != trace.kernel(warp.kernel).symbol)
        continue;
      CUDARR_TRY(aligned, align_position(trace, position, lane, id));
      if (aligned) return *aligned;
    }
  }
  return position;
}

}  // namespace cudarr
