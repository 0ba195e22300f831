// What each integer operation computes in one lane. IntegerKind says which operands each takes.
//
// A definition takes a LaneInputs<Word>, where Word is uint32_t or KnownBits, and uses the primitives of known_bits.h.
// The concrete version is vectorized, so it selects with conditions and does not branch.
#pragma once

#include <algorithm>
#include <bit>

#include "sass/semantics/integer_operation.h"
#include "sass/semantics/known_bits.h"
#include "sass/semantics/lane_inputs.h"

namespace cudarr::sass::integer {

template <class Word>
struct Results {
  Word low = 0, high = 0;      // The destination's words.
  Word first = 0, second = 0;  // The predicate destinations, as conditions.
};

template <class Word>
const IntegerAttributes& get_attributes(const LaneInputs<Word>& in) {
  return in.operation.template get_attributes<IntegerAttributes>();
}

// The carry that completes the negation of `source`, whose mask only inverts it.
template <class Word>
Word get_negation_carry(const LaneInputs<Word>& in, unsigned source) {
  return to_condition(in.operation.sources[source].negated);
}

// With kIsImmediate the source is read from the operation, so that all that depends on it is computed once for a warp.
template <bool kIsImmediate, class Word>
Word get_control_word(const LaneInputs<Word>& in, unsigned source) {
  if constexpr (kIsImmediate) return static_cast<uint32_t>(in.operation.sources[source].get_immediate());
  return in.get_word(source);
}

template <class Word>
Word is_less(Word a, Word b, bool is_signed) {
  const Word bias = uint32_t{is_signed} << 31;
  return sass::is_less(a ^ bias, b ^ bias);
}

template <class Word>
Word is_pair_less(const LaneInputs<Word>& in) {
  const Word a = in.get_word(0, 1), b = in.get_word(1, 1);
  return select_bits(is_equal(a, b), sass::is_less(in.get_word(0), in.get_word(1)),
                     is_less(a, b, get_attributes(in).is_signed));
}

// Returns `count` modulo `size`, a power of 2, if the operation wraps, and otherwise at most `size`.
template <class Word>
Word limit_count(const LaneInputs<Word>& in, Word count, uint32_t size) {
  const Word masked = count & Word(select_bits(to_condition(get_attributes(in).wraps), size - 1, ~0U));
  return select_bits(sass::is_less(masked, Word(size)), masked, Word(size));
}

// `count` is at most 32.
template <class Word>
Word make_low_mask(Word count) {
  return ~shift_left(Word(~0U), count & Word(31)) | is_equal(count, Word(32));
}

// Bits `count` to `count + 31` of high:low, for a `count` under 32.
template <class Word>
Word extract_word(Word low, Word high, Word count) {
  return shift_right(low, count) | shift_left(shift_left(high, Word(1)), count ^ Word(31));
}

template <class Word>
Word combine_predicates(const LaneInputs<Word>& in, Word condition) {
  return apply_truth_table(static_cast<uint8_t>(get_attributes(in).combiner), condition, in.get_condition(0), Word(0));
}

inline constexpr auto kMove = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> { return {in.get_word(0)}; };

inline constexpr auto kMovePair = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  return {in.get_word(0), in.get_word(0, 1)};
};

inline constexpr auto kSelect = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word condition = in.get_condition(0);
  return {select_bits(condition, in.get_word(0), in.get_word(1)),
          select_bits(condition, in.get_word(0, 1), in.get_word(1, 1))};
};

// The adder has two carry inputs, so a and b cannot both be negated.
template <class Word>
Results<Word> add_words(const LaneInputs<Word>& in, unsigned word_index, Word first_carry, Word second_carry) {
  const Sum<Word> partial = add_with_carry(in.get_word(0, word_index), in.get_word(1, word_index), first_carry);
  const Sum<Word> sum = add_with_carry(partial.value, in.get_word(2, word_index), second_carry);
  return {.low = sum.value, .first = partial.carry | sum.carry, .second = partial.carry & sum.carry};
}

template <bool kHasCarryInputs>
inline constexpr auto kAdd = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word first = get_negation_carry(in, 0) | get_negation_carry(in, 1), second = get_negation_carry(in, 2);
  if constexpr (kHasCarryInputs) return add_words(in, 0, first | in.get_condition(0), second | in.get_condition(1));
  return add_words(in, 0, first, second);
};

inline constexpr auto kAddPairs = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Results<Word> low = kAdd<true>(in), high = add_words(in, 1, low.first, low.second);
  return {low.low, high.low, high.first, high.second};
};

template <bool kHasCarryInput>
inline constexpr auto kMultiplyAdd = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word carry = kHasCarryInput ? in.get_condition(0) : get_negation_carry(in, 2);
  return {add_with_carry(in.get_word(0) * in.get_word(1), in.get_word(2), carry).value};
};

template <bool kHasCarryInput>
inline constexpr auto kMultiplyWide = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word a = in.get_word(0), b = in.get_word(1);
  const WordPair<Word> product = multiply_wide(a, b);
  // A negative factor is 2^32 less than its unsigned value.
  const Word excess = ((is_negative(a) & b) + (is_negative(b) & a)) & Word(to_condition(get_attributes(in).is_signed));
  const Word carry = kHasCarryInput ? in.get_condition(0) | get_negation_carry(in, 2) : Word(0);
  const Sum<Word> low = add_with_carry(product.low, in.get_word(2), carry);
  const Sum<Word> high = add_with_carry(product.high - excess, in.get_word(2, 1), low.carry);
  return {low.value, high.value, high.carry};
};

// kMultiplyAdd and kMultiplyWide without carries, where b is the immediate 2^shift. Most addresses are computed so.
inline constexpr auto kScaleAdd = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  const Word a = in.get_word(0), shift = attributes.shift;
  const Word extension = is_negative(a) & Word(to_condition(attributes.is_signed));
  const Word high = shift_left(extension, shift) | shift_right(shift_right(a, Word(1)), shift ^ Word(31));
  const Sum<Word> low = add_with_carry(shift_left(a, shift), in.get_word(2), Word(0));
  return {low.value, add_with_carry(high, in.get_word(2, 1), low.carry).value};
};

inline constexpr auto kMultiplyHigh = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Results<Word> wide = kMultiplyWide<true>(in);
  return {.low = wide.high, .first = wide.first};
};

// A negation or inversion that is written on a applies to the shifted value.
template <bool kIsHigh>
inline constexpr auto kShiftAdd = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  const Word inversion = get_negation_carry(in, 0) | Word(to_condition(in.operation.sources[0].inverted));
  const Word a = in.get_word(0) ^ inversion, is_high = to_condition(kIsHigh);
  const Word c = in.get_word(2) | (is_negative(a) & Word(to_condition(attributes.extends_sign)));
  const Word shifted = shift_left(select_bits(is_high, c, a), Word(attributes.shift)) |
                       shift_right(shift_right(a & is_high, Word(1)), Word(31 - attributes.shift));
  const Word carry = in.get_condition(0) | get_negation_carry(in, 0) | get_negation_carry(in, 1);
  const Sum<Word> sum = add_with_carry(shifted ^ inversion, in.get_word(1), carry);
  return {.low = sum.value, .first = sum.carry};
};

// The result is a window of 32 bits in the words 0, 0, a, c, fill, fill, where `position` counts from the first.
template <bool kIsImmediate>
inline constexpr auto kShift = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  const Word count = limit_count(in, get_control_word<kIsImmediate>(in, 1), attributes.element_bits);
  const Word is_left = to_condition(attributes.is_left);
  const Word position = Word(64 + (32 * uint32_t{attributes.is_high})) + ((count ^ is_left) - is_left);
  const Word a = in.get_word(0), c = in.get_word(2), fill = is_negative(c) & Word(to_condition(attributes.is_signed));
  const auto get_word_at = [&](Word index) {
    return (a & is_equal(index, Word(2))) | (c & is_equal(index, Word(3))) | (fill & sass::is_less(Word(3), index));
  };
  const Word index = shift_right(position, Word(5));
  return {extract_word(get_word_at(index), get_word_at(index + Word(1)), position & Word(31))};
};

// kTable is the truth table, if it is known at compile time.
template <int kTable = -1>
inline constexpr auto kLogic = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const uint8_t table = kTable >= 0 ? kTable : get_attributes(in).tables[0];
  const Word result = apply_truth_table(table, in.get_word(0), in.get_word(1), in.get_word(2));
  return {.low = result, .first = combine_predicates(in, ~is_equal(result, Word(0)))};
};

inline constexpr auto kPredicateLogic = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const auto get_input = [&](unsigned index) { return in.get_condition(index) | is_negative(in.get_word(index)); };
  const Word a = get_input(0), b = get_input(1), c = get_input(2);
  const auto& tables = get_attributes(in).tables;
  return {.first = apply_truth_table(tables[0], a, b, c), .second = apply_truth_table(tables[1], a, b, c)};
};

template <bool kIsPair, class Word>
Word compare_sources(const LaneInputs<Word>& in, IntegerComparison comparison, bool is_extended) {
  const auto holds_for = [&](IntegerComparison outcome) {
    return Word(to_condition((static_cast<unsigned>(comparison) & static_cast<unsigned>(outcome)) != 0));
  };
  Word equal = is_equal(in.get_word(0), in.get_word(1));
  if constexpr (kIsPair) equal = equal & is_equal(in.get_word(0, 1), in.get_word(1, 1));
  const Word less = kIsPair ? is_pair_less(in) : is_less(in.get_word(0), in.get_word(1), get_attributes(in).is_signed);
  const Word if_equal =
      select_bits(Word(to_condition(is_extended)), in.get_condition(1), holds_for(IntegerComparison::kEqual));
  return select_bits(equal, if_equal,
                     select_bits(less, holds_for(IntegerComparison::kLess), holds_for(IntegerComparison::kGreater)));
}

template <bool kIsPair>
inline constexpr auto kCompare = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word holds = compare_sources<kIsPair>(in, get_attributes(in).comparison, get_attributes(in).is_extended);
  return {.first = combine_predicates(in, holds), .second = combine_predicates(in, ~holds)};
};

// kCompare for one word, with one result that is not combined with a predicate.
template <IntegerComparison kComparison>
inline constexpr auto kFixedCompare = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  return {.first = compare_sources<false>(in, kComparison, false)};
};

inline constexpr auto kMinMax = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  const auto select_extremum = [&](Word a, Word b) {
    return select_bits(is_less(a, b, attributes.is_signed) ^ in.get_condition(0), b, a);
  };
  const Word a = in.get_word(0), b = in.get_word(1);
  const Word partial =
      select_bits(Word(to_condition(attributes.kind == IntegerKind::kAddMinMax)),
                  a + b - get_negation_carry(in, 0) - get_negation_carry(in, 1), select_extremum(a, b));
  const Word has_third = to_condition(in.operation.sources[2].kind != SourceKind::kAbsent);
  const Word result = select_bits(has_third, select_extremum(partial, in.get_word(2)), partial);
  return {result & ~(is_negative(result) & Word(to_condition(attributes.clamps_negative)))};
};

inline constexpr auto kMinMaxPairs = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word selects_second = is_pair_less(in) ^ in.get_condition(0);
  return {select_bits(selects_second, in.get_word(1), in.get_word(0)),
          select_bits(selects_second, in.get_word(1, 1), in.get_word(0, 1))};
};

inline constexpr auto kAbsolute = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word sign = is_negative(in.get_word(0));
  return {(in.get_word(0) ^ sign) - sign};
};

// For each PermuteMode but the first, the selectors that the lowest two bits of b stand for.
inline constexpr uint16_t kPermuteSelectors[][4] = {{0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
                                                    {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
                                                    {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};

// Bits 0 to 2 of a nibble select a byte, and bit 3 replaces it by its sign.
template <class Word>
Word permute_bytes(Word low, Word high, Word selectors) {
  const auto get_byte = [&](uint32_t index) {
    const Word nibble = shift_right(selectors, Word(4 * index));
    const Word word = select_bits(is_negative(shift_left(nibble, Word(29))), high, low);
    const Word top = shift_left(word, shift_left(~nibble & Word(3), Word(3)));
    const Word byte = select_bits(is_negative(shift_left(nibble, Word(28))), is_negative(top), top);
    return shift_right(byte & Word(0xff00'0000), Word(24 - (8 * index)));
  };
  return get_byte(0) | get_byte(1) | get_byte(2) | get_byte(3);
}

template <bool kIsImmediate>
inline constexpr auto kPermute = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  return {permute_bytes(in.get_word(0), in.get_word(2), get_control_word<kIsImmediate>(in, 1))};
};

inline constexpr auto kPermuteByMode = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const auto& selectors = kPermuteSelectors[static_cast<unsigned>(get_attributes(in).permute_mode) - 1];
  const auto look_up = [&](uint32_t index) -> uint32_t { return selectors[index]; };
  return {permute_bytes(in.get_word(0), in.get_word(2), apply_strict(look_up, in.get_word(1) & Word(3)))};
};

inline constexpr auto kExtend = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word a = in.get_word(0), mask = make_low_mask(limit_count(in, in.get_word(1), 32));
  const Word is_positive = is_equal(a & (mask ^ shift_right(mask, Word(1))), Word(0));
  return {select_bits(mask, a, ~is_positive & Word(to_condition(get_attributes(in).is_signed)))};
};

inline constexpr auto kBitMask = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word position = limit_count(in, in.get_word(0), 32), mask = make_low_mask(limit_count(in, in.get_word(1), 32));
  return {shift_left(mask, position & Word(31)) & ~is_equal(position, Word(32))};
};

inline constexpr auto kFindLeadingOne = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  const auto find = [&](uint32_t word) -> uint32_t {
    const int zero_count = std::countl_zero(attributes.is_signed ? word ^ is_negative(word) : word);
    return attributes.counts_from_top && zero_count < 32 ? zero_count : 31 - zero_count;
  };
  return {apply_strict(find, in.get_word(0))};
};

inline constexpr auto kPopulationCount = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  return {apply_strict([](uint32_t word) -> uint32_t { return std::popcount(word); }, in.get_word(0))};
};

inline constexpr auto kBitReverse = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  Word word = in.get_word(0);
  for (uint32_t distance = 16, mask = 0xffff; distance != 0; distance /= 2, mask ^= mask << distance)
    word = select_bits(Word(mask), shift_right(word, Word(distance)), shift_left(word, Word(distance)));
  return {word};
};

// Element `index` of `word`, extended to a word. `bits` is under 32.
template <class Word>
Word extract_element(Word word, uint32_t index, uint32_t bits, bool is_signed) {
  const Word top = shift_left(word, Word(32 - bits - (index * bits)));
  return shift_right(top, Word(32 - bits)) | shift_left(is_negative(top) & Word(to_condition(is_signed)), Word(bits));
}

template <uint32_t kElementCount>
inline constexpr auto kDotProduct = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  const Word bytes = shift_right(in.get_word(1), Word(16 * uint32_t{attributes.is_high}));
  Word sum = in.get_word(2);
#pragma GCC unroll 4
  for (uint32_t index = 0; index < kElementCount; ++index)
    sum = sum + (extract_element(in.get_word(0), index, 32 / kElementCount, attributes.is_signed) *
                 extract_element(bytes, index, 8, attributes.is_second_signed));
  return {sum};
};

// The arithmetic on the elements of one word, which has at most 32 bits in each.
struct Elements {
  const IntegerAttributes& attributes;

  unsigned get_count() const { return 32 / attributes.element_bits; }
  uint32_t get_mask() const { return ~0U >> (32 - attributes.element_bits); }
  int64_t get_maximum() const { return get_mask() >> (attributes.is_signed ? 1 : 0); }
  int64_t clamp(int64_t value) const {
    return std::clamp<int64_t>(value, attributes.is_signed && !attributes.clamps_negative ? ~get_maximum() : 0,
                               get_maximum());
  }
  int64_t extract(uint32_t word, unsigned index = 0) const {
    const int64_t bits = word >> (index * attributes.element_bits) & get_mask();
    return bits > get_maximum() ? bits - get_mask() - 1 : bits;
  }
  // Returns the word whose element `index` is `get_element(index)`, truncated.
  uint32_t pack(auto get_element) const {
    uint32_t word = 0;
    for (unsigned index = 0; index < get_count(); ++index)
      word |= (static_cast<uint32_t>(get_element(index)) & get_mask()) << (index * attributes.element_bits);
    return word;
  }
  // The exact sum of the elements of the first two sources of `operation`, each negated if it is written so.
  int64_t add(const Operation& operation, uint32_t a, uint32_t b, unsigned index) const {
    const auto get_addend = [&](unsigned source, uint32_t word) {
      return operation.sources[source].negated ? -extract(~word, index) : extract(word, index);
    };
    return get_addend(0, a) + get_addend(1, b);
  }
};

inline constexpr auto kPackedAdd = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Elements elements{get_attributes(in)};
  const auto add = [&](uint32_t a, uint32_t b) {
    return elements.pack([&](unsigned index) {
      const int64_t sum = elements.add(in.operation, a, b, index);
      return elements.attributes.saturates ? elements.clamp(sum) : sum;
    });
  };
  return {apply_strict(add, in.get_word(0), in.get_word(1))};
};

// Also for one element of 32 bits. The predicate results say whether elements 0 and 1 of the result equal those of a.
inline constexpr auto kPackedMinMax = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Elements elements{get_attributes(in)};
  const auto select_extrema = [&](uint32_t a, uint32_t b, uint32_t c, uint32_t is_minimum) {
    const auto select = [&](int64_t x, int64_t y) { return is_minimum != 0 ? std::min(x, y) : std::max(x, y); };
    return elements.pack([&](unsigned index) {
      int64_t result = elements.attributes.kind == IntegerKind::kAddMinMax
                           ? elements.extract(elements.add(in.operation, a, b, index))
                           : select(elements.extract(a, index), elements.extract(b, index));
      if (in.operation.sources[2].kind != SourceKind::kAbsent) result = select(result, elements.extract(c, index));
      return elements.clamp(result);
    });
  };
  const Word result = apply_strict(select_extrema, in.get_word(0), in.get_word(1), in.get_word(2), in.get_condition(0));
  const Word difference = result ^ in.get_word(0), mask = elements.get_mask();
  return {
      .low = result, .first = is_equal(difference & mask, Word(0)), .second = is_equal(difference & ~mask, Word(0))};
};

inline constexpr auto kAbsoluteDifference = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Elements elements{get_attributes(in)};
  const auto subtract = [&](uint32_t a, uint32_t b, uint32_t sum) {
    const uint32_t differences = elements.pack([&](unsigned index) {
      const int64_t difference = std::abs(elements.extract(a, index) - elements.extract(b, index));
      sum += difference;
      return difference;
    });
    return elements.attributes.accumulates ? sum : differences;
  };
  return {apply_strict(subtract, in.get_word(0), in.get_word(1), in.get_word(2))};
};

template <class Word>
Word saturate_source(const LaneInputs<Word>& in, unsigned source) {
  const Elements elements{get_attributes(in)};
  const auto clamp = [&](uint32_t word) -> uint32_t { return elements.clamp(static_cast<int32_t>(word)); };
  return apply_strict(clamp, in.get_word(source)) & Word(elements.get_mask());
}

inline constexpr auto kSaturate = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  return {extract_element(saturate_source(in, 0), 0, attributes.element_bits, attributes.is_signed)};
};

inline constexpr auto kSaturatePack = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const Word bits = get_attributes(in).element_bits;
  return {shift_left(shift_left(in.get_word(2), bits) | saturate_source(in, 0), bits) | saturate_source(in, 1)};
};

inline Slot get_masked_predicate(const IntegerAttributes& attributes, unsigned number) {
  return (attributes.has_uniform_predicates ? kFirstUniformPredicate : kFirstPredicate) + number;
}

inline constexpr auto kPredicatesToRegister = []<class Word>(const LaneInputs<Word>& in) -> Results<Word> {
  const IntegerAttributes& attributes = get_attributes(in);
  Word word = in.get_word(0);
  for (const unsigned number : LaneMask{attributes.predicate_mask})
    word = select_bits(Word(1U << (number + attributes.shift)),
                       in.get_slot_condition(get_masked_predicate(attributes, number)), word);
  return {word};
};

// The value that a kRegisterToPredicates gives to the predicate with that `number`.
template <class Word>
Word extract_predicate(const LaneInputs<Word>& in, unsigned number) {
  return is_negative(shift_left(in.get_word(0), Word(31 - number - get_attributes(in).shift)));
}

}  // namespace cudarr::sass::integer
