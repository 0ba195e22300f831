// The handlers of Family::kMatrix that bind_matrix_handlers selects from other files, and what they share.
#pragma once

#include <array>
#include <cstdint>

#include "emulator/memory_access.h"

namespace cudarr::emulator {

inline constexpr unsigned kMatrixRowBytes = 16;

// One row of 16 bytes of shared memory for each lane.
struct MatrixRows {
  alignas(64) std::array<std::array<uint8_t, kMatrixRowBytes>, kLanes> bytes;
  std::array<std::array<UnknownReason, kMatrixRowBytes>, kLanes> reasons;

  bool is_known(unsigned row_count) const;
};

// Checks `access`, which has the addresses of its lanes, and loads their rows. Each other row under `row_count` is
// unknown.
void load_matrix_rows(Warp& warp, LaneAccess& access, unsigned row_count, MatrixRows& rows);

// Takes each 8 rows as a matrix of 16-bit elements, and transposes it.
void transpose_matrix_rows(MatrixRows& rows, unsigned row_count);

// Returns why the lanes that do not execute the current instruction have no operands.
UnknownReason get_absent_lane_reason(const Warp& warp);

// matrix_warpgroup.cpp
void execute_warpgroup_arrival(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_warpgroup_multiply(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_warpgroup_wait(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);

// tensor_memory.cpp
void execute_tensor_memory_allocation(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void execute_tensor_core_commit(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
// Does for a block at its entry what the driver does before a kernel that allocates tensor memory.
void initialize_tensor_memory(const DecodedProgram& program, Block& block);

}  // namespace cudarr::emulator
