#include "recorder/inline/checks/allocation_table.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "common/byte_reader.h"
#include "recorder/inline/rewrite/log_format.h"

namespace cudarr {
namespace {

constexpr uint64_t kPageBytes = 1 << probe::kPageBits, kGranuleBytes = 1 << probe::kGranuleBits;
constexpr uint64_t kBitmapBlockSize = 64 << 20;

// For the other kinds, adjacent memory may also be valid for the program.
bool has_bounds(MemoryKind kind) {
  return kind == MemoryKind::kDevice || kind == MemoryKind::kPool || kind == MemoryKind::kManaged;
}

uint64_t get_bitmap_size(uint64_t size) { return std::bit_ceil(std::max<uint64_t>((size + 7) / 8, 64)); }

AddressRange get_page_range(uint64_t page) { return {DeviceAddress(page * kPageBytes), kPageBytes}; }

auto get_pages(AddressRange range) {
  return std::views::iota(range.start.value / kPageBytes, ((range.start.value + range.size - 1) / kPageBytes) + 1);
}

template <class Allocations>
auto find_overlapping(Allocations& allocations, AddressRange range) {
  auto first = allocations.upper_bound(range.start);
  if (first != allocations.begin() && range.start - std::prev(first)->first < std::prev(first)->second.size) --first;
  return std::ranges::subrange(first, allocations.lower_bound(range.start + range.size));
}

template <class T>
Upload make_upload(DeviceAddress address, std::span<const T> values) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return {address, Bytes(bytes, bytes + values.size_bytes())};
}

// Returns 0 if the table is full.
uint32_t allocate_offset(std::vector<uint32_t>& freed, uint32_t& next, uint32_t size, uint32_t end) {
  if (freed.empty()) return next < end ? std::exchange(next, next + size) : 0;
  const uint32_t offset = freed.back();
  freed.pop_back();
  return offset;
}

void fill_granules(std::span<uint32_t> granules, uint64_t page, AddressRange range, uint32_t entry) {
  const uint64_t start = page * kPageBytes;
  const uint64_t first = std::max(range.start.value, start) - start;
  const uint64_t end = std::min(range.start.value + range.size - start, kPageBytes);
  for (uint64_t granule = first / kGranuleBytes; granule * kGranuleBytes < end; ++granule) granules[granule] = entry;
}

}  // namespace

void AllocationTable::set_page(uint64_t page, uint32_t word) {
  const uint32_t index = page % probe::kPages;
  const uint32_t old = std::exchange(directory_[index], word);
  if (word == 0) directory_.erase(index);
  if (old != word) changed_pages_.insert(index);
  if (granules_.erase(old) == 0) return;
  changed_granules_.erase(old);
  free_granules_.push_back(old);
}

// Returns null if the table is full. The page is then not checked.
AllocationTable::Granules* AllocationTable::get_granules(uint64_t page) {
  const auto found = directory_.find(page % probe::kPages);
  uint32_t word = found == directory_.end() ? 0 : found->second;
  if (word < probe::kGranuleTables) {
    const uint32_t page_entry = word;
    word = allocate_offset(free_granules_, next_granules_, sizeof(Granules), probe::kBytes);
    set_page(page, word);
    unchecked_count_ += word == 0 ? 1 : 0;
    if (word == 0) return nullptr;
    Granules& granules = granules_[word];
    granules.fill(page_entry != 0 ? page_entry : probe::kPadding);
    if (page_entry == 0) {
      for (Allocations* allocations : {&outer_, &nested_})
        for (const auto& [address, live] : find_overlapping(*allocations, get_page_range(page)))
          fill_granules(granules, page, {address, live.size}, live.entry);
    }
  }
  changed_granules_.insert(word);
  return &granules_[word];
}

void AllocationTable::map_range(AddressRange range, uint32_t entry) {
  for (const uint64_t page : get_pages(range)) {
    const AddressRange page_bounds = get_page_range(page);
    if (range.contains(page_bounds.start) && range.contains(page_bounds.start + (kPageBytes - 1)))
      set_page(page, entry);
    else if (entry == 0 && !directory_.contains(page % probe::kPages))
      continue;
    else if (Granules* granules = get_granules(page))
      fill_granules(*granules, page, range, entry);
  }
}

// Returns a null address if the GPU is out of memory.
Result<DeviceAddress> AllocationTable::allocate_bitmap(uint64_t size, AgentControl& agent) {
  const uint64_t bytes = get_bitmap_size(size);
  std::vector<DeviceAddress>& freed = free_bitmaps_[bytes];
  if (freed.empty() && unused_bitmap_memory_.size < bytes) {
    const auto block = agent.allocate(std::max(bytes, kBitmapBlockSize));
    unchecked_count_ += block ? 0 : 1;
    if (!block) return DeviceAddress();
    unused_bitmap_memory_ = {block->address, std::max(bytes, kBitmapBlockSize)};
  }
  if (freed.empty()) {
    freed.push_back(unused_bitmap_memory_.start);
    unused_bitmap_memory_ = {unused_bitmap_memory_.start + bytes, unused_bitmap_memory_.size - bytes};
  }
  const DeviceAddress bits = freed.back();
  freed.pop_back();
  CUDARR_CHECK(agent.fill(bits, bytes, 0));
  return bits;
}

void AllocationTable::release(LiveEntry& live) {
  if (live.entry > probe::kPadding) free_entries_.push_back(live.entry);
  if (live.written.value != 0) free_bitmaps_[get_bitmap_size(live.size)].push_back(std::exchange(live.written, {}));
  live.entry = probe::kPadding;
}

Result<> AllocationTable::add(const Allocation& allocation, AgentControl& agent) {
  const AddressRange range{allocation.address, allocation.size};
  if (range.size == 0) return {};
  if (allocation.parent) {
    has_caching_allocator_ = true;
    for (auto& [address, parent] : find_overlapping(outer_, range)) {
      if (parent.entry == probe::kPadding) continue;
      release(parent);
      map_range({address, parent.size}, probe::kPadding);
    }
  }
  remove({allocation.address, allocation.parent.has_value()});

  LiveEntry live{.size = range.size, .kind = allocation.parent ? MemoryKind::kPool : allocation.kind};
  if (has_bounds(live.kind)) {
    if (range.size >> 32 == 0 && range.start.value % kGranuleBytes == 0)
      live.entry = allocate_offset(free_entries_, next_entry_, sizeof(probe::Entry), probe::kGranuleTables);
    unchecked_count_ += live.entry == 0 ? 1 : 0;
  }
  if (live.entry != 0) {
    // The host writes managed memory, and another process exported memory, without a call to the driver.
    if (tracks_writes_ && allocation.kind != MemoryKind::kManaged && !allocation.exported) {
      CUDARR_TRY(bits, allocate_bitmap(range.size, agent));
      live.written = bits;
    }
    const probe::Entry entry{low_half(range.start), static_cast<uint32_t>(range.size), live.written.value};
    CUDARR_CHECK(agent.upload(make_upload(tables_ + live.entry, std::span(&entry, 1))));
  }
  (allocation.parent ? nested_ : outer_)[range.start] = live;
  map_range(range, live.entry);
  return {};
}

void AllocationTable::remove(const Free& freed) {
  auto removed = (freed.nested ? nested_ : outer_).extract(freed.address);
  if (!removed) return;
  const AddressRange range{freed.address, removed.mapped().size};
  const MemoryKind kind = removed.mapped().kind;
  release(removed.mapped());
  if (!freed.nested) {
    const auto inside = find_overlapping(nested_, range);
    for (auto& [address, live] : inside) release(live);
    nested_.erase(inside.begin(), inside.end());
  }
  map_range(range, has_bounds(kind) ? probe::kPadding : 0);
  // A pool retains its pages. Others return to the driver, which may reuse them for allocations that are not logged.
  for (const uint64_t page : get_pages(range))
    if (kind != MemoryKind::kPool && find_overlapping(outer_, get_page_range(page)).empty()) set_page(page, 0);
}

Result<> AllocationTable::mark_written(AddressRange range, AgentControl& agent) {
  for (Allocations* allocations : {&outer_, &nested_}) {
    for (auto& [address, live] : find_overlapping(*allocations, range)) {
      if (live.written.value == 0 || live.fully_written) continue;
      const uint64_t first = (std::max(range.start, address) - address) / 8;
      const uint64_t end = (std::min(range.start + range.size - address, live.size) + 7) / 8;
      if (end > first) CUDARR_CHECK(agent.fill(live.written + first, end - first, 0xff));
      live.fully_written = first == 0 && end * 8 >= live.size;
    }
  }
  return {};
}

Result<> AllocationTable::apply_event(const HostEvent& event, AgentControl& agent) {
  if (const auto* allocation = std::get_if<Allocation>(&event.payload)) return add(*allocation, agent);
  if (const auto* copy = std::get_if<Copy>(&event.payload); copy != nullptr && copy->rows > 0)
    return mark_written({copy->destination, ((copy->rows - 1) * copy->destination_pitch) + copy->size}, agent);
  if (const auto* memset = std::get_if<Memset>(&event.payload); memset != nullptr && memset->rows > 0)
    return mark_written({memset->destination, ((memset->rows - 1) * memset->pitch) + memset->size}, agent);
  if (const auto* freed = std::get_if<Free>(&event.payload)) remove(*freed);
  return {};
}

Result<> AllocationTable::assume_written(const Launch& launch, AgentControl& agent) {
  for (ByteReader in(launch.arguments); in.remaining() >= sizeof(uint64_t);) {
    const AddressRange pointed{DeviceAddress(in.read<uint64_t>()), 1};
    for (Allocations* allocations : {&outer_, &nested_})
      for (const auto& [address, live] : find_overlapping(*allocations, pointed))
        if (live.written.value != 0) CUDARR_CHECK(mark_written({address, live.size}, agent));
  }
  return {};
}

Result<> AllocationTable::flush(AgentControl& agent) {
  for (const uint32_t offset : std::exchange(changed_granules_, {}))
    CUDARR_CHECK(agent.upload(make_upload<uint32_t>(tables_ + offset, granules_.at(offset))));
  std::vector<uint32_t> run;
  for (const uint32_t index : changed_pages_) {
    const auto found = directory_.find(index);
    run.push_back(found == directory_.end() ? 0 : found->second);
    if (changed_pages_.contains(index + 1)) continue;
    CUDARR_CHECK(agent.upload(make_upload<uint32_t>(tables_ + (4 * (index + 1 - run.size())), run)));
    run.clear();
  }
  changed_pages_.clear();
  return {};
}

}  // namespace cudarr
