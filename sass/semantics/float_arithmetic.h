// The GPU's floating-point arithmetic on one value, in any format and mode. Operands and results are encodings; bits
// of an operand above its format's are ignored. These functions are the definition, in integer arithmetic.
#pragma once

#include <cstdint>

#include "sass/semantics/float_format.h"

namespace cudarr::sass {

uint64_t add_floats(FloatFormat format, uint64_t a, uint64_t b, FloatMode mode = {});

// Returns a * b * 2^`scale`, rounded once.
uint64_t multiply_floats(FloatFormat format, uint64_t a, uint64_t b, FloatMode mode = {}, int scale = 0);

// Returns a * b + c, rounded once.
uint64_t multiply_add_floats(FloatFormat format, uint64_t a, uint64_t b, uint64_t c, FloatMode mode = {});

uint64_t convert_float(FloatFormat to, FloatFormat from, uint64_t bits, FloatMode mode = {});

// Rounds to an integral value of the same format.
uint64_t round_to_integral(FloatFormat format, uint64_t bits, FloatMode mode);

struct IntegerFormat {
  uint8_t bit_count = 32;
  bool is_signed = true;

  constexpr bool operator==(const IntegerFormat&) const = default;
};

// Ignores the bits of `integer` above `from`'s.
uint64_t convert_integer_to_float(FloatFormat to, IntegerFormat from, uint64_t integer, Rounding rounding);

// Saturates, and extends the result to 64 bits. NaN gives 0 if `nan_to_zero`, and otherwise the highest bit of `to`.
uint64_t convert_float_to_integer(IntegerFormat to, FloatFormat from, uint64_t bits, FloatMode mode, bool nan_to_zero);

// The functions below have no branches, so that a loop over them vectorizes. `Bits` is an unsigned type, and the bits
// of an operand above `format`'s must be zero. The formats are those with NonFinite::kIeee.

// A condition as a mask with all or no bits set. With `?:`, the compiler may move a load or a floating-point operation
// into a branch, and then it does not vectorize the loop.
constexpr uint32_t make_mask(bool condition) { return -static_cast<uint32_t>(condition); }
constexpr uint32_t blend_bits(uint32_t mask, uint32_t set, uint32_t clear) { return (set & mask) | (clear & ~mask); }

template <class Bits>
constexpr bool is_nan(FloatFormat format, Bits bits) {
  return (bits & static_cast<Bits>(format.magnitude_mask())) > static_cast<Bits>(format.exponent_mask());
}

template <class Bits>
constexpr Bits flush_denormal(FloatFormat format, Bits bits) {
  return (bits & static_cast<Bits>(format.exponent_mask())) == 0 ? bits & static_cast<Bits>(format.sign_mask()) : bits;
}

// Returns an unsigned key that orders numbers by value, with -0 just below +0.
template <class Bits>
constexpr Bits get_order_key(FloatFormat format, Bits bits) {
  const auto sign = static_cast<Bits>(format.sign_mask());
  return (bits & sign) != 0 ? bits ^ (sign | (sign - 1)) : bits | sign;
}

// Two floats are in exactly one of these relations. A comparison is the set of those for which it is true.
inline constexpr uint32_t kFloatLess = 1, kFloatEqual = 2, kFloatGreater = 4, kFloatUnordered = 8;

template <class Bits>
constexpr uint32_t get_float_relation(FloatFormat format, Bits a, Bits b) {
  const uint32_t order = get_order_key(format, a) < get_order_key(format, b) ? kFloatLess : kFloatGreater;
  const uint32_t equal = make_mask(a == b) | make_mask(((a | b) & static_cast<Bits>(format.magnitude_mask())) == 0);
  const uint32_t unordered = make_mask(is_nan(format, a)) | make_mask(is_nan(format, b));
  return blend_bits(unordered, kFloatUnordered, blend_bits(equal, kFloatEqual, order));
}

// Returns the minimum or the maximum, where -0 is less than +0. One NaN operand is ignored, unless `propagate_nan`.
template <class Bits>
constexpr Bits select_float_extremum(FloatFormat format, Bits a, Bits b, bool minimum, bool propagate_nan = false) {
  const bool a_is_nan = is_nan(format, a);
  const bool b_is_nan = is_nan(format, b);
  const bool a_is_less = get_order_key(format, a) < get_order_key(format, b);
  const Bits result = b_is_nan | (!a_is_nan & (a_is_less == minimum)) ? a : b;
  const bool is_undefined = (a_is_nan & b_is_nan) | ((a_is_nan | b_is_nan) & propagate_nan);
  return is_undefined ? static_cast<Bits>(format.magnitude_mask()) : result;
}

}  // namespace cudarr::sass
