#include "sass/semantics/register_file.h"

#include <algorithm>
#include <cstring>

namespace cudarr::sass {

void RegisterFile::reset(unsigned general_count) {
  const auto reset_slots = [&](Slot first, unsigned count) {
    std::fill_n(&unknown[first], count, LaneMask::all());
    std::fill_n(&partially_known[first], count, LaneMask());
    std::memset(&reasons[first], static_cast<int>(UnknownReason::kUninitialized), count * sizeof reasons[first]);
  };
  reset_slots(0, std::min(general_count, kGeneralRowCount));
  reset_slots(kFirstUniformRow, kUniformRowCount);
  reset_slots(kFirstPredicate, 2 * kPredicateSlotCount);
  write_predicate(kTruePredicate, LaneMask::all(), LaneMask::all());
}

void RegisterFile::set_unknown(Slot slot, LaneMask lanes, UnknownReason reason) {
  unknown[slot] |= lanes;
  partially_known[slot] &= ~lanes;
  if (lanes == LaneMask::all()) return reasons[slot].fill(reason);
  for (const unsigned lane : lanes) reasons[slot][lane] = reason;
}

KnownBits RegisterFile::read_bits(Slot slot, unsigned lane) const {
  const bool is_known = !unknown[slot].has(lane);
  if (slot >= kRowCount) return {get_predicate(slot).has(lane) ? 1U : 0U, is_known ? ~0U : ~1U};
  if (is_known) return rows[slot][lane];
  return {rows[slot][lane], partially_known[slot].has(lane) ? known_bits[slot][lane] : 0};
}

void RegisterFile::write_bits(Slot slot, unsigned lane, KnownBits bits, UnknownReason reason) {
  const LaneMask lanes = LaneMask::only(lane);
  if (slot >= kRowCount) {
    write_predicate(slot, {bits.value << lane}, lanes);
    if ((bits.known & 1) == 0) set_unknown(slot, lanes, reason);
    return;
  }
  rows[slot][lane] = bits.value;
  unknown[slot] &= ~lanes;
  if (bits.is_known()) return;
  set_unknown(slot, lanes, reason);
  if (bits.known == 0) return;
  partially_known[slot] |= lanes;
  known_bits[slot][lane] = bits.known;
}

}  // namespace cudarr::sass
