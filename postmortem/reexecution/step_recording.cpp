#include "postmortem/reexecution/step_recording.h"

#include <cstring>

namespace cudarr::reexecution {

LaneValues read_emulated_register(const sass::RegisterFile& registers, Register reg) {
  if (!sass::has_slots(reg)) return {};
  const sass::Slot slot = sass::get_slot(reg);
  LaneValues values{~registers.unknown[slot]};
  for (const unsigned lane : values.known)
    values.lanes[lane] =
        is_predicate(reg) ? uint32_t{registers.get_predicate(slot).has(lane)} : registers.rows[slot][lane];
  return values;
}

void write_emulated_register(sass::RegisterFile& registers, Register reg, const LaneValues& values) {
  if (!sass::has_slots(reg) || values.known.empty()) return;
  const LaneMask lanes = get_affected_lanes(reg, values.known);
  sass::LaneRow row;
  LaneMask true_lanes;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    row[lane] = values.lanes[is_uniform(reg) ? values.known.lowest() : lane];
    true_lanes.bits |= (row[lane] & 1) << lane;
  }
  if (is_predicate(reg))
    registers.write_predicate(sass::get_slot(reg), true_lanes, lanes);
  else
    registers.write_row(sass::get_slot(reg), row, lanes);
}

LaneMask find_undecided_lanes(std::span<const Guard> conditions, const sass::RegisterFile& registers) {
  LaneMask unknown, known_false;
  for (const Guard& condition : conditions) {
    const sass::Slot slot = sass::get_slot(condition.predicate);
    const LaneMask values = registers.get_predicate(slot);
    unknown |= registers.unknown[slot];
    known_false |= (condition.inverted ? values : ~values) & ~registers.unknown[slot];
  }
  return unknown & ~known_false;
}

LaneMask decide_condition(Guard condition, LaneMask lanes, LaneMask true_lanes, sass::RegisterFile& registers) {
  LaneValues values{lanes & registers.unknown[sass::get_slot(condition.predicate)]};
  for (const unsigned lane : values.known) values.lanes[lane] = true_lanes.has(lane) != condition.inverted ? 1 : 0;
  write_emulated_register(registers, condition.predicate, values);
  return values.known;
}

void append_step(StepChunk& chunk, const Instruction& instruction, const emulator::WarpEvent& event) {
  const Step& step = chunk.steps.emplace_back(Step{.instruction = event.instruction,
                                                   .active = event.active,
                                                   .executed = event.executed | event.unknown_guard,
                                                   .first_word = static_cast<uint32_t>(chunk.words.size()),
                                                   .is_reexecuted = true});
  if (!has_words(step)) return;
  chunk.words.resize(step.first_word + count_step_words(instruction, step));
  uint32_t* words = chunk.words.data() + step.first_word;
  const sass::RegisterFile& registers = event.registers;
  for (size_t index = 0; index < instruction.writes.size(); words += count_step_words(instruction.writes[index++])) {
    const Register reg = instruction.writes[index];
    ResultEvidence evidence{.reason = UnknownReason::kUnsupportedInstruction};
    if (sass::has_slots(reg)) {
      const sass::Slot slot = sass::get_slot(reg);
      const LaneMask changed = get_changed_lanes(step, reg), unknown = changed & registers.unknown[slot];
      evidence.known = changed & ~unknown;
      evidence.reason = unknown.empty() ? UnknownReason::kNone : registers.reasons[slot][unknown.lowest()];
      if (is_predicate(reg))
        *words = (registers.get_predicate(slot) & evidence.known).bits;
      else if (is_uniform(reg))
        *words = registers.rows[slot][0];
      else
        std::memcpy(words, registers.rows[slot].data(), sizeof(Row));
      if (reg.kind == RegisterKind::kUniformPredicate) *words &= 1;
    }
    set_result_evidence(instruction, step, chunk.words, index, evidence);
  }
}

void set_written_value(StepChunk& chunk, const Instruction& instruction, const Step& step, size_t write_index,
                       unsigned lane, uint32_t value) {
  uint32_t* words = &chunk.words[step.first_word];
  for (size_t index = 0; index < write_index; ++index) words += count_step_words(instruction.writes[index]);
  const RegisterKind kind = instruction.writes[write_index].kind;
  if (kind == RegisterKind::kPredicate)
    *words = (*words & ~kLaneBit[lane]) | (value & 1) << lane;
  else
    words[kind == RegisterKind::kGeneral ? lane : 0] = value;
}

}  // namespace cudarr::reexecution
