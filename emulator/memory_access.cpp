#include "emulator/memory_access.h"

#include <algorithm>
#include <cstring>

#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

bool is_mapped(Cluster& cluster, uint64_t address, uint32_t size) {
  bool is_mapped = address + size >= address;
  for_each_page_part(
      DeviceAddress(address), size, [&](DeviceAddress part, uint32_t offset, size_t, uint32_t part_size) {
        if (!is_mapped) return;
        const UnknownReason* reasons = cluster.get_page(part.value).get_reasons();
        is_mapped = reasons == nullptr ||
                    std::count(reasons + offset, reasons + offset + part_size, UnknownReason::kUnmapped) == 0;
      });
  return is_mapped;
}

// A shared `address` is cluster-wide.
std::optional<FaultKind> find_range_fault(Warp& warp, Space space, uint64_t address, uint32_t size) {
  Cluster& cluster = *warp.cluster;
  bool is_valid = false;
  if (space == Space::kGlobal) {
    is_valid = is_mapped(cluster, address, size);
  } else if (space == Space::kShared) {
    is_valid = address >> kClusterRankShift < cluster.blocks.size() &&
               get_shared_offset(DeviceAddress(address)) + size <= warp.block->shared_memory.bytes.size();
  } else {
    const AddressRange& stack = *cluster.launch.stack_range;
    if (address < stack.first.value) return FaultKind::kStackOverflow;
    is_valid = address + size <= stack.first.value + stack.size;
  }
  return is_valid ? std::nullopt : std::optional(FaultKind::kInvalidAddress);
}

// The hardware ignores the upper 8 bits of an address in local memory or in the block's own shared memory.
uint64_t normalize_address(const Warp& warp, Space space, uint64_t address, bool is_cluster_wide) {
  if (space == Space::kLocal) return address % kLocalWindowBytes;
  if (space != Space::kShared || is_cluster_wide) return address;
  return get_shared_offset(DeviceAddress(address)) | uint64_t{warp.block->rank} << kClusterRankShift;
}

bool is_doubtful(const Warp& warp, const LaneAccess& access) {
  if (access.is_invariant) return false;
  const Cluster& cluster = *warp.cluster;
  // Any load from shared memory may be volatile, but one that polls for a missing store only runs into the step limit.
  uint8_t spaces = warp.doubtful_spaces;
  if (access.is_strong)
    spaces |= cluster.missing_store_spaces | (cluster.memory.has_missing_stores ? get_space_bit(Space::kGlobal) : 0);
  return (spaces & get_space_bit(access.space)) != 0;
}

void read_memory(Warp& warp, Space space, unsigned lane, uint64_t address, std::span<uint8_t> bytes,
                 UnknownReason* reasons) {
  if (space == Space::kLocal) return warp.local_memory.read(lane, address, bytes, reasons);
  if (space == Space::kShared) {
    const MemoryImage& shared = warp.cluster->blocks[address >> kClusterRankShift].shared_memory;
    const uint64_t offset = get_shared_offset(DeviceAddress(address));
    std::copy_n(shared.bytes.data() + offset, bytes.size(), bytes.data());
    std::copy_n(shared.reasons.data() + offset, bytes.size(), reasons);
    return;
  }
  for_each_page_part(
      DeviceAddress(address), bytes.size(), [&](DeviceAddress part, uint32_t offset, size_t position, uint32_t size) {
        warp.cluster->get_page(part.value).read(offset, bytes.subspan(position, size), reasons + position);
      });
}

}  // namespace

void StrongAccessLock::lock_page(uint64_t address) {
  std::mutex& mutex = memory_->get_atomic_mutex(DeviceAddress(address));
  if (lock_.mutex() == &mutex) return;
  if (lock_.owns_lock()) lock_.unlock();
  lock_ = std::unique_lock(mutex);
}

void compute_addresses(Warp& warp, const sass::AddressOperand& operand, LaneAccess& access) {
  const RegisterFile& registers = warp.registers;
  compute_lane_addresses(registers, operand, access.addresses);
  const LaneMask unknown_lanes = access.lanes & get_unknown_address_lanes(registers, operand);
  if (unknown_lanes.empty()) return;
  access.lanes &= ~unknown_lanes;
  access.unknown_lanes |= unknown_lanes;
  if (!warp.cluster->options.continues_after_unknown_address) {
    const LaneMask lanes =
        warp.require_known(unknown_lanes, operand.base, operand.wide_base ? 2 : 1, LossCause::kUnknownAddress);
    warp.require_known(lanes, operand.uniform, operand.wide_uniform ? 2 : 1, LossCause::kUnknownAddress);
  } else if (access.kind != AccessKind::kRead) {
    warp.cluster->add_missing_stores(warp, get_space_bits(access.space));
  }
}

void check_access(Warp& warp, LaneAccess& access, uint32_t alignment, bool is_cluster_wide) {
  std::array<LaneMask, 3> faulting_lanes = {};  // By FaultKind.
  for (const unsigned lane : access.lanes) {
    uint64_t& address = access.addresses[lane];
    address = normalize_address(warp, access.space, address, is_cluster_wide);
    const auto kind = (address & (alignment - 1)) != 0 ? FaultKind::kMisalignedAddress
                                                       : find_range_fault(warp, access.space, address, access.size);
    if (kind) faulting_lanes[static_cast<unsigned>(*kind)] |= LaneMask::only(lane);
  }
  // The hardware checks the alignment before it translates an address.
  for (const FaultKind kind : {FaultKind::kMisalignedAddress, FaultKind::kStackOverflow, FaultKind::kInvalidAddress}) {
    const LaneMask lanes = faulting_lanes[static_cast<unsigned>(kind)];
    if (lanes.empty()) continue;
    access.lanes &= ~lanes;
    access.faulting_lanes |= lanes;
    warp.raise_fault(kind, lanes, access.space, access.addresses);
  }
  report_access(warp, access);
}

void report_access(Warp& warp, const LaneAccess& access) {
  if (warp.cluster->event != nullptr) warp.cluster->options.observer->before_access(*warp.cluster->event, access);
}

void store_unknown(Warp& warp, LaneAccess& access, bool is_cluster_wide, UnknownReason reason) {
  LaneValue value;
  value.reasons.fill(reason);
  for (const unsigned lane : access.lanes) {
    access.addresses[lane] = normalize_address(warp, access.space, access.addresses[lane], is_cluster_wide);
    if (find_range_fault(warp, access.space, access.addresses[lane], access.size)) continue;
    store_bytes(warp, access, lane, std::span(value.bytes).first(access.size),
                std::span(value.reasons).first(access.size));
  }
}

void load_bytes(Warp& warp, const LaneAccess& access, unsigned lane, std::span<uint8_t> bytes,
                std::span<UnknownReason> reasons) {
  read_memory(warp, access.space, lane, access.addresses[lane], bytes, reasons.data());
  if (is_doubtful(warp, access)) std::ranges::fill(reasons, UnknownReason::kMissingStore);
}

void store_bytes(Warp& warp, const LaneAccess& access, unsigned lane, std::span<const uint8_t> bytes,
                 std::span<const UnknownReason> reasons) {
  const uint64_t address = access.addresses[lane];
  const UnknownReason* first_reason = reasons.empty() ? nullptr : reasons.data();
  if (access.space == Space::kLocal) return warp.local_memory.write(lane, address, bytes, first_reason);
  if (access.space == Space::kShared) {
    MemoryImage& shared = warp.cluster->blocks[address >> kClusterRankShift].shared_memory;
    const uint64_t offset = get_shared_offset(DeviceAddress(address));
    std::ranges::copy(bytes, shared.bytes.data() + offset);
    if (reasons.empty())
      std::fill_n(shared.reasons.data() + offset, bytes.size(), UnknownReason::kNone);
    else
      std::ranges::copy(reasons, shared.reasons.data() + offset);
    return;
  }
  for_each_page_part(
      DeviceAddress(address), bytes.size(), [&](DeviceAddress part, uint32_t offset, size_t position, uint32_t size) {
        warp.cluster->get_page(part.value)
            .write(offset, bytes.subspan(position, size), reasons.empty() ? nullptr : first_reason + position);
      });
}

void LaneValue::read_rows(RowSpan source, unsigned lane, uint32_t size) {
  for (unsigned word = 0; word * 4 < size; ++word) {
    std::memcpy(&bytes[word * 4], &source.rows[word][lane], 4);
    const bool is_unknown = source.unknown[word].has(lane);
    std::fill_n(&reasons[word * 4], 4, is_unknown ? source.reasons[word][lane] : UnknownReason::kNone);
    if (!is_unknown || !source.partially_known[word].has(lane)) continue;
    for (unsigned byte = 0; byte < 4; ++byte)
      if ((source.known_bits[word][lane] >> (8 * byte) & 0xff) == 0xff)
        reasons[(word * 4) + byte] = UnknownReason::kNone;
  }
}

void LaneValue::write_rows(RowSpan destination, unsigned lane, uint32_t size) const {
  const LaneMask lanes = LaneMask::only(lane);
  for (unsigned word = 0; word * 4 < size; ++word) {
    std::memcpy(&destination.rows[word][lane], &bytes[word * 4], 4);
    destination.unknown[word] &= ~lanes;
    const UnknownReason reason = find_reason(&reasons[word * 4], 4);
    if (reason == UnknownReason::kNone) continue;
    uint32_t known_bits = 0;
    for (unsigned byte = 0; byte < 4; ++byte)
      known_bits |= reasons[(word * 4) + byte] == UnknownReason::kNone ? 0xffU << (8 * byte) : 0;
    destination.unknown[word] |= lanes;
    destination.reasons[word][lane] = reason;
    destination.known_bits[word][lane] = known_bits;
    destination.partially_known[word] =
        known_bits != 0 ? destination.partially_known[word] | lanes : destination.partially_known[word] & ~lanes;
  }
}

void set_failed_lanes_unknown(const LaneAccess& access, RowSpan destination) {
  for (const unsigned lane : access.faulting_lanes | access.unknown_lanes) {
    LaneValue value;
    value.reasons.fill(access.faulting_lanes.has(lane) ? UnknownReason::kFaultingAccess
                                                       : UnknownReason::kUnknownAddress);
    value.write_rows(destination, lane, access.size);
  }
}

void load_rows(Warp& warp, const LaneAccess& access, RowSpan destination) {
  StrongAccessLock lock(warp, access);
  LaneValue value;
  for (const unsigned lane : access.lanes) {
    lock.lock(access.addresses[lane]);
    load_bytes(warp, access, lane, std::span(value.bytes).first(access.size),
               std::span(value.reasons).first(access.size));
    value.write_rows(destination, lane, access.size);
    if (access.space != Space::kLocal || is_doubtful(warp, access)) continue;
    for (unsigned word = 0; word < access.size / 4; ++word) {
      const uint32_t known_bits = warp.local_memory.get_word(access.addresses[lane] + (4 * word)).known_bits[lane];
      if (known_bits == 0 || !destination.unknown[word].has(lane)) continue;
      destination.known_bits[word][lane] |= known_bits;
      destination.partially_known[word] |= LaneMask::only(lane);
    }
  }
  set_failed_lanes_unknown(access, destination);
}

void store_rows(Warp& warp, const LaneAccess& access, RowSpan source) {
  StrongAccessLock lock(warp, access);
  LaneMask unknown_lanes;
  for (unsigned word = 0; word * 4 < access.size; ++word) unknown_lanes |= source.unknown[word];
  LaneValue value;
  for (const unsigned lane : access.lanes) {
    lock.lock(access.addresses[lane]);
    value.read_rows(source, lane, access.size);
    store_bytes(warp, access, lane, std::span(value.bytes).first(access.size),
                std::span(value.reasons).first(unknown_lanes.has(lane) ? access.size : 0));
    for (unsigned word = 0; access.space == Space::kLocal && word < access.size / 4; ++word)
      if ((source.unknown[word] & source.partially_known[word]).has(lane))
        warp.local_memory.get_word(access.addresses[lane] + (4 * word)).known_bits[lane] =
            source.known_bits[word][lane];
  }
}

MemoryImage read_generic_memory(Warp& warp, unsigned lane, AddressRange range) {
  MemoryImage image{Bytes(range.size), std::vector(range.size, UnknownReason::kUnmapped)};
  for (uint64_t index = 0; index < range.size; ++index) {
    const auto [space, address] = resolve_generic_address(*warp.cluster, range.first.value + index);
    if (find_range_fault(warp, space, address, 1)) continue;
    read_memory(warp, space, lane, address, {&image.bytes[index], 1}, &image.reasons[index]);
  }
  return image;
}

}  // namespace cudarr::emulator
