// MUFU, the GPU's special function unit, bit for bit.
//
// The unit reduces its operand to a position in a table of segments, evaluates that segment's quadratic polynomial in
// fixed point, and truncates the sum (Oberman and Siu, "A High-Performance Area-Efficient Multifunction Interpolator",
// 2005). tests/gpu/special_functions.py derives the tables from a GPU, then compiles this file as device code and
// compares it with the hardware on every operand. So the file is C++20, and takes the tables as a parameter.
//
// No function branches on its operand, so that a loop over one vectorizes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "sass/semantics/float_arithmetic.h"

namespace cudarr::sass {

enum class SpecialFunction : uint8_t {
  kReciprocal,
  kReciprocalSquareRoot,
  kSquareRoot,
  kExp2,
  kLog2,
  kSine,  // The operand is in turns, not radians.
  kCosine,
  kTanh,
  kReciprocalHighWord,  // The operand and the result are the upper words of doubles.
  kReciprocalSquareRootHighWord,
};

inline constexpr unsigned kSpecialFunctionCount = 10;

template <unsigned kSegmentCount>
struct InterpolationTable {
  int32_t bias;                             // The low 11 bits of every constant term.
  int32_t coefficients[3 * kSegmentCount];  // For each segment: the constant over 2^11, the linear and the quadratic.
};

struct SpecialFunctionTables {
  InterpolationTable<128> reciprocal;              // Of [1, 2), times 2^40.
  InterpolationTable<128> reciprocal_square_root;  // Of [1, 2) and then [2, 4), times 2^40.
  InterpolationTable<128> square_root;             // The same.
  InterpolationTable<64> exp2;                     // Of [0, 1), times 2^38.
  InterpolationTable<64> log2;                     // Of [1, 2), times 2^38.
  InterpolationTable<64> sine;                     // Of the first quadrant, times 2^37.
  InterpolationTable<51> tanh;                     // Of [2^-8, 8), with the segments and the scale of each binade:
  struct {
    int32_t first_segment, segment_bits, scale;
  } tanh_binades[11];
};

namespace special {

inline constexpr FloatFormat kHighWord{11, 20};
inline constexpr uint32_t kSign = 0x8000'0000, kNan = 0x7fff'ffff, kInfinity = 0x7f80'0000, kOne = 0x3f80'0000;
inline constexpr uint32_t kLeadingBit = 1 << 23, kFraction = kLeadingBit - 1;
inline constexpr int kBias = kF32.bias(), kDoubleBias = kF64.bias();

template <unsigned... kBits>
constexpr uint32_t add_partial_squares(uint32_t offset, std::integer_sequence<unsigned, kBits...>) {
  return ((make_mask((offset & 1U << kBits) != 0) & offset >> (18 - kBits)) + ...);
}

// Returns about `offset`^2 / 2^19, for 17 bits. The hardware's squarer drops the low bits of each partial product.
constexpr int32_t compute_truncated_square(uint32_t offset) {
  return static_cast<int32_t>(add_partial_squares(offset, std::make_integer_sequence<unsigned, 17>()) >> 1);
}

// The low 17 bits of `position` are the offset in a segment, and the others are the segment's index.
template <unsigned kSegmentCount>
constexpr int64_t interpolate(const InterpolationTable<kSegmentCount>& table, uint32_t position) {
  const auto first = static_cast<int32_t>(position >> 17) * 3;
  const auto offset = static_cast<int32_t>(position & 0x1ffff);
  return (int64_t{table.coefficients[first]} << 11) + table.bias + int64_t{table.coefficients[first + 1]} * offset +
         int64_t{table.coefficients[first + 2]} * compute_truncated_square(offset);
}

// Returns `value` / 2^`scale`, truncated to a float. `value` is in [0, 2^52), so the subtraction is exact.
constexpr uint32_t truncate_fixed_point(int64_t value, int scale) {
  const double exact = std::bit_cast<double>(value | std::bit_cast<int64_t>(0x1p52)) - 0x1p52;
  const auto bits = static_cast<uint32_t>(std::bit_cast<uint64_t>(exact) >> 29);
  return (bits - (kDoubleBias - kBias + scale) * kLeadingBit) & make_mask(value != 0);
}

// Returns the low 32 bits of the float's magnitude times 2^(23 + `scale`), truncated.
constexpr uint32_t convert_to_fixed_point(uint32_t bits, int scale) {
  const int shift = static_cast<int>(bits >> 23 & 0xff) - kBias + scale;
  return ((bits & kFraction) | kLeadingBit) << std::clamp(shift, 0, 31) >> std::clamp(-shift, 0, 31) &
         make_mask(shift < 31);
}

// The results for the operands that the tables do not cover. A zero, which includes the denormals, keeps its sign.
struct BoundaryResults {
  uint32_t of_zero, of_infinity;
  bool is_negative_invalid;
};

constexpr uint32_t apply_boundary_results(FloatFormat format, uint32_t bits, uint32_t result, BoundaryResults results) {
  const auto infinity = static_cast<uint32_t>(format.exponent_mask());
  result = blend_bits(make_mask((bits & ~kSign) == infinity), results.of_infinity, result) | (bits & kSign);
  result = blend_bits(make_mask(is_nan(format, bits) | (results.is_negative_invalid & (bits >= kSign))), kNan, result);
  return blend_bits(make_mask((bits & infinity) == 0), results.of_zero | (bits & kSign), result);
}

constexpr uint32_t compute_reciprocal(const SpecialFunctionTables& tables, FloatFormat format, uint32_t bits) {
  const auto infinity = static_cast<uint32_t>(format.exponent_mask());
  const int64_t sum = interpolate(tables.reciprocal, bits << (24 - format.fraction_bits) & 0xff'ffff);
  const auto significand = static_cast<uint32_t>(sum >> (39 - format.fraction_bits));
  const auto result =
      static_cast<int32_t>(((2 * format.bias() - 2) << format.fraction_bits) - (bits & infinity) + significand);
  const uint32_t is_normal = make_mask(result >= static_cast<int32_t>(format.min_normal()));
  return apply_boundary_results(format, bits, result & is_normal, {infinity, 0, false});
}

// An operand as a number in [1, 4) times 4^`exponent`.
struct RootOperand {
  uint32_t position;
  int32_t exponent;
};

constexpr RootOperand reduce_root_operand(FloatFormat format, uint32_t bits) {
  const uint32_t unbiased = bits - static_cast<uint32_t>(format.one());
  return {unbiased << (23 - format.fraction_bits) & 0xff'ffff,
          static_cast<int32_t>(unbiased) >> (format.fraction_bits + 1)};
}

constexpr uint32_t compute_reciprocal_square_root(const SpecialFunctionTables& tables, FloatFormat format,
                                                  uint32_t bits) {
  const RootOperand operand = reduce_root_operand(format, bits);
  const int64_t sum = interpolate(tables.reciprocal_square_root, operand.position);
  // The table gives a little less than 1 for 1, which the hardware treats separately.
  const uint32_t significand = blend_bits(make_mask(operand.position == 0), 2U << format.fraction_bits,
                                          static_cast<uint32_t>(sum >> (39 - format.fraction_bits)));
  const uint32_t result = ((format.bias() - 2 - operand.exponent) << format.fraction_bits) + significand;
  return apply_boundary_results(format, bits, result, {static_cast<uint32_t>(format.exponent_mask()), 0, true});
}

constexpr uint32_t compute_square_root(const SpecialFunctionTables& tables, uint32_t bits) {
  const RootOperand operand = reduce_root_operand(kF32, bits);
  const auto significand = static_cast<uint32_t>(interpolate(tables.square_root, operand.position) >> 17);
  const uint32_t result = (kBias - 1 + operand.exponent) * kLeadingBit + significand;
  return apply_boundary_results(kF32, bits, result, {0, kInfinity, true});
}

constexpr uint32_t compute_exp2(const SpecialFunctionTables& tables, uint32_t bits) {
  const uint32_t negative = make_mask(bits >= kSign);
  const uint32_t magnitude = convert_to_fixed_point(std::min(bits & ~kSign, std::bit_cast<uint32_t>(128.0F)), 0);
  // Negation is the one's complement, except of an integer.
  const uint32_t operand = (magnitude ^ negative) - (negative & make_mask((magnitude & kFraction) == 0));
  const auto significand = static_cast<uint32_t>(interpolate(tables.exp2, operand & kFraction) >> 15);
  const uint32_t result = kOne - kLeadingBit + (operand & ~kFraction) + significand;
  const uint32_t is_normal = make_mask(static_cast<int32_t>(result) >= static_cast<int32_t>(kLeadingBit));
  return blend_bits(make_mask(is_nan(kF32, bits)), kNan, result & is_normal);
}

constexpr uint32_t compute_log2(const SpecialFunctionTables& tables, uint32_t bits) {
  const int32_t exponent = static_cast<int32_t>(bits >> 23 & 0xff) - kBias;
  const int64_t sum = (interpolate(tables.log2, bits & kFraction) >> 2) + (int64_t{exponent} << 36);
  // The magnitude of a negative sum is its one's complement.
  const uint32_t result = truncate_fixed_point(sum ^ sum >> 63, 36) | (static_cast<uint32_t>(sum >> 32) & kSign);
  return apply_boundary_results(kF32, bits, result & make_mask(bits != kOne), {kSign | kInfinity, kInfinity, true});
}

constexpr uint32_t compute_sine(const SpecialFunctionTables& tables, uint32_t bits, bool is_cosine) {
  const uint32_t quadrants = convert_to_fixed_point(bits, 2) + (is_cosine ? kLeadingBit : 0);
  const uint32_t position = (quadrants ^ make_mask((quadrants & kLeadingBit) != 0)) & kFraction;
  const uint32_t sign = (quadrants << 7 ^ (is_cosine ? 0 : bits)) & kSign;
  const uint32_t result = truncate_fixed_point(interpolate(tables.sine, position), 37) | sign;
  return blend_bits(make_mask((bits & kInfinity) == kInfinity), kNan, result);
}

constexpr uint32_t compute_tanh(const SpecialFunctionTables& tables, uint32_t bits) {
  const int32_t index = static_cast<int32_t>(bits >> 23 & 0xff) - (kBias - 8);
  const auto& binade = tables.tanh_binades[std::clamp(index, 0, 10)];
  const uint32_t position = (binade.first_segment << 17) + ((bits & kFraction) >> (6 - binade.segment_bits));
  uint32_t result = truncate_fixed_point(interpolate(tables.tanh, position), binade.scale);
  result = blend_bits(make_mask(index > 10), kOne, result) | (bits & kSign);
  return blend_bits(make_mask(is_nan(kF32, bits)), kNan, blend_bits(make_mask(index < 0), bits, result));
}

}  // namespace special

template <SpecialFunction kFunction>
constexpr uint32_t compute_special_function(const SpecialFunctionTables& tables, uint32_t bits) {
  using enum SpecialFunction;
  using namespace special;
  constexpr FloatFormat kFormat = kFunction >= kReciprocalHighWord ? kHighWord : kF32;
  if constexpr (kFunction == kReciprocal || kFunction == kReciprocalHighWord)
    return compute_reciprocal(tables, kFormat, bits);
  if constexpr (kFunction == kReciprocalSquareRoot || kFunction == kReciprocalSquareRootHighWord)
    return compute_reciprocal_square_root(tables, kFormat, bits);
  if constexpr (kFunction == kSquareRoot) return compute_square_root(tables, bits);
  if constexpr (kFunction == kExp2) return compute_exp2(tables, bits);
  if constexpr (kFunction == kLog2) return compute_log2(tables, bits);
  if constexpr (kFunction == kSine || kFunction == kCosine) return compute_sine(tables, bits, kFunction == kCosine);
  if constexpr (kFunction == kTanh) return compute_tanh(tables, bits);
}

}  // namespace cudarr::sass
