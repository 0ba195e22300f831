// The registers of one warp, in the layout that evaluators read and write.
//
// A data register is a row of 32 lanes, and a predicate is a mask of lanes. A uniform register holds the same value in
// every lane, so a uniform operation is the ordinary operation with all lanes enabled. RZ, PT and discarded results
// have slots of their own, so that no evaluator has a special case for them.
#pragma once

#include <array>
#include <cstdint>

#include "common/ids.h"
#include "sass/instruction.h"
#include "sass/semantics/known_bits.h"
#include "sass/semantics/unknown_reason.h"

namespace cudarr::sass {

struct alignas(64) LaneRow : std::array<uint32_t, kLanes> {};

// An index into a RegisterFile. The slots under kRowCount are rows, and the others are predicates.
using Slot = uint16_t;

inline constexpr unsigned kGeneralRowCount = 256, kUniformRowCount = 128, kPredicateSlotCount = 8;
inline constexpr unsigned kPaddingRowCount = 8;  // The widest operand that kZeroRow and kDiscardRow can stand for.

inline constexpr Slot kFirstUniformRow = kGeneralRowCount;
inline constexpr Slot kZeroRow = kFirstUniformRow + kUniformRowCount;  // RZ and URZ as sources. Never written.
inline constexpr Slot kDiscardRow = kZeroRow + kPaddingRowCount;       // RZ and URZ as destinations. Never read.
inline constexpr Slot kConstantRow = kDiscardRow + kPaddingRowCount;   // Two rows: see Operation::constant.
inline constexpr Slot kRowCount = kConstantRow + 2;
inline constexpr Slot kFirstPredicate = kRowCount;
inline constexpr Slot kFirstUniformPredicate = kFirstPredicate + kPredicateSlotCount;
inline constexpr Slot kTruePredicate = kFirstUniformPredicate + kPredicateSlotCount;  // PT as a source. Never written.
inline constexpr Slot kDiscardPredicate = kTruePredicate + 1;                         // PT as a destination.
inline constexpr Slot kSlotCount = kDiscardPredicate + 1;

// Returns whether a RegisterFile has slots for `reg` and the `width - 1` registers after it.
constexpr bool has_slots(Register reg, unsigned width = 1) {
  if (is_predicate(reg)) return reg.number + width < kPredicateSlotCount;
  return reg.number + width < (is_uniform(reg) ? kUniformRowCount : kGeneralRowCount);
}

// Requires has_slots(reg).
constexpr Slot get_slot(Register reg) {
  if (is_predicate(reg)) return (is_uniform(reg) ? kFirstUniformPredicate : kFirstPredicate) + reg.number;
  return (is_uniform(reg) ? kFirstUniformRow : 0) + reg.number;
}

// The inverse of get_slot. Requires a slot that get_slot can return.
constexpr Register get_register(Slot slot) {
  if (slot >= kFirstUniformPredicate)
    return {RegisterKind::kUniformPredicate, static_cast<uint8_t>(slot - kFirstUniformPredicate)};
  if (slot >= kFirstPredicate) return {RegisterKind::kPredicate, static_cast<uint8_t>(slot - kFirstPredicate)};
  return {slot >= kFirstUniformRow ? RegisterKind::kUniform : RegisterKind::kGeneral, static_cast<uint8_t>(slot)};
}

constexpr bool is_constant_slot(Slot slot) { return slot >= kConstantRow && slot < kRowCount; }

constexpr bool is_uniform_slot(Slot slot) {
  return (slot >= kFirstUniformRow && slot < kZeroRow) || (slot >= kFirstUniformPredicate && slot < kTruePredicate);
}

// Bit `lane` for each lane. Vector code tests a mask against this row, which needs no variable shift.
inline constexpr LaneRow kLaneBits = [] {
  LaneRow bits{};
  for (unsigned lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

// The functions that write take the lanes literally: pass LaneMask::all() for a uniform register.
struct RegisterFile {
  std::array<LaneRow, kRowCount> rows{};
  std::array<LaneMask, kSlotCount - kRowCount> predicates{};
  std::array<LaneMask, kSlotCount> unknown{};                           // The value in such a lane is arbitrary.
  std::array<std::array<UnknownReason, kLanes>, kSlotCount> reasons{};  // Valid in the lanes of `unknown`.

  // Compiled code keeps 16-bit values and predicates in registers whose other bits it never initializes. So an unknown
  // lane that is also in `partially_known` has known bits. Make a lane unknown only through this type's functions.
  std::array<LaneMask, kSlotCount> partially_known{};
  std::array<LaneRow, kRowCount> known_bits;

  RegisterFile() { reset(); }

  // Makes the uniform registers, the predicates and the first `general_count` general registers uninitialized.
  void reset(unsigned general_count = kGeneralRowCount);

  LaneMask get_predicate(Slot slot) const { return predicates[slot - kFirstPredicate]; }

  void write_predicate(Slot slot, LaneMask values, LaneMask lanes) {
    predicates[slot - kFirstPredicate] = (get_predicate(slot) & ~lanes) | (values & lanes);
    unknown[slot] &= ~lanes;
  }

  void write_row(Slot slot, const LaneRow& values, LaneMask lanes) {
    unknown[slot] &= ~lanes;
    uint32_t* row = rows[slot].data();
    if (lanes == LaneMask::all()) [[likely]] {
      // A loop, so that the loads are as wide as the stores that produced `values`.
#pragma GCC ivdep
      for (unsigned lane = 0; lane < kLanes; ++lane) row[lane] = values[lane];
      return;
    }
#pragma GCC ivdep
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const uint32_t mask = (lanes.bits & kLaneBits[lane]) != 0 ? ~0U : 0;
      row[lane] = (values[lane] & mask) | (row[lane] & ~mask);
    }
  }

  void fill_row(Slot slot, uint32_t value, LaneMask lanes) {
    LaneRow values;
    values.fill(value);
    write_row(slot, values, lanes);
  }

  void set_unknown(Slot slot, LaneMask lanes, UnknownReason reason);

  // One lane of a row, or of a predicate as the value 0 or 1. `reason` applies unless all bits of `bits` are known.
  KnownBits read_bits(Slot slot, unsigned lane) const;
  void write_bits(Slot slot, unsigned lane, KnownBits bits, UnknownReason reason);
};

}  // namespace cudarr::sass
