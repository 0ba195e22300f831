// A word of which only some bits are known, and the primitives that define integer operations.
//
// Each primitive has two overloads: for uint32_t, and for KnownBits. So a definition that is a template over its word
// type gives both the concrete evaluator and the known-bits one. The latter is sound: a bit that it reports as known
// has that value for every value of the unknown input bits. A condition is a word whose bits are all equal.
#pragma once

#include <cstdint>

namespace cudarr::sass {

struct KnownBits {
  uint32_t value = 0;  // 0 in each bit that is not known.
  uint32_t known = 0;

  constexpr KnownBits() = default;
  constexpr KnownBits(uint32_t word) : value(word), known(~0U) {}
  constexpr KnownBits(uint32_t word, uint32_t known_mask) : value(word & known_mask), known(known_mask) {}

  constexpr bool is_known() const { return known == ~0U; }
  constexpr uint32_t get_maximum() const { return value | ~known; }
  constexpr bool operator==(const KnownBits&) const = default;
};

template <class Word>
struct WordPair {
  Word low = 0, high = 0;
};

template <class Word>
struct Sum {
  Word value;
  Word carry;  // A condition.
};

constexpr uint32_t to_condition(bool holds) { return -static_cast<uint32_t>(holds); }

constexpr KnownBits operator~(KnownBits a) { return {~a.value, a.known}; }
constexpr KnownBits operator^(KnownBits a, KnownBits b) { return {a.value ^ b.value, a.known & b.known}; }
constexpr KnownBits operator|(KnownBits a, KnownBits b) {
  return {a.value | b.value, (a.known & b.known) | a.value | b.value};
}
constexpr KnownBits operator&(KnownBits a, KnownBits b) { return ~(~a | ~b); }

// Takes each bit from `set` where that bit of `mask` is 1, and from `clear` where it is 0.
constexpr uint32_t select_bits(uint32_t mask, uint32_t set, uint32_t clear) { return (set & mask) | (clear & ~mask); }
constexpr KnownBits select_bits(KnownBits mask, KnownBits set, KnownBits clear) {
  return (set & mask) | (clear & ~mask) | (set & clear);
}

// `count` must be under 32.
constexpr uint32_t shift_left(uint32_t word, uint32_t count) { return word << count; }
constexpr uint32_t shift_right(uint32_t word, uint32_t count) { return word >> count; }
constexpr KnownBits shift_left(KnownBits word, KnownBits count) {
  if (!count.is_known()) return word == KnownBits(0) ? word : KnownBits();
  return {word.value << count.value, ~(~word.known << count.value)};
}
constexpr KnownBits shift_right(KnownBits word, KnownBits count) {
  if (!count.is_known()) return word == KnownBits(0) ? word : KnownBits();
  return {word.value >> count.value, ~(~word.known >> count.value)};
}

// These return conditions. is_less is unsigned.
constexpr uint32_t is_negative(uint32_t word) { return static_cast<int32_t>(word) >> 31; }
constexpr uint32_t is_equal(uint32_t a, uint32_t b) { return to_condition(a == b); }
constexpr uint32_t is_less(uint32_t a, uint32_t b) { return to_condition(a < b); }
constexpr KnownBits is_negative(KnownBits word) { return {is_negative(word.value), is_negative(word.known)}; }
constexpr KnownBits is_equal(KnownBits a, KnownBits b) {
  const KnownBits difference = a ^ b;
  return {to_condition(difference.value == 0), to_condition(difference.value != 0 || difference.is_known())};
}
constexpr KnownBits is_less(KnownBits a, KnownBits b) {
  const bool always = a.get_maximum() < b.value, never = a.value >= b.get_maximum();
  return {to_condition(always), to_condition(always || never)};
}

// `carry` is a condition.
constexpr Sum<uint32_t> add_with_carry(uint32_t a, uint32_t b, uint32_t carry) {
  const uint32_t partial = a + b, sum = partial - carry;
  return {sum, is_less(partial, a) | is_less(sum, partial)};
}
Sum<KnownBits> add_with_carry(KnownBits a, KnownBits b, KnownBits carry);

// Unsigned. It multiplies halves, because GCC vectorizes a loop with 64-bit products at half the width.
constexpr WordPair<uint32_t> multiply_wide(uint32_t a, uint32_t b) {
  const uint32_t low = (a & 0xffff) * (b & 0xffff);
  const uint32_t first_middle = ((a >> 16) * (b & 0xffff)) + (low >> 16);
  const uint32_t second_middle = ((a & 0xffff) * (b >> 16)) + (first_middle & 0xffff);
  return {second_middle << 16 | (low & 0xffff), ((a >> 16) * (b >> 16)) + (first_middle >> 16) + (second_middle >> 16)};
}
WordPair<KnownBits> multiply_wide(KnownBits a, KnownBits b);

inline KnownBits operator+(KnownBits a, KnownBits b) { return add_with_carry(a, b, 0).value; }
inline KnownBits operator-(KnownBits a, KnownBits b) { return add_with_carry(a, ~b, ~0U).value; }
inline KnownBits operator*(KnownBits a, KnownBits b) { return multiply_wide(a, b).low; }

// Returns `function(first, rest...)`, of which no bit is known unless all bits of the arguments are.
template <class Function, class... Words>
constexpr uint32_t apply_strict(Function function, uint32_t first, Words... rest) {
  return function(first, rest...);
}
template <class Function, class... Words>
constexpr KnownBits apply_strict(Function function, KnownBits first, Words... rest) {
  return (first.is_known() && ... && rest.is_known()) ? KnownBits(function(first.value, rest.value...)) : KnownBits();
}

// Applies a truth table to each bit. Bit `4 * a + 2 * b + c` of `table` is the result for those inputs.
template <class Word>
constexpr Word apply_truth_table(uint8_t table, Word a, Word b, Word c) {
  const auto select_entry = [&](unsigned row) {
    return select_bits(c, Word(to_condition((table >> row & 2) != 0)), Word(to_condition((table >> row & 1) != 0)));
  };
  return select_bits(a, select_bits(b, select_entry(6), select_entry(4)),
                     select_bits(b, select_entry(2), select_entry(0)));
}

}  // namespace cudarr::sass
