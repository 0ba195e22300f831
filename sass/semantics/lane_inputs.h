// The sources of an operation in one lane, in each domain that a definition is instantiated for.
#pragma once

#include "sass/semantics/known_bits.h"
#include "sass/semantics/operation.h"

namespace cudarr::sass {

template <class Word>
struct LaneInputs;

template <>
struct LaneInputs<uint32_t> {
  const Operation& operation;
  const RegisterFile& registers;
  unsigned lane;

  uint32_t get_word(unsigned source, unsigned word_index = 0) const {
    return operation.sources[source].read_word(registers, lane, word_index);
  }
  uint32_t get_condition(unsigned source) const {
    return to_condition((operation.predicate_sources[source].read(registers).bits & kLaneBits[lane]) != 0);
  }
  uint32_t get_slot_condition(Slot slot) const { return to_condition(registers.get_predicate(slot).has(lane)); }
};

template <>
struct LaneInputs<KnownBits> {
  const Operation& operation;
  const SlotValues& values;  // Of Operation::inputs.

  KnownBits get_word(unsigned source, unsigned word_index = 0) const {
    const Source& operand = operation.sources[source];
    const unsigned shift = 32 * word_index;
    return (get_slot(operand.slot + word_index) & KnownBits(operand.and_mask >> shift)) ^
           KnownBits(operand.xor_mask >> shift);
  }
  KnownBits get_condition(unsigned source) const {
    const PredicateSource& operand = operation.predicate_sources[source];
    return get_slot_condition(operand.slot) ^ to_condition(operand.inverted);
  }
  KnownBits get_slot_condition(Slot slot) const { return is_negative(shift_left(get_slot(slot), 31)); }

 private:
  KnownBits get_slot(Slot slot) const {
    const unsigned index = operation.inputs.find(slot);
    return index < operation.inputs.count ? values[index] : KnownBits(slot == kTruePredicate ? 1 : 0);
  }
};

}  // namespace cudarr::sass
