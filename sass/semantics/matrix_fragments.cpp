#include "sass/semantics/matrix_fragments.h"

#include <algorithm>

#include "sass/semantics/float_arithmetic.h"

namespace cudarr::sass {
namespace {

constexpr unsigned kQuadLanes = 4, kQuadCount = kLanes / kQuadLanes;

// RZ stands for any number of registers.
Slot get_fragment_slot(const Source& source, unsigned index) {
  return source.is_immediate() ? kZeroRow : source.slot + index;
}

UnknownReason get_lane_reason(const RegisterFile& registers, Slot slot, unsigned lane) {
  return registers.unknown[slot].has(lane) ? registers.reasons[slot][lane] : UnknownReason::kNone;
}

// Copies lane 4 * g + t of `row` to `words[t * stride + g]`.
template <size_t kStride>
void split_quads(const LaneRow& row, uint32_t* __restrict words) {
  for (size_t quad = 0; quad < kQuadCount; ++quad) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < kQuadLanes; ++lane) words[lane * kStride + quad] = row[kQuadLanes * quad + lane];
  }
}

template <size_t kStride>
void join_quads(const uint32_t* __restrict words, LaneRow& row) {
  for (size_t quad = 0; quad < kQuadCount; ++quad) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < kQuadLanes; ++lane) row[kQuadLanes * quad + lane] = words[lane * kStride + quad];
  }
}

// Reads the words of a factor with `quad_groups` * 8 rows or columns. Calls `add_unknown(line, word, reason)`.
template <size_t kCount, class AddUnknown>
void read_factor_fragment(const MatrixArithmetic& arithmetic, const Source& source, const RegisterFile& registers,
                          unsigned word_count, unsigned quad_groups,
                          std::array<std::array<uint32_t, kCount>, kMaxDepthWords>& words, AddUnknown add_unknown) {
  const unsigned unit = arithmetic.a_type == ElementType::kF64 ? 2 : 1;  // The consecutive words that a lane has.
  unsigned index = 0;
  for (unsigned first_word = 0; first_word < word_count; first_word += kQuadLanes * unit) {
    for (unsigned first_line = 0; first_line < quad_groups * kQuadCount; first_line += kQuadCount) {
      for (unsigned word = first_word; word < first_word + unit; ++word) {
        const Slot slot = get_fragment_slot(source, index++);
        uint32_t* first = reinterpret_cast<uint32_t*>(words.data()) + word * kCount + first_line;
        if (unit == 1) {
          split_quads<kCount>(registers.rows[slot], first);
        } else {
          split_quads<2 * kCount>(registers.rows[slot], first);
        }
        for (const unsigned lane : registers.unknown[slot])
          add_unknown(first_line + lane / kQuadLanes, word + lane % kQuadLanes * unit, registers.reasons[slot][lane]);
      }
    }
  }
}

template <class Words>
void negate_factor(const MatrixArithmetic& arithmetic, Words& words) {
  const unsigned bits = get_element_bits(arithmetic.a_type);
  const uint32_t mask = bits == 8 ? 0x8080'8080 : bits == 16 ? 0x8000'8000 : 0x8000'0000;
  for (unsigned word = 0; word < arithmetic.depth_words; word += bits == 64 ? 2 : 1) {
    for (size_t line = 0; line < words[word].size(); ++line) {
      if (bits != 64) {
        words[word][line] ^= mask;
      } else if (!is_nan(kF64, uint64_t{words[word + 1][line]} << 32 | words[word][line])) {
        words[word + 1][line] ^= mask;  // A NaN keeps its sign.
      }
    }
  }
}

// Moves the stored elements of a sparse A to their positions in K. Of each 4 units, 2 are stored, and 4 bits of
// metadata hold their two indices. A unit has 16 bits, or 8 if the elements are narrower.
void expand_sparse_rows(const MatrixMultiply& multiply, const Source& metadata, const RegisterFile& registers,
                        RowOperand& a) {
  const MatrixArithmetic& arithmetic = multiply.arithmetic;
  const unsigned element_bits = get_element_bits(arithmetic.a_type);
  const unsigned unit_bytes = element_bits > 8 ? 2 : 1;
  const unsigned first_lane = multiply.sparsity_selector * get_metadata_lane_count(arithmetic);
  for (unsigned row = 0; row < kTileRows; ++row) {
    std::array<uint32_t, kMaxDepthWords> expanded{};
    a.tile.used_bytes[row] = 0;
    for (unsigned group = 0; group < arithmetic.depth_words / unit_bytes; ++group) {
      // A word of metadata describes 16 bytes of one stored row, or of each of two rows.
      const unsigned half = row / kQuadCount;
      const unsigned lane =
          row % kQuadCount * kQuadLanes + first_lane + (unit_bytes == 2 ? group / 4 : group / 8 * 2 + half);
      const uint32_t indices =
          metadata.read_word(registers, lane) >> 4 * (unit_bytes == 2 ? group % 4 + 4 * half : group % 8) & 0xf;
      if (const UnknownReason reason = get_lane_reason(registers, metadata.slot, lane);
          reason != UnknownReason::kNone) {
        a.reasons[row] = reason;
      } else if (element_bits == 32 ? indices != 0b0100 && indices != 0b1110 : indices % 4 == indices / 4) {
        a.reasons[row] = UnknownReason::kUnmodeledValue;  // PTX leaves the result undefined.
      }
      for (unsigned unit = 0; unit < 2; ++unit) {
        const unsigned from = (2 * group + unit) * unit_bytes,
                       to = (4 * group + (indices >> 2 * unit & 3)) * unit_bytes;
        expanded[to / 4] |= (a.tile.words[from / 4][row] >> from % 4 * 8 & ((1U << 8 * unit_bytes) - 1)) << to % 4 * 8;
        a.tile.used_bytes[row] |= ((uint64_t{1} << unit_bytes) - 1) << to;
      }
    }
    for (unsigned word = 0; word < arithmetic.depth_words; ++word) a.tile.words[word][row] = expanded[word];
  }
}

// Where the registers of C or D lie in a tile. Lane 4 * g + t has columns 2 * t and 2 * t + 1.
struct AccumulatorLayout {
  static constexpr size_t kStride = 2 * kTileRows;  // In words, between the elements of neighbouring lanes.

  ElementType type;
  unsigned group_shift;     // The registers that hold the same rows are 2 to this power.
  unsigned register_count;  // Of a tile.

  explicit AccumulatorLayout(const MatrixMultiply& multiply)
      : type(multiply.arithmetic.accumulator_type),
        group_shift(get_element_bits(type) / 32),
        register_count(multiply.row_count / kQuadCount << group_shift) {}

  unsigned get_first_row(unsigned index) const { return (index >> group_shift) * kQuadCount; }
  unsigned get_first_column(unsigned index) const { return group_shift == 0 ? 0 : index >> (group_shift - 1) & 1; }

  uint32_t* get_words(AccumulatorTile& tile, unsigned index) const {
    AccumulatorTile::Words& words = type == ElementType::kF64 && index % 2 == 1 ? tile.high_words : tile.words;
    return reinterpret_cast<uint32_t*>(words.data()) + get_first_column(index) * kTileRows + get_first_row(index);
  }
};

void split_half_columns(AccumulatorTile& tile) {
  for (unsigned column = 0; column < kTileColumns; column += 2)
    for (unsigned row = 0; row < kTileRows; ++row) tile.words[column + 1][row] = tile.words[column][row] >> 16;
}

void join_half_columns(AccumulatorTile& tile) {
  for (unsigned column = 0; column < kTileColumns; column += 2)
    for (unsigned row = 0; row < kTileRows; ++row) tile.words[column][row] |= tile.words[column + 1][row] << 16;
}

// Why each half of a register of D is unknown, in each lane. The two are equal unless each half is an element.
using ResultReasons = std::array<std::array<UnknownReason, 2>, kLanes>;

UnknownReason get_half_reason(const RegisterFile& registers, Slot slot, unsigned lane, unsigned half) {
  const bool is_known =
      !registers.unknown[slot].has(lane) || (~registers.read_bits(slot, lane).known >> 16 * half & 0xffff) == 0;
  return is_known ? UnknownReason::kNone : registers.reasons[slot][lane];
}

// `index` counts the registers of a tile, and `c_slot` is that register of C.
void find_result_reasons(const AccumulatorLayout& layout, unsigned index, const RowOperand& a, const UnknownColumns& b,
                         const RegisterFile& registers, Slot c_slot, ResultReasons& reasons) {
  const bool is_half = layout.type == ElementType::kF16;
  const bool is_pair = layout.type == ElementType::kF64 && c_slot != kZeroRow;
  const Slot other_slot = is_pair ? c_slot + 1 - 2 * (index % 2) : c_slot;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const unsigned row = layout.get_first_row(index) + lane / kQuadLanes;
    for (unsigned half = 0; half < 2; ++half) {
      const unsigned column = lane % kQuadLanes * 2 + (is_half ? half : layout.get_first_column(index));
      UnknownReason reason =
          is_half ? get_half_reason(registers, c_slot, lane, half)
                  : std::max(get_lane_reason(registers, c_slot, lane), get_lane_reason(registers, other_slot, lane));
      if (reason == UnknownReason::kNone) reason = a.reasons[row];
      if (reason == UnknownReason::kNone && (b.bytes[column] & a.tile.used_bytes[row]) != 0) reason = b.reasons[column];
      reasons[lane][half] = reason;
    }
  }
}

// Requires that `slot` is known.
void apply_result_reasons(RegisterFile& registers, Slot slot, const ResultReasons& reasons) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const auto [low, high] = reasons[lane];
    const uint32_t known =
        (low == UnknownReason::kNone ? 0xffff : 0) | (high == UnknownReason::kNone ? 0xffff'0000 : 0);
    if (known != ~0U) registers.write_bits(slot, lane, {registers.rows[slot][lane], known}, std::max(low, high));
  }
}

// Returns why all of D is unknown, if that is plain. It is then so for the rest of a long chain of products.
UnknownReason find_total_reason(const Operation& operation, const RegisterFile& registers, const RowOperand& a,
                                const Source& c, unsigned register_count) {
  if (const UnknownReason reason = get_lane_reason(registers, operation.predicate_sources[0].slot, 0);
      reason != UnknownReason::kNone)
    return reason;
  bool is_c_unknown = true;
  for (unsigned index = 0; is_c_unknown && index < register_count; ++index) {
    const Slot slot = get_fragment_slot(c, index);
    is_c_unknown = (registers.unknown[slot] & ~registers.partially_known[slot]) == LaneMask::all();
  }
  if (is_c_unknown) return registers.reasons[c.slot][0];
  return std::ranges::count(a.reasons, UnknownReason::kNone) == 0 ? a.reasons[0] : UnknownReason::kNone;
}

}  // namespace

void read_row_fragment(const MatrixMultiply& multiply, const Source& source, const RegisterFile& registers,
                       RowOperand& a) {
  if (multiply.row_count < kTileRows)
    std::fill_n(a.tile.words.begin(), multiply.get_a_words(), std::array<uint32_t, kTileRows>{});
  read_factor_fragment(multiply.arithmetic, source, registers, multiply.get_a_words(), multiply.row_count / kQuadCount,
                       a.tile.words, [&](unsigned row, unsigned, UnknownReason reason) { a.reasons[row] = reason; });
}

void multiply_fragments(const MatrixMultiply& multiply, const Operation& operation, RegisterFile& registers,
                        RowOperand& a, std::span<ColumnTile> b, std::span<const UnknownColumns> unknown_columns) {
  const Slot d = operation.destinations[0].slot;
  if (d == kDiscardRow) return;
  const MatrixArithmetic& arithmetic = multiply.arithmetic;
  a.tile.used_bytes.fill(~uint64_t{0});
  if (multiply.is_sparse) expand_sparse_rows(multiply, operation.sources[MatrixMultiply::kMetadata], registers, a);
  if (multiply.negate_a) negate_factor(arithmetic, a.tile.words);
  for (size_t tile = 0; multiply.negate_b && tile < b.size(); ++tile) negate_factor(arithmetic, b[tile].words);

  const Source c =
      operation.predicate_sources[0].read(registers).empty() ? Source{} : operation.sources[MatrixMultiply::kC];
  const AccumulatorLayout layout(multiply);
  const unsigned register_count = b.size() * layout.register_count;
  if (const UnknownReason reason = find_total_reason(operation, registers, a, c, register_count);
      reason != UnknownReason::kNone) {
    for (unsigned index = 0; index < register_count; ++index) registers.set_unknown(d + index, LaneMask::all(), reason);
    return;
  }

  std::array<AccumulatorTile, kMaxTileCount> tiles;
  LaneMask unknown_c;
  for (unsigned tile = 0; tile < b.size(); ++tile) {
    if (multiply.row_count < kTileRows) tiles[tile] = {};
    for (unsigned index = 0; index < layout.register_count; ++index) {
      const Slot slot = get_fragment_slot(c, tile * layout.register_count + index);
      split_quads<AccumulatorLayout::kStride>(registers.rows[slot], layout.get_words(tiles[tile], index));
      unknown_c |= registers.unknown[slot];
    }
    if (layout.type == ElementType::kF16) split_half_columns(tiles[tile]);
  }

  const bool is_known = unknown_c.empty() && unknown_columns.empty() && a.reasons == decltype(a.reasons){};
  std::array<ResultReasons, 4 * kMaxTileCount> reasons;
  for (unsigned index = 0; !is_known && index < register_count; ++index) {
    find_result_reasons(layout, index % layout.register_count, a,
                        unknown_columns.empty() ? UnknownColumns{} : unknown_columns[index / layout.register_count],
                        registers, get_fragment_slot(c, index), reasons[index]);
  }

  multiply_tiles(arithmetic, a.tile, b, tiles);
  for (unsigned tile = 0; tile < b.size(); ++tile) {
    if (layout.type == ElementType::kF16) join_half_columns(tiles[tile]);
    for (unsigned index = 0; index < layout.register_count; ++index) {
      join_quads<AccumulatorLayout::kStride>(layout.get_words(tiles[tile], index),
                                             registers.rows[d + tile * layout.register_count + index]);
    }
  }
  std::fill_n(&registers.unknown[d], register_count, LaneMask{});
  for (unsigned index = 0; !is_known && index < register_count; ++index)
    apply_result_reasons(registers, d + index, reasons[index]);
}

void evaluate_warp_multiply(const Operation& operation, RegisterFile& registers) {
  const auto& multiply = operation.get_attributes<MatrixMultiply>();
  RowOperand a;
  read_row_fragment(multiply, operation.sources[MatrixMultiply::kA], registers, a);
  ColumnTile b;
  UnknownColumns unknown_columns;
  size_t unknown_tile_count = 0;
  read_factor_fragment(multiply.arithmetic, operation.sources[MatrixMultiply::kB], registers,
                       multiply.arithmetic.depth_words, 1, b.words,
                       [&](unsigned column, unsigned word, UnknownReason reason) {
                         unknown_columns.add(column, 4 * word, 4, reason);
                         unknown_tile_count = 1;
                       });
  multiply_fragments(multiply, operation, registers, a, {&b, 1}, {&unknown_columns, unknown_tile_count});
}

// The layout is that of PTX's mma.m8n8k4. Lanes 4 * q to 4 * q + 3 have rows and columns 0 to 3 of product q, and the
// lanes 16 above them have 4 to 7.
void evaluate_quad_pair_multiply(const Operation& operation, RegisterFile& registers) {
  const auto& multiply = operation.get_attributes<QuadPairMultiply>();
  const bool is_half = multiply.arithmetic.accumulator_type == ElementType::kF16;
  std::array<LaneRow, 2> results = {};
  std::array<ResultReasons, 2> reasons = {};
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    for (unsigned part = 0; part < (is_half ? 4U : 2U); ++part) {
      const unsigned word = is_half ? part / 2 : part, shift = is_half ? part % 2 * 16 : 0;
      UnknownReason reason = UnknownReason::kNone;
      const auto read_half = [&](unsigned source, unsigned index, unsigned source_lane) {
        const Slot slot = get_fragment_slot(operation.sources[source], index / 2);
        reason = std::max(reason, get_half_reason(registers, slot, source_lane, index % 2));
        return registers.rows[slot][source_lane] >> index % 2 * 16 & 0xffff;
      };
      const auto read_line = [&](unsigned source, unsigned line, bool is_in_one_lane) {
        std::array<uint32_t, 2> words = {};
        for (unsigned k = 0; k < 4; ++k) {
          const unsigned element = is_in_one_lane ? k : line % 4;
          const unsigned source_lane = line / 4 * 16 + (lane & 0xc) + (is_in_one_lane ? line % 4 : k);
          words[k / 2] |= read_half(source, element, source_lane) << k % 2 * 16;
        }
        return words;
      };
      const unsigned element = multiply.step * (is_half ? 4 : 2) + part;
      const unsigned row = lane / 16 * 4 + (is_half ? lane % 4 : (lane & 1) + (element & 2));
      const unsigned column = is_half ? element : (element & 5) + (lane & 2);
      const uint32_t c = is_half ? read_half(MatrixMultiply::kC, part, lane)
                                 : read_half(MatrixMultiply::kC, 2 * part, lane) |
                                       read_half(MatrixMultiply::kC, 2 * part + 1, lane) << 16;
      const auto a = read_line(MatrixMultiply::kA, row, multiply.a_is_row_major);
      const auto b = read_line(MatrixMultiply::kB, column, !multiply.b_is_row_major);
      results[word][lane] |= add_float_products(multiply.arithmetic, a, b, c) << shift;
      std::fill_n(&reasons[word][lane][shift / 16], is_half ? 1 : 2, reason);
    }
  }
  for (unsigned word = 0; word < 2; ++word) {
    registers.write_row(operation.destinations[0].slot + word, results[word], LaneMask::all());
    apply_result_reasons(registers, operation.destinations[0].slot + word, reasons[word]);
  }
}

}  // namespace cudarr::sass
