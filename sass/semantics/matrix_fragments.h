// How the registers of a warp hold matrices. Lane 4 * g + t has words of rows g and g + 8 of A, C and D, and of column
// g of B; t selects among the words. A result is unknown only if its register depends on an unknown element.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "sass/semantics/matrix.h"
#include "sass/semantics/operation.h"

namespace cudarr::sass {

inline constexpr unsigned kMaxTileCount = 32;

// The rows of A as they are stored. One unknown element makes a whole row of the result unknown.
struct RowOperand {
  RowTile tile;
  std::array<UnknownReason, kTileRows> reasons = {};
};

// The unknown bytes of the columns of one tile of B. A sparse A does not use all of them.
struct UnknownColumns {
  std::array<uint64_t, kTileColumns> bytes = {};  // As RowTile::used_bytes.
  std::array<UnknownReason, kTileColumns> reasons = {};

  void add(unsigned column, unsigned first_byte, unsigned byte_count, UnknownReason reason) {
    bytes[column] |= ((uint64_t{1} << byte_count) - 1) << first_byte % 64;
    reasons[column] = reason;
  }
};

void read_row_fragment(const MatrixMultiply& multiply, const Source& source, const RegisterFile& registers,
                       RowOperand& a);

// Reads C and the metadata, and writes D in all lanes. It modifies `a` and `b`. `unknown_columns` has an entry for each
// tile of `b`, or is empty if all of B is known.
void multiply_fragments(const MatrixMultiply& multiply, const Operation& operation, RegisterFile& registers,
                        RowOperand& a, std::span<ColumnTile> b, std::span<const UnknownColumns> unknown_columns);

// These execute an operation with MatrixMultiply or QuadPairMultiply in all lanes.
void evaluate_warp_multiply(const Operation& operation, RegisterFile& registers);
void evaluate_quad_pair_multiply(const Operation& operation, RegisterFile& registers);

}  // namespace cudarr::sass
