#include "recorder/step/stepper.h"

#include <algorithm>

#include "sass/decode/opcodes.h"

namespace cudarr {

Result<std::optional<WarpState>> WarpStepper::read_state() const {
  CUDARR_TRY(current, read_warp(*api_, state_.slot));
  const Warp& warp = history_.warp;
  const bool same = current && current->is_same_block(state_) && current->get_warp_index(warp.block_size) == warp.index;
  return same ? current : std::nullopt;
}

void WarpStepper::apply_patch(PatchReason reason, Register reg, LaneMask lanes, const LaneValues& values) {
  const Patch change{.reason = reason, .reg = reg, .lanes = get_affected_lanes(reg, lanes), .values = values};
  history_.add_patch(change);
  known_.apply(change);
}

Result<> WarpStepper::observe_register(Register reg, LaneMask lanes) {
  const LaneMask unknown = lanes & ~known_[reg].known;
  if (unknown.empty()) return {};
  CUDARR_TRY(values, read_register(*api_, state_.slot, reg, unknown));
  apply_patch(PatchReason::kObserved, reg, unknown, values);
  return {};
}

Result<> WarpStepper::observe_registers() {
  CUDARR_TRY(actual, read_registers(*api_, state_));
  for (const Register reg : actual.get_known_registers()) {
    LaneValues values = actual[reg];
    LaneMask changed;
    for (const unsigned lane : values.known)
      if (known_.read(reg, lane) != values.lanes[lane]) changed |= LaneMask::only(lane);
    if (changed.empty()) continue;
    apply_patch(PatchReason::kObserved, reg, values.known, values);
  }
  return {};
}

Result<std::optional<LaneMask>> WarpStepper::find_executing_lanes(const Instruction& instruction, LaneMask lanes) {
  // Operands are unknown if a driver routine or an asynchronous instruction wrote them.
  for (const Register reg : instruction.reads) CUDARR_CHECK(observe_register(reg, lanes));
  if (!instruction.guard) return lanes;
  CUDARR_CHECK(observe_register(instruction.guard->predicate, lanes));
  LaneMask executed;
  for (const unsigned lane : lanes) {
    const auto guard = known_.read(instruction.guard->predicate, lane);
    if (!guard) return std::nullopt;
    if ((*guard != 0) != instruction.guard->inverted) executed |= LaneMask::only(lane);
  }
  return executed;
}

Result<> WarpStepper::log_step(InstructionIndex index, LaneMask lanes, LaneMask executed, bool values_known) {
  const Instruction& instruction = code()[index];
  values_known = (values_known || instruction.writes.empty()) && get_timing(instruction) != Timing::kAsynchronous;
  std::vector<LaneValues> written;
  for (size_t write = 0; values_known && !executed.empty() && write < instruction.writes.size(); ++write) {
    CUDARR_TRY(values, read_register(*api_, state_.slot, instruction.writes[write], executed));
    values_known = !values.known.empty();
    written.push_back(values);
  }
  const std::span<uint32_t> words = history_.add_step(index, lanes, executed, values_known);
  for (size_t write = 0, word = 0; word < words.size(); word += count_step_words(instruction.writes[write++])) {
    const Register reg = instruction.writes[write];
    const LaneValues& values = written[write];
    if (reg.kind == RegisterKind::kGeneral)
      std::ranges::copy(values.lanes, &words[word]);
    else
      words[word] = as_word(reg, values);
  }
  known_.apply(instruction, {index, lanes, executed, values_known, 0}, words);
  if (instruction.flow == Flow::kCall)
    for (const unsigned lane : executed) return_to_[lane] = instruction.address + kInstructionBytes;
  return {};
}

Result<> WarpStepper::log_entry() { return log_step(code().entry, state_.valid, state_.valid, true); }

// Lanes other than `expected` may only have been released from the instruction at which they waited.
Result<> WarpStepper::update_state(const WarpState& current, LaneMask expected) {
  bool moved = false;
  for (const unsigned lane : state_.valid & ~expected) {
    const bool stayed = current.valid.has(lane) && current.pc[lane] == state_.pc[lane];
    const bool released = waiting_at_[lane] && current.pc[lane] == state_.pc[lane] + kInstructionBytes;
    moved |= !stayed && !released && !(state_.in_driver.has(lane) && current.valid.has(lane));
    if (!stayed) waiting_at_[lane].reset();
  }
  state_ = current;
  if (!moved) return {};
  lost_steps_ = true;
  history_.add_gap();
  known_ = {};
  return observe_registers();
}

Result<bool> WarpStepper::refresh() {
  CUDARR_TRY(current, read_state());
  lost_steps_ |= !current;
  if (current) CUDARR_CHECK(update_state(*current, {}));
  return current.has_value();
}

Result<bool> WarpStepper::step_instruction(uint32_t flags) {
  const auto [device, sm, warp] = state_.slot;
  uint64_t stepped = 0;
  const CUDBGResult status =
      api_->invoke(&CUDBGAPI_st::singleStepWarp, device, sm, warp, state_.get_leader_lane(), 1, flags, &stepped);
  if (status == CUDBG_ERROR_WARP_RESUME_NOT_POSSIBLE) return false;
  CUDARR_CHECK(DebuggerApi::check("singleStepWarp", status));
  return true;
}

Result<WarpStepper::Outcome> WarpStepper::leave_routine() {
  const LaneMask lanes = state_.active;
  const DeviceAddress return_address = return_to_[state_.get_leader_lane()];
  const WarpSlot slot = state_.slot;
  // If stepping began inside the routine, the return address is unknown.
  const CUDBGResult status = return_address.value == 0
                                 ? CUDBG_ERROR_WARP_RESUME_NOT_POSSIBLE
                                 : api_->invoke(&CUDBGAPI_st::resumeWarpsUntilPC, slot.device, slot.sm,
                                                uint64_t{1} << slot.warp, return_address.value);
  if (status == CUDBG_ERROR_WARP_RESUME_NOT_POSSIBLE) {
    CUDARR_TRY(stepped, step_instruction(0));
    if (!stepped) return Outcome::kUnsteppable;
  } else {
    CUDARR_CHECK(DebuggerApi::check("resumeWarpsUntilPC", status));
  }
  for (const Register reg : known_.get_known_registers()) apply_patch(PatchReason::kDriverRoutine, reg, lanes, {});
  CUDARR_TRY(current, read_state());
  if (!current) return Outcome::kExited;
  if (current->has_faulted()) return Outcome::kFaulted;
  CUDARR_CHECK(update_state(*current, lanes));
  CUDARR_CHECK(observe_registers());
  return Outcome::kStepped;
}

Result<WarpStepper::Outcome> WarpStepper::step() {
  const unsigned leader = state_.get_leader_lane();
  const auto index = state_.in_driver.has(leader) ? std::nullopt : code().find(state_.pc[leader]);
  if (!index) return leave_routine();
  const Instruction& instruction = code()[*index];
  const LaneMask active = state_.active;
  LaneMask arriving;
  for (const unsigned lane : active)
    if (waiting_at_[lane] != index) arriving |= LaneMask::only(lane);
  CUDARR_TRY(guarded_lanes, find_executing_lanes(instruction, arriving));
  if (!guarded_lanes) return Outcome::kUnsteppable;
  const LaneMask executed = *guarded_lanes;

  if (instruction.flow == Flow::kBarrier && instruction.writes.empty() && !executed.empty()) {
    CUDARR_CHECK(log_step(*index, arriving, executed, true));
    for (const unsigned lane : arriving) waiting_at_[lane] = index;
    return Outcome::kAtBarrier;
  }
  // A step ends when its warp traps. The GPU's last warp cannot after its exit, and the driver then never returns, or
  // shows the warp as it was. So a warp's last step is only logged, and runs when the GPU is resumed.
  if (instruction.flow == Flow::kExit && executed == state_.valid) {
    CUDARR_CHECK(log_step(*index, arriving, executed, true));
    return Outcome::kExited;
  }

  CUDARR_TRY(stepped, step_instruction(CUDBG_SINGLE_STEP_FLAGS_NO_STEP_OVER_WARP_BARRIERS));
  if (!stepped) return Outcome::kUnsteppable;
  CUDARR_TRY(current, read_state());
  const bool faulted = current && (current->has_faulted() || (instruction.flow == Flow::kTrap && !executed.empty()));
  if (!arriving.empty()) CUDARR_CHECK(log_step(*index, arriving, executed, current && !faulted));
  lost_steps_ |= !current && instruction.decoded;
  if (!current) return Outcome::kExited;
  if (faulted) return Outcome::kFaulted;

  for (const unsigned lane : active) {
    const bool waits = instruction.flow != Flow::kBranch && current->pc[lane] == instruction.address;
    waiting_at_[lane] = waits ? index : std::nullopt;
  }
  CUDARR_CHECK(update_state(*current, active));
  if (!instruction.decoded) CUDARR_CHECK(observe_registers());
  return Outcome::kStepped;
}

}  // namespace cudarr
