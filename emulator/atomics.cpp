#include "emulator/atomics.h"

#include <algorithm>
#include <cstring>

#include "sass/semantics/memory_operation.h"

namespace cudarr::emulator {
namespace {

using sass::MemoryKind;

LaneValue read_source(Warp& warp, const sass::Source& source, unsigned lane, uint32_t size) {
  LaneValue value;
  value.read_rows(get_rows(warp.registers, source.slot), lane, size);
  if (source.is_immediate()) value.bytes[0] = source.get_immediate();  // It is 0 or 1.
  return value;
}

// Updates `value`, which holds the old bytes, as a compare-and-swap does. Returns false if memory keeps its value.
bool swap_if_equal(MemoryKind kind, uint32_t size, LaneValue& value, const LaneValue& expected,
                   const LaneValue& desired) {
  const UnknownReason old_reason = find_reason(value.reasons.data(), size);
  const UnknownReason expected_reason = find_reason(expected.reasons.data(), size);
  if (old_reason == UnknownReason::kNone && expected_reason == UnknownReason::kNone) {
    if (std::memcmp(value.bytes.data(), expected.bytes.data(), size) != 0) return false;
    value = desired;
    return true;
  }
  // The compiler retries a compare-and-store with a fresh load. If that load is unknown too, the attempt succeeds.
  if (kind == MemoryKind::kCompareAndStore && std::min(old_reason, expected_reason) == UnknownReason::kNone)
    return false;
  value.reasons.fill(std::max(old_reason, expected_reason));
  return true;
}

}  // namespace

void combine_elements(sass::AtomicOperation operation, sass::AtomicType type, std::span<uint8_t> bytes,
                      std::span<UnknownReason> reasons, const uint8_t* operand, const UnknownReason* operand_reasons) {
  const unsigned size = sass::get_element_size(type);
  for (size_t offset = 0; offset + size <= bytes.size(); offset += size) {
    uint64_t old_bits = 0, operand_bits = 0;
    std::memcpy(&old_bits, &bytes[offset], size);
    std::memcpy(&operand_bits, operand + offset, size);
    const uint64_t new_bits = sass::apply_atomic(operation, type, old_bits, operand_bits);
    std::memcpy(&bytes[offset], &new_bits, size);
    UnknownReason reason = find_reason(operand_reasons + offset, size);
    if (reason == UnknownReason::kNone && operation != sass::AtomicOperation::kExchange)
      reason = find_reason(&reasons[offset], size);
    std::fill_n(&reasons[offset], size, reason);
  }
}

void update_rows(Warp& warp, const sass::Operation& operation, const LaneAccess& access) {
  const auto& attributes = operation.get_attributes<sass::MemoryAttributes>();
  const uint32_t size = access.size;
  const RowSpan destination = get_rows(warp.registers, operation.destinations[0].slot);
  LaneMask stored_lanes;
  StrongAccessLock lock(warp, access);
  for (const unsigned lane : access.lanes) {
    lock.lock(access.addresses[lane]);
    LaneValue value;
    const auto bytes = std::span(value.bytes).first(size);
    const auto reasons = std::span(value.reasons).first(size);
    load_bytes(warp, access, lane, bytes, reasons);
    LaneValue result = value;
    const LaneValue operand = read_source(warp, operation.sources[0], lane, size);
    bool stores = true;
    if (attributes.kind == MemoryKind::kAtomic)
      combine_elements(attributes.operation, attributes.type, bytes, reasons, operand.bytes.data(),
                       operand.reasons.data());
    else
      stores =
          swap_if_equal(attributes.kind, size, value, operand, read_source(warp, operation.sources[1], lane, size));
    if (stores) {
      store_bytes(warp, access, lane, bytes, reasons);
      stored_lanes |= LaneMask::only(lane);
    }
    if (attributes.kind == MemoryKind::kCompareAndStore) result = {.bytes = {static_cast<uint8_t>(stores)}};
    result.write_rows(destination, lane, size);
  }
  set_failed_lanes_unknown(access, destination);
  const LaneMask failed_lanes = access.faulting_lanes | access.unknown_lanes;
  const sass::Slot predicate = operation.predicate_destinations[0];
  if (attributes.kind != MemoryKind::kCompareAndStore || attributes.space != Space::kShared)
    return warp.registers.write_predicate(predicate, LaneMask::all(), access.lanes | failed_lanes);
  warp.registers.write_predicate(predicate, stored_lanes, access.lanes);
  warp.registers.set_unknown(predicate, access.faulting_lanes, UnknownReason::kFaultingAccess);
  warp.registers.set_unknown(predicate, access.unknown_lanes, UnknownReason::kUnknownAddress);
}

}  // namespace cudarr::emulator
