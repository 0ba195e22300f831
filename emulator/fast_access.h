// Accesses in the common case: addresses and data that are known, aligned and valid. Each try_ function returns false
// if that is not so, and the caller then takes the general path of memory_access.h. They do not tell the observer.
//
// The loops are written so that the compiler vectorizes them. They work on half a warp at a time, because a half often
// accesses one element or one row of a tile.
#pragma once

#include <cstring>
#include <type_traits>

#include "emulator/memory_access.h"
#include "sass/semantics/memory_operation.h"

namespace cudarr::emulator {
namespace detail {

inline constexpr unsigned kHalfLanes = kLanes / 2;

template <unsigned kSize>
using Element = std::conditional_t<kSize == 1, uint8_t, std::conditional_t<kSize == 2, uint16_t, uint32_t>>;

template <unsigned kSize>
inline constexpr unsigned kWordCount = (kSize + 3) / 4;

template <class Value>
Value read_unaligned(const void* address) {
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Returns 0 if all of `kByteCount` bytes are known.
template <unsigned kByteCount>
uint64_t merge_reasons(const UnknownReason* reasons) {
  using Word = std::conditional_t<kByteCount % 8 == 0, uint64_t, Element<kByteCount>>;
  Word all = 0;
  for (unsigned offset = 0; offset < kByteCount; offset += sizeof(Word)) all |= read_unaligned<Word>(reasons + offset);
  return all;
}

template <unsigned kByteCount>
bool has_unmapped_byte(const UnknownReason* reasons) {
  uint8_t found = 0;
  for (unsigned offset = 0; offset < kByteCount; ++offset) found |= reasons[offset] == UnknownReason::kUnmapped ? 1 : 0;
  return found != 0;
}

inline uint32_t select_word(LaneMask lanes, unsigned lane, uint32_t active, uint32_t inactive) {
  const uint32_t mask = (lanes.bits & sass::kLaneBits[lane]) != 0 ? ~0U : 0;
  return (active & mask) | (inactive & ~mask);
}

// Returns whether `get_error(index)` is 0 for each index under `kCount`.
template <unsigned kCount>
bool are_all_zero(const auto& get_error) {
  uint32_t errors = 0;
  for (unsigned index = 0; index < kCount; ++index) errors |= get_error(index);
  return errors == 0;
}

template <unsigned kStride>
bool has_stride(const uint32_t* offsets) {
  return are_all_zero<kHalfLanes>([&](unsigned lane) { return offsets[lane] ^ (offsets[0] + (lane * kStride)); });
}

// The addresses of an access. An inactive lane has the address of the lowest active one.
struct Addresses {
  sass::LaneRow offsets;  // The low words.
  uint64_t prefix = 0;    // The high word of all global addresses, in position.
};

// Returns false if an address is unknown or misaligned, or outside shared memory, or if the high words differ.
template <Space kSpace, unsigned kSize>
bool find_addresses(const Warp& warp, const sass::AddressOperand& operand, LaneMask lanes, Addresses& addresses) {
  constexpr uint32_t kMask = kSpace == Space::kGlobal ? UINT32_MAX : (1U << kClusterRankShift) - 1;
  const RegisterFile& registers = warp.registers;
  if (!(get_unknown_address_lanes(registers, operand) & lanes).empty()) return false;
  const sass::LaneRow& low = registers.rows[operand.base];
  const uint64_t addend = get_address_addend(registers, operand);
  const unsigned shift = kSpace == Space::kGlobal ? 0 : std::countr_zero(uint32_t{operand.scale});
  const auto get_offset = [&](unsigned lane) { return ((low[lane] << shift) + static_cast<uint32_t>(addend)) & kMask; };
  const unsigned first_lane = lanes.lowest();
  const uint32_t first = get_offset(first_lane);
  sass::LaneRow& offsets = addresses.offsets;
  for (unsigned lane = 0; lane < kLanes; ++lane) offsets[lane] = select_word(lanes, lane, get_offset(lane), first);

  if constexpr (kSpace == Space::kGlobal) {
    if (operand.scale != 1 || !(operand.wide_base || operand.wide_uniform)) return false;
    const sass::LaneRow& high = registers.rows[get_high_slot(operand.base, operand.wide_base)];
    const uint32_t first_high = high[first_lane] + (first < low[first_lane] ? 1 : 0);
    addresses.prefix = uint64_t{first_high + static_cast<uint32_t>(addend >> 32)} << 32;
    return are_all_zero<kLanes>([&](unsigned lane) {
      const uint32_t lane_high = high[lane] + (offsets[lane] < low[lane] ? 1 : 0);
      return (offsets[lane] % kSize) | select_word(lanes, lane, lane_high ^ first_high, 0);
    });
  } else if constexpr (kSpace == Space::kShared) {
    const uint32_t last_offset = warp.block->shared_memory.bytes.size() - kSize;
    return are_all_zero<kLanes>(
        [&](unsigned lane) { return (offsets[lane] % kSize) | (last_offset - offsets[lane]) >> 31; });
  } else {
    const AddressRange& stack = *warp.cluster->launch.stack_range;
    return first % kSize == 0 && first >= stack.first.value && first + kSize <= stack.first.value + stack.size &&
           are_all_zero<kLanes>([&](unsigned lane) { return offsets[lane] ^ first; });
  }
}

// A page, or a block's shared memory.
struct Window {
  uint8_t* bytes = nullptr;          // Null if the address is not global.
  UnknownReason* reasons = nullptr;  // Null if all are known.
  Page* page = nullptr;
};

template <Space kSpace>
inline constexpr uint32_t kWindowMask = kSpace == Space::kGlobal ? kPageBytes - 1 : UINT32_MAX;

template <Space kSpace>
Window find_window(Warp& warp, uint64_t address, StrongAccessLock& lock) {
  if constexpr (kSpace == Space::kShared)
    return {warp.block->shared_memory.bytes.data(), warp.block->shared_memory.reasons.data()};
  Cluster& cluster = *warp.cluster;
  // The cache has no page of another space's window, unless an access to global memory has named it.
  const Cluster::CachedPage& cached = cluster.page_cache[address / kPageBytes % cluster.page_cache.size()];
  if (cached.page_index != address / kPageBytes && resolve_generic_address(cluster, address).space != Space::kGlobal)
    return {};
  Page& page = cluster.get_page(address);
  lock.lock(address);
  return {page.bytes.data(), page.get_reasons(), &page};
}

template <Space kSpace>
bool is_in_one_window(const uint32_t* offsets) {
  return are_all_zero<kHalfLanes>([&](unsigned lane) { return (offsets[lane] ^ offsets[0]) & ~kWindowMask<kSpace>; });
}

// Distributes the consecutive elements at `bytes` over the half of `rows` from `first_lane`.
template <unsigned kSize>
void unpack_half(const uint8_t* bytes, sass::LaneRow* rows, unsigned first_lane) {
  Element<kSize> elements[kHalfLanes * kWordCount<kSize>];
  std::memcpy(elements, bytes, sizeof elements);
  for (unsigned lane = 0; lane < kHalfLanes; ++lane) {
#pragma GCC unroll 4
    for (unsigned word = 0; word < kWordCount<kSize>; ++word)
      rows[word][first_lane + lane] = elements[(lane * kWordCount<kSize>)+word];
  }
}

template <Space kSpace, unsigned kSize>
bool load_half(Warp& warp, const Addresses& addresses, unsigned first_lane, sass::LaneRow* rows,
               StrongAccessLock& lock) {
  const uint32_t* offsets = &addresses.offsets[first_lane];
  Window window = find_window<kSpace>(warp, addresses.prefix | offsets[0], lock);
  if (kSpace == Space::kGlobal && window.bytes == nullptr) return false;
  const uint32_t first = offsets[0] & kWindowMask<kSpace>;
  if (has_stride<0>(offsets)) {
    for (unsigned word = 0; word < kWordCount<kSize>; ++word) {
      const uint32_t value = read_unaligned<Element<kSize>>(window.bytes + first + (4 * word));
      for (unsigned lane = 0; lane < kHalfLanes; ++lane) rows[word][first_lane + lane] = value;
    }
    return window.reasons == nullptr || merge_reasons<kSize>(window.reasons + first) == 0;
  }
  if (has_stride<kSize>(offsets) && (kSpace != Space::kGlobal || first + (kHalfLanes * kSize) <= kPageBytes)) {
    unpack_half<kSize>(window.bytes + first, rows, first_lane);
    return window.reasons == nullptr || merge_reasons<kHalfLanes * kSize>(window.reasons + first) == 0;
  }
  alignas(64) uint8_t packed[kHalfLanes * kSize];
  uint64_t reasons = 0;
  const auto load_lane = [&](unsigned lane) {
    const uint32_t offset = offsets[lane] & kWindowMask<kSpace>;
    std::memcpy(&packed[lane * kSize], window.bytes + offset, kSize);
    if (kSpace == Space::kShared || window.reasons != nullptr) reasons |= merge_reasons<kSize>(window.reasons + offset);
  };
  if (is_in_one_window<kSpace>(offsets)) {
#pragma GCC unroll 4
    for (unsigned lane = 0; lane < kHalfLanes; ++lane) load_lane(lane);
  } else {
    for (unsigned lane = 0; lane < kHalfLanes; ++lane) {
      window = find_window<kSpace>(warp, addresses.prefix | offsets[lane], lock);
      if (window.bytes == nullptr) return false;
      load_lane(lane);
    }
  }
  unpack_half<kSize>(packed, rows, first_lane);
  return reasons == 0;
}

template <Space kSpace, unsigned kByteCount>
bool store_range(Warp& warp, uint64_t address, const void* bytes, StrongAccessLock& lock) {
  const Window window = find_window<kSpace>(warp, address, lock);
  const uint32_t offset = address & kWindowMask<kSpace>;
  if constexpr (kSpace == Space::kGlobal) {
    if (window.bytes == nullptr) return false;
    if (window.reasons != nullptr &&
        (!window.page->is_writable || has_unmapped_byte<kByteCount>(window.reasons + offset)))
      return false;
    window.page->mark_stored(offset, kByteCount);
  }
  std::memcpy(window.bytes + offset, bytes, kByteCount);
  if (kSpace == Space::kShared || window.reasons != nullptr) std::memset(window.reasons + offset, 0, kByteCount);
  return true;
}

template <Space kSpace, unsigned kSize>
bool store_half(Warp& warp, const Addresses& addresses, unsigned first_lane, const sass::LaneRow* rows, LaneMask lanes,
                StrongAccessLock& lock) {
  const LaneMask half_lanes = LaneMask{lanes.bits >> first_lane} & LaneMask::first(kHalfLanes);
  const uint32_t* offsets = &addresses.offsets[first_lane];
  alignas(64) Element<kSize> elements[kHalfLanes * kWordCount<kSize>];
  for (unsigned lane = 0; lane < kHalfLanes; ++lane) {
#pragma GCC unroll 4
    for (unsigned word = 0; word < kWordCount<kSize>; ++word)
      elements[(lane * kWordCount<kSize>)+word] = rows[word][first_lane + lane];
  }
  if (half_lanes == LaneMask::first(kHalfLanes) && has_stride<kSize>(offsets) && is_in_one_window<kSpace>(offsets))
    return store_range<kSpace, kHalfLanes * kSize>(warp, addresses.prefix | offsets[0], elements, lock);
  for (const unsigned lane : half_lanes)
    if (!store_range<kSpace, kSize>(warp, addresses.prefix | offsets[lane], &elements[lane * kWordCount<kSize>], lock))
      return false;
  return true;
}

// Returns whether the path is open to a load, or to an atomic operation.
inline bool has_reliable_memory(const Warp& warp, bool is_strong) {
  const Cluster& cluster = *warp.cluster;
  return warp.doubtful_spaces == 0 &&
         (!is_strong || (cluster.missing_store_spaces == 0 && !cluster.memory.has_missing_stores));
}

}  // namespace detail

// Loads `kSize` bytes for each of `lanes` into the rows from `destination`. kGlobal also serves generic addresses.
template <Space kSpace, unsigned kSize>
bool try_load(Warp& warp, const sass::AddressOperand& operand, sass::Slot destination, LaneMask lanes,
              bool is_strong = false) {
  using namespace detail;
  Addresses addresses;
  if (!has_reliable_memory(warp, is_strong) || !find_addresses<kSpace, kSize>(warp, operand, lanes, addresses))
    return false;
  sass::LaneRow rows[kWordCount<kSize>];
  if constexpr (kSpace == Space::kLocal) {
    for (unsigned word = 0; word < kWordCount<kSize>; ++word) {
      const LocalMemory::Word& stored = warp.local_memory.get_word(addresses.offsets[0] + (4 * word));
      if (!are_all_zero<kLanes>([&](unsigned lane) { return select_word(lanes, lane, stored.reasons[lane], 0); }))
        return false;
      rows[word] = stored.values;
    }
  } else {
    StrongAccessLock lock(warp, kSpace, is_strong);
    for (unsigned first_lane = 0; first_lane < kLanes; first_lane += kHalfLanes)
      if (!load_half<kSpace, kSize>(warp, addresses, first_lane, rows, lock)) return false;
  }
  for (unsigned word = 0; word < kWordCount<kSize>; ++word)
    warp.registers.write_row(destination + word, rows[word], lanes);
  if (kSpace == Space::kGlobal && is_strong)
    detect_polling(warp, kSpace, addresses.offsets[lanes.lowest()], destination, lanes);
  return true;
}

// If this fails, it may have stored for some lanes. The general path then stores the same bytes again.
template <Space kSpace, unsigned kSize>
bool try_store(Warp& warp, const sass::AddressOperand& operand, sass::Slot source, LaneMask lanes) {
  using namespace detail;
  const RegisterFile& registers = warp.registers;
  for (unsigned word = 0; word < kWordCount<kSize>; ++word)
    if (!(registers.unknown[source + word] & lanes).empty()) return false;
  Addresses addresses;
  if (!find_addresses<kSpace, kSize>(warp, operand, lanes, addresses)) return false;
  if constexpr (kSpace == Space::kLocal) {
    for (unsigned word = 0; word < kWordCount<kSize>; ++word) {
      LocalMemory::Word& stored = warp.local_memory.get_word(addresses.offsets[0] + (4 * word));
      const sass::LaneRow values = registers.rows[source + word];
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        stored.values[lane] = select_word(lanes, lane, values[lane], stored.values[lane]);
        stored.reasons[lane] = select_word(lanes, lane, 0, stored.reasons[lane]);
      }
    }
  } else {
    StrongAccessLock lock(warp, kSpace, false);
    for (unsigned first_lane = 0; first_lane < kLanes; first_lane += kHalfLanes)
      if (!store_half<kSpace, kSize>(warp, addresses, first_lane, &registers.rows[source], lanes, lock)) return false;
  }
  return true;
}

// Executes an atomic `operation` on 4 bytes, for some of `lanes` from the lowest up. Returns the others.
template <Space kSpace>
LaneMask try_update(Warp& warp, const sass::Operation& operation, LaneMask lanes) {
  using namespace detail;
  using sass::MemoryKind;
  RegisterFile& registers = warp.registers;
  const sass::Source &operand = operation.sources[0], &desired = operation.sources[1];
  Addresses addresses;
  if (!has_reliable_memory(warp, true) ||
      !((registers.unknown[operand.slot] | registers.unknown[desired.slot]) & lanes).empty() ||
      !find_addresses<kSpace, 4>(warp, operation.addresses[0], lanes, addresses))
    return lanes;
  const sass::MemoryAttributes attributes = operation.get_attributes<sass::MemoryAttributes>();
  sass::LaneRow operands, results = {};
  for (unsigned lane = 0; lane < kLanes; ++lane) operands[lane] = operand.read_word(registers, lane);
  LaneMask remaining = lanes, stored_lanes;
  StrongAccessLock lock(warp, kSpace, true);
  Window window = find_window<kSpace>(warp, addresses.prefix | addresses.offsets[lanes.lowest()], lock);
  for (uint32_t previous = addresses.offsets[lanes.lowest()]; !remaining.empty();
       remaining.bits &= remaining.bits - 1) {
    const unsigned lane = remaining.lowest();
    const uint32_t address = addresses.offsets[lane], offset = address & kWindowMask<kSpace>;
    if (((std::exchange(previous, address) ^ address) & ~kWindowMask<kSpace>) != 0)
      window = find_window<kSpace>(warp, addresses.prefix | address, lock);
    if (window.bytes == nullptr || (window.reasons != nullptr && merge_reasons<4>(window.reasons + offset) != 0)) break;
    const uint32_t old = results[lane] = read_unaligned<uint32_t>(window.bytes + offset);
    if (attributes.kind != MemoryKind::kAtomic && old != operands[lane]) continue;
    const uint32_t value = attributes.kind == MemoryKind::kAtomic
                               ? sass::apply_atomic(attributes.operation, attributes.type, old, operands[lane])
                               : registers.rows[desired.slot][lane];
    std::memcpy(window.bytes + offset, &value, sizeof value);
    if constexpr (kSpace == Space::kGlobal) window.page->mark_stored(offset, sizeof value);
    stored_lanes |= LaneMask::only(lane);
  }
  lanes &= ~remaining;
  if (lanes.empty()) return remaining;
  const bool returns_success = attributes.kind == MemoryKind::kCompareAndStore;
  for (unsigned lane = 0; returns_success && lane < kLanes; ++lane)
    results[lane] = select_word(stored_lanes, lane, 1, 0);
  registers.write_row(operation.destinations[0].slot, results, lanes);
  registers.write_predicate(operation.predicate_destinations[0],
                            returns_success && kSpace == Space::kShared ? stored_lanes : lanes, lanes);
  if (remaining.empty() && !returns_success)
    detect_polling(warp, kSpace, addresses.offsets[lanes.lowest()], operation.destinations[0].slot, lanes);
  return remaining;
}

}  // namespace cudarr::emulator
