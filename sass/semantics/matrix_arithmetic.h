// The arithmetic of the tensor cores, on tiles whose layout does not depend on registers or shared memory.
//
// A floating-point inner product is not a chain of fused multiply-adds. The products are exact. They and the
// accumulator are aligned to the largest of their exponents, where a product's exponent is the sum of its factors' and
// zeros do not count. Each is truncated to a fixed number of fraction bits, and the integers are added. The sum is
// truncated to F32, or rounded to the nearest F16. The model is that of "MMA-Sim" (arXiv 2511.10909).
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "sass/semantics/float_format.h"

namespace cudarr::sass {

enum class ElementType : uint8_t { kF16, kBF16, kTF32, kF32, kE4M3, kE5M2, kF64, kS32, kS8, kU8, kS4, kU4, kB1 };

// Returns the bits that an element occupies in a register or in memory.
constexpr unsigned get_element_bits(ElementType type) {
  constexpr std::array<uint8_t, 13> kBits = {16, 16, 32, 32, 8, 8, 64, 32, 8, 8, 4, 4, 1};
  return kBits[static_cast<size_t>(type)];
}

struct MatrixArithmetic {
  ElementType a_type = ElementType::kF16, b_type = ElementType::kF16, accumulator_type = ElementType::kF32;
  uint8_t depth_words = 0;     // The 32-bit words of a column of B: K elements.
  uint8_t fused_words = 0;     // Those whose products are added at once. It divides `depth_words`.
  uint8_t alignment_bits = 0;  // The fraction bits of an aligned product, and the most that an F32 result has.
  Rounding rounding = Rounding::kNearestEven;  // Of F64.
  bool saturate = false;                       // Of integers.
  bool exclusive_or = false;                   // Of single bits, whose product is otherwise their conjunction.
};

inline constexpr unsigned kTileRows = 16, kTileColumns = 8, kMaxDepthWords = 32;

// Rows of A or columns of B, by word of K and then by row or column. Elements are packed from the low bits.
template <unsigned kCount>
using FactorWords = std::array<std::array<uint32_t, kCount>, kMaxDepthWords>;

struct RowTile {
  alignas(64) FactorWords<kTileRows> words;
  // Bit (byte % 64) is set for each byte of a row that has a product. The other elements of a sparse A must be zero.
  std::array<uint64_t, kTileRows> used_bytes;
};

struct ColumnTile {
  alignas(64) FactorWords<kTileColumns> words;
};

// One element in each word, by column and then by row.
struct AccumulatorTile {
  using Words = std::array<std::array<uint32_t, kTileRows>, kTileColumns>;

  alignas(64) Words words;
  Words high_words;  // Of F64.
};

// Adds `a` * `b[i]` to `accumulators[i]`, for each i.
void multiply_tiles(const MatrixArithmetic& arithmetic, const RowTile& a, std::span<const ColumnTile> b,
                    std::span<AccumulatorTile> accumulators);

// The definition of one floating-point sum. It adds the products of the elements of `a` and `b`, which have at most 16
// words each, to `accumulator`. It omits each element whose first byte has no bit in `used_bytes`.
uint32_t add_float_products(const MatrixArithmetic& arithmetic, std::span<const uint32_t> a,
                            std::span<const uint32_t> b, uint32_t accumulator, uint64_t used_bytes = ~uint64_t{0});

}  // namespace cudarr::sass
