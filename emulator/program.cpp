#include "emulator/program.h"

#include <algorithm>

#include "emulator/cluster.h"
#include "emulator/constant_banks.h"
#include "emulator/vector_handler.h"
#include "sass/semantics/lower.h"

namespace cudarr::emulator {
namespace {

using sass::Family;

void evaluate_with_constant(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const sass::ConstantOperand& constant = *operation.constant;
  for (unsigned word = 0; word < constant.width; ++word) {
    const ConstantValue value = read_constant(warp.cluster->launch, constant.bank, constant.offset + (4 * word), 4);
    write_constant(warp.registers, sass::kConstantRow + word, value, LaneMask::all());
  }
  sass::evaluate(operation, warp.registers, lanes);
}

void write_folded_value(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  if (operation.is_uniform) lanes = LaneMask::all();
  for (unsigned word = 0; word < operation.destinations[0].width; ++word)
    warp.registers.fill_row(operation.destinations[0].slot + word, instruction.folded_value >> (32 * word), lanes);
}

// Evaluates an operation that has no inputs once. Compiled code loads constants with such slow ones as HFMA2.
void fold_constant(DecodedInstruction& instruction, RegisterFile& scratch) {
  const sass::Operation& operation = instruction.operation;
  const sass::Destination& destination = operation.destinations[0];
  if (instruction.handler != nullptr || operation.inputs.count != 0 || operation.is_broadcast ||
      destination.width > 2 || destination.slot == sass::kDiscardRow || operation.outputs.count != destination.width)
    return;
  sass::evaluate(operation, scratch, LaneMask::all());
  if (!(scratch.unknown[destination.slot] | scratch.unknown[destination.slot + destination.width - 1]).empty()) return;
  instruction.folded_value = uint64_t{scratch.rows[destination.slot + 1][0]} << 32 | scratch.rows[destination.slot][0];
  instruction.handler = get_vector_handler<write_folded_value>();
}

void execute_nothing(Warp&, const DecodedInstruction&, LaneMask) {}

void execute_invalid_pc(Warp& warp, const DecodedInstruction&, LaneMask lanes) {
  warp.raise_fault(FaultKind::kInvalidPc, lanes);
}

bool may_store(const Access& access) { return access.kind != AccessKind::kRead; }

// Returns whether the registers that `instruction` lists as written are all that it can change.
bool writes_only_registers(const DecodedInstruction& decoded) {
  const Instruction& instruction = *decoded.instruction;
  return instruction.decoded && instruction.flow == Flow::kNext && !instruction.writes.empty() &&
         std::ranges::none_of(instruction.accesses, may_store) && decoded.operation.family != Family::kSync;
}

void execute_unsupported(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  if (writes_only_registers(instruction))
    warp.set_results_unknown(instruction, lanes, UnknownReason::kUnsupportedInstruction);
  else
    warp.lose(lanes, LossCause::kUnsupportedInstruction);
}

void set_guarded_results_unknown(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  warp.set_results_unknown(instruction, lanes,
                           warp.registers.reasons[instruction.operation.guard.slot][lanes.lowest()]);
}

void lose_guarded_lanes(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const bool is_control = instruction.operation.family == Family::kControl;
  warp.require_known(lanes, instruction.operation.guard.slot, 1,
                     is_control ? LossCause::kUnknownBranch : LossCause::kUnknownOperand);
}

void bind_handlers(DecodedProgram& program, DecodedInstruction& instruction) {
  const sass::Operation& operation = instruction.operation;
  switch (operation.family) {
    case Family::kNoOperation:
      instruction.handler = instruction.unknown_guard_handler = execute_nothing;
      break;
    case Family::kMatrix:
    case Family::kTexture:
      bind_matrix_handlers(program, instruction);
      break;
    case Family::kWarp:
      bind_warp_handlers(instruction);
      break;
    case Family::kMemory:
      bind_memory_handlers(instruction);
      break;
    case Family::kSync:
      bind_sync_handlers(instruction);
      break;
    case Family::kControl:
      bind_control_handlers(program, instruction);
      break;
    default:
      break;
  }
  if (instruction.handler == nullptr && operation.evaluator == nullptr) instruction.handler = execute_unsupported;
  if (instruction.handler == nullptr && operation.constant)
    instruction.handler = get_vector_handler<evaluate_with_constant>();
  if (instruction.unknown_guard_handler != nullptr) return;
  const bool is_pure = operation.evaluator != nullptr || writes_only_registers(instruction);
  instruction.unknown_guard_handler = is_pure ? set_guarded_results_unknown : lose_guarded_lanes;
}

uint8_t get_stored_spaces(const Instruction& instruction) {
  constexpr uint8_t kAllSpaces = get_space_bit(Space::kGlobal) | get_space_bit(Space::kShared);
  if (!instruction.decoded) return kAllSpaces;
  uint8_t spaces = 0;
  for (const Access& access : instruction.accesses)
    if (may_store(access)) spaces |= get_space_bits(access.space);
  return spaces & kAllSpaces;
}

// Sets each `reachable_stores`. An indirect jump may reach any instruction.
void find_reachable_stores(std::span<DecodedInstruction> instructions) {
  constexpr unsigned kMaxPassCount = 16;
  const size_t count = instructions.size() - 1;
  uint8_t all_spaces = 0;
  for (DecodedInstruction& each : instructions.first(count))
    all_spaces |= each.reachable_stores = get_stored_spaces(*each.instruction);
  for (unsigned pass = 0; pass < kMaxPassCount; ++pass) {
    bool has_changed = false;
    for (size_t index = count; index-- > 0;) {
      DecodedInstruction& each = instructions[index];
      const Flow flow = each.instruction->flow;
      const bool is_conditional = each.instruction->guard ||
                                  each.instruction->operands.size() > (flow == Flow::kExit ? 0 : 1) ||
                                  !each.instruction->modifiers.empty();
      uint8_t spaces = each.reachable_stores;
      if (is_conditional || (flow != Flow::kExit && flow != Flow::kBranch))
        spaces |= instructions[index + 1].reachable_stores;
      if (each.target != kNoInstruction)
        spaces |= instructions[each.target].reachable_stores;
      else if (flow == Flow::kBranch || flow == Flow::kCall || flow == Flow::kReturn)
        spaces |= all_spaces;
      has_changed |= std::exchange(each.reachable_stores, spaces) != spaces;
    }
    if (!has_changed) return;
  }
  for (DecodedInstruction& each : instructions) each.reachable_stores = all_spaces;
}

}  // namespace

Program::Program(const Code& code, std::span<const ExternalSymbol> external_symbols)
    : decoded_(new DecodedProgram{.code = code,
                                  .target = get_target(code.architecture),
                                  .external_symbols = {external_symbols.begin(), external_symbols.end()}}) {
  decoded_->instructions.resize(code.instructions.size() + 1);
  const auto scratch = std::make_unique<RegisterFile>();
  std::array<bool, sass::kSlotCount> is_written = {};
  for (size_t index = 0; index < code.instructions.size(); ++index) {
    DecodedInstruction& decoded = decoded_->instructions[index];
    decoded.instruction = &code.instructions[index];
    decoded.operation = sass::lower(*decoded.instruction, decoded_->target);
    for (const Register reg : decoded.instruction->writes) {
      if (!sass::has_slots(reg)) continue;
      decoded.written_slots.push_back(sass::get_slot(reg));
      if (reg.kind == RegisterKind::kGeneral)
        decoded_->register_count = std::max(decoded_->register_count, reg.number + 1U);
      if (!std::exchange(is_written[sass::get_slot(reg)], true)) decoded_->written_slots.push_back(sass::get_slot(reg));
    }
    bind_handlers(*decoded_, decoded);
    fold_constant(decoded, *scratch);
    decoded.is_unguarded_evaluation = decoded.handler == nullptr && decoded.operation.guard.is_true();
  }
  decoded_->instructions.back().handler = execute_invalid_pc;
  find_reachable_stores(decoded_->instructions);
}

Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;
Program::~Program() = default;

const Code& Program::get_code() const { return decoded_->code; }

bool Program::is_supported(InstructionIndex index) const {
  return decoded_->instructions[index.value].handler != execute_unsupported;
}

}  // namespace cudarr::emulator
