#include "analysis/slice/link_evidence.h"

#include <algorithm>

namespace cudarr {
namespace {

// Null for a statement without a result.
const chain::TypedValue* find_link_result(const LinkStatement& statement) {
  if (const auto* origin = std::get_if<chain::MemoryOrigin>(&statement)) return &origin->result.value;
  if (const auto* origin = std::get_if<chain::UnknownOrigin>(&statement)) return &origin->result.value;
  if (const auto* origin = std::get_if<chain::BuiltinOrigin>(&statement)) return &origin->result.value;
  if (const auto* shuffle = std::get_if<chain::ShuffleResult>(&statement)) return &shuffle->result.value;
  if (const auto* equation = std::get_if<chain::Equation>(&statement)) return &equation->result;
  if (const auto* sum = std::get_if<chain::LongSum>(&statement)) return &sum->result;
  if (const auto* computation = std::get_if<chain::OpaqueComputation>(&statement)) return &computation->result;
  return nullptr;
}

// The registers that hold `result`, of those that the step writes; nullopt if none does.
std::optional<ValueEvidence> find_result_evidence(const Cursor& cursor, unsigned lane,
                                                  const chain::TypedValue& result) {
  std::optional<ValueEvidence> lowest;
  const std::vector<Register>& writes = cursor.instruction().writes;
  for (size_t index = 0; index < writes.size() && cursor.step().executed.has(lane); ++index) {
    const auto word = cursor.get_written(writes[index], lane);
    const bool holds_result = result.number ? word == static_cast<uint32_t>(*result.number) ||
                                                  (result.bits == 64 && word == *result.number >> 32)
                                            : !word;
    if (!holds_result || is_predicate(writes[index]) != (result.bits == 1)) continue;
    const ValueEvidence evidence = get_write_evidence(cursor, index, lane);
    if (!lowest || evidence.level < lowest->level) lowest = evidence;
  }
  return lowest;
}

std::vector<Register> list_stated_registers(const Instruction& instruction, const LinkStatement& statement) {
  std::vector<Register> registers;
  if (!std::holds_alternative<chain::FaultingAddress>(statement)) {
    registers = instruction.reads;
    if (instruction.guard) registers.push_back(instruction.guard->predicate);
    return registers;
  }
  for (const Access& access : instruction.accesses)
    for (const auto& [first, is_wide] :
         {std::pair(access.base, access.wide_base), {access.uniform, access.wide_uniform}})
      for (unsigned word = 0; first && word < (is_wide ? 2U : 1U); ++word) registers.push_back(*first + word);
  return registers;
}

}  // namespace

ValueEvidence find_link_evidence(const Trace& trace, const Link& link) {
  const chain::TypedValue* result = find_link_result(link.statement);
  const ValueEvidence direct{result != nullptr && !result->number ? Evidence::kUnknown : Evidence::kObserved};
  if (trace.runs()[trace.kernel(link.kernel).run.value].engine != Engine::kCoreDump) return direct;
  const auto* unknown = std::get_if<chain::UnknownOrigin>(&link.statement);
  if (!link.step_position) {
    if (unknown == nullptr || direct.level == Evidence::kUnknown) return direct;
    // What precedes a history that is not from the entry was inferred from the stopped registers.
    return {unknown->reason == chain::UnknownValueReason::kBeforeHistory ? Evidence::kConfirmed
                                                                         : Evidence::kRecomputed};
  }
  const auto cursor = Cursor::open(trace, *link.step_position);
  if (!cursor || cursor->at_end()) return direct;
  if (const auto evidence = result != nullptr ? find_result_evidence(*cursor, link.lane, *result) : std::nullopt)
    return *evidence;
  // These are in the code or in the launch's constants, whatever the step computed from them.
  if (std::holds_alternative<chain::ArgumentOrigin>(link.statement) ||
      std::holds_alternative<chain::ConstantOrigin>(link.statement) ||
      std::holds_alternative<chain::BuiltinOrigin>(link.statement) ||
      std::holds_alternative<chain::UnguardedAccess>(link.statement))
    return direct;
  ValueEvidence lowest{std::min(direct.level, Evidence::kConfirmed)};
  for (const Register reg : list_stated_registers(cursor->instruction(), link.statement)) {
    const auto evidence = find_register_evidence(*cursor, reg, link.lane).value_or(ValueEvidence{Evidence::kUnknown});
    if (evidence.level <= lowest.level) lowest = evidence;
  }
  // A result that is known rests on no unknown operand.
  if (result != nullptr && result->number && lowest.level == Evidence::kUnknown) return {Evidence::kRecomputed};
  return lowest;
}

}  // namespace cudarr
