#include "sass/semantics/float_arithmetic.h"

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <utility>

namespace cudarr::sass {
namespace {

using WideSignificand = unsigned __int128;

// An exact product, or a sum whose lowest bit is sticky.
struct WideFloat {
  FloatClass kind = FloatClass::kFinite;
  bool negative = false;
  int exponent = 0;
  WideSignificand significand = 0;
};

int get_wide_bit_width(WideSignificand value) {
  const auto high = static_cast<uint64_t>(value >> 64);
  return static_cast<int>(high != 0 ? 64 + std::bit_width(high) : std::bit_width(static_cast<uint64_t>(value)));
}

// Gives `value` the exponent `exponent`. If set bits are shifted out, sets the lowest bit.
void align_wide(WideFloat& value, int exponent) {
  const int shift = std::min(exponent - value.exponent, 127);
  const WideSignificand original = value.significand;
  value.exponent = exponent;
  value.significand = shift <= 0 ? original << -shift : (original >> shift) | (original << (128 - shift) != 0 ? 1 : 0);
}

UnpackedFloat unpack_operand(FloatFormat format, uint64_t bits, FloatMode mode) {
  return unpack_float(format, mode.flush_denormals ? flush_denormal(format, bits) : bits);
}

WideFloat widen_operand(FloatFormat format, uint64_t bits, FloatMode mode) {
  const UnpackedFloat value = unpack_operand(format, bits, mode);
  return {value.kind, value.negative, value.exponent, value.significand};
}

WideFloat multiply_exactly(FloatFormat format, uint64_t a_bits, uint64_t b_bits, FloatMode mode) {
  const UnpackedFloat a = unpack_operand(format, a_bits, mode);
  const UnpackedFloat b = unpack_operand(format, b_bits, mode);
  const bool has_zero = a.is_zero() || b.is_zero();
  if (has_zero && mode.zero_product) return {};
  FloatClass kind = std::max(a.kind, b.kind);
  if (kind == FloatClass::kInfinite && has_zero) kind = FloatClass::kNan;
  return {kind, a.negative != b.negative, a.exponent + b.exponent, WideSignificand{a.significand} * b.significand};
}

WideFloat add_wide(WideFloat a, WideFloat b, Rounding rounding) {
  if (a.kind != FloatClass::kFinite || b.kind != FloatClass::kFinite) {
    if (a.kind == b.kind && a.negative != b.negative) return {FloatClass::kNan};
    return a.kind > b.kind ? a : b;
  }
  if ((a.significand == 0) != (b.significand == 0)) return a.significand == 0 ? b : a;
  if (a.significand != 0) {
    // The larger operand gets 126 bits. The smaller loses bits only if at most one leading bit can cancel.
    const int exponent =
        std::max(a.exponent + get_wide_bit_width(a.significand), b.exponent + get_wide_bit_width(b.significand)) - 126;
    align_wide(a, exponent);
    align_wide(b, exponent);
  }
  if (a.significand < b.significand) std::swap(a, b);
  if (a.negative == b.negative) {
    a.significand += b.significand;
  } else {
    a.significand -= b.significand;
    if (a.significand == 0) a.negative = rounding == Rounding::kDown;
  }
  return a;
}

// Keeps the sign and the leading bits of the payload, and sets the quiet bit.
uint64_t pack_quiet_nan(FloatFormat format, const UnpackedFloat& nan) {
  return (nan.negative ? format.sign_mask() : 0) | format.exponent_mask() | format.min_normal() >> 1 |
         nan.significand >> (64 - format.fraction_bits);
}

// Double precision propagates the first NaN among `operands`. The other formats have only the canonical NaN.
uint64_t pack_result(FloatFormat format, WideFloat value, FloatMode mode, std::initializer_list<uint64_t> operands) {
  if (value.kind == FloatClass::kNan && format == kF64) {
    for (const uint64_t operand : operands)
      if (is_nan(kF64, operand)) return pack_quiet_nan(kF64, unpack_float(kF64, operand));
    return pack_quiet_nan(kF64, {FloatClass::kNan, true});
  }
  align_wide(value, value.exponent + std::max(get_wide_bit_width(value.significand) - 64, 0));
  return pack_float(format, {value.kind, value.negative, value.exponent, static_cast<uint64_t>(value.significand)},
                    mode);
}

// Leaves a finite `value` with an exponent that is not negative.
UnpackedFloat discard_fraction(UnpackedFloat value, Rounding rounding) {
  if (value.kind != FloatClass::kFinite || value.exponent >= 0) return value;
  return {value.kind, value.negative, 0, shift_right_rounded(value, -value.exponent, rounding)};
}

// Ignores the sign, and rounds up or toward zero. `from` has 8 exponent bits.
uint64_t convert_to_power_of_two(FloatFormat from, uint64_t bits, FloatMode mode) {
  const uint64_t magnitude = bits & from.magnitude_mask();
  if (is_nan(from, magnitude)) return 0xff;
  // The smallest result, 2^-127, is half of the smallest normal operand.
  const bool rounds_up = mode.rounding == Rounding::kUp && magnitude > from.min_normal() / 2;
  const uint64_t field = (magnitude + (rounds_up ? from.fraction_mask() : 0)) >> from.fraction_bits;
  return std::min<uint64_t>(field, mode.saturate_finite ? 0xfe : 0xff);
}

UnpackedFloat unpack_power_of_two(uint8_t field) {
  return {field == 0xff ? FloatClass::kNan : FloatClass::kFinite, false, field - kUE8M0.bias(), 1};
}

uint64_t get_integer_mask(IntegerFormat format) { return ~uint64_t{0} >> (64 - format.bit_count); }

}  // namespace

uint64_t add_floats(FloatFormat format, uint64_t a, uint64_t b, FloatMode mode) {
  const WideFloat sum = add_wide(widen_operand(format, a, mode), widen_operand(format, b, mode), mode.rounding);
  return pack_result(format, sum, mode, {b, a});
}

uint64_t multiply_floats(FloatFormat format, uint64_t a, uint64_t b, FloatMode mode, int scale) {
  WideFloat product = multiply_exactly(format, a, b, mode);
  product.exponent += scale;
  return pack_result(format, product, mode, {b, a});
}

uint64_t multiply_add_floats(FloatFormat format, uint64_t a, uint64_t b, uint64_t c, FloatMode mode) {
  const WideFloat sum = add_wide(multiply_exactly(format, a, b, mode), widen_operand(format, c, mode), mode.rounding);
  return pack_result(format, sum, mode, {b, c, a});
}

uint64_t convert_float(FloatFormat to, FloatFormat from, uint64_t bits, FloatMode mode) {
  if (to == kUE8M0) return convert_to_power_of_two(from, bits, mode);
  if (from == kUE8M0) return pack_float(to, unpack_power_of_two(static_cast<uint8_t>(bits)), mode);
  const UnpackedFloat value = unpack_operand(from, bits, mode);
  if (value.kind == FloatClass::kNan && (to == kF64 || from == kF64)) return pack_quiet_nan(to, value);
  if (to != kF16 || !mode.flush_denormals) return pack_float(to, value, mode);
  // Unlike arithmetic, a conversion to half rounds to a denormal first and flushes afterwards.
  mode.flush_denormals = false;
  const uint64_t result = pack_float(to, value, mode);
  return (result & to.magnitude_mask()) < to.min_normal() ? result & to.sign_mask() : result;
}

uint64_t round_to_integral(FloatFormat format, uint64_t bits, FloatMode mode) {
  const UnpackedFloat value = unpack_operand(format, bits, mode);
  if (value.kind == FloatClass::kNan && format == kF64) return pack_quiet_nan(format, value);
  return pack_float(format, discard_fraction(value, mode.rounding));
}

uint64_t convert_integer_to_float(FloatFormat to, IntegerFormat from, uint64_t integer, Rounding rounding) {
  const bool negative = from.is_signed && (integer >> (from.bit_count - 1) & 1) != 0;
  const uint64_t magnitude = (negative ? -integer : integer) & get_integer_mask(from);
  return pack_float(to, {FloatClass::kFinite, negative, 0, magnitude}, {rounding});
}

uint64_t convert_float_to_integer(IntegerFormat to, FloatFormat from, uint64_t bits, FloatMode mode, bool nan_to_zero) {
  const UnpackedFloat value = discard_fraction(unpack_operand(from, bits, mode), mode.rounding);
  const uint64_t highest_bit = uint64_t{1} << (to.bit_count - 1);
  if (value.kind == FloatClass::kNan) return nan_to_zero ? 0 : highest_bit;
  if (value.negative && (!to.is_signed || mode.relu)) return 0;
  const uint64_t limit = to.is_signed ? highest_bit - (value.negative ? 0 : 1) : get_integer_mask(to);
  const bool overflows = value.kind == FloatClass::kInfinite || value.exponent > std::countl_zero(value.significand);
  const uint64_t magnitude = overflows ? limit : std::min(value.significand << value.exponent, limit);
  return value.negative ? -magnitude : magnitude;
}

}  // namespace cudarr::sass
