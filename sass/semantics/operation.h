// An instruction as a typed operation, with its operands resolved to the slots of a RegisterFile.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <type_traits>

#include "sass/instruction.h"
#include "sass/semantics/register_file.h"

namespace cudarr::sass {

// Each family defines its lowering rules and the types of its attributes in its own files.
enum class Family : uint8_t {
  kUnsupported,  // No rule accepts the form. All that the instruction writes is unknown.
  kNoOperation,  // No effect on registers, memory or control flow.
  kInteger,      // Also moves and predicate logic.
  kFloat,        // Also conversions.
  kWarp,         // Between lanes, and special registers.
  kMemory,
  kControl,
  kSync,  // Barriers and asynchronous copies.
  kMatrix,
  kTexture,
};

enum class Exactness : uint8_t {
  kExact,        // The results follow from the operands, bit for bit.
  kApproximate,  // The results are those of a model that may differ from the hardware.
  kInput,        // The results come from outside the warp's registers: memory, a clock, the SM id.
};

// The part of a register that a suffix such as .B1 or .H0_H0 selects. The operation's definition applies it.
enum class Selector : uint8_t { kNone, kB0, kB1, kB2, kB3, kH0, kH1, kH0H0, kH1H1, kH0H1, kH1H0, kH0NegatedH1, kF32 };

enum class SourceKind : uint8_t {
  kAbsent,  // It reads as zero.
  kRegister,
  kImmediate,  // Also RZ and URZ.
  kConstant,   // See Operation::constant.
};

// Its value is `(rows[slot] & and_mask) ^ xor_mask`, with the upper word from the next row. That one formula covers
// registers, immediates (the zero row, and the value in `xor_mask`), inversion, and floating-point negation and
// absolute value. Integer negation is inversion, to which the definition adds 1, so that it carries as in the
// hardware's adder.
struct Source {
  uint64_t and_mask = ~uint64_t{0};
  uint64_t xor_mask = 0;
  Slot slot = kZeroRow;
  uint8_t width = 1;  // In registers.
  SourceKind kind = SourceKind::kAbsent;
  Selector selector = Selector::kNone;
  bool negated = false, absolute = false, inverted = false;  // As written. The masks include them.

  bool is_immediate() const { return slot == kZeroRow; }
  uint64_t get_immediate() const { return xor_mask; }  // Requires is_immediate().

  uint32_t read_word(const RegisterFile& registers, unsigned lane, unsigned word_index = 0) const {
    const unsigned shift = word_index == 1 ? 32 : 0;
    return (registers.rows[slot + word_index][lane] & static_cast<uint32_t>(and_mask >> shift)) ^
           static_cast<uint32_t>(xor_mask >> shift);
  }
};

struct PredicateSource {
  Slot slot = kTruePredicate;
  bool inverted = false;

  bool is_true() const { return slot == kTruePredicate && !inverted; }
  bool is_false() const { return slot == kTruePredicate && inverted; }
  LaneMask read(const RegisterFile& registers) const {
    return {registers.get_predicate(slot).bits ^ -static_cast<uint32_t>(inverted)};
  }
};

struct Destination {
  Slot slot = kDiscardRow;
  uint8_t width = 1;  // In registers.
};

// base * scale + uniform + offset, as Access defines it. An absent register is kZeroRow.
struct AddressOperand {
  int64_t offset = 0;
  Slot base = kZeroRow, uniform = kZeroRow;
  bool wide_base = false, wide_uniform = false;
  uint8_t scale = 1;
  uint8_t bank = 0;  // Of constant memory.
};

// c[bank][offset] as a source of an arithmetic operation.
struct ConstantOperand {
  uint16_t offset = 0;
  uint8_t bank = 0;
  uint8_t width = 1;  // In 32-bit words.
};

// The slots that an operation reads or writes, without those of RZ, PT and immediates.
struct SlotList {
  static constexpr unsigned kCapacity = 11;

  std::array<Slot, kCapacity> slots = {kZeroRow, kZeroRow, kZeroRow, kZeroRow};  // See get_unknown_inputs.
  uint16_t count = 0;

  void add(Slot slot) {
    if (find(slot) == count) slots.at(count++) = slot;
  }
  // Returns the index of `slot`, or `count` if the list lacks it.
  unsigned find(Slot slot) const {
    unsigned index = 0;
    while (index < count && slots[index] != slot) ++index;
    return index;
  }
  const Slot* begin() const { return slots.data(); }
  const Slot* end() const { return slots.data() + count; }
};

// One lane's value for each slot of a SlotList.
using SlotValues = std::array<KnownBits, SlotList::kCapacity>;

struct Operation;

// Writes the results in `lanes` and marks them known. It does not test whether the sources are known: see evaluate().
using Evaluator = void (*)(const Operation& operation, RegisterFile& registers, LaneMask lanes);

// Computes the known bits of Operation::outputs from those of Operation::inputs.
using KnownBitsEvaluator = void (*)(const Operation& operation, const SlotValues& inputs, SlotValues& outputs);

// Returns those of `lanes` whose results depend on an unknown source. Each of `lanes` has some unknown source.
using UnknownFilter = LaneMask (*)(const Operation& operation, const RegisterFile& registers, LaneMask lanes);

// Operands are in the order of the rule's pattern, each in the array of its kind. An optional operand keeps its index
// when it is absent.
struct Operation {
  static constexpr size_t kMaxAttributeBytes = 48;

  Family family = Family::kUnsupported;
  Exactness exactness = Exactness::kExact;
  bool is_uniform = false;    // All its destinations, of which it has at least one, are uniform registers.
  bool is_broadcast = false;  // R2UR. Its evaluator takes the active lanes, and propagates unknown values itself.
  PredicateSource guard;
  Evaluator evaluator = nullptr;  // Set if each lane's results are a function of that lane's sources.
  SlotList inputs;                // Only with `evaluator`; without the guard.
  std::array<Destination, 2> destinations;
  std::array<Slot, 2> predicate_destinations = {kDiscardPredicate, kDiscardPredicate};
  std::array<PredicateSource, 3> predicate_sources;
  std::array<Source, 6> sources;
  // Before each evaluation the caller writes this operand to the rows at kConstantRow, unless bind_constant() has.
  std::optional<ConstantOperand> constant;
  uint64_t bound_constant = 0;  // What bind_constant() received, before the masks of its source.
  std::array<AddressOperand, 3> addresses;
  SlotList outputs;  // Only with `evaluator`.
  // Without either of these, the results are unknown if any bit that the sources' selectors and masks keep is unknown.
  // With both, the filter applies unless a source is partially known, because it is faster.
  UnknownFilter unknown_filter = nullptr;
  KnownBitsEvaluator known_bits_evaluator = nullptr;
  std::string unsupported_form;  // get_form() of the instruction, for Family::kUnsupported.

  // An operation holds one value of a type that its family defines.
  template <class Attributes>
  void set_attributes(const Attributes& value) {
    static_assert(std::is_trivially_copyable_v<Attributes> && sizeof(Attributes) <= kMaxAttributeBytes);
    new (attribute_bytes_) Attributes(value);
    attribute_type_ = &kTypeTag<Attributes>;
  }

  // Requires that the operation holds this type.
  template <class Attributes>
  const Attributes& get_attributes() const {
    return *reinterpret_cast<const Attributes*>(attribute_bytes_);
  }

  // Returns nullptr if the operation holds another type.
  template <class Attributes>
  const Attributes* find_attributes() const {
    return attribute_type_ == &kTypeTag<Attributes> ? &get_attributes<Attributes>() : nullptr;
  }

 private:
  template <class>
  static constexpr char kTypeTag = 0;

  const char* attribute_type_ = nullptr;
  alignas(8) std::byte attribute_bytes_[kMaxAttributeBytes] = {};
};

// Replaces the constant operand of `operation` by the immediate `value`.
void bind_constant(Operation& operation, uint64_t value);

// The part of evaluate() for `unknown_lanes`, a non-empty subset of `lanes` with an unknown source.
void evaluate_with_unknown_inputs(const Operation& operation, RegisterFile& registers, LaneMask lanes,
                                  LaneMask unknown_lanes);

// Returns the lanes in which some input of `operation` is unknown.
inline LaneMask get_unknown_inputs(const Operation& operation, const RegisterFile& registers) {
  const auto& slots = operation.inputs.slots;
  const auto& unknown = registers.unknown;
  // Few operations have more than four inputs, and the list is padded to four.
  LaneMask lanes = unknown[slots[0]] | unknown[slots[1]] | unknown[slots[2]] | unknown[slots[3]];
  for (unsigned index = 4; index < operation.inputs.count; ++index) lanes |= unknown[slots[index]];
  return lanes;
}

// Executes `operation`, which must have an evaluator, in `lanes`: the active lanes whose guard is true, at least one.
// A result that depends on an unknown source becomes unknown, with that source's reason.
inline void evaluate(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  lanes.bits |= -static_cast<uint32_t>(operation.is_uniform);
  const LaneMask unknown_lanes = get_unknown_inputs(operation, registers) & lanes;
  if (!unknown_lanes.empty()) [[unlikely]]
    return evaluate_with_unknown_inputs(operation, registers, lanes, unknown_lanes);
  operation.evaluator(operation, registers, lanes);
}

// The UnknownFilter of `predicate_sources[0] ? sources[0] : sources[1]`.
LaneMask filter_unknown_selection(const Operation& operation, const RegisterFile& registers, LaneMask lanes);

}  // namespace cudarr::sass
