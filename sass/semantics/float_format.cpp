#include "sass/semantics/float_format.h"

#include <algorithm>
#include <bit>

namespace cudarr::sass {
namespace {

bool rounds_away_from_zero(Rounding rounding, bool negative) {
  return rounding == (negative ? Rounding::kDown : Rounding::kUp);
}

// Returns the encoding without its sign. It is above `format.max_finite()` if the result is infinite.
uint64_t round_magnitude(FloatFormat format, const UnpackedFloat& value, FloatMode mode) {
  if (value.kind == FloatClass::kInfinite) return format.max_finite() + 1;
  if (value.significand == 0) return 0;
  const int field = value.exponent + static_cast<int>(std::bit_width(value.significand)) - 1 + format.bias();
  // Flushing rounds to full precision first, as if the exponent had no lower limit.
  const int result_field = std::max(field, mode.flush_denormals ? 0 : 1);
  if (mode.flush_denormals && field < 0) return 0;
  const int shift = result_field - format.bias() - format.fraction_bits - value.exponent;
  const uint64_t significand =
      shift > 0 ? shift_right_rounded(value, shift, mode.rounding) : value.significand << -shift;
  // The leading bit of `significand`, and a carry out of it, add to the exponent field.
  const auto limited_field = static_cast<uint64_t>(std::min(result_field, 1 << format.exponent_bits));
  const uint64_t magnitude = (limited_field << format.fraction_bits) + significand - format.min_normal();
  if (mode.flush_denormals && magnitude < format.min_normal()) return 0;
  if (magnitude <= format.max_finite()) return magnitude;
  const bool infinite = mode.rounding == Rounding::kNearestEven || rounds_away_from_zero(mode.rounding, value.negative);
  return format.max_finite() + (infinite ? 1 : 0);
}

}  // namespace

uint64_t shift_right_rounded(const UnpackedFloat& value, int shift, Rounding rounding) {
  constexpr uint64_t kHalf = uint64_t{1} << 63;
  const uint64_t quotient = shift < 64 ? value.significand >> shift : 0;
  const uint64_t remainder = shift <= 64 ? value.significand << (64 - shift) : std::min<uint64_t>(value.significand, 1);
  const bool increment = rounding == Rounding::kNearestEven
                             ? remainder > kHalf - (quotient & 1)
                             : remainder != 0 && rounds_away_from_zero(rounding, value.negative);
  return quotient + (increment ? 1 : 0);
}

uint64_t pack_float(FloatFormat format, const UnpackedFloat& value, FloatMode mode) {
  if (value.kind == FloatClass::kNan) return mode.saturate ? 0 : format.magnitude_mask();
  if (value.negative && (mode.saturate || mode.relu)) return 0;
  uint64_t magnitude = round_magnitude(format, value, mode);
  if (mode.saturate) magnitude = std::min(magnitude, format.one());
  if (mode.saturate_finite || format.non_finite == NonFinite::kNone)
    magnitude = std::min(magnitude, format.max_finite());
  return value.negative ? magnitude | format.sign_mask() : magnitude;
}

}  // namespace cudarr::sass
