// The attributes of each operation of Family::kFloat.
#pragma once

#include <array>
#include <cstdint>

#include "sass/semantics/float_arithmetic.h"
#include "sass/semantics/special_functions.h"

namespace cudarr::sass {

// a, b and c are Operation::sources 0, 1 and 2, and p is predicate_sources[0].
enum class FloatOperation : uint8_t {
  kAdd,              // a + b
  kMultiply,         // a * b * 2^scale
  kMultiplyAdd,      // a * b + c
  kSwizzledAdd,      // a + b, with signs that depend on the lane's index in its quad.
  kSelect,           // p ? a : b
  kExtremum,         // p ? min : max, of a, b and (if present) c.
  kSetValue,         // A comparison of a and b, combined with p, as a number.
  kSetPredicates,    // The same as two predicates: one for each element, or else the comparison and its negation.
  kTestExtremum,     // Two predicates: whether a is the extremum of a and b, combined with p; whether both are NaN.
  kCheckDivision,    // Whether a / b needs the division's slow path.
  kRoundToIntegral,  // Of a.
  kConvert,          // Of a, between floating-point formats.
  kToInteger,        // Of a.
  kFromInteger,      // Of a.
  kSpecialFunction,  // Of a.
};

// Each value is a truth table, indexed by 2 * comparison + p.
enum class FloatCombine : uint8_t { kAnd = 0b1000, kOr = 0b1110, kXor = 0b0110 };

struct FloatAttributes {
  FloatOperation kind = FloatOperation::kAdd;
  std::array<FloatFormat, 3> source_formats;  // Unused for an integer source.
  FloatFormat result_format;                  // Unused for an integer result.
  IntegerFormat integer_format;               // Of kToInteger's result and kFromInteger's source.
  FloatMode mode;

  // A packed operation computes two elements. Element 0 is in the low bits of the result.
  uint8_t element_count = 1;
  // The bit offset in each source of each element's operand. This applies Source::selector.
  std::array<std::array<uint8_t, 2>, 3> element_offsets{};
  bool packs_two_sources = false;  // A conversion of b to element 0 and of a to element 1.
  bool merges = false;             // A conversion whose last source fills the bits above its elements.

  int8_t scale = 0;
  bool zeroes_out_of_bounds = false;  // .OOB: the result is +0 if a factor is the NaN with which TMA pads a tensor.
  uint8_t relations = 0;              // A comparison is true for this set of kFloatLess and its like.
  FloatCombine combine = FloatCombine::kAnd;
  bool true_is_one = false;    // .BF: true is 1.0, not all bits set.
  bool ands_elements = false;  // .H_AND: the comparison is that of both elements.
  bool propagates_nan = false;
  bool xors_signs = false;   // .XORSIGN: the sign is that of a * b, without their negations and absolute values.
  bool nan_to_zero = false;  // .NTZ
  uint8_t quad_signs = 0;    // Two bits for each lane of a quad: a + b, a - b, b - a or 0 + b.
  SpecialFunction function = SpecialFunction::kReciprocal;

  // Returns the distance in bits between the elements of the result.
  unsigned get_result_stride() const {
    return kind == FloatOperation::kToInteger ? integer_format.bit_count : result_format.storage_bit_count();
  }
  unsigned get_merged_source() const { return packs_two_sources ? 2 : 1; }
};

}  // namespace cudarr::sass
