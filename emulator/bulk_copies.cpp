#include <algorithm>

#include "emulator/copy_engine.h"

namespace cudarr::emulator {
namespace {

// No block has this much shared memory, so a larger range faults whatever its address.
constexpr uint32_t kMaxFillBytes = 1 << 20;

// Writes the bytes of `buffer` that `byte_mask` selects in each unit.
void write_masked_bytes(CopyEngine& engine, uint64_t address, const CopyBuffer& buffer, uint16_t byte_mask) {
  for (uint32_t offset = 0; offset < buffer.bytes.size(); ++offset)
    if ((byte_mask >> offset % kCopyUnitBytes & 1) != 0 &&
        !engine.write({Space::kGlobal, address + offset, offset, 1, 1}, buffer))
      return;
}

}  // namespace

void execute_lane_copy(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const auto& copy = operation.get_attributes<sass::LaneCopy>();
  const sass::PredicateSource& condition = operation.predicate_sources[0];
  const LaneMask unknown_condition = warp.registers.unknown[condition.slot] & lanes;
  LaneAccess source = {.size = copy.size, .lanes = lanes & condition.read(warp.registers) & ~unknown_condition};
  compute_addresses(warp, operation.addresses[1], source);
  std::array<uint8_t, kLanes> zero_counts = {};
  for (const unsigned lane : copy.has_partial_size ? source.lanes : LaneMask{}) {
    zero_counts[lane] = source.addresses[lane] % copy.size;
    source.addresses[lane] -= zero_counts[lane];
  }
  source.unknown_lanes |= unknown_condition;
  check_access(warp, source, copy.size);

  LaneAccess destination = {
      .space = Space::kShared, .kind = AccessKind::kWrite, .size = copy.size, .lanes = lanes & ~warp.lost};
  compute_addresses(warp, operation.addresses[0], destination);
  check_access(warp, destination, copy.size);
  for (const unsigned lane : destination.lanes) {
    std::array<uint8_t, kCopyUnitBytes> bytes = {};
    std::array<UnknownReason, kCopyUnitBytes> reasons = {};
    if (source.lanes.has(lane)) {
      const size_t size = copy.size - zero_counts[lane];
      load_bytes(warp, source, lane, std::span(bytes).first(size), std::span(reasons).first(size));
    } else if (unknown_condition.has(lane)) {
      reasons.fill(warp.registers.reasons[condition.slot][lane]);
    } else if (source.unknown_lanes.has(lane)) {
      reasons.fill(UnknownReason::kUnknownAddress);
    } else if (source.faulting_lanes.has(lane)) {
      reasons.fill(UnknownReason::kFaultingAccess);
    }
    store_bytes(warp, destination, lane, std::span(bytes).first(copy.size), std::span(reasons).first(copy.size));
  }
}

void execute_bulk_copy(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const auto& copy = operation.get_attributes<sass::BulkCopy>();
  const sass::Slot destination = operation.addresses[0].uniform, source = operation.addresses[1].uniform;
  CopyEngine engine(warp, lanes);
  if (!engine.require_operands(operation.sources[0].slot, 1, LossCause::kUnknownOperand) ||
      !(copy.has_global_source ? engine.require_global_address(source, 2) : engine.require_operands(source, 1)) ||
      !(copy.has_global_destination ? engine.require_global_address(destination, 2)
                                    : engine.require_operands(destination, 2)))
    return;
  const uint32_t operand = engine.read_word(operation.sources[0].slot), size = (operand & 0xffff) * kCopyUnitBytes;
  const auto mask = static_cast<uint16_t>(operand >> 16);
  CopyBuffer buffer(size);
  if (!engine.read(copy.has_global_source ? CopyRange{Space::kGlobal, engine.read_pair(source), 0, size}
                                          : CopyRange{Space::kShared, engine.read_word(source), 0, size},
                   buffer))
    return;
  if (copy.mask == sass::BulkCopy::Mask::kBytes) {
    write_masked_bytes(engine, engine.read_pair(destination), buffer, mask);
  } else if (copy.has_global_destination) {
    engine.write({Space::kGlobal, engine.read_pair(destination), 0, size}, buffer, copy.reduction);
  } else {
    const CopyRange range = {.size = size};
    engine.deliver({engine.read_word(destination), engine.read_word(destination + 1),
                    copy.mask == sass::BulkCopy::Mask::kBlocks ? std::optional(mask) : std::nullopt},
                   {&range, 1}, buffer, copy.reduction);
  }
}

void execute_remote_store(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const auto& store = operation.get_attributes<sass::RemoteStore>();
  const sass::Slot address = operation.addresses[0].base;
  const auto offset = static_cast<uint32_t>(operation.addresses[0].offset);
  const CopyRange range = {.size = store.size, .alignment = store.size};
  CopyBuffer buffer(store.size);
  for (const unsigned lane : warp.require_known(lanes, address, 2, LossCause::kUnknownAddress)) {
    LaneValue value;
    value.read_rows(get_rows(warp.registers, operation.sources[0].slot), lane, store.size);
    std::copy_n(value.bytes.begin(), store.size, buffer.bytes.begin());
    std::copy_n(value.reasons.begin(), store.size, buffer.reasons.begin());
    CopyEngine engine(warp, LaneMask::only(lane));
    engine.deliver({engine.read_word(address) + offset, engine.read_word(address + 1)}, {&range, 1}, buffer,
                   store.reduction);
  }
}

void execute_shared_fill(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  constexpr uint32_t kWordBytes = 8;
  const sass::AddressOperand& address = instruction.operation.addresses[0];
  const sass::Slot word_count = instruction.operation.sources[1].slot;
  CopyEngine engine(warp, lanes);
  if (!engine.require_operands(address.uniform, 1) ||
      !engine.require_operands(word_count, 1, LossCause::kUnknownOperand))
    return;
  const uint32_t size = std::min(engine.read_word(word_count), kMaxFillBytes / kWordBytes) * kWordBytes;
  const auto first = static_cast<uint32_t>(engine.read_word(address.uniform) + address.offset);
  engine.write({Space::kShared, first, 0, size, kWordBytes}, CopyBuffer(size));
}

// Which cluster the hardware cancels depends on its scheduler. A response of zeros means none.
void execute_cluster_cancellation(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const sass::Slot response = operation.addresses[0].uniform, barrier = operation.addresses[1].uniform;
  CopyEngine engine(warp, lanes);
  if (!engine.require_operands(response, 1) || !engine.require_operands(barrier, 1)) return;
  SharedDestination destination = {engine.read_word(response), engine.read_word(barrier)};
  if (operation.get_attributes<sass::ClusterCancellation>().is_multicast)
    destination.multicast_ranks = LaneMask::first(warp.cluster->blocks.size()).bits;
  const CopyRange range = {.size = kCopyUnitBytes};
  const bool is_known = warp.cluster->launch.refuses_cancellation;
  engine.deliver(destination, {&range, 1},
                 CopyBuffer(range.size, is_known ? UnknownReason::kNone : UnknownReason::kHardwareInput));
}

}  // namespace cudarr::emulator
