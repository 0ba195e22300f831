#include "sass/semantics/operation.h"

#include <algorithm>
#include <utility>

namespace cudarr::sass {
namespace {

using LaneReasons = std::array<UnknownReason, kLanes>;

// kUninitialized has the lowest priority, because compiled code often leaves the sources that it ignores uninitialized.
LaneReasons merge_reasons(const Operation& operation, const RegisterFile& registers, LaneMask lanes) {
  LaneReasons reasons{};
  for (const Slot slot : operation.inputs) {
    const LaneMask slot_lanes = registers.unknown[slot] & lanes;
    if (slot_lanes == LaneMask::all()) {
      for (unsigned lane = 0; lane < kLanes; ++lane)
        reasons[lane] = std::max(reasons[lane], registers.reasons[slot][lane]);
    } else {
      for (const unsigned lane : slot_lanes) reasons[lane] = std::max(reasons[lane], registers.reasons[slot][lane]);
    }
  }
  static_assert(UnknownReason() == UnknownReason::kNone && std::to_underlying(UnknownReason::kUninitialized) == 1);
  return reasons;
}

void evaluate_known_bits(const Operation& operation, RegisterFile& registers, LaneMask lanes,
                         const LaneReasons& reasons) {
  SlotValues inputs, outputs;
  for (const unsigned lane : lanes) {
    // Unknown lanes often have equal inputs, and then the previous lane's outputs apply.
    bool has_changed = lane == lanes.lowest();
    for (unsigned index = 0; index < operation.inputs.count; ++index) {
      const KnownBits bits = registers.read_bits(operation.inputs.slots[index], lane);
      has_changed |= std::exchange(inputs[index], bits) != bits;
    }
    if (has_changed) operation.known_bits_evaluator(operation, inputs, outputs);
    for (unsigned index = 0; index < operation.outputs.count; ++index)
      registers.write_bits(operation.outputs.slots[index], lane, outputs[index], reasons[lane]);
  }
}

uint32_t get_selected_bits(Selector selector) {
  using enum Selector;
  if (selector >= kB0 && selector <= kB3) return 0xffU << 8 * (std::to_underlying(selector) - std::to_underlying(kB0));
  if (selector == kH0 || selector == kH0H0) return 0xffff;
  return selector == kH1 || selector == kH1H1 ? 0xffff'0000 : ~0U;
}

bool are_used_bits_known(const Operation& operation, const RegisterFile& registers, unsigned lane) {
  for (const PredicateSource& source : operation.predicate_sources)
    if (registers.unknown[source.slot].has(lane)) return false;
  for (const Source& source : operation.sources) {
    const uint32_t used_bits = source.width == 1 ? get_selected_bits(source.selector) & source.and_mask : ~0U;
    for (unsigned word_index = 0; word_index < source.width && !source.is_immediate(); ++word_index)
      if ((used_bits & ~registers.read_bits(source.slot + word_index, lane).known) != 0) return false;
  }
  return true;
}

}  // namespace

void bind_constant(Operation& operation, uint64_t value) {
  for (Source& source : operation.sources) {
    if (source.kind != SourceKind::kConstant) continue;
    source.xor_mask ^= (source.width == 1 ? static_cast<uint32_t>(value) : value) & source.and_mask;
    source.slot = kZeroRow;
    source.kind = SourceKind::kImmediate;
  }
  for (const Slot slot : std::exchange(operation.inputs, {}))
    if (!is_constant_slot(slot)) operation.inputs.add(slot);
  operation.constant.reset();
  operation.bound_constant = value;
}

void evaluate_with_unknown_inputs(const Operation& operation, RegisterFile& registers, LaneMask lanes,
                                  LaneMask unknown_lanes) {
  if (operation.is_broadcast) return operation.evaluator(operation, registers, lanes);
  // A destination may also be a source, so the reasons are read first.
  const LaneReasons reasons = merge_reasons(operation, registers, unknown_lanes);

  LaneMask partial_lanes;
  for (const Slot slot : operation.inputs) partial_lanes |= registers.partially_known[slot] & registers.unknown[slot];
  partial_lanes &= unknown_lanes;
  if (operation.known_bits_evaluator != nullptr && (operation.unknown_filter == nullptr || !partial_lanes.empty())) {
    if (unknown_lanes != lanes) operation.evaluator(operation, registers, lanes & ~unknown_lanes);
    return evaluate_known_bits(operation, registers, unknown_lanes, reasons);
  }

  if (operation.unknown_filter != nullptr)
    unknown_lanes = operation.unknown_filter(operation, registers, unknown_lanes);
  for (const unsigned lane : partial_lanes)
    if (are_used_bits_known(operation, registers, lane)) unknown_lanes &= ~LaneMask::only(lane);
  if (unknown_lanes != lanes) operation.evaluator(operation, registers, lanes);
  for (const Slot slot : operation.outputs) {
    registers.unknown[slot] |= unknown_lanes;
    registers.partially_known[slot] &= ~unknown_lanes;
    if (unknown_lanes == LaneMask::all()) {
      registers.reasons[slot] = reasons;
    } else {
      for (const unsigned lane : unknown_lanes) registers.reasons[slot][lane] = reasons[lane];
    }
  }
}

LaneMask filter_unknown_selection(const Operation& operation, const RegisterFile& registers, LaneMask lanes) {
  const auto get_unknown = [&](const Source& source) {
    return registers.unknown[source.slot] | registers.unknown[source.slot + source.width - 1];
  };
  const PredicateSource& condition = operation.predicate_sources[0];
  const LaneMask selects_first = condition.read(registers);
  return lanes & (registers.unknown[condition.slot] | (selects_first & get_unknown(operation.sources[0])) |
                  (~selects_first & get_unknown(operation.sources[1])));
}

}  // namespace cudarr::sass
