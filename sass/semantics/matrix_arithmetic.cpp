#include "sass/semantics/matrix_arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "sass/semantics/evaluator.h"
#include "sass/semantics/float_arithmetic.h"

namespace cudarr::sass {
namespace {

constexpr unsigned kMaxFusedWords = 16, kMaxFusedElements = 64;

template <class Value>
using TileValues = std::array<std::array<Value, kTileRows>, kTileColumns>;

// Where a floating-point element lies in a word. The value occupies the upper bits of its `stride` bits.
struct ElementLayout {
  FloatFormat format;
  unsigned stride;

  explicit ElementLayout(ElementType type) : stride(get_element_bits(type)) {
    constexpr std::array kFormats = {kF16, kBF16, kTF32, kF32, kE4M3, kE5M2};
    format = kFormats[static_cast<size_t>(type)];
  }

  unsigned get_count() const { return 32 / stride; }
  unsigned get_shift(unsigned index) const { return (index + 1) * stride - format.bit_count(); }
};

// Returns the mask that truncates an F32 result to the precision of the sum.
uint32_t get_result_mask(const MatrixArithmetic& arithmetic) {
  return ~0U << std::max(kF32.fraction_bits - arithmetic.alignment_bits, 0);
}

uint32_t round_product_sum(const MatrixArithmetic& arithmetic, int64_t sum, int exponent) {
  const UnpackedFloat value = {
      .negative = sum < 0, .exponent = exponent, .significand = static_cast<uint64_t>(std::abs(sum))};
  if (arithmetic.accumulator_type == ElementType::kF16) {
    const uint64_t result = pack_float(kF16, value);
    return result == kF16.sign_mask() ? 0 : result;
  }
  // Unlike IEEE 754's truncation, this one overflows to infinity.
  const bool overflows = sum != 0 && exponent + static_cast<int>(std::bit_width(value.significand)) > kF32.bias() + 1;
  const uint64_t result =
      pack_float(kF32, value, {.rounding = overflows ? Rounding::kNearestEven : Rounding::kTowardZero}) &
      get_result_mask(arithmetic);
  return result == kF32.sign_mask() ? 0 : result;
}

// ---- The same sums for a whole tile, in the host's F32 arithmetic, which is exact for them within a range of
// exponents. The few results outside that range come from add_float_products.

constexpr int kMaxVectorExponent = 55;   // Of an element. The product of two larger ones may overflow.
constexpr int kMinVectorExponent = -75;  // Of a sum. From it up, a product that underflows is truncated to 0 anyway.
constexpr int kZeroExponent = -1000, kOutOfRangeExponent = 4000;

// Elements as host floats. One that is out of range, infinite or NaN has the value 0. The exponent of a zero is near
// kZeroExponent, and that of an element out of range near kOutOfRangeExponent.
template <unsigned kCount>
struct UnpackedElements {
  alignas(64) std::array<float, kCount> values;
  alignas(64) std::array<int, kCount> exponents;
};

// Unpacks element `index` of kTileRows words.
[[gnu::always_inline]] inline void unpack_elements(const ElementLayout& layout, unsigned index,
                                                   const uint32_t* __restrict words, float* __restrict values,
                                                   int* __restrict exponents) {
  const FloatFormat format = layout.format;
  const unsigned shift = 32 - (index + 1) * layout.stride;
  const unsigned exponent_shift = kF32.exponent_bits - format.exponent_bits;
  const unsigned padding = kF32.fraction_bits - format.fraction_bits;
  const auto magnitude_mask = static_cast<uint32_t>(format.magnitude_mask() << padding);
  const int bias = format.bias();
  const auto limit = static_cast<int>(
      std::min(format.max_finite() << padding, (static_cast<uint64_t>(bias + kMaxVectorExponent + 1) << 23) - 1));
  const int rebias = (kF32.bias() - bias) << 23;
  for (unsigned lane = 0; lane < kTileRows; ++lane) {
    const uint32_t word = words[lane] << shift;
    const auto magnitude = static_cast<int>(word >> exponent_shift & magnitude_mask);
    const int field = magnitude >> 23;
    // Masks instead of conditions let the loop vectorize for every instruction set.
    const int is_denormal = (field - 1) >> 31, is_out_of_range = (limit - magnitude) >> 31;
    const int biased = (magnitude + rebias + (is_denormal & 1 << 23)) & ~is_out_of_range;
    const float value = std::bit_cast<float>(biased) - std::bit_cast<float>(is_denormal & (rebias + (1 << 23)));
    values[lane] = std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (word & 0x8000'0000));
    exponents[lane] =
        field - is_denormal - bias + ((magnitude - 1) >> 31 & kZeroExponent) + (is_out_of_range & kOutOfRangeExponent);
  }
}

// The result is indexed by element of a word, then by word, then by row or column.
template <size_t kCount>
[[gnu::always_inline]] inline void unpack_factor(ElementType type, const std::array<uint32_t, kCount>* words,
                                                 unsigned word_count,
                                                 UnpackedElements<kMaxFusedElements * kCount>& result) {
  const ElementLayout layout(type);
  const auto* flat_words = reinterpret_cast<const uint32_t*>(words);
  for (unsigned index = 0, next = 0; index < layout.get_count(); ++index)
    for (unsigned first = 0; first < word_count * kCount; first += kTileRows, next += kTileRows)
      unpack_elements(layout, index, flat_words + first, &result.values[next], &result.exponents[next]);
}

[[gnu::always_inline]] inline float get_power_of_two(int exponent) {
  return std::bit_cast<float>((exponent + kF32.bias()) << 23);
}

// Rounds the F32 `magnitude` to the nearest F16.
[[gnu::always_inline]] inline int round_to_half(int magnitude) {
  constexpr int kMinNormal = (kF32.bias() + 1 - kF16.bias()) << 23;
  // The last bit of 0.5 has the weight of a denormal's.
  const int denormal = std::bit_cast<int>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<int>(0.5F);
  const int normal = (magnitude - kMinNormal + (1 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const int is_denormal = magnitude < kMinNormal ? -1 : 0;
  return (denormal & is_denormal) | ((normal < 0x7c00 ? normal : 0x7c00) & ~is_denormal);
}

// Computes the sums of a tile. It sets `is_invalid`, and returns nonzero, where a result is not the definition's.
[[gnu::always_inline]] inline int add_tile_products(const MatrixArithmetic& arithmetic,
                                                    const UnpackedElements<kMaxFusedElements * kTileRows>& a,
                                                    const UnpackedElements<kMaxFusedElements * kTileColumns>& b,
                                                    const AccumulatorTile::Words& accumulators,
                                                    AccumulatorTile::Words& results, TileValues<int>& is_invalid) {
  constexpr unsigned kTermsWithoutOverflow = 16, kTermsPerStep = 4;
  const unsigned term_count = arithmetic.fused_words * 32 / get_element_bits(arithmetic.a_type);
  const ElementLayout accumulator_layout(arithmetic.accumulator_type);
  const int alignment_bits = arithmetic.alignment_bits;
  const auto result_mask = static_cast<int>(get_result_mask(arithmetic));
  const bool is_half = arithmetic.accumulator_type == ElementType::kF16;
  const int min_exponent = is_half ? -21 : kMinVectorExponent;
  std::array<int, kTileRows> any_invalid{};

  for (unsigned column = 0; column < kTileColumns; ++column) {
    UnpackedElements<kTileRows> c;
    unpack_elements(accumulator_layout, 0, accumulators[column].data(), c.values.data(), c.exponents.data());
    for (size_t k = 0; k < term_count; k += kTermsPerStep) {
      const int* a_exponents = &a.exponents[k * kTileRows];
      const int* b_exponents = &b.exponents[k * kTileColumns + column];
      for (size_t row = 0; row < kTileRows; ++row) {
        int largest = c.exponents[row];
#pragma GCC unroll 4
        for (size_t term = 0; term < kTermsPerStep; ++term) {
          const int exponent = a_exponents[term * kTileRows + row] + b_exponents[term * kTileColumns];
          largest = exponent > largest ? exponent : largest;
        }
        c.exponents[row] = largest;
      }
    }

    alignas(64) std::array<float, kTileRows> scales;
    alignas(64) std::array<int, kTileRows> sums, invalid;
    for (size_t row = 0; row < kTileRows; ++row) {
      const int exponent = c.exponents[row];
      const int limited = exponent < min_exponent ? min_exponent : exponent;
      c.exponents[row] = (limited > 2 * kMaxVectorExponent ? 2 * kMaxVectorExponent : limited) - alignment_bits;
      invalid[row] =
          -((exponent > 2 * kMaxVectorExponent) | ((exponent < kMinVectorExponent) & (exponent > kZeroExponent / 2)));
      scales[row] = get_power_of_two(-c.exponents[row]);
      sums[row] = static_cast<int>(c.values[row] * scales[row]);
    }
    for (size_t first = 0; first < term_count; first += kTermsWithoutOverflow) {
      alignas(64) std::array<int, kTileRows> partial_sums{};
      for (size_t k = first; k < std::min<size_t>(first + kTermsWithoutOverflow, term_count); k += kTermsPerStep) {
        const float* a_values = &a.values[k * kTileRows];
        const float* b_values = &b.values[k * kTileColumns + column];
        for (size_t row = 0; row < kTileRows; ++row) {
          int sum = partial_sums[row];
#pragma GCC unroll 4
          for (size_t term = 0; term < kTermsPerStep; ++term)
            sum += static_cast<int>(a_values[term * kTileRows + row] * b_values[term * kTileColumns] * scales[row]);
          partial_sums[row] = sum;
        }
      }
      for (size_t row = 0; row < kTileRows; ++row) {
        // One that is not negative although both addends are, or the reverse, has overflowed.
        const auto sum = static_cast<int>(static_cast<uint32_t>(sums[row]) + static_cast<uint32_t>(partial_sums[row]));
        const int overflow =
            (((sum ^ sums[row]) & (sum ^ partial_sums[row])) >> 31) | -(sum == std::numeric_limits<int>::min());
        invalid[row] |= overflow;
        sums[row] = sum & ~overflow;
      }
    }

    alignas(64) std::array<int, kTileRows> magnitudes, inexact;
    for (size_t row = 0; row < kTileRows; ++row) {
      const int magnitude = sums[row] < 0 ? -sums[row] : sums[row];
      // Clearing the bit after the leading 24 makes the conversion truncate.
      const auto truncated = static_cast<float>(magnitude & ~(magnitude >> 24));
      magnitudes[row] = std::bit_cast<int>(truncated * get_power_of_two(c.exponents[row]));
      inexact[row] = static_cast<int>(truncated) != magnitude ? 1 : 0;
      any_invalid[row] |= invalid[row];
    }
    is_invalid[column] = invalid;
    if (is_half) {
      for (size_t row = 0; row < kTileRows; ++row) {
        const int magnitude = round_to_half(magnitudes[row] | inexact[row]);
        results[column][row] = magnitude | (sums[row] >> 31 & (magnitude == 0 ? 0 : 0x8000));
      }
    } else {
      for (size_t row = 0; row < kTileRows; ++row)
        results[column][row] = (magnitudes[row] & result_mask) | (sums[row] & 0x8000'0000);
    }
  }
  int any = 0;
  for (const int invalid : any_invalid) any |= invalid;
  return any;
}

[[gnu::noinline]] void replace_invalid_sums(const MatrixArithmetic& arithmetic, const RowTile& a, const ColumnTile& b,
                                            unsigned first_word, const AccumulatorTile::Words& accumulators,
                                            const TileValues<int>& is_invalid, AccumulatorTile::Words& results) {
  std::array<uint32_t, kMaxFusedWords> a_words{}, b_words{};
  for (unsigned column = 0; column < kTileColumns; ++column) {
    for (unsigned row = 0; row < kTileRows; ++row) {
      if (is_invalid[column][row] == 0) continue;
      for (unsigned word = 0; word < arithmetic.fused_words; ++word) {
        a_words[word] = a.words[first_word + word][row];
        b_words[word] = b.words[first_word + word][column];
      }
      results[column][row] = add_float_products(arithmetic, {a_words.data(), arithmetic.fused_words}, b_words,
                                                accumulators[column][row], a.used_bytes[row] >> 4 * first_word);
    }
  }
}

[[gnu::always_inline]] inline void multiply_float_tiles(const MatrixArithmetic& arithmetic, const RowTile& a,
                                                        std::span<const ColumnTile> b,
                                                        std::span<AccumulatorTile> accumulators) {
  UnpackedElements<kMaxFusedElements * kTileRows> a_elements;
  UnpackedElements<kMaxFusedElements * kTileColumns> b_elements;
  alignas(64) TileValues<int> is_invalid;
  alignas(64) AccumulatorTile::Words results;
  for (unsigned first = 0; first < arithmetic.depth_words; first += arithmetic.fused_words) {
    unpack_factor(arithmetic.a_type, &a.words[first], arithmetic.fused_words, a_elements);
    for (size_t tile = 0; tile < b.size(); ++tile) {
      AccumulatorTile::Words& words = accumulators[tile].words;
      unpack_factor(arithmetic.b_type, &b[tile].words[first], arithmetic.fused_words, b_elements);
      if (add_tile_products(arithmetic, a_elements, b_elements, words, results, is_invalid) != 0) [[unlikely]]
        replace_invalid_sums(arithmetic, a, b[tile], first, words, is_invalid, results);
      words = results;
    }
  }
}

// ---- Integers and doubles

[[gnu::always_inline]] inline void multiply_integer_tile(const MatrixArithmetic& arithmetic, const RowTile& a,
                                                         const ColumnTile& b, AccumulatorTile& accumulator) {
  const unsigned bits = get_element_bits(arithmetic.a_type);
  const auto get_sign_bit = [&](ElementType type) {
    return type == ElementType::kS8 || type == ElementType::kS4 ? 1 << (bits - 1) : 0;
  };
  const int a_sign = get_sign_bit(arithmetic.a_type), b_sign = get_sign_bit(arithmetic.b_type);
  const auto extract = [mask = (1U << bits) - 1](uint32_t word, int sign) {
    return (static_cast<int>(word & mask) ^ sign) - sign;
  };
  alignas(64) TileValues<int> sums{};
  for (unsigned word = 0; word < arithmetic.depth_words; ++word) {
    for (unsigned column = 0; column < kTileColumns && bits == 1; ++column) {
      for (unsigned row = 0; row < kTileRows; ++row) {
        const uint32_t left = a.words[word][row], right = b.words[word][column];
        sums[column][row] += std::popcount(arithmetic.exclusive_or ? left ^ right : left & right);
      }
    }
    for (unsigned shift = 0; shift < 32 && bits != 1; shift += bits) {
      alignas(64) std::array<int, kTileRows> elements;
      for (unsigned row = 0; row < kTileRows; ++row) elements[row] = extract(a.words[word][row] >> shift, a_sign);
      for (unsigned column = 0; column < kTileColumns; ++column) {
        const int factor = extract(b.words[word][column] >> shift, b_sign);
        for (unsigned row = 0; row < kTileRows; ++row) sums[column][row] += elements[row] * factor;
      }
    }
  }
  const int64_t min = arithmetic.saturate ? std::numeric_limits<int32_t>::min() : std::numeric_limits<int64_t>::min();
  for (unsigned column = 0; column < kTileColumns; ++column) {
    for (unsigned row = 0; row < kTileRows; ++row) {
      uint32_t& word = accumulator.words[column][row];
      word = std::clamp(int64_t{static_cast<int32_t>(word)} + sums[column][row], min, ~min);
    }
  }
}

// Each result is a chain of fused multiply-adds, in the order of K.
[[gnu::always_inline]] inline void multiply_double_tile(const MatrixArithmetic& arithmetic, const RowTile& a,
                                                        const ColumnTile& b, AccumulatorTile& accumulator) {
  const auto join = [](uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; };
  const auto get_element = [&](const auto& tile, unsigned word, unsigned index) {
    return join(tile.words[word][index], tile.words[word + 1][index]);
  };
  for (unsigned column = 0; column < kTileColumns; ++column) {
    auto& low_words = accumulator.words[column];
    auto& high_words = accumulator.high_words[column];
    alignas(64) std::array<double, kTileRows> sums;
    for (unsigned row = 0; row < kTileRows; ++row)
      sums[row] = std::bit_cast<double>(join(low_words[row], high_words[row]));
    for (unsigned word = 0; word < arithmetic.depth_words; word += 2) {
      const auto factor = std::bit_cast<double>(get_element(b, word, column));
      for (unsigned row = 0; row < kTileRows; ++row)
        sums[row] = std::fma(std::bit_cast<double>(get_element(a, word, row)), factor, sums[row]);
    }
    for (unsigned row = 0; row < kTileRows; ++row) {
      auto sum = std::bit_cast<uint64_t>(sums[row]);
      if (arithmetic.rounding != Rounding::kNearestEven || is_nan(kF64, sum)) {
        sum = join(low_words[row], high_words[row]);
        for (unsigned word = 0; word < arithmetic.depth_words; word += 2) {
          sum = multiply_add_floats(kF64, get_element(a, word, row), get_element(b, word, column), sum,
                                    {.rounding = arithmetic.rounding});
        }
      }
      low_words[row] = static_cast<uint32_t>(sum);
      high_words[row] = static_cast<uint32_t>(sum >> 32);
    }
  }
}

[[gnu::always_inline]] inline void multiply_any_tiles(const MatrixArithmetic& arithmetic, const RowTile& a,
                                                      std::span<const ColumnTile> b,
                                                      std::span<AccumulatorTile> accumulators) {
  if (arithmetic.accumulator_type == ElementType::kS32) {
    for (size_t tile = 0; tile < b.size(); ++tile) multiply_integer_tile(arithmetic, a, b[tile], accumulators[tile]);
  } else if (arithmetic.accumulator_type == ElementType::kF64) {
    for (size_t tile = 0; tile < b.size(); ++tile) multiply_double_tile(arithmetic, a, b[tile], accumulators[tile]);
  } else {
    multiply_float_tiles(arithmetic, a, b, accumulators);
  }
}

#ifdef __x86_64__
[[CUDARR_TARGET_AVX2]] void multiply_tiles_avx2(MatrixArithmetic arithmetic, const RowTile& a,
                                                std::span<const ColumnTile> b,
                                                std::span<AccumulatorTile> accumulators) {
  multiply_any_tiles(arithmetic, a, b, accumulators);
}

[[CUDARR_TARGET_AVX512]] void multiply_tiles_avx512(MatrixArithmetic arithmetic, const RowTile& a,
                                                    std::span<const ColumnTile> b,
                                                    std::span<AccumulatorTile> accumulators) {
  multiply_any_tiles(arithmetic, a, b, accumulators);
}
#endif

}  // namespace

void multiply_tiles(const MatrixArithmetic& arithmetic, const RowTile& a, std::span<const ColumnTile> b,
                    std::span<AccumulatorTile> accumulators) {
#ifdef __x86_64__
  if (get_instruction_set() == InstructionSet::kAvx512) return multiply_tiles_avx512(arithmetic, a, b, accumulators);
  if (get_instruction_set() == InstructionSet::kAvx2) return multiply_tiles_avx2(arithmetic, a, b, accumulators);
#endif
  multiply_any_tiles(arithmetic, a, b, accumulators);
}

uint32_t add_float_products(const MatrixArithmetic& arithmetic, std::span<const uint32_t> a,
                            std::span<const uint32_t> b, uint32_t accumulator, uint64_t used_bytes) {
  const ElementLayout a_layout(arithmetic.a_type), b_layout(arithmetic.b_type);
  const FloatFormat result_format = ElementLayout(arithmetic.accumulator_type).format;
  std::array<UnpackedFloat, kMaxFusedElements + 1> terms;
  size_t term_count = 0;
  bool has_nan = false, has_positive_infinity = false, has_negative_infinity = false;
  // The alignment has a lower limit, which matters only if the accumulator is zero.
  int max_exponent = result_format == kF16 ? -21 : arithmetic.alignment_bits == 24 ? -132 : -133;
  const auto add_term = [&](const UnpackedFloat& term, int fraction_bits) {
    has_nan |= term.kind == FloatClass::kNan;
    (term.negative ? has_negative_infinity : has_positive_infinity) |= term.kind == FloatClass::kInfinite;
    if (term.kind != FloatClass::kFinite || term.is_zero()) return;
    max_exponent = std::max(max_exponent, term.exponent + fraction_bits);
    terms[term_count++] = term;
  };

  add_term(unpack_float(result_format, accumulator), result_format.fraction_bits);
  for (unsigned word = 0; word < a.size(); ++word) {
    for (unsigned index = 0; index < a_layout.get_count(); ++index) {
      if ((used_bytes >> (4 * word + index * a_layout.stride / 8) & 1) == 0) continue;
      const UnpackedFloat left = unpack_float(a_layout.format, a[word] >> a_layout.get_shift(index));
      const UnpackedFloat right = unpack_float(b_layout.format, b[word] >> b_layout.get_shift(index));
      FloatClass kind = std::max(left.kind, right.kind);
      if (kind == FloatClass::kInfinite && (left.is_zero() || right.is_zero())) kind = FloatClass::kNan;
      add_term(
          {kind, left.negative != right.negative, left.exponent + right.exponent, left.significand * right.significand},
          a_layout.format.fraction_bits + b_layout.format.fraction_bits);
    }
  }
  if (has_nan || (has_positive_infinity && has_negative_infinity)) return result_format.magnitude_mask();
  if (has_positive_infinity || has_negative_infinity)
    return pack_float(result_format, {.kind = FloatClass::kInfinite, .negative = has_negative_infinity});

  const int last_bit_exponent = max_exponent - arithmetic.alignment_bits;
  int64_t sum = 0;
  for (const UnpackedFloat& term : std::span(terms).first(term_count)) {
    const int shift = term.exponent - last_bit_exponent;
    const auto aligned =
        static_cast<int64_t>(shift >= 0 ? term.significand << shift : term.significand >> std::min(-shift, 63));
    sum += term.negative ? -aligned : aligned;
  }
  return round_product_sum(arithmetic, sum, last_bit_exponent);
}

}  // namespace cudarr::sass
