#include "emulator/copy_engine.h"

#include "emulator/atomics.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {

bool CopyEngine::require_operands(sass::Slot first, unsigned count, LossCause cause) {
  return warp_.require_known(lanes_, first, count, cause) == lanes_;
}

bool CopyEngine::require_global_address(sass::Slot first, unsigned count) {
  if (!warp_.cluster->options.continues_after_unknown_address) return require_operands(first, count);
  for (unsigned index = 0; index < count; ++index)
    has_global_address_ = has_global_address_ && !warp_.registers.unknown[first + index].has(lane_);
  return true;
}

LaneAccess CopyEngine::check_range(const CopyRange& range, AccessKind kind) {
  LaneAccess access = {
      .space = range.space, .kind = kind, .size = range.size, .is_strong = kind == AccessKind::kAtomic};
  (range.space == Space::kGlobal && !has_global_address_ ? access.unknown_lanes : access.lanes) = LaneMask::only(lane_);
  access.addresses[lane_] = range.address;
  check_access(warp_, access, range.alignment, true);
  return access;
}

bool CopyEngine::read(const CopyRange& range, CopyBuffer& buffer) {
  if (range.size == 0) return true;
  const LaneAccess access = check_range(range, AccessKind::kRead);
  const auto reasons = std::span(buffer.reasons).subspan(range.offset, range.size);
  if (access.lanes.empty()) {
    std::ranges::fill(reasons, UnknownReason::kUnknownAddress);
  } else {
    load_bytes(warp_, access, lane_, std::span(buffer.bytes).subspan(range.offset, range.size), reasons);
  }
  return access.faulting_lanes.empty();
}

bool CopyEngine::write(const CopyRange& range, const CopyBuffer& buffer, sass::CopyReduction reduction) {
  if (range.size == 0) return true;
  const bool reduces = !reduction.is_copy();
  LaneAccess access = check_range(range, reduces ? AccessKind::kAtomic : AccessKind::kWrite);
  if (!access.unknown_lanes.empty()) warp_.cluster->add_missing_stores(warp_, get_space_bit(range.space));
  if (access.lanes.empty()) return access.faulting_lanes.empty();
  const auto bytes = std::span(buffer.bytes).subspan(range.offset, range.size);
  const auto reasons = std::span(buffer.reasons).subspan(range.offset, range.size);
  if (!reduces) {
    store_bytes(warp_, access, lane_, bytes, reasons);
    return true;
  }
  StrongAccessLock lock(warp_, access);
  const auto reduce_part = [&](DeviceAddress address, uint32_t, size_t offset, uint32_t size) {
    CopyBuffer values(size);
    access.addresses[lane_] = address.value;
    lock.lock(address.value);
    load_bytes(warp_, access, lane_, values.bytes, values.reasons);
    combine_elements(reduction.operation, reduction.type, values.bytes, values.reasons, &bytes[offset],
                     &reasons[offset]);
    store_bytes(warp_, access, lane_, values.bytes, values.reasons);
  };
  for_each_page_part(DeviceAddress(range.address), range.size, reduce_part);
  return true;
}

void CopyEngine::deliver(const SharedDestination& destination, std::span<const CopyRange> ranges,
                         const CopyBuffer& buffer, sass::CopyReduction reduction) {
  const auto deliver_to = [&](uint32_t address, uint32_t barrier_address) {
    int64_t size = 0;
    for (CopyRange range : ranges) {
      range.address += address;
      if (!write(range, buffer, reduction)) return;
      size += range.size;
    }
    signal_memory_barrier(warp_, lane_, barrier_address, {.byte_count = -size});
  };
  if (!destination.multicast_ranks) return deliver_to(destination.address, destination.barrier_address);
  const auto move_to_rank = [](uint32_t address, unsigned rank) {
    return static_cast<uint32_t>(get_shared_offset(DeviceAddress(address))) | rank << kClusterRankShift;
  };
  const unsigned barrier_parity = destination.barrier_address >> kClusterRankShift & 1;
  for (const unsigned rank : LaneMask{*destination.multicast_ranks}) {
    const unsigned barrier_rank = destination.signals_block_pair ? (rank & ~1U) | barrier_parity : rank;
    deliver_to(move_to_rank(destination.address, rank), move_to_rank(destination.barrier_address, barrier_rank));
  }
}

}  // namespace cudarr::emulator
