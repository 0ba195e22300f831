#include "tests/launches/comparison_text.h"

#include <cstdio>
#include <source_location>
#include <utility>

#include "common/text.h"

namespace cudarr::test {
namespace {

template <auto kValue>
std::string_view get_constant_name() {
  const std::string_view signature = std::source_location::current().function_name();
  const std::string_view binding = signature.substr(0, signature.find_first_of(";]"));
  return binding.substr(binding.rfind(':') + 1);
}

// The identifier of `value`, such as "kCompleted".
template <class Enum>
std::string_view get_enumerator_name(Enum value) {
  return [value]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{get_constant_name<static_cast<Enum>(kIndex)>()...}.at(std::to_underlying(value));
  }(std::make_index_sequence<24>());
}

std::string describe_instruction(InstructionIndex index, const Code& code) {
  if (index.value >= code.instructions.size()) return "no instruction";
  return format_text("{:#06x} {}", index.value * kInstructionBytes, code[index].text);
}

std::string describe_lanes(const emulator::LaneGroup& group, const Code& code) {
  return format_text("block {} warp {} lanes {:08x} at {}", to_string(group.block_index), group.warp_index,
                     group.lanes.bits, describe_instruction(group.instruction, code));
}

std::string describe_failed_run(const emulator::RunResult& result, const Code& code) {
  static constexpr size_t kMaxLineCount = 3;
  const auto take_first = [](const auto& items) {
    return std::span(items).first(std::min(items.size(), kMaxLineCount));
  };
  std::string text;
  for (const emulator::Fault& fault : take_first(result.faults))
    text += format_text("  fault {} at {} address {:#x}: {}\n", get_enumerator_name(fault.kind), to_string(fault.space),
                        fault.addresses[fault.group.lanes.lowest() % kLanes], describe_lanes(fault.group, code));
  for (const emulator::LostLanes& lost : take_first(result.lost))
    text += format_text("  lost {} {}: {}\n", get_enumerator_name(lost.cause), get_enumerator_name(lost.reason),
                        describe_lanes(lost.group, code));
  if (!text.empty()) return text;
  for (const emulator::PendingLanes& pending : result.pending)
    text += format_text("  pending {} {:#x}: {}\n", get_enumerator_name(pending.wait.kind), pending.wait.id,
                        describe_lanes(pending.group, code));
  return text;
}

}  // namespace

std::string describe_comparison(const Comparison& comparison, const std::string& symbol, const Code& code) {
  const std::string_view inexact_verdict = comparison.is_wrong() ? "WRONG" : "UNKNOWN";
  std::string text =
      format_text("{:7} {} {:.150}: {} steps, {} bytes equal ({} changed)",
                  comparison.is_exact() ? "exact" : inexact_verdict, code.architecture, get_function_name(symbol),
                  comparison.run.step_count, comparison.equal_count, comparison.changed_count);
  if (comparison.differing_count != 0) text += format_text(", {} differ", comparison.differing_count);
  if (comparison.contended_count != 0) text += format_text(", {} contended", comparison.contended_count);
  for (const auto& [reason, count] : comparison.unknown_counts)
    text += format_text(", {} unknown ({})", count, get_enumerator_name(reason));
  if (!comparison.is_completed()) text += format_text(", {}", get_enumerator_name(comparison.run.status));
  text += '\n';
  if (comparison.is_exact()) return text;
  for (const DifferingWord& word : comparison.differing_words)
    text += format_text("  at {:#x}: before {:08x}, GPU {:08x}, emulated {:08x}\n", word.address, word.before,
                        word.expected, word.emulated);
  if (!comparison.run.failed_blocks.empty()) text += describe_failed_run(comparison.run.failed_blocks[0].result, code);
  std::set<std::string> opcodes;
  for (const InstructionIndex index : comparison.unsupported_instructions)
    if (opcodes.insert(code[index].opcode + code[index].modifiers).second)
      text += format_text("  unsupported: {}\n", describe_instruction(index, code));
  return text;
}

void ComparisonTotals::add_comparison(const Comparison& comparison) {
  if (comparison.is_exact())
    ++exact_count;
  else
    ++(comparison.is_wrong() ? wrong_count : unknown_count);
  equal_byte_count += comparison.equal_count;
  step_count += comparison.run.step_count;
}

std::string ComparisonTotals::to_string() const {
  return format_text("total: {} exact, {} with unknowns, {} wrong, {} errors; {} steps, {} bytes equal\n", exact_count,
                     unknown_count, wrong_count, error_count, step_count, equal_byte_count);
}

void StepPrinter::after_instruction(emulator::WarpEvent& event) {
  const unsigned lane = thread_index_ % kLanes;
  if (event.block_index != block_index_ || event.warp_index != thread_index_ / kLanes) return;
  std::string line = format_text("{:08x} {:60}", event.executed.bits, describe_instruction(event.instruction, code_));
  for (const Register reg : code_[event.instruction].writes) {
    if (!event.active.has(lane) || !sass::has_slots(reg)) continue;
    const sass::Slot slot = sass::get_slot(reg);
    const sass::RegisterFile& registers = event.registers;
    if (registers.unknown[slot].has(lane))
      line += format_text(" {}={}", to_string(reg), get_enumerator_name(registers.reasons[slot][lane]));
    else if (is_predicate(reg))
      line += format_text(" {}={}", to_string(reg), registers.get_predicate(slot).has(lane));
    else
      line += format_text(" {}={:08x}", to_string(reg), registers.rows[slot][lane]);
  }
  puts(line.c_str());
}

}  // namespace cudarr::test
