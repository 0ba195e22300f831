#include "emulator/convergence.h"

#include <algorithm>

#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

// Warp::yield_count at which waiting lanes give up. A loop that only counts its passes should rarely reach it.
constexpr uint32_t kMaxYieldCount = 64;

bool is_runnable(const SuspendedGroup& group) { return group.wait.kind == WaitKind::kNone && !group.is_parked; }

bool waits_within_warp(const SuspendedGroup& group) {
  return group.wait.kind == WaitKind::kConvergenceBarrier || group.wait.kind == WaitKind::kWarpSync;
}

// Returns the lanes that are at the same wait as `group`.
LaneMask get_arrived_lanes(const Warp& warp, const SuspendedGroup& group) {
  LaneMask lanes;
  for (const SuspendedGroup& other : warp.groups) {
    if (other.wait.kind == group.wait.kind && other.wait.id == group.wait.id &&
        (other.wait.lanes & warp.live) == (group.wait.lanes & warp.live))
      lanes |= other.lanes;
  }
  return lanes;
}

// The lanes of a collective operation may come from different copies of it, and execute one copy together.
void merge_collective(Warp& warp, LaneMask lanes, uint32_t pc) {
  const std::vector<Instruction>& instructions = warp.cluster->program.code.instructions;
  for (SuspendedGroup& group : warp.groups) {
    if (!(group.lanes & lanes).empty() && std::max(pc, group.pc) < instructions.size() &&
        instructions[group.pc].text == instructions[pc].text)
      group.pc = pc;
  }
}

}  // namespace

bool select_group(Warp& warp) {
  const auto found = std::find_if(warp.groups.rbegin(), warp.groups.rend(), is_runnable);
  if (found == warp.groups.rend()) return false;
  warp.active = found->lanes;
  warp.pc = found->pc;
  warp.groups.erase(std::next(found).base());
  return true;
}

void resume_lanes(Warp& warp, LaneMask lanes) {
  std::vector<SuspendedGroup>& groups = warp.groups;
  // The resumed groups collect at the end, from `first_resumed` on.
  size_t first_resumed = groups.size();
  for (size_t index = groups.size(); index-- > 0;) {
    SuspendedGroup group = groups[index];
    if ((group.lanes & lanes).empty()) continue;
    groups.erase(groups.begin() + index);
    --first_resumed;
    const auto same = std::find_if(groups.begin() + first_resumed, groups.end(), [&](const SuspendedGroup& other) {
      return other.pc == group.pc && other.is_parked == group.is_parked;
    });
    group.wait = {};
    if (same != groups.end())
      same->lanes |= group.lanes;
    else
      groups.push_back(group);
  }
}

void release_converged_lanes(Warp& warp) {
  for (size_t index = warp.groups.size(); index-- > 0;) {
    const SuspendedGroup group = warp.groups[index];
    if (!waits_within_warp(group)) continue;
    const LaneMask arrived = get_arrived_lanes(warp, group);
    if (!(group.wait.lanes & warp.live & ~arrived).empty()) continue;
    if (group.wait.kind == WaitKind::kWarpSync && group.wait.id == kCollectiveWaitId)
      merge_collective(warp, arrived, group.pc);
    resume_lanes(warp, arrived);
    index = warp.groups.size();
  }
  if (warp.active.empty() && std::ranges::all_of(warp.groups, waits_within_warp)) abandon_convergence(warp);
}

bool abandon_convergence(Warp& warp) {
  LaneMask parked;
  for (const SuspendedGroup& group : warp.groups)
    if (group.is_parked) parked |= group.lanes;
  // A deeper call has a lower stack pointer, and in one function an inner barrier comes first.
  const auto get_nesting_key = [&](const SuspendedGroup& group) {
    return std::pair(warp.registers.rows[sass::get_slot(kStackPointer)][group.lanes.lowest()], group.pc);
  };
  const SuspendedGroup* innermost = nullptr;
  for (const SuspendedGroup& group : warp.groups) {
    if (group.wait.kind != WaitKind::kConvergenceBarrier || !((group.wait.lanes | group.lanes) & parked).empty())
      continue;
    if (innermost == nullptr || get_nesting_key(group) < get_nesting_key(*innermost)) innermost = &group;
  }
  if (innermost == nullptr) return false;
  const unsigned barrier_index = innermost->wait.id;
  const LaneMask arrived = get_arrived_lanes(warp, *innermost);
  LaneMask lanes;
  for (const SuspendedGroup& group : warp.groups)
    if (group.pc == innermost->pc) lanes |= group.lanes & arrived;
  resume_lanes(warp, lanes);
  leave_convergence_barrier(warp, barrier_index, lanes);
  return true;
}

void yield_to_other_groups(Warp& warp) {
  if (++warp.yield_count >= kMaxYieldCount) {
    warp.yield_count = 0;
    abandon_convergence(warp);
  }
  if (warp.active.empty() || std::ranges::none_of(warp.groups, is_runnable)) return;
  warp.groups.insert(warp.groups.begin(), {std::exchange(warp.active, {}), warp.pc});
}

void leave_convergence_barrier(Warp& warp, unsigned barrier_index, LaneMask lanes) {
  sass::LaneRow& members = warp.convergence_barriers[barrier_index];
  // A lane with other members is in another use of the barrier, in an outer call.
  for_each_distinct_value(
      lanes, [&](unsigned lane) { return members[lane]; },
      [&](LaneMask leaving, uint32_t old_members) {
        for (uint32_t& each : members) each &= each == old_members ? ~leaving.bits : ~0U;
        for (const unsigned lane : leaving) members[lane] = 0;
        for (SuspendedGroup& group : warp.groups)
          if (group.wait == Wait{WaitKind::kConvergenceBarrier, barrier_index, {old_members}})
            group.wait.lanes &= ~leaving;
      });
}

}  // namespace cudarr::emulator
