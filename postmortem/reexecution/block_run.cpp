#include "postmortem/reexecution/block_run.h"

#include <algorithm>

#include "emulator/block_runner.h"
#include "postmortem/reexecution/step_recording.h"

namespace cudarr::reexecution {
namespace {

constexpr uint64_t kSliceStepCount = 1 << 18;
constexpr size_t kMaxInstructionRuns = 1 << 20;
constexpr uint64_t kMaxCachedBytes = uint64_t{1} << 30;

// The snapshot's memory, less what a hypothesis doubts.
class TrustedMemory final : public emulator::MemorySource {
 public:
  TrustedMemory(const Snapshot& snapshot, const Hypothesis& hypothesis) : memory_(snapshot), hypothesis_(hypothesis) {}

  void read_page(DeviceAddress first, emulator::Page& page) const override {
    memory_.read_page(first, page);
    const ByteSet::PageBits* overwritten = hypothesis_.overwritten.find_page(first.value);
    if (overwritten == nullptr && !hypothesis_.memory_reason) return;
    for (uint32_t offset = 0; offset < emulator::kPageBytes; ++offset) {
      if (page.get_reasons() != nullptr && page.get_reasons()[offset] != UnknownReason::kNone) continue;
      if (hypothesis_.memory_reason || overwritten->test(offset))
        page.set_reason(offset, 1, hypothesis_.memory_reason.value_or(UnknownReason::kOverwrittenMemory));
    }
  }

 private:
  SnapshotMemory memory_;
  const Hypothesis& hypothesis_;
};

// The lanes of a warp that were stopped before one instruction.
struct StopGroup {
  std::optional<InstructionIndex> next;  // Absent if they had jumped out of the code.
  LaneMask lanes;
  std::vector<Register> registers;
};

std::vector<StopGroup> group_stopped_lanes(KernelModel& model, const StoppedWarp& stopped) {
  std::vector<StopGroup> groups;
  for (const unsigned lane : stopped.valid) {
    auto group = std::ranges::find(groups, stopped.next[lane], &StopGroup::next);
    if (group == groups.end())
      group =
          groups.insert(group, {stopped.next[lane], {}, list_comparable_registers(model, stopped, stopped.next[lane])});
    group->lanes |= LaneMask::only(lane);
  }
  return groups;
}

bool needs_barrier(const Instruction& instruction) {
  return instruction.flow == Flow::kBarrier || instruction.flow == Flow::kExit || instruction.opcode == "B2R" ||
         std::ranges::any_of(instruction.accesses,
                             [](const Access& access) { return access.space != Space::kConstant; });
}

class StopObserver final : public emulator::Observer {
 public:
  StopObserver(KernelModel& model, const CapturedBlock& block, const RunRequest& request)
      : model_(model), code_(model.get_code()), block_(block), request_(request), states_(block.warps.size()) {
    run_.warps.resize(block.warps.size());
    for (size_t index = 0; index < states_.size(); ++index) {
      if (const auto& stopped = block.warps[index].stopped)
        states_[index].groups = group_stopped_lanes(model, *stopped);
      if (const auto found = request.hypothesis.distrusted.find(index); found != request.hypothesis.distrusted.end())
        states_[index].distrusted = found->second;
    }
  }

  void before_instruction(emulator::WarpEvent& event) override {
    if (event.block_index != block_.index) return;
    WarpRun& warp = run_.warps[event.warp_index];
    details_ = {};
    assumptions_.clear();
    concurrent_lanes_ = global_lanes_ = {};
    if (request_.suffix != nullptr) {
      follow_suffix(event, warp);
    } else {
      match_lanes(event, event.instruction);
      if (!finds_repeats()) event.lanes_to_park = warp.matched & event.active;
      if (is_past_barriers_ && needs_barrier(code_[event.instruction])) event.lanes_to_park = event.active;
    }
    if ((event.active & ~event.lanes_to_park).empty()) return;
    infer_branch(event, warp);
    is_retained_ = select_step(event);
    if (!warp.has_unknown_effect && model_.get_operation(event.instruction).evaluator == nullptr)
      warp.has_unknown_effect = std::ranges::any_of(code_[event.instruction].reads, [&](Register reg) {
        return sass::has_slots(reg) && !(event.registers.unknown[sass::get_slot(reg)] & event.active).empty();
      });
  }

  void before_access(emulator::WarpEvent& event, const emulator::LaneAccess& access) override {
    overwrites_.add_access(access);
    if (event.block_index != block_.index) return;
    WarpRun& warp = run_.warps[event.warp_index];
    const Instruction& instruction = code_[event.instruction];
    if (access.space == Space::kGlobal) global_lanes_ |= access.lanes;
    if (is_order_dependent(event, access)) concurrent_lanes_ |= access.lanes;
    // A dump omits memory that cuMemMap mapped, so an access that the GPU did not report may have been valid.
    if (!access.faulting_lanes.empty() && !is_reported(event.instruction))
      states_[event.warp_index].has_unreported_fault = true;
    const auto step = static_cast<uint32_t>(warp.history.steps.size());
    if (is_retained_ && !access.faulting_lanes.empty() && !warp.first_fault_step) warp.first_fault_step = step;
    const Access* decoded = instruction.accesses.size() == 1 ? instruction.accesses.data() : nullptr;
    const bool moves_words = is_retained_ && decoded != nullptr && decoded->size == access.size &&
                             access.size % 4 == 0 && (decoded->loaded || decoded->stored);
    StoreTracker::Context context{event.warp_index, states_[event.warp_index].barrier_count, event.registers};
    if (moves_words) context.step = step;
    if (moves_words && decoded->stored && sass::has_slots(*decoded->stored, access.size / 4))
      context.first_slot = sass::get_slot(*decoded->stored);
    run_.stores.add_access(access, context, warp.forwarded);
  }

  void after_instruction(emulator::WarpEvent& event) override {
    if (event.block_index != block_.index) return;
    WarpRun& warp = run_.warps[event.warp_index];
    const Instruction& instruction = code_[event.instruction];
    for (const Assumption& assumption : assumptions_)
      event.registers.set_unknown(assumption.slot, assumption.lanes, assumption.reason);
    if (!instruction.writes.empty()) revise_results(event);
    record_step(event);
    if (instruction.flow == Flow::kNext) return;
    if (instruction.flow == Flow::kBarrier) ++states_[event.warp_index].barrier_count;
    if (request_.suffix != nullptr && instruction.flow != Flow::kTrap) return;
    // The PC of a lane that waits at a barrier, or that has trapped, is already that of the next instruction.
    if (instruction.flow == Flow::kBarrier || instruction.flow == Flow::kTrap) {
      states_[event.warp_index].just_matched |= match_lanes(event, event.instruction + 1);
    } else if (instruction.flow == Flow::kExit) {
      warp.exited |= event.executed;
    } else if (instruction.flow != Flow::kWarpSync && !instruction.reads.empty()) {
      match_lanes(event, std::nullopt);
    }
  }

  // From now on, lanes run only as far as a GPU lets them while they wait for a barrier.
  void limit_to_deferred_instructions() { is_past_barriers_ = true; }

  BlockRun finish(const emulator::RunResult& result) && {
    for (const emulator::LostLanes& lost : result.lost) {
      if (lost.group.block_index != block_.index) continue;
      WarpRun& warp = run_.warps[lost.group.warp_index];
      warp.lost |= lost.group.lanes & ~warp.matched;
      warp.has_unknown_effect = true;
      if (lost.cause == emulator::LossCause::kUnsupportedInstruction && !run_.unsupported_instruction)
        run_.unsupported_instruction = lost.group.instruction;
      for (const StopGroup& group : states_[lost.group.warp_index].groups)
        if (finds_repeats() && (!group.next || model_.may_reach(lost.group.instruction, *group.next)))
          warp.repeated |= lost.group.lanes & group.lanes;
    }
    for (WarpRun& warp : run_.warps)
      std::erase_if(warp.history.patches,
                    [&](const Patch& patch) { return patch.before == warp.history.steps.size(); });
    // These faults stop the other lanes of their warp wherever they are.
    for (const emulator::Fault& fault : result.faults) {
      using enum emulator::FaultKind;
      if (fault.group.block_index != block_.index ||
          (fault.kind != kInvalidPc && fault.kind != kAssert && fault.kind != kTrap))
        continue;
      WarpRun& warp = run_.warps[fault.group.warp_index];
      warp.lost |=
          block_.warps[fault.group.warp_index].warp.lanes() & ~(fault.group.lanes | warp.matched | warp.exited);
    }
    run_.faults = result.faults;
    run_.overwritten = std::move(overwrites_.get_overwritten_bytes());
    return std::move(run_);
  }

 private:
  // A predicate that has a value only so that one branch can run.
  struct Assumption {
    sass::Slot slot = 0;
    LaneMask lanes;
    UnknownReason reason = UnknownReason::kNone;
  };

  struct WarpState {
    std::vector<StopGroup> groups;
    LaneMask distrusted;
    LaneMask just_matched;  // After a barrier, so that the next instruction is the same visit.
    uint32_t barrier_count = 0;
    std::unordered_map<uint32_t, Row> execution_counts;  // By instruction.
    size_t next_selected = 0;
    bool has_omitted_steps = false, has_unreported_fault = false;
    std::array<LaneMask, sass::kSlotCount> changed_while_omitted{};
  };

  bool is_reported(InstructionIndex index) const {
    return std::ranges::any_of(block_.warps, [&](const CapturedWarp& warp) {
      return warp.stopped && warp.stopped->exception && warp.stopped->exception->instruction == index;
    });
  }

  bool finds_repeats() const { return request_.repeat_search_step_count != 0; }

  // Returns the active lanes that are stopped at `next` with the registers that they have now.
  LaneMask match_lanes(const emulator::WarpEvent& event, std::optional<InstructionIndex> next) {
    WarpState& state = states_[event.warp_index];
    const auto group = std::ranges::find(state.groups, next, &StopGroup::next);
    if (group == state.groups.end()) return {};
    const StoppedWarp& stopped = *block_.warps[event.warp_index].stopped;
    LaneMask lanes = group->lanes & event.active & ~state.just_matched, incomplete = stopped.in_driver;
    state.just_matched &= ~event.active;
    for (const Register reg : group->registers) {
      if (lanes.empty()) return {};
      const LaneValues &expected = stopped.registers[reg], actual = read_emulated_register(event.registers, reg);
      const auto& reasons = event.registers.reasons[sass::get_slot(reg)];
      for (const unsigned lane : lanes& expected.known) {
        if (actual.known.has(lane) && actual.lanes[lane] != expected.lanes[lane]) lanes &= ~LaneMask::only(lane);
        if (!actual.known.has(lane) && reasons[lane] != UnknownReason::kUninitialized &&
            (reasons[lane] != UnknownReason::kFaultingAccess || state.has_unreported_fault))
          incomplete |= LaneMask::only(lane);
      }
    }
    // No lane comes back from a failed assert or a trap, or from outside the code.
    const FaultKind kind = stopped.exception ? stopped.exception->kind : FaultKind::kOther;
    if (kind == FaultKind::kAssert || kind == FaultKind::kTrap) incomplete &= ~stopped.exception->lanes;
    WarpRun& warp = run_.warps[event.warp_index];
    if (next && model_.may_repeat(*next)) warp.incomplete |= lanes & incomplete;
    warp.repeated |= lanes & warp.matched;
    warp.matched |= lanes;
    return lanes;
  }

  void follow_suffix(emulator::WarpEvent& event, WarpRun& warp) {
    const PathSuffix& suffix = *request_.suffix;
    const bool is_complete = warp.step_count == suffix.instructions.size();
    if (is_complete) match_lanes(event, event.instruction);
    event.ends_run =
        is_complete || event.active != suffix.lanes || event.instruction != suffix.instructions[warp.step_count];
  }

  // Sets an unknown condition where the lane's stop PC shows which way it went.
  void infer_branch(emulator::WarpEvent& event, const WarpRun& warp) {
    const Instruction& instruction = code_[event.instruction];
    if (event.ends_run || (instruction.flow != Flow::kBranch && instruction.flow != Flow::kExit)) return;
    const std::vector<Guard> conditions = list_branch_conditions(instruction);
    const LaneMask unknown = find_undecided_lanes(conditions, event.registers) & event.active & ~warp.matched;
    if (unknown.empty()) return;
    const bool is_branch = instruction.flow == Flow::kBranch;
    for (const StopGroup& group : states_[event.warp_index].groups) {
      if (!group.next || (group.lanes & unknown).empty()) continue;
      const InstructionIndex target =
          find_trap(code_, *block_.warps[event.warp_index].stopped, group.lanes).value_or(*group.next);
      bool may_take = is_branch && model_.may_reach(instruction.targets.front(), target);
      bool may_fall_through = model_.may_reach(event.instruction + 1, target);
      if (request_.suffix != nullptr) {
        const auto& path = request_.suffix->instructions;
        const InstructionIndex next = warp.step_count + 1 < path.size() ? path[warp.step_count + 1] : *group.next;
        may_take = is_branch && instruction.targets.front() == next;
        may_fall_through = event.instruction + 1 == next;
      }
      if (may_take == may_fall_through) continue;
      details_.inferred_guard |= group.lanes & unknown;
      if (may_take) details_.taken |= group.lanes & unknown;
    }
    for (const Guard& condition : conditions) {
      const sass::Slot slot = sass::get_slot(condition.predicate);
      const LaneMask decided = decide_condition(condition, details_.inferred_guard, details_.taken, event.registers);
      // A branch that was not taken does not show which of several conditions was false.
      if (const LaneMask lanes = decided & ~details_.taken; conditions.size() > 1 && !lanes.empty())
        assumptions_.push_back(
            {slot, get_affected_lanes(condition.predicate, lanes), event.registers.reasons[slot][lanes.lowest()]});
    }
  }

  // A compare-and-swap on shared memory keeps the emulator's order, because its loop could not otherwise end. So does
  // an mbarrier, whose result is a phase.
  bool is_order_dependent(const emulator::WarpEvent& event, const emulator::LaneAccess& access) {
    if (access.space == Space::kGlobal) return access.kind == AccessKind::kAtomic || access.is_strong;
    if (access.kind != AccessKind::kAtomic || model_.get_operation(event.instruction).family != sass::Family::kMemory)
      return false;
    const Instruction& instruction = code_[event.instruction];
    return !(instruction.has_modifier("CAS") || instruction.has_modifier("CAST")) ||
           !(states_[event.warp_index].distrusted & access.lanes).empty();
  }

  // Makes doubtful results unknown, and supplies those that were recovered.
  void revise_results(emulator::WarpEvent& event) {
    const sass::Operation& operation = model_.get_operation(event.instruction);
    if (event.executed.empty() || (operation.evaluator != nullptr && operation.exactness == sass::Exactness::kExact))
      return;
    WarpState& state = states_[event.warp_index];
    Row& counts = state.execution_counts[event.instruction.value];
    for (unsigned lane = 0; lane < kLanes; ++lane) counts[lane] -= broadcast_lane_bit(event.executed, lane);
    const bool is_approximate = operation.exactness == sass::Exactness::kApproximate;
    const LaneMask distrusted = state.distrusted & (is_approximate ? event.executed : global_lanes_);
    const std::vector<Register>& writes = code_[event.instruction].writes;
    // A suffix runs without the other lanes and warps. A shuffle from one of those is unknown anyway.
    const Instruction& instruction = code_[event.instruction];
    const bool needs_other_lanes = request_.suffix != nullptr && operation.evaluator == nullptr &&
                                   instruction.opcode != "SHFL" && operation.family != sass::Family::kMemory &&
                                   !reads_launch_state(instruction, operation);
    bool has_unknown_result = false;
    for (uint32_t index = 0; index < writes.size(); ++index) {
      if (!sass::has_slots(writes[index])) continue;
      const sass::Slot slot = sass::get_slot(writes[index]);
      const auto erase = [&](LaneMask lanes, UnknownReason reason) {
        if (!lanes.empty()) event.registers.set_unknown(slot, get_affected_lanes(writes[index], lanes), reason);
      };
      erase(distrusted & ~event.registers.unknown[slot], UnknownReason::kContradicted);
      erase(concurrent_lanes_, UnknownReason::kConcurrentAccess);
      if (needs_other_lanes) erase(event.executed, UnknownReason::kBeforeHistory);
      for (LaneMask pending = event.registers.unknown[slot] & event.executed; !pending.empty();) {
        const uint32_t count = counts[pending.lowest()];
        LaneMask lanes;
        for (const unsigned lane : pending)
          if (counts[lane] == count) lanes |= LaneMask::only(lane);
        pending &= ~lanes;
        const auto found = request_.hypothesis.recovered.find({event.warp_index, event.instruction, count, index});
        if (found == request_.hypothesis.recovered.end()) continue;
        write_emulated_register(event.registers, writes[index], {found->second.known & lanes, found->second.lanes});
        details_.supplied |= found->second.known & lanes;
      }
      has_unknown_result |= !(event.registers.unknown[slot] & event.executed).empty();
    }
    if (!has_unknown_result || !is_retained_) return;
    std::vector<Row>& retained_counts = run_.warps[event.warp_index].execution_counts;
    details_.counts = retained_counts.size();
    retained_counts.push_back(counts);
  }

  // Returns whether to retain the step that is about to run. Patches stand for the steps that were omitted before it.
  bool select_step(const emulator::WarpEvent& event) {
    if (finds_repeats()) return false;
    if (request_.selections.empty()) {
      run_.exceeds_step_limit |= retained_step_count_ == kMaxRetainedSteps;
      return !run_.exceeds_step_limit;
    }
    WarpState& state = states_[event.warp_index];
    WarpRun& warp = run_.warps[event.warp_index];
    const StepSelection& selection = request_.selections[event.warp_index];
    while (state.next_selected < selection.indices.size() && selection.indices[state.next_selected] < warp.step_count)
      ++state.next_selected;
    if (warp.step_count < selection.first_tail_index &&
        (state.next_selected == selection.indices.size() || selection.indices[state.next_selected] != warp.step_count))
      return false;
    if (!std::exchange(state.has_omitted_steps, false)) return true;
    const auto before = static_cast<uint32_t>(warp.history.steps.size());
    warp.history.patches.push_back({.before = before, .reason = PatchReason::kMissingSteps});
    for (sass::Slot slot = 0; slot < sass::kSlotCount; ++slot) {
      const LaneMask lanes = std::exchange(state.changed_while_omitted[slot], {});
      if (lanes.empty()) continue;
      const Register reg = sass::get_register(slot);
      warp.history.patches.push_back(
          {before, PatchReason::kMissingSteps, reg, lanes, read_emulated_register(event.registers, reg)});
    }
    return true;
  }

  void record_step(const emulator::WarpEvent& event) {
    WarpRun& warp = run_.warps[event.warp_index];
    const Instruction& instruction = code_[event.instruction];
    const LaneMask executed = event.executed | event.unknown_guard;
    ++warp.step_count;
    warp.has_unknown_effect |= !event.unknown_guard.empty();
    if (is_retained_) {
      append_step(warp.history, instruction, event);
      details_.unknown_guard = event.unknown_guard;
      warp.details.push_back(details_);
      ++retained_step_count_;
    } else if (!request_.selections.empty()) {
      WarpState& state = states_[event.warp_index];
      state.has_omitted_steps = true;
      for (const Register reg : instruction.writes)
        if (!executed.empty() && sass::has_slots(reg))
          state.changed_while_omitted[sass::get_slot(reg)] |= get_affected_lanes(reg, executed);
    }
    const auto& stopped = block_.warps[event.warp_index].stopped;
    if (!stopped || !stopped->exception) return;
    std::deque<InstructionRun>& flow = warp.control_flow;
    if (flow.empty() || flow.back().executed != executed || flow.back().first + flow.back().count != event.instruction)
      flow.push_back({event.instruction, 0, executed});
    ++flow.back().count;
    if (flow.size() > kMaxInstructionRuns) flow.pop_front();
  }

  KernelModel& model_;
  const Code& code_;
  const CapturedBlock& block_;
  const RunRequest& request_;
  std::vector<WarpState> states_;
  BlockRun run_;
  OverwriteTracker overwrites_;
  size_t retained_step_count_ = 0;
  bool is_past_barriers_ = false;
  // Of the current instruction.
  StepDetails details_;
  std::vector<Assumption> assumptions_;
  LaneMask concurrent_lanes_, global_lanes_;
  bool is_retained_ = false;
};

// The registers that no instruction of `suffix` writes already had their stopped values at its start.
emulator::BlockState make_suffix_state(const KernelModel& model, const StoppedWarp& stopped, const PathSuffix& suffix) {
  emulator::BlockState block;
  block.warps.resize(suffix.warp + 1);
  emulator::WarpState& warp = block.warps.back();
  warp.live_lanes = suffix.lanes;
  warp.next_instructions.fill(suffix.instructions.front());
  const auto forget = [&](Register reg) {
    if (sass::has_slots(reg))
      warp.registers.set_unknown(sass::get_slot(reg), LaneMask::all(), UnknownReason::kBeforeHistory);
  };
  for (const InstructionIndex index : suffix.instructions) std::ranges::for_each(model.get_code()[index].reads, forget);
  for (const Register reg : stopped.registers.get_known_registers())
    write_emulated_register(warp.registers, reg, stopped.registers[reg]);
  for (const InstructionIndex index : suffix.instructions)
    std::ranges::for_each(model.get_code()[index].writes, forget);
  return block;
}

}  // namespace

bool TimeBudget::has_time_left() {
  if (report_progress_ && !was_interrupted_) was_interrupted_ = !report_progress_();
  return !was_interrupted_ && std::chrono::steady_clock::now() < deadline_;
}

std::optional<InstructionIndex> find_trap(const Code& code, const StoppedWarp& stopped, LaneMask lanes) {
  const LaneMask running = lanes & stopped.active;
  const auto next = running.empty() || !stopped.exception ? std::nullopt : stopped.next[running.lowest()];
  if (!next || next->value == 0 || code[*next - 1].flow != Flow::kTrap) return std::nullopt;
  return stopped.exception->kind == FaultKind::kTrap ? std::optional(*next - 1) : std::nullopt;
}

std::vector<Register> list_comparable_registers(KernelModel& model, const StoppedWarp& stopped,
                                                std::optional<InstructionIndex> next) {
  std::vector<Register> registers = stopped.registers.get_known_registers();
  std::erase_if(registers, [&](Register reg) {
    return !sass::has_slots(reg) || (is_uniform(reg) && !(next && model.is_live(reg, *next)));
  });
  return registers;
}

Result<std::optional<BlockRun>> run_block(KernelModel& model, const CapturedBlock& block, const RunRequest& request,
                                          TimeBudget& budget) {
  const TrustedMemory source(model.get_snapshot(), request.hypothesis);
  emulator::GlobalMemory memory(source, kMaxCachedBytes);
  StopObserver observer(model, block, request);
  CUDARR_TRY(runner, emulator::BlockRunner::create(
                         model.get_program(), model.get_launch(), memory,
                         {.max_step_count =
                              request.repeat_search_step_count != 0 ? request.repeat_search_step_count : UINT64_MAX,
                          .fault_policy = emulator::FaultPolicy::kContinue,
                          .continues_after_unknown_address = true,
                          .ignores_missing_global_stores = true,
                          .observer = &observer}));
  if (request.suffix != nullptr) {
    const emulator::BlockState state =
        make_suffix_state(model, *block.warps[request.suffix->warp].stopped, *request.suffix);
    std::vector<const emulator::BlockState*> states(runner.get_block_rank(block.index));
    states.push_back(&state);
    runner.start(block.index, states);
    runner.run(request.suffix->instructions.size() + 1);
  } else {
    runner.start(block.index);
    while (runner.run(kSliceStepCount) == emulator::RunStatus::kRunning)
      if (!budget.has_time_left()) return std::nullopt;
    if (runner.get_result().status == emulator::RunStatus::kParked) {
      observer.limit_to_deferred_instructions();
      runner.release_block_barriers();
      runner.run(kSliceStepCount);
    }
  }
  return std::move(observer).finish(runner.get_result());
}

}  // namespace cudarr::reexecution
