// The handlers of Family::kControl.
#include <algorithm>

#include "emulator/barriers.h"
#include "emulator/constant_banks.h"
#include "emulator/convergence.h"
#include "emulator/driver_routines.h"
#include "emulator/vector_handler.h"

namespace cudarr::emulator {
namespace {

using sass::BranchMode;
using sass::ControlAttributes;
using sass::ControlKind;

const ControlAttributes& get_control(const DecodedInstruction& instruction) {
  return instruction.operation.get_attributes<ControlAttributes>();
}

// Runs `kHandler` in those of `lanes` in which the instruction's own condition is true as well.
template <Handler kHandler>
void execute_if_condition(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::PredicateSource& condition = instruction.operation.predicate_sources[0];
  if (!(lanes & warp.registers.unknown[condition.slot]).empty()) [[unlikely]]
    lanes = warp.require_known(lanes, condition.slot, 1, LossCause::kUnknownBranch);
  lanes &= condition.read(warp.registers);
  if (!lanes.empty()) kHandler(warp, instruction, lanes);
}

// Lanes whose own condition is false are unaffected by their guard.
void lose_lanes_with_unknown_guard(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::PredicateSource& condition = instruction.operation.predicate_sources[0];
  lanes &= condition.read(warp.registers) | warp.registers.unknown[condition.slot];
  warp.require_known(lanes, instruction.operation.guard.slot, 1, LossCause::kUnknownBranch);
}

void execute_branch(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  // Of two groups, the one at the lower address runs first.
  if (lanes != warp.active && instruction.target < warp.pc) warp.jump(warp.active & ~lanes, warp.pc);
  warp.jump(lanes, instruction.target);
}

void execute_voting_branch(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  if (lanes == warp.active || get_control(instruction).branch_mode == BranchMode::kIfAny)
    warp.jump(warp.active, instruction.target);
}

void execute_convergence_test(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const RegisterFile& registers = warp.registers;
  const auto& conditions = operation.predicate_sources;
  for (const sass::Slot slot : {operation.sources[0].slot, conditions[0].slot, conditions[1].slot}) {
    if (const LaneMask unknown = lanes & registers.unknown[slot]; !unknown.empty())
      return warp.lose(lanes, LossCause::kUnknownBranch, registers.reasons[slot][unknown.lowest()]);
  }
  const LaneMask members = LaneMask{operation.sources[0].read_word(registers, 0)} & warp.live;
  const bool is_converged =
      members == lanes && (lanes & conditions[0].read(registers) & conditions[1].read(registers)) == lanes;
  if (is_converged == (get_control(instruction).branch_mode == BranchMode::kIfConverged))
    warp.jump(lanes, instruction.target);
}

const ExternalSymbol* find_external_symbol(const Warp& warp, uint64_t address) {
  for (const ExternalSymbol& symbol : warp.cluster->program.external_symbols) {
    if (symbol.instruction == InstructionIndex(warp.current_instruction) || symbol.address == DeviceAddress(address))
      return &symbol;
    if (symbol.bank_offset && address != 0 &&
        read_constant(warp.cluster->launch, kAddressBank, *symbol.bank_offset, 8).bits == address)
      return &symbol;
  }
  return nullptr;
}

// Handles a jump or a call to `address`, which is not in the Code.
void leave_code(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes, uint64_t address) {
  const ControlKind kind = get_control(instruction).kind;
  const bool is_call = kind == ControlKind::kCall || kind == ControlKind::kCallIndirect;
  if (const ExternalSymbol* symbol = is_call ? find_external_symbol(warp, address) : nullptr) {
    warp.cluster->has_external_writes = true;
    if (!call_driver_routine(warp, lanes, symbol->name)) warp.lose(lanes, LossCause::kUnknownCallee);
    return;
  }
  // Any other address might be that of code that the Code omits. A direct call to 0 has an unresolved symbol.
  const bool is_invalid = address % kInstructionBytes != 0 || (address < kPageBytes && kind != ControlKind::kCall);
  if (!is_invalid) return warp.lose(lanes, LossCause::kUnknownCallee);
  LaneAddresses addresses;
  addresses.fill(address);
  warp.raise_fault(FaultKind::kInvalidPc, lanes, Space::kGlobal, addresses);
}

void execute_external_jump(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  leave_code(warp, instruction, lanes, get_control(instruction).address);
}

void execute_indirect_jump(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Source& source = instruction.operation.sources[0];
  const auto get_address = [&](unsigned lane) {
    return (uint64_t{source.read_word(warp.registers, lane, 1)} << 32 | source.read_word(warp.registers, lane)) +
           get_control(instruction).address;
  };
  lanes = warp.require_known(lanes, source.slot, 2, LossCause::kUnknownBranch);
  for_each_distinct_value(lanes, get_address, [&](LaneMask subset, uint64_t address) {
    if ((subset & warp.active).empty()) return;  // A fault has parked the warp.
    if (const auto target = warp.cluster->program.code.find(DeviceAddress(address)))
      warp.jump(subset, target->value);
    else
      leave_code(warp, instruction, subset, address);
  });
}

void execute_exit(Warp& warp, const DecodedInstruction&, LaneMask lanes) { warp.exit(lanes); }

void execute_trap(Warp& warp, const DecodedInstruction&, LaneMask lanes) { warp.raise_fault(FaultKind::kTrap, lanes); }

void execute_yield(Warp& warp, const DecodedInstruction&, LaneMask) { warp.yield(); }

void load_code_address(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  for (unsigned word = 0; word < 2; ++word) {
    warp.registers.fill_row(operation.destinations[0].slot + word, get_control(instruction).address >> (32 * word),
                            operation.is_uniform ? LaneMask::all() : lanes);
  }
}

void read_resume_pc(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  for (const unsigned lane : lanes) {
    const auto [bits, reason] = warp.resume_pcs[get_control(instruction).is_high_word ? 1 : 0][lane];
    warp.registers.write_bits(instruction.operation.destinations[0].slot, lane, bits, reason);
  }
}

void write_resume_pc(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Slot slot = instruction.operation.sources[0].slot;
  for (const unsigned lane : lanes) {
    warp.resume_pcs[get_control(instruction).is_high_word ? 1 : 0][lane] = {warp.registers.read_bits(slot, lane),
                                                                            warp.registers.reasons[slot][lane]};
  }
}

void write_convergence_barrier(Warp& warp, unsigned barrier_index, LaneMask members, LaneMask lanes) {
  sass::LaneRow& row = warp.convergence_barriers[barrier_index];
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const uint32_t mask = (lanes.bits & sass::kLaneBits[lane]) != 0 ? ~0U : 0;
    row[lane] = (members.bits & mask) | (row[lane] & ~mask);
  }
  warp.unknown_convergence_barriers[barrier_index] &= ~lanes;
}

void set_convergence_barrier(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  write_convergence_barrier(warp, get_control(instruction).barrier_index, lanes, lanes);
}

void wait_at_convergence_barrier(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  if (warp.groups.empty() && lanes == warp.active) return;
  const unsigned barrier_index = get_control(instruction).barrier_index;
  const sass::LaneRow& members = warp.convergence_barriers[barrier_index];
  if ((LaneMask{members[lanes.lowest()]} & warp.live) == lanes) return;
  warp.yield_count = 0;
  for_each_distinct_value(
      lanes, [&](unsigned lane) { return members[lane]; },
      [&](LaneMask subset, uint32_t mask) {
        warp.suspend(subset, {WaitKind::kConvergenceBarrier, barrier_index, {mask}});
      });
  release_converged_lanes(warp);
}

void execute_break(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  leave_convergence_barrier(warp, get_control(instruction).barrier_index, lanes);
  release_converged_lanes(warp);
}

void save_convergence_barrier(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const unsigned barrier_index = get_control(instruction).barrier_index;
  const sass::Slot slot = instruction.operation.destinations[0].slot;
  warp.registers.write_row(slot, warp.convergence_barriers[barrier_index], lanes);
  warp.registers.set_unknown(slot, lanes & warp.unknown_convergence_barriers[barrier_index],
                             UnknownReason::kHardwareInput);
  if (get_control(instruction).clears_barrier) write_convergence_barrier(warp, barrier_index, {}, lanes);
}

// An unknown barrier has all lanes as its members, and relies on abandon_convergence().
void restore_convergence_barrier(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const unsigned barrier_index = get_control(instruction).barrier_index;
  const sass::Source& source = instruction.operation.sources[0];
  const LaneMask unknown = warp.registers.unknown[source.slot] & lanes;
  for (const unsigned lane : lanes)
    warp.convergence_barriers[barrier_index][lane] = unknown.has(lane) ? ~0U : source.read_word(warp.registers, lane);
  warp.unknown_convergence_barriers[barrier_index] =
      (warp.unknown_convergence_barriers[barrier_index] & ~lanes) | unknown;
}

void execute_warp_sync(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Source& source = instruction.operation.sources[0];
  const bool is_collective = get_control(instruction).kind == ControlKind::kBeginCollective;
  if (!is_collective && source.is_immediate() && (warp.live.bits & source.get_immediate()) == lanes.bits) return;
  lanes = warp.require_known(lanes, source.slot);
  if (is_collective) {
    warp.collective_lanes |= lanes;
    for (const unsigned lane : lanes) warp.collective_pcs[lane] = instruction.target;
  }
  const auto get_members = [&](unsigned lane) { return source.read_word(warp.registers, lane); };
  // Lanes that each find their members present stay converged, although their masks differ.
  LaneMask all_members;
  for (const unsigned lane : lanes) all_members.bits |= get_members(lane);
  if (!is_collective && !get_control(instruction).is_exclusive && (all_members & warp.live & ~lanes).empty()) return;
  for_each_distinct_value(lanes, get_members, [&](LaneMask subset, uint32_t mask) {
    warp.suspend(subset, {WaitKind::kWarpSync, is_collective ? kCollectiveWaitId : 0, {mask}});
  });
  release_converged_lanes(warp);
}

void end_collective(Warp& warp, const DecodedInstruction&, LaneMask lanes) {
  lanes &= warp.collective_lanes;
  warp.collective_lanes &= ~lanes;
  for_each_distinct_value(
      lanes, [&](unsigned lane) { return warp.collective_pcs[lane]; },
      [&](LaneMask subset, uint32_t target) { warp.jump(subset, target); });
}

Handler get_control_handler(const DecodedInstruction& instruction) {
  const bool has_target = instruction.target != kNoInstruction;
  switch (get_control(instruction).kind) {
    case ControlKind::kBranch:
      if (get_control(instruction).branch_mode >= BranchMode::kIfDivergent)
        return has_target ? execute_convergence_test : nullptr;
      if (get_control(instruction).branch_mode != BranchMode::kEachLane)
        return has_target ? execute_if_condition<execute_voting_branch> : nullptr;
      [[fallthrough]];
    case ControlKind::kCall:
      return has_target ? execute_if_condition<execute_branch> : execute_if_condition<execute_external_jump>;
    case ControlKind::kJumpIndirect:
    case ControlKind::kCallIndirect:
      return execute_if_condition<execute_indirect_jump>;
    case ControlKind::kExit:
      return execute_if_condition<execute_exit>;
    case ControlKind::kTrap:
      return execute_trap;
    case ControlKind::kYield:
      return execute_yield;
    case ControlKind::kLoadAddress:
      return load_code_address;
    case ControlKind::kReadResumePc:
      return read_resume_pc;
    case ControlKind::kWriteResumePc:
      return write_resume_pc;
    case ControlKind::kSetBarrier:
      return get_vector_handler<execute_if_condition<set_convergence_barrier>>();
    case ControlKind::kWaitBarrier:
      return execute_if_condition<wait_at_convergence_barrier>;
    case ControlKind::kLeaveBarrier:
      return execute_if_condition<execute_break>;
    case ControlKind::kSaveBarrier:
      return save_convergence_barrier;
    case ControlKind::kRestoreBarrier:
      return restore_convergence_barrier;
    case ControlKind::kBeginCollective:
      return has_target ? execute_if_condition<execute_warp_sync> : nullptr;
    case ControlKind::kWarpSync:
      return execute_if_condition<execute_warp_sync>;
    case ControlKind::kEndCollective:
      return end_collective;
    case ControlKind::kBlockBarrier:
      return execute_block_barrier;
    case ControlKind::kReadBarrierResult:
      return read_barrier_result;
  }
  std::unreachable();
}

}  // namespace

void bind_control_handlers(DecodedProgram& program, DecodedInstruction& instruction) {
  const ControlAttributes& control = get_control(instruction);
  if (control.kind == ControlKind::kBranch || control.kind == ControlKind::kCall ||
      control.kind == ControlKind::kBeginCollective) {
    if (const auto target = program.code.find(DeviceAddress(control.address))) instruction.target = target->value;
  }
  instruction.handler = get_control_handler(instruction);
  if (control.kind >= ControlKind::kSetBarrier && control.kind <= ControlKind::kRestoreBarrier)
    program.convergence_barrier_count = std::max(program.convergence_barrier_count, control.barrier_index + 1U);
  program.uses_resume_pc |= control.kind == ControlKind::kWriteResumePc;
  if (control.kind == ControlKind::kYield)
    instruction.unknown_guard_handler = [](Warp&, const DecodedInstruction&, LaneMask) {};
  else if (control.kind <= ControlKind::kExit)
    instruction.unknown_guard_handler = lose_lanes_with_unknown_guard;
}

}  // namespace cudarr::emulator
