#include "sass/analysis/liveness.h"

#include "sass/target/abi.h"

namespace cudarr {
namespace {

RegisterSet get_argument_registers() {
  RegisterSet argument_registers;
  argument_registers.add(kStackPointer);
  for (Register reg = kFirstArgument; reg <= kLastArgument; reg = reg + 1) argument_registers.add(reg);
  return argument_registers;
}

// Any return may go to any call's next instruction, and any call through a register to any function.
struct IndirectFlow {
  RegisterSet after_calls, at_functions;
};

IndirectFlow compute_indirect_flow(const Code& code, const std::vector<RegisterSet>& live) {
  IndirectFlow flow;
  for (size_t i = 0; i + 1 < live.size(); ++i)
    if (code.instructions[i].flow == Flow::kCall) flow.after_calls |= live[i + 1];
  for (const Function& function : code.functions)
    if (function.first != code.entry && function.count > 0) flow.at_functions |= live[function.first.value];
  return flow;
}

}  // namespace

bool may_fall_through(const Instruction& instruction) {
  // A branch can have a condition among its operands as well as in its guard.
  const bool plain = !instruction.guard && instruction.reads.empty() && instruction.modifiers.empty();
  switch (instruction.flow) {
    case Flow::kBranch:
    case Flow::kExit:
      return !plain;
    case Flow::kReturn:
      return instruction.guard.has_value();
    default:
      return true;
  }
}

void RegisterSet::add(const Instruction& instruction) {
  add(instruction.reads);
  add(instruction.writes);
  if (instruction.guard) add(instruction.guard->predicate);
}

bool may_call_outside(const Instruction& instruction) {
  return instruction.flow == Flow::kCall && instruction.targets.empty() && instruction.has_modifier("ABS");
}

std::vector<RegisterSet> compute_live_registers(const Code& code) {
  const RegisterSet argument_registers = get_argument_registers();
  std::vector<RegisterSet> live(code.instructions.size());
  for (bool changed = true; changed;) {
    changed = false;
    const IndirectFlow indirect = compute_indirect_flow(code, live);
    for (size_t i = live.size(); i-- > 0;) {
      const Instruction& instruction = code.instructions[i];
      RegisterSet live_before;
      if (may_fall_through(instruction) && i + 1 < live.size()) live_before = live[i + 1];
      if (instruction.flow != Flow::kNext)
        for (const InstructionIndex target : instruction.targets) live_before |= live[target.value];
      if (instruction.flow == Flow::kReturn) live_before |= indirect.after_calls;
      if (instruction.flow == Flow::kCall && instruction.targets.empty()) live_before |= indirect.at_functions;
      if (may_call_outside(instruction)) live_before |= argument_registers;

      if (instruction.guard)
        live_before.add(instruction.guard->predicate);
      else
        for (const Register reg : instruction.writes) live_before.remove(reg);
      live_before.add(instruction.reads);
      changed |= live_before != live[i];
      live[i] = live_before;
    }
  }
  return live;
}

}  // namespace cudarr
