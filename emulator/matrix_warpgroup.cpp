// HGMMA and its relatives. Each warp computes its own rows when it issues the instruction. On the GPU the four warps of
// a warpgroup execute it together, and kernels rely on that: after a wait, one thread releases the operands in shared
// memory for all. So a wait lasts until the other three warps have issued as many. WARPGROUP.ARRIVE counts too:
// cuBLAS uses it with WARPGROUP.WAIT as a barrier.
#include <algorithm>
#include <cstring>

#include "emulator/matrix.h"
#include "sass/semantics/matrix_fragments.h"

namespace cudarr::emulator {
namespace {

constexpr unsigned kWarpgroupWarps = 4;

// A matrix in shared memory, as a descriptor gives it. It consists of core matrices: 8 rows of 16 bytes. A line is a
// row of A or a column of B.
class SharedMatrix {
 public:
  SharedMatrix(uint32_t low, uint32_t high)
      : start_(get_field(low)),
        leading_offset_(get_field(low >> 16)),
        stride_offset_(get_field(high)),
        base_offset_(high >> 17 & 7),
        width_shift_(-(high >> 30) & 3) {}

  // Of bytes 16 * `chunk` onwards of `line`.
  uint32_t get_address(unsigned line, unsigned chunk) const {
    return locate(line, stride_offset_, chunk, leading_offset_);
  }

  // Of element `k` of the 8 lines from 8 * `chunk`.
  uint32_t get_transposed_address(unsigned k, unsigned chunk) const {
    return width_shift_ == 0 ? locate(k, leading_offset_, chunk, stride_offset_) : get_address(k, chunk);
  }

 private:
  static uint32_t get_field(uint32_t bits) { return (bits & 0x3fff) * kMatrixRowBytes; }

  uint32_t locate(unsigned row, uint32_t row_group_offset, unsigned chunk, uint32_t chunk_group_offset) const {
    const unsigned chunk_mask = (1U << width_shift_) - 1;
    const uint32_t address = start_ + row / 8 * row_group_offset + (chunk >> width_shift_) * chunk_group_offset +
                             ((row % 8 << width_shift_) + (chunk & chunk_mask)) * kMatrixRowBytes;
    return address ^ (((address >> 7) - base_offset_) & chunk_mask) * kMatrixRowBytes;
  }

  uint32_t start_, leading_offset_, stride_offset_, base_offset_;
  unsigned width_shift_;  // A swizzled row has 2 to this power chunks of 16 bytes.
};

// Loads `word_count` words of each of `group_count` groups of 8 lines from `first_line`. `get_words(group, word)`
// points to the destinations for 8 lines, and `add_unknown(line, byte, reason)` counts lines from `first_line`.
template <class GetWords, class AddUnknown>
void load_shared_factor(Warp& warp, sass::Slot descriptor, bool transpose, unsigned first_line, unsigned group_count,
                        unsigned word_count, GetWords get_words, AddUnknown add_unknown) {
  const SharedMatrix matrix(warp.registers.rows[descriptor][0], warp.registers.rows[descriptor + 1][0]);
  const unsigned group_rows = 2 * word_count;  // Rows of 16 bytes: 16 or 32.
  const unsigned groups_per_access = kLanes / group_rows;
  for (unsigned first_group = 0; first_group < group_count; first_group += groups_per_access) {
    const unsigned end_group = std::min(first_group + groups_per_access, group_count);
    LaneAccess access;
    access.space = Space::kShared;
    access.size = kMatrixRowBytes;
    unsigned row_count = 0;
    for (unsigned group = first_line / 8 + first_group; group < first_line / 8 + end_group; ++group) {
      for (unsigned row = 0; row < group_rows; ++row) {
        access.addresses[row_count++] =
            transpose ? matrix.get_transposed_address(row, group) : matrix.get_address(8 * group + row % 8, row / 8);
      }
    }
    access.lanes = LaneMask::first(row_count);
    MatrixRows rows;
    load_matrix_rows(warp, access, row_count, rows);
    if (transpose) transpose_matrix_rows(rows, row_count);

    // Each 8 rows now have the same 16 bytes of 8 lines.
    for (unsigned first_row = 0; first_row < row_count; first_row += 8) {
      for (unsigned word = 0; word < 4; ++word) {
        uint32_t* words = get_words(first_group + first_row / group_rows, first_row % group_rows / 2 + word);
        for (unsigned line = 0; line < 8; ++line) std::memcpy(&words[line], &rows.bytes[first_row + line][4 * word], 4);
      }
    }
    if (rows.is_known(row_count)) continue;
    for (unsigned row = 0; row < row_count; ++row) {
      for (unsigned byte = 0; byte < kMatrixRowBytes; ++byte) {
        if (rows.reasons[row][byte] == UnknownReason::kNone) continue;
        add_unknown(8 * (first_group + row / group_rows) + row % 8, row % group_rows / 8 * kMatrixRowBytes + byte,
                    rows.reasons[row][byte]);
      }
    }
  }
}

// Returns why a descriptor is unknown, if one is.
UnknownReason find_descriptor_reason(const sass::Operation& operation, const RegisterFile& registers,
                                     bool uses_a_descriptor) {
  const auto& attributes = operation.get_attributes<sass::WarpgroupMultiply>();
  const unsigned a_descriptor = uses_a_descriptor ? attributes.a_descriptor : sass::kZeroRow;
  for (const unsigned slot :
       {a_descriptor, a_descriptor + 1, attributes.b_descriptor + 0U, attributes.b_descriptor + 1U}) {
    if (!registers.unknown[slot].empty()) return registers.reasons[slot][registers.unknown[slot].lowest()];
  }
  return UnknownReason::kNone;
}

void multiply_warp_rows(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const auto& attributes = operation.get_attributes<sass::WarpgroupMultiply>();
  const sass::MatrixMultiply& multiply = attributes.multiply;
  const sass::Source& a_source = operation.sources[sass::MatrixMultiply::kA];
  const bool a_is_shared = a_source.kind == sass::SourceKind::kAbsent;
  const UnknownReason reason = lanes == LaneMask::all() ? find_descriptor_reason(operation, warp.registers, a_is_shared)
                                                        : get_absent_lane_reason(warp);
  if (reason != UnknownReason::kNone) return warp.set_results_unknown(instruction, lanes, reason);

  sass::RowOperand a;
  if (a_is_shared) {
    load_shared_factor(
        warp, attributes.a_descriptor, attributes.transpose_a, warp.index % kWarpgroupWarps * sass::kTileRows, 2,
        multiply.get_a_words(), [&](unsigned group, unsigned word) { return &a.tile.words[word][8 * group]; },
        [&](unsigned row, unsigned, UnknownReason byte_reason) { a.reasons[row] = byte_reason; });
  } else {
    sass::read_row_fragment(multiply, a_source, warp.registers, a);
  }
  std::array<sass::ColumnTile, sass::kMaxTileCount> b;
  std::vector<sass::UnknownColumns> unknown_columns;
  load_shared_factor(
      warp, attributes.b_descriptor, attributes.transpose_b, 0, multiply.tile_count, multiply.arithmetic.depth_words,
      [&](unsigned group, unsigned word) { return b[group].words[word].data(); },
      [&](unsigned column, unsigned byte, UnknownReason byte_reason) {
        unknown_columns.resize(multiply.tile_count);
        unknown_columns[column / sass::kTileColumns].add(column % sass::kTileColumns, byte, 1, byte_reason);
      });
  sass::multiply_fragments(multiply, operation, warp.registers, a, {b.data(), multiply.tile_count}, unknown_columns);
}

std::span<Warp> get_warpgroup(const Warp& warp) {
  const size_t first = size_t{warp.index} / kWarpgroupWarps * kWarpgroupWarps;
  return std::span(warp.block->warps)
      .subspan(first, std::min<size_t>(kWarpgroupWarps, warp.block->warps.size() - first));
}

bool is_ahead_of_warpgroup(const Warp& warp) {
  return std::ranges::any_of(get_warpgroup(warp), [&](const Warp& other) {
    return !other.live.empty() && other.warpgroup_arrival_count < warp.warpgroup_arrival_count;
  });
}

}  // namespace

void execute_warpgroup_arrival(Warp& warp, const DecodedInstruction& /*instruction*/, LaneMask /*lanes*/) {
  ++warp.warpgroup_arrival_count;
  for (Warp& other : get_warpgroup(warp))
    if (!other.groups.empty() && !is_ahead_of_warpgroup(other))
      other.wake(WaitKind::kWarpgroup, warp.index / kWarpgroupWarps);
}

void execute_warpgroup_multiply(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  // The compiler commits an empty group with an instruction that has no destination and no valid descriptors.
  if (instruction.operation.destinations[0].slot != sass::kDiscardRow) multiply_warp_rows(warp, instruction, lanes);
  execute_warpgroup_arrival(warp, instruction, lanes);
}

// The timeout ends the wait where the counts cannot become equal: a warp has exited, or the run began in mid-kernel.
void execute_warpgroup_wait(Warp& warp, const DecodedInstruction& /*instruction*/, LaneMask lanes) {
  if (is_ahead_of_warpgroup(warp))
    warp.suspend(lanes, {.kind = WaitKind::kWarpgroup, .id = warp.index / kWarpgroupWarps, .has_timeout = true});
}

}  // namespace cudarr::emulator
