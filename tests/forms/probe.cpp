#include "tests/forms/probe.h"

#include <algorithm>

#include "sass/decode/decoder.h"

namespace cudarr::test {
namespace {

// Returns the format of the instruction's sources.
OperandFormat get_operand_format(const Instruction& instruction) {
  using enum OperandFormat;
  const std::string& opcode = instruction.opcode;
  const std::string& modifiers = instruction.modifiers;
  if (opcode.starts_with('H'))
    return modifiers.contains("BF16") ? kBfloat : modifiers.contains("TF32") ? kFloat : kHalf;
  if (opcode.starts_with('D')) return kDouble;
  if (opcode.starts_with('I') || opcode == "FLO" || modifiers.contains("UNPACK_B")) return kInteger;
  if (const size_t last = modifiers.rfind("F16");
      last != std::string::npos && !modifiers.substr(last).contains("F32") && !modifiers.substr(last).contains("F64"))
    return modifiers[last - 1] == 'B' ? kBfloat : kHalf;
  if (const size_t last = modifiers.rfind("F64"); last != std::string::npos)
    return modifiers.substr(last).contains("F32") ? kFloat : kDouble;
  if (opcode == "VHMNMX") return modifiers.contains("BF16") ? kBfloat : kHalf;
  return opcode.starts_with('F') || opcode == "UF2FP" || opcode == "MUFU" || modifiers.contains("F32") ? kFloat
                                                                                                       : kInteger;
}

bool can_address_cells(const Access& access) {
  const bool is_wide = access.wide_base || access.wide_uniform;
  return access.base && access.offset % access.scale == 0 && is_wide == (access.space != Space::kShared);
}

void sort_unique(std::vector<Register>& registers) {
  std::ranges::sort(registers);
  registers.erase(std::ranges::unique(registers).begin(), registers.end());
}

}  // namespace

std::optional<Probe> make_probe(sm90::Word encoding, std::string_view text) {
  Probe probe{.encoding = encoding};
  const Instruction& instruction = probe.instruction;
  sass::decode_instruction({.text = text, .immediate = static_cast<uint32_t>(encoding.field(32, 32))},
                           probe.instruction);
  if (!instruction.decoded) return std::nullopt;
  probe.format = get_operand_format(instruction);
  probe.outputs = instruction.writes;
  for (const Access& access : instruction.accesses) {
    if (access.space == Space::kConstant) continue;
    if (!can_address_cells(access)) return std::nullopt;
    probe.access = access;
  }
  probe.inputs = instruction.reads;
  for (unsigned word = 0; probe.access && word < kCellWordCount; ++word)
    (probe.access->kind == AccessKind::kRead ? probe.inputs : probe.outputs).push_back(kCell + word);
  probe.inputs.insert(probe.inputs.end(), probe.outputs.begin(), probe.outputs.end());
  if (instruction.guard) probe.inputs.push_back(instruction.guard->predicate);
  sort_unique(probe.inputs);
  sort_unique(probe.outputs);
  if (probe.outputs.empty()) return std::nullopt;
  if (std::ranges::all_of(probe.inputs, is_uniform)) probe.lanes_per_trial = 1;
  return probe;
}

unsigned get_operand_word_index(Register reg) {
  if (is_predicate(reg)) return LaneOperands::kPredicates;
  constexpr unsigned kWordsPerWarp = kLanes * std::tuple_size_v<decltype(LaneOperands::words)>;
  if (reg.number < 16) return (reg.number % 8 * kWordsPerWarp) + LaneOperands::kOldDestination;
  const unsigned first = reg.number < 24 ? LaneOperands::kB : reg.number < 32 ? LaneOperands::kC : LaneOperands::kA;
  const unsigned position = reg.number % (reg.number >= 32 && reg.number < 48 ? 16 : 8);
  return (position / 2 * kWordsPerWarp) + first + (position % 2);
}

uint32_t get_constant_word(std::span<const LaneOperands> operands, unsigned index) {
  return operands[index / 2].words[LaneOperands::kB + (index % 2)];
}

}  // namespace cudarr::test
