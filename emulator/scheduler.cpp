#include "emulator/scheduler.h"

#include <algorithm>

#include "emulator/convergence.h"

namespace cudarr::emulator {
namespace {

// Timeouts in a row, with no other wait ending, after which polling lanes are taken to be in a deadlock.
constexpr uint32_t kMaxTimeoutCount = 64;

// Executes the instruction at `warp.pc` in any case; execute_warp() has a shortcut for the common ones.
void execute_instruction(Warp& warp) {
  Cluster& cluster = *warp.cluster;
  const DecodedInstruction& instruction = cluster.program.instructions[warp.pc];
  const sass::PredicateSource& guard = instruction.operation.guard;
  warp.current_instruction = warp.pc++;
  warp.unknown_guard = warp.active & warp.registers.unknown[guard.slot];
  const LaneMask lanes = warp.active & ~warp.unknown_guard & guard.read(warp.registers);
  if (cluster.event != nullptr) {
    cluster.event->executed = lanes;
    cluster.event->unknown_guard = warp.unknown_guard;
  }
  if (!warp.unknown_guard.empty()) instruction.unknown_guard_handler(warp, instruction, warp.unknown_guard);
  if (!lanes.empty() && instruction.handler != nullptr) instruction.handler(warp, instruction, lanes);
  if (!lanes.empty() && instruction.handler == nullptr) sass::evaluate(instruction.operation, warp.registers, lanes);
  warp.unknown_guard = {};
  ++cluster.result.step_count;
}

bool can_continue(Warp& warp) { return !warp.cluster->is_interrupted && (!warp.active.empty() || select_group(warp)); }

void execute_observed_warp(Warp& warp, uint64_t end_step) {
  Cluster& cluster = *warp.cluster;
  Observer& observer = *cluster.options.observer;
  while (cluster.result.step_count < end_step && can_continue(warp)) {
    // The instruction after the last is not in the Code.
    if (warp.pc == cluster.program.code.instructions.size()) {
      execute_instruction(warp);
      continue;
    }
    WarpEvent event = {.block_index = warp.block->index,
                       .block_rank = warp.block->rank,
                       .warp_index = warp.index,
                       .instruction = InstructionIndex(warp.pc),
                       .active = warp.active,
                       .registers = warp.registers};
    observer.before_instruction(event);
    if (!event.lanes_to_park.empty()) warp.park(event.lanes_to_park);
    event.active = warp.active;
    if (!event.ends_run && !warp.active.empty()) {
      cluster.event = &event;
      execute_instruction(warp);
      cluster.event = nullptr;
      observer.after_instruction(event);
    }
    if (event.ends_run) cluster.end_run(RunStatus::kStopped);
  }
}

void execute_warp(Warp& warp, uint64_t end_step) {
  Cluster& cluster = *warp.cluster;
  RegisterFile& registers = warp.registers;
  const DecodedInstruction* const instructions = cluster.program.instructions.data();
  uint64_t step = cluster.result.step_count;
  uint32_t pc = warp.pc;
  LaneMask active = warp.active;
  while (step < end_step) {
    const DecodedInstruction& instruction = instructions[pc];
    if (instruction.is_unguarded_evaluation) {
      sass::evaluate(instruction.operation, registers, active);
      ++pc;
      ++step;
      continue;
    }
    const sass::PredicateSource guard = instruction.operation.guard;
    const bool is_guard_known = (active & registers.unknown[guard.slot]).empty();
    const LaneMask lanes = active & guard.read(registers);
    if (is_guard_known && (lanes.empty() || instruction.handler == nullptr)) {
      if (!lanes.empty()) sass::evaluate(instruction.operation, registers, lanes);
      ++pc;
      ++step;
      continue;
    }
    cluster.result.step_count = step++;
    if (is_guard_known) [[likely]] {
      warp.current_instruction = pc;
      warp.pc = pc + 1;
      instruction.handler(warp, instruction, lanes);
    } else {
      warp.pc = pc;
      execute_instruction(warp);
    }
    const bool continues = can_continue(warp);
    pc = warp.pc;
    active = warp.active;
    if (!continues) break;
  }
  warp.pc = pc;
  cluster.result.step_count = step;
}

void for_each_warp(Cluster& cluster, const auto& visit) {
  for (Warp* warp : cluster.warps) visit(*warp);
}

// Returns the warp whose turn it is, with an active group, or null if none can run.
Warp* select_warp(Cluster& cluster) {
  for (size_t attempt = 0; attempt <= cluster.warps.size(); ++attempt) {
    Warp* warp = cluster.warps[cluster.current_warp];
    if (cluster.remaining_quantum != 0 && (!warp->active.empty() || select_group(*warp))) return warp;
    cluster.remaining_quantum = std::max(cluster.options.quantum, 1U);
    if (++cluster.current_warp == cluster.warps.size()) cluster.current_warp = 0;
  }
  return nullptr;
}

bool expire_timeouts(Cluster& cluster) {
  if (cluster.timeout_count >= kMaxTimeoutCount) return false;
  bool has_resumed = false;
  for_each_warp(cluster, [&](Warp& warp) {
    for (SuspendedGroup& group : warp.groups) {
      if (!group.wait.has_timeout || group.is_parked) continue;
      group.wait = {};
      has_resumed = true;
    }
  });
  ++cluster.timeout_count;
  return has_resumed;
}

// Makes some lanes runnable, or ends the run, when no warp can run.
void resolve_stall(Cluster& cluster) {
  bool has_live_lanes = false, has_parked_lanes = false;
  for_each_warp(cluster, [&](const Warp& warp) {
    has_live_lanes |= !warp.live.empty();
    has_parked_lanes |= std::ranges::any_of(warp.groups, &SuspendedGroup::is_parked);
  });
  const bool has_lost_lanes = !cluster.result.lost.empty();
  if (!has_live_lanes) return cluster.end_run(has_lost_lanes ? RunStatus::kIncomplete : RunStatus::kCompleted);
  if (expire_timeouts(cluster)) return;
  if (has_parked_lanes) return cluster.end_run(RunStatus::kParked);
  bool has_resumed = false;
  for_each_warp(cluster, [&](Warp& warp) { has_resumed |= abandon_convergence(warp); });
  if (has_resumed) return;
  if (!has_lost_lanes) return cluster.end_run(RunStatus::kDeadlock);
  // The lanes are lost together, because losing some could release the others.
  for_each_warp(cluster, [&](Warp& warp) {
    for (const SuspendedGroup& group : std::exchange(warp.groups, {})) {
      const LaneGroup lanes = {warp.block->index, warp.index, group.lanes, InstructionIndex(group.pc - 1)};
      cluster.result.lost.push_back({LossCause::kWaitsForLostLane, UnknownReason::kNone, lanes});
      cluster.add_missing_stores(warp, cluster.program.instructions[group.pc].reachable_stores);
    }
    warp.lost |= std::exchange(warp.live, {});
  });
}

void list_pending_lanes(Cluster& cluster) {
  for_each_warp(cluster, [&](const Warp& warp) {
    const auto add_group = [&](const SuspendedGroup& group) {
      const InstructionIndex instruction(std::min<size_t>(group.pc - (group.wait.kind != WaitKind::kNone ? 1 : 0),
                                                          cluster.program.code.instructions.size() - 1));
      cluster.result.pending.push_back(
          {{warp.block->index, warp.index, group.lanes, instruction}, group.wait, group.is_parked});
    };
    if (!warp.active.empty()) add_group({warp.active, warp.pc});
    std::ranges::for_each(warp.groups, add_group);
  });
}

}  // namespace

void run_cluster(Cluster& cluster, uint64_t end_step) {
  RunResult& result = cluster.result;
  if (result.status != RunStatus::kRunning) return;
  while (result.status == RunStatus::kRunning) {
    Warp* warp = select_warp(cluster);
    if (warp == nullptr) {
      resolve_stall(cluster);
      continue;
    }
    if (result.step_count >= cluster.options.max_step_count) {
      cluster.end_run(RunStatus::kStepLimit);
      break;
    }
    if (result.step_count >= end_step) return;
    const uint64_t first_step = result.step_count;
    const uint64_t last_step =
        std::min({end_step, cluster.options.max_step_count, first_step + cluster.remaining_quantum});
    cluster.is_interrupted = false;
    if (cluster.options.observer != nullptr)
      execute_observed_warp(*warp, last_step);
    else
      execute_warp(*warp, last_step);
    cluster.remaining_quantum =
        cluster.is_interrupted ? 0 : cluster.remaining_quantum - (result.step_count - first_step);
    const bool is_slice_end = result.step_count == end_step;
    if (!cluster.is_interrupted && !is_slice_end) cluster.poll_count = 0;
  }
  list_pending_lanes(cluster);
}

}  // namespace cudarr::emulator
