// The binary floating-point formats of the GPU, and rounding to them. All of it is integer arithmetic, so no result
// depends on the host's floating-point environment.
#pragma once

#include <bit>
#include <cstdint>

namespace cudarr::sass {

enum class Rounding : uint8_t { kNearestEven, kDown, kUp, kTowardZero };

// Which encodings of a format are not finite numbers.
enum class NonFinite : uint8_t {
  kIeee,     // The largest exponent encodes infinity and NaN.
  kNanOnly,  // Only the encoding with all exponent and fraction bits set, which is NaN.
  kNone,
};

struct FloatFormat {
  uint8_t exponent_bits = 8;
  uint8_t fraction_bits = 23;
  NonFinite non_finite = NonFinite::kIeee;

  constexpr bool operator==(const FloatFormat&) const = default;

  constexpr unsigned bit_count() const { return 1U + exponent_bits + fraction_bits; }
  constexpr unsigned storage_bit_count() const { return fraction_bits == 0 ? 8 : std::bit_ceil(bit_count()); }
  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint64_t sign_mask() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  constexpr uint64_t magnitude_mask() const { return sign_mask() - 1; }  // Also the GPU's canonical NaN.
  constexpr uint64_t min_normal() const { return uint64_t{1} << fraction_bits; }
  constexpr uint64_t fraction_mask() const { return min_normal() - 1; }
  constexpr uint64_t exponent_mask() const { return sign_mask() - min_normal(); }  // Also infinity, for kIeee.
  constexpr uint64_t one() const { return static_cast<uint64_t>(bias()) << fraction_bits; }
  constexpr uint64_t max_finite() const {
    if (non_finite == NonFinite::kIeee) return exponent_mask() - 1;
    return non_finite == NonFinite::kNanOnly ? magnitude_mask() - 1 : magnitude_mask();
  }
};

inline constexpr FloatFormat kF64{11, 52};
inline constexpr FloatFormat kF32{8, 23};
inline constexpr FloatFormat kTF32{8, 10};  // A register holds it in its upper 19 bits.
inline constexpr FloatFormat kF16{5, 10};
inline constexpr FloatFormat kBF16{8, 7};
inline constexpr FloatFormat kE5M2{5, 2};
inline constexpr FloatFormat kE4M3{4, 3, NonFinite::kNanOnly};
inline constexpr FloatFormat kE3M2{3, 2, NonFinite::kNone};
inline constexpr FloatFormat kE2M3{2, 3, NonFinite::kNone};
inline constexpr FloatFormat kE2M1{2, 1, NonFinite::kNone};
// An unsigned power of two, without zero. Only convert_float() supports it.
inline constexpr FloatFormat kUE8M0{8, 0, NonFinite::kNanOnly};

enum class FloatClass : uint8_t { kFinite, kInfinite, kNan };

// If finite, the magnitude is `significand` * 2^`exponent`. If NaN, `significand` is the fraction, aligned to bit 63.
struct UnpackedFloat {
  FloatClass kind = FloatClass::kFinite;
  bool negative = false;
  int exponent = 0;
  uint64_t significand = 0;

  constexpr bool is_zero() const { return kind == FloatClass::kFinite && significand == 0; }
};

// Ignores the bits above the format's. The significand of a finite result has `format.fraction_bits` bits after its
// binary point and is not normalized, so the unbiased exponent is `exponent + format.fraction_bits`.
constexpr UnpackedFloat unpack_float(FloatFormat format, uint64_t bits) {
  const bool negative = (bits & format.sign_mask()) != 0;
  const uint64_t magnitude = bits & format.magnitude_mask();
  const uint64_t fraction = bits & format.fraction_mask();
  if (magnitude > format.max_finite()) {
    return {fraction == 0 ? FloatClass::kInfinite : FloatClass::kNan, negative, 0,
            fraction << (64 - format.fraction_bits)};
  }
  const int field = static_cast<int>(magnitude >> format.fraction_bits);
  return {FloatClass::kFinite, negative, (field == 0 ? 1 : field) - format.bias() - format.fraction_bits,
          field == 0 ? fraction : fraction | format.min_normal()};
}

// The modifiers of an operation that rounds.
struct FloatMode {
  Rounding rounding = Rounding::kNearestEven;
  bool flush_denormals = false;  // .FTZ: a denormal operand or result becomes the zero of its sign.
  bool zero_product = false;     // .FMZ, with `flush_denormals`: zero times anything, even NaN, is +0.
  bool saturate = false;         // .SAT: clamps the result to [+0, 1]; NaN becomes +0.
  bool saturate_finite = false;  // .SATFINITE: an infinite result becomes the largest finite number of its sign.
  bool relu = false;             // .RELU: a negative result becomes +0.

  constexpr bool operator==(const FloatMode&) const = default;
};

// Returns `value`'s magnitude divided by 2^`shift`, rounded to an integer. `shift` is positive.
uint64_t shift_right_rounded(const UnpackedFloat& value, int shift, Rounding rounding);

// Rounds `value` to `format`. A NaN becomes the canonical NaN. A significand that stands for a longer one must have
// two bits more than `format`'s, and its lowest bit set if any later bit was.
uint64_t pack_float(FloatFormat format, const UnpackedFloat& value, FloatMode mode = {});

}  // namespace cudarr::sass
