// The attributes of Family::kMatrix and Family::kTexture.
#pragma once

#include <cstdint>

#include "sass/semantics/matrix_arithmetic.h"
#include "sass/semantics/register_file.h"

namespace cudarr::sass {

// D = A * B + C for the rows that one warp holds. The sources are A, B, C and the metadata of a sparse A.
// C counts only if predicate_sources[0] is true.
struct MatrixMultiply {
  enum SourceIndex : uint8_t { kA, kB, kC, kMetadata };

  MatrixArithmetic arithmetic;
  uint8_t row_count = kTileRows;
  uint8_t tile_count = 1;  // Of kTileColumns columns each.
  bool is_sparse = false;
  uint8_t sparsity_selector = 0;  // Which lanes of each quad supply the metadata.
  bool negate_a = false, negate_b = false;

  // Of a row of A as it is stored. A sparse A holds half of its elements.
  unsigned get_a_words() const { return arithmetic.depth_words / (is_sparse ? 2 : 1); }
};

// Returns how many lanes of a quad hold the metadata of a sparse A: 4 bits for each 4 units of K in each of two rows.
constexpr unsigned get_metadata_lane_count(const MatrixArithmetic& arithmetic) {
  return arithmetic.depth_words / (get_element_bits(arithmetic.a_type) > 8 ? 8 : 4);
}

// HGMMA and its relatives, of whose 64 rows each of four warps computes 16. B is in shared memory, and so is A if its
// source is absent.
struct WarpgroupMultiply {
  MatrixMultiply multiply;
  Slot a_descriptor = kZeroRow, b_descriptor = kZeroRow;  // Pairs of uniform registers.
  bool transpose_a = false, transpose_b = false;          // Consecutive elements in memory differ in M or N, not in K.
};

// WARPGROUP.ARRIVE.
struct WarpgroupArrival {};

// WARPGROUP.DEPBAR and WARPGROUP.WAIT.
struct WarpgroupWait {};

// One step of HMMA.884, in which each group of 8 lanes multiplies its own matrices. The sources are A, B and C.
struct QuadPairMultiply {
  MatrixArithmetic arithmetic;
  uint8_t step = 0;  // Which register pair of the result it computes.
  bool a_is_row_major = true, b_is_row_major = false;
};

// LDSM and STSM. Each of the first `row_count` lanes gives the address of a row of 16 bytes.
struct MatrixAccess {
  bool is_store = false;
  bool transpose = false;
  bool is_modeled = true;  // Only matrices of 8 by 8 16-bit elements are. The data of the others is unknown.
  uint8_t row_count = 8;
};

// MOVM.
struct MatrixTranspose {};

// An operation whose results are unknown, and which changes no memory that has an address: textures, surfaces, and
// Blackwell's tensor memory and narrow formats.
struct UnmodeledOperation {};

// UTCATOMSWS, on the mask of the allocated groups of 32 columns of tensor memory.
struct TensorMemoryAllocation {
  bool is_release = false;  // sources[0] is then the mask to retain, and otherwise the number of groups to allocate.
  bool is_paired = false;   // The two blocks of a pair get the same columns.
};

// UTCBAR: an arrival on the mbarrier at addresses[0].
struct TensorCoreCommit {
  bool is_multicast = false;  // sources[1] is a mask of ranks, in each of which the barrier at that offset is meant.
};

}  // namespace cudarr::sass
