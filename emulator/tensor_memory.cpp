// What Blackwell's tensor memory needs for control flow: its allocator, and the arrivals that follow its operations.
// Those complete when they are issued, and their data is not modelled. No hardware has confirmed this file; it follows
// the code that the compiler generates.
#include <cstring>

#include "emulator/async_handlers.h"
#include "emulator/matrix.h"
#include "sass/semantics/matrix.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

constexpr unsigned kTensorColumnGroupCount = 16;  // Of 32 columns each.

// The variables of the compiler's allocator, in the reserved shared memory.
struct TensorAllocatorState {
  static constexpr size_t kAddress = 0x40;

  uint64_t unused = 0;
  uint64_t pair_barrier = 0;  // An mbarrier, through which the even block of a pair passes an address to the odd one.
  uint32_t pair_parity = 0;   // For the next wait on it. The first wait of the even block must succeed.
  std::array<uint32_t, 3> masks_and_phase = {};
};

}  // namespace

void initialize_tensor_memory(const DecodedProgram& program, Block& block) {
  block.allocated_tensor_columns = 0;
  TensorAllocatorState state;
  MemoryImage& shared = block.shared_memory;
  if (program.tensor_memory_block_count == 0 || shared.bytes.size() < TensorAllocatorState::kAddress + sizeof state)
    return;
  if (program.tensor_memory_block_count == 2) {
    state.pair_barrier =
        encode_memory_barrier({.expected_arrival_count = 1, .pending_arrival_count = 1}, program.target);
    state.pair_parity = 1 - block.rank % 2;
  }
  std::memcpy(&shared.bytes[TensorAllocatorState::kAddress], &state, sizeof state);
  std::fill_n(&shared.reasons[TensorAllocatorState::kAddress], sizeof state, UnknownReason::kNone);
}

// A block gets the lowest free columns, as it does when no other block of its SM has any.
void execute_tensor_memory_allocation(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const auto& allocation = operation.get_attributes<sass::TensorMemoryAllocation>();
  if (warp.require_known(lanes, operation.sources[0].slot).empty()) return;
  const uint32_t operand = operation.sources[0].read_word(warp.registers, lanes.lowest());
  uint32_t& allocated = warp.block->allocated_tensor_columns;
  warp.set_results_unknown(instruction, lanes, UnknownReason::kUnmodeledValue);
  if (allocation.is_release) {
    allocated &= operand;
    return;
  }

  std::vector<Block>& blocks = warp.cluster->blocks;
  const unsigned peer_rank = warp.block->rank ^ (allocation.is_paired ? 1 : 0);
  if (operand == 0 || operand > kTensorColumnGroupCount || peer_rank >= blocks.size())
    return warp.raise_fault(FaultKind::kIllegalInstruction, lanes);
  uint32_t& peer_allocated = blocks[peer_rank].allocated_tensor_columns;
  for (unsigned first = 0; first + operand <= kTensorColumnGroupCount; first += std::bit_ceil(operand)) {
    const uint32_t mask = ((1U << operand) - 1) << first;
    if (((allocated | peer_allocated) & mask) != 0) continue;
    allocated |= mask;
    peer_allocated |= mask;
    warp.registers.fill_row(operation.destinations[0].slot, first, LaneMask::all());
    return warp.registers.write_predicate(operation.predicate_destinations[0], LaneMask::all(), LaneMask::all());
  }
  warp.registers.write_predicate(operation.predicate_destinations[0], {}, LaneMask::all());
  warp.yield();  // The code tries again in a loop.
}

void execute_tensor_core_commit(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const sass::AddressOperand& operand = operation.addresses[0];
  const sass::Source& ranks = operation.sources[1];
  lanes = warp.require_known(warp.require_known(lanes, operand.uniform), ranks.slot);
  if (lanes.empty()) return;
  const unsigned lane = lanes.lowest();
  const auto address = static_cast<uint32_t>(warp.registers.rows[operand.uniform][lane] + operand.offset);
  if (!operation.get_attributes<sass::TensorCoreCommit>().is_multicast)
    return signal_memory_barrier(warp, lane, address, {.arrival_count = 1});
  for (const unsigned rank : LaneMask{ranks.read_word(warp.registers, lane)} & LaneMask::first(kMaxClusterBlocks))
    signal_memory_barrier(warp, lane, rank << kClusterRankShift | get_shared_offset(DeviceAddress(address)),
                          {.arrival_count = 1});
}

}  // namespace cudarr::emulator
