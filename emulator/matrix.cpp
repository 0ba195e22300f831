// Matrix instructions that involve one warp: the products of registers, and the loads and stores of fragments.
#include "emulator/matrix.h"

#include <algorithm>
#include <cstring>

#include "sass/semantics/matrix_fragments.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

constexpr unsigned kRowsPerMatrix = 8;

// Transposes in place each 8 by 8 matrix of 16-bit elements, whose bytes or reasons are `rows`.
template <class Rows>
void transpose_matrices(Rows& rows, unsigned row_count) {
  for (unsigned first = 0; first < row_count; first += kRowsPerMatrix) {
    std::array<uint16_t, kRowsPerMatrix * kRowsPerMatrix> source, result;
    std::memcpy(source.data(), &rows[first], sizeof source);
    for (size_t row = 0; row < kRowsPerMatrix; ++row) {
#pragma GCC unroll 8
      for (size_t column = 0; column < kRowsPerMatrix; ++column)
        result[column * kRowsPerMatrix + row] = source[row * kRowsPerMatrix + column];
    }
    std::memcpy(&rows[first], result.data(), sizeof result);
  }
}

// A register holds one matrix: its 32 words, in the order of the lanes, are the 8 rows.
void read_matrix_registers(const Warp& warp, const sass::Source& source, LaneMask lanes, MatrixRows& rows) {
  rows.reasons = {};
  for (unsigned index = 0; index < source.width; ++index) {
    const sass::Slot slot = source.slot + index;
    std::memcpy(&rows.bytes[index * kRowsPerMatrix], warp.registers.rows[slot].data(), sizeof(sass::LaneRow));
    for (const unsigned lane : warp.registers.unknown[slot] | ~lanes) {
      const uint32_t known = lanes.has(lane) ? warp.registers.read_bits(slot, lane).known : 0;
      const UnknownReason reason = lanes.has(lane) ? warp.registers.reasons[slot][lane] : get_absent_lane_reason(warp);
      for (unsigned byte = 0; byte < 4; ++byte)
        if ((~known >> 8 * byte & 0xff) != 0)
          rows.reasons[index * kRowsPerMatrix + lane / 4][lane % 4 * 4 + byte] = reason;
    }
  }
}

void write_matrix_registers(const MatrixRows& rows, sass::Destination destination, LaneMask lanes,
                            RegisterFile& registers) {
  for (unsigned index = 0; index < destination.width; ++index) {
    sass::LaneRow values;
    std::memcpy(values.data(), &rows.bytes[index * kRowsPerMatrix], sizeof values);
    registers.write_row(destination.slot + index, values, lanes);
  }
  if (rows.is_known(destination.width * kRowsPerMatrix)) return;
  for (unsigned index = 0; index < destination.width; ++index) {
    for (const unsigned lane : lanes) {
      const UnknownReason* reasons = &rows.reasons[index * kRowsPerMatrix + lane / 4][lane % 4 * 4];
      uint32_t known = 0;
      for (unsigned byte = 0; byte < 4; ++byte) known |= reasons[byte] == UnknownReason::kNone ? 0xffU << 8 * byte : 0;
      const sass::Slot slot = destination.slot + index;
      registers.write_bits(slot, lane, {registers.rows[slot][lane], known}, *std::max_element(reasons, reasons + 4));
    }
  }
}

// Returns whether `access` has no observer and no fault. Its rows may then be copied without check_access.
bool is_plain_row_access(const Warp& warp, const LaneAccess& access) {
  uint64_t all_bits = 0, max_offset = 0;
  for (const unsigned lane : access.lanes) {
    all_bits |= access.addresses[lane];
    max_offset = std::max(max_offset, get_shared_offset(DeviceAddress(access.addresses[lane])));
  }
  return warp.cluster->event == nullptr && all_bits % kMatrixRowBytes == 0 &&
         max_offset + kMatrixRowBytes <= warp.block->shared_memory.bytes.size();
}

LaneAccess get_row_access(Warp& warp, const sass::Operation& operation, LaneMask lanes) {
  const auto& attributes = operation.get_attributes<sass::MatrixAccess>();
  LaneAccess access;
  access.space = Space::kShared;
  access.kind = attributes.is_store ? AccessKind::kWrite : AccessKind::kRead;
  access.size = kMatrixRowBytes;
  access.lanes = lanes & LaneMask::first(attributes.row_count);
  compute_addresses(warp, operation.addresses[0], access);
  return access;
}

void execute_matrix_load(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const auto& attributes = operation.get_attributes<sass::MatrixAccess>();
  LaneAccess access = get_row_access(warp, operation, lanes);
  MatrixRows rows;
  load_matrix_rows(warp, access, attributes.row_count, rows);
  if (!attributes.is_modeled) return warp.set_results_unknown(instruction, lanes, UnknownReason::kUnmodeledValue);
  if (attributes.transpose) transpose_matrix_rows(rows, attributes.row_count);
  write_matrix_registers(rows, operation.destinations[0], lanes, warp.registers);
}

void execute_matrix_store(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const auto& attributes = instruction.operation.get_attributes<sass::MatrixAccess>();
  MatrixRows rows;
  read_matrix_registers(warp, instruction.operation.sources[0], lanes, rows);
  if (attributes.transpose) transpose_matrix_rows(rows, attributes.row_count);
  LaneAccess access = get_row_access(warp, instruction.operation, lanes);
  for (unsigned row = 0; !attributes.is_modeled && row < attributes.row_count; ++row)
    rows.reasons[row].fill(UnknownReason::kUnmodeledValue);
  check_access(warp, access, kMatrixRowBytes);
  for (const unsigned lane : access.lanes) store_bytes(warp, access, lane, rows.bytes[lane], rows.reasons[lane]);
}

void execute_matrix_transpose(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  MatrixRows rows;
  read_matrix_registers(warp, instruction.operation.sources[0], lanes, rows);
  transpose_matrix_rows(rows, kRowsPerMatrix);
  write_matrix_registers(rows, instruction.operation.destinations[0], lanes, warp.registers);
}

template <auto kEvaluate>
void execute_warp_multiply(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  if (lanes != LaneMask::all()) return warp.set_results_unknown(instruction, lanes, get_absent_lane_reason(warp));
  kEvaluate(instruction.operation, warp.registers);
}

void execute_unmodeled_operation(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  warp.set_results_unknown(instruction, lanes, UnknownReason::kUnmodeledValue);
}

}  // namespace

bool MatrixRows::is_known(unsigned row_count) const {
  static constexpr decltype(reasons) kKnown = {};
  return std::memcmp(reasons.data(), kKnown.data(), size_t{row_count} * kMatrixRowBytes) == 0;
}

void load_matrix_rows(Warp& warp, LaneAccess& access, unsigned row_count, MatrixRows& rows) {
  if (warp.doubtful_spaces == 0 && is_plain_row_access(warp, access)) {
    const uint8_t* bytes = warp.block->shared_memory.bytes.data();
    const UnknownReason* reasons = warp.block->shared_memory.reasons.data();
    for (const unsigned lane : access.lanes) {
      const uint64_t offset = get_shared_offset(DeviceAddress(access.addresses[lane]));
      std::memcpy(rows.bytes[lane].data(), bytes + offset, kMatrixRowBytes);
      std::memcpy(rows.reasons[lane].data(), reasons + offset, kMatrixRowBytes);
    }
  } else {
    check_access(warp, access, kMatrixRowBytes);
    for (const unsigned lane : access.lanes) load_bytes(warp, access, lane, rows.bytes[lane], rows.reasons[lane]);
  }
  for (const unsigned lane : LaneMask::first(row_count) & ~access.lanes) {
    rows.bytes[lane] = {};
    rows.reasons[lane].fill(access.faulting_lanes.has(lane)  ? UnknownReason::kFaultingAccess
                            : access.unknown_lanes.has(lane) ? UnknownReason::kUnknownAddress
                                                             : get_absent_lane_reason(warp));
  }
}

void transpose_matrix_rows(MatrixRows& rows, unsigned row_count) {
  transpose_matrices(rows.bytes, row_count);
  if (!rows.is_known(row_count)) transpose_matrices(rows.reasons, row_count);
}

UnknownReason get_absent_lane_reason(const Warp& warp) {
  return warp.lost.empty() ? UnknownReason::kInactiveLane : UnknownReason::kLostLane;
}

void bind_matrix_handlers(DecodedProgram& program, DecodedInstruction& instruction) {
  const sass::Operation& operation = instruction.operation;
  if (const auto* access = operation.find_attributes<sass::MatrixAccess>()) {
    instruction.handler = access->is_store ? execute_matrix_store : execute_matrix_load;
  } else if (operation.find_attributes<sass::MatrixMultiply>()) {
    instruction.handler = execute_warp_multiply<sass::evaluate_warp_multiply>;
  } else if (operation.find_attributes<sass::QuadPairMultiply>()) {
    instruction.handler = execute_warp_multiply<sass::evaluate_quad_pair_multiply>;
  } else if (operation.find_attributes<sass::MatrixTranspose>()) {
    instruction.handler = execute_matrix_transpose;
  } else if (operation.find_attributes<sass::WarpgroupMultiply>()) {
    instruction.handler = execute_warpgroup_multiply;
  } else if (operation.find_attributes<sass::WarpgroupArrival>()) {
    instruction.handler = execute_warpgroup_arrival;
  } else if (operation.find_attributes<sass::WarpgroupWait>()) {
    instruction.handler = execute_warpgroup_wait;
  } else if (const auto* allocation = operation.find_attributes<sass::TensorMemoryAllocation>()) {
    program.tensor_memory_block_count = std::max(program.tensor_memory_block_count, allocation->is_paired ? 2U : 1U);
    instruction.handler = execute_tensor_memory_allocation;
  } else if (operation.find_attributes<sass::TensorCoreCommit>()) {
    instruction.handler = execute_tensor_core_commit;
  } else if (operation.find_attributes<sass::UnmodeledOperation>()) {
    instruction.handler = instruction.unknown_guard_handler = execute_unmodeled_operation;
  }
}

}  // namespace cudarr::emulator
