// The attributes of the operations of Family::kInteger.
#pragma once

#include <array>
#include <cstdint>

namespace cudarr::sass {

// In the comments a, b and c are Operation::sources, and p, q and r are Operation::predicate_sources.
enum class IntegerKind : uint8_t {
  kMove,                  // a
  kBroadcast,             // a of the first active lane, to a uniform register. Predicate: p, or the lane's a differs.
  kSelect,                // p ? a : b
  kAdd,                   // a + b + c + p + q. The predicate results say whether the carry is at least 1, and 2.
  kPackedAdd,             // a + b in each element.
  kMultiplyAdd,           // a * b + c + p
  kMultiplyWide,          // The same with 64 bits in the product, c and the result, and a carry.
  kMultiplyHigh,          // The upper word of that.
  kShiftAdd,              // (a << shift) + b + p, or with `is_high` the upper word of c:a shifted. It has a carry.
  kShift,                 // One word of c:a, shifted by b.
  kLogic,                 // tables[0] of a, b and c. The predicate result combines `result != 0` with p.
  kPredicateLogic,        // `tables` of p, q and r. A register instead of one of them stands for its sign.
  kCompare,               // a and b, combined with p. With `is_extended`, q is the result for the lower words.
  kMinMax,                // p ? min : max, of a, b and, if it is present, c.
  kAddMinMax,             // p ? min : max, of a + b and c.
  kAbsolute,              // |a|
  kAbsoluteDifference,    // |a - b| in each element; with `accumulates`, their sum plus c.
  kDotProduct,            // c plus the products of the elements of a with the bytes of b.
  kPermute,               // The bytes of c:a that the nibbles of b select.
  kExtend,                // The lowest b bits of a, extended to a word.
  kBitMask,               // b one bits from bit a.
  kFindLeadingOne,        // The position of the highest bit of a that is not a sign bit.
  kPopulationCount,       // Of a.
  kBitReverse,            // Of a.
  kSaturate,              // a, clamped to an element and extended to a word.
  kSaturatePack,          // From the lowest element up: b and a, each clamped, then the lower part of c.
  kPredicatesToRegister,  // a, with the predicates of `predicate_mask` in the byte at `shift`.
  kRegisterToPredicates,  // The predicates of `predicate_mask`, from the byte of a at `shift`.
};

// A set of outcomes: 1 is less, 2 is equal and 4 is greater.
enum class IntegerComparison : uint8_t {
  kNever,
  kLess,
  kEqual,
  kLessOrEqual,
  kGreater,
  kNotEqual,
  kGreaterOrEqual,
  kAlways,
};

// The truth table of the function, for the inputs `a` and `b` of apply_truth_table.
enum class PredicateCombiner : uint8_t { kAnd = 0xc0, kOr = 0xfc, kXor = 0x3c };

enum class PermuteMode : uint8_t {
  kIndex,
  kForwardExtract,
  kBackwardExtract,
  kReplicate8,
  kClampLeft,
  kClampRight,
  kReplicate16,
};

struct IntegerAttributes {
  IntegerKind kind = IntegerKind::kMove;
  uint8_t element_bits = 32;  // 64 for a register pair, and under 32 for packed elements.
  bool is_signed = false;
  bool is_second_signed = false;  // The bytes of b in a kDotProduct.
  bool is_extended = false;       // .X and .EX: it continues an operation on lower words.
  bool is_high = false;           // .HI
  bool is_left = false;           // The direction of a kShift.
  bool wraps = false;             // .W: a bit count is taken modulo the size, not clamped to it.
  bool extends_sign = false;      // .SX32: the c of a kShiftAdd is the sign of a.
  bool saturates = false;
  bool clamps_negative = false;  // .RELU
  bool accumulates = false;
  bool counts_from_top = false;  // .SH: a kFindLeadingOne gives the left shift that normalizes a.
  uint8_t shift = 0;
  uint8_t predicate_mask = 0;
  bool has_uniform_predicates = false;  // `predicate_mask` names UP0 to UP6.
  std::array<uint8_t, 2> tables{};
  IntegerComparison comparison = IntegerComparison::kNever;
  PredicateCombiner combiner = PredicateCombiner::kAnd;
  PermuteMode permute_mode = PermuteMode::kIndex;
};

}  // namespace cudarr::sass
