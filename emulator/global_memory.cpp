#include "emulator/global_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace cudarr::emulator {
namespace {

constexpr size_t kShardCount = 256;

}  // namespace

Page::~Page() { delete[] get_reasons(); }

void Page::set_reason(uint32_t offset, uint32_t size, UnknownReason reason) {
  UnknownReason* reasons = get_reasons();
  if (reasons == nullptr) {
    if (reason == UnknownReason::kNone || size == 0) return;
    auto* allocated = new UnknownReason[kPageBytes]();
    if (reasons_.compare_exchange_strong(reasons, allocated))
      reasons = allocated;
    else
      delete[] allocated;
  }
  std::fill_n(reasons + offset, size, reason);
}

void Page::mark_stored(uint32_t offset, uint32_t size) {
  while (size != 0) {
    const uint32_t bit_count = std::min(size, 64 - (offset % 64));
    const std::atomic_ref word(stored_bits_[offset / 64]);
    if (bit_count == 64) {
      word.store(UINT64_MAX, std::memory_order_relaxed);
    } else {
      const uint64_t bits = ((uint64_t{1} << bit_count) - 1) << (offset % 64);
      if ((word.load(std::memory_order_relaxed) & bits) != bits) word.fetch_or(bits, std::memory_order_relaxed);
    }
    offset += bit_count;
    size -= bit_count;
  }
}

bool Page::has_stores() const {
  return std::ranges::any_of(stored_bits_, [](uint64_t bits) { return bits != 0; });
}

void RegionSource::add_region(DeviceAddress first, std::span<const uint8_t> bytes) {
  if (!bytes.empty()) regions_.insert(std::ranges::upper_bound(regions_, first, {}, &Region::first), {first, bytes});
}

void RegionSource::read_page(DeviceAddress first, Page& page) const {
  auto region = std::ranges::upper_bound(regions_, first, {}, &Region::first);
  if (region != regions_.begin()) --region;
  uint32_t filled_size = 0;
  const auto fill_gap = [&](uint32_t end) {
    if (end <= filled_size) return;
    std::memset(page.bytes.data() + filled_size, 0, end - filled_size);
    page.set_reason(filled_size, end - filled_size, default_reason_);
  };
  for (; region != regions_.end() && region->first <= first + (kPageBytes - 1); ++region) {
    const DeviceAddress start = std::max(first, region->first);
    const uint64_t skipped_size = start - region->first;
    if (skipped_size >= region->bytes.size()) continue;
    const uint32_t offset = start - first;
    const uint32_t size = std::min<uint64_t>(region->bytes.size() - skipped_size, kPageBytes - offset);
    fill_gap(offset);
    std::memcpy(page.bytes.data() + offset, region->bytes.data() + skipped_size, size);
    filled_size = offset + size;
  }
  fill_gap(kPageBytes);
}

Page* PagePool::create_page() {
  constexpr size_t kFirstChunkBytes = 256 << 10, kHugePageBytes = 2 << 20;
  std::unique_lock lock(mutex_);
  if (remaining_page_count_ == 0) return nullptr;
  if (free_storage_.empty() && unused_storage_.empty()) {
    const size_t size = chunks_.empty() ? kFirstChunkBytes : kHugePageBytes;
    void* chunk = std::aligned_alloc(size, size);
    if (chunk == nullptr) return nullptr;
    if (size == kHugePageBytes) madvise(chunk, size, MADV_HUGEPAGE);
    chunks_.emplace_back(chunk, std::free);
    unused_storage_ = {static_cast<Page*>(chunk), size / sizeof(Page)};
  }
  --remaining_page_count_;
  Page* storage = free_storage_.empty() ? unused_storage_.data() : free_storage_.back();
  if (free_storage_.empty())
    unused_storage_ = unused_storage_.subspan(1);
  else
    free_storage_.pop_back();
  lock.unlock();
  return new (storage) Page;  // With parentheses it would zero the bytes.
}

void PagePool::destroy_page(Page* page) {
  std::destroy_at(page);
  free_storage_.push_back(page);
  ++remaining_page_count_;
}

GlobalMemory::~GlobalMemory() {
  for (const Shard& shard : shards_)
    for (const auto& [page_index, page] : shard.pages) std::destroy_at(page);
}

GlobalMemory::GlobalMemory(const MemorySource& source, uint64_t max_bytes)
    : source_(source), pool_(max_bytes / kPageBytes), shards_(kShardCount), overflow_page_(new Page) {
  overflow_page_->bytes.fill(0);
  overflow_page_->set_reason(0, kPageBytes, UnknownReason::kMemoryLimit);
  overflow_page_->is_writable = false;
}

Page& GlobalMemory::get_page(DeviceAddress address) {
  const uint64_t page_index = address.value / kPageBytes;
  Shard& shard = get_shard(address);
  const std::scoped_lock lock(shard.mutex);
  if (const auto found = shard.pages.find(page_index); found != shard.pages.end()) return *found->second;
  Page* page = pool_.create_page();
  if (page == nullptr) return *overflow_page_;
  source_.read_page(DeviceAddress(page_index * kPageBytes), *page);
  return *(shard.pages[page_index] = page);
}

void GlobalMemory::read(DeviceAddress first, std::span<uint8_t> bytes, std::span<UnknownReason> reasons) {
  for_each_page_part(first, bytes.size(), [&](DeviceAddress address, uint32_t offset, size_t position, uint32_t size) {
    get_page(address).read(offset, bytes.subspan(position, size), &reasons[position]);
  });
}

MemoryImage GlobalMemory::read(AddressRange range) {
  MemoryImage image{Bytes(range.size), std::vector<UnknownReason>(range.size)};
  read(range.first, image.bytes, image.reasons);
  return image;
}

void GlobalMemory::write(DeviceAddress first, std::span<const uint8_t> bytes, std::span<const UnknownReason> reasons) {
  for_each_page_part(first, bytes.size(), [&](DeviceAddress address, uint32_t offset, size_t position, uint32_t size) {
    get_page(address).write(offset, bytes.subspan(position, size), reasons.empty() ? nullptr : &reasons[position]);
  });
}

void Page::read(uint32_t offset, std::span<uint8_t> destination, UnknownReason* destination_reasons) const {
  std::ranges::copy_n(bytes.begin() + offset, destination.size(), destination.begin());
  if (const UnknownReason* reasons = get_reasons())
    std::copy_n(reasons + offset, destination.size(), destination_reasons);
  else
    std::fill_n(destination_reasons, destination.size(), UnknownReason::kNone);
}

void Page::write(uint32_t offset, std::span<const uint8_t> source, const UnknownReason* source_reasons) {
  if (!is_writable) return;
  std::ranges::copy(source, bytes.begin() + offset);
  if (source_reasons == nullptr || find_reason(source_reasons, source.size()) == UnknownReason::kNone)
    set_reason(offset, source.size(), UnknownReason::kNone);
  else
    for (uint32_t index = 0; index < source.size(); ++index) set_reason(offset + index, 1, source_reasons[index]);
  mark_stored(offset, source.size());
}

std::vector<AddressRange> GlobalMemory::list_stores() const {
  std::vector<std::pair<uint64_t, const Page*>> pages;
  for (const Shard& shard : shards_)
    for (const auto& [page_index, page] : shard.pages)
      if (page->has_stores()) pages.emplace_back(page_index, page);
  std::ranges::sort(pages);
  std::vector<AddressRange> ranges;
  for (const auto& [page_index, page] : pages) {
    for (uint32_t offset = 0; offset < kPageBytes; ++offset) {
      if (!page->is_stored(offset)) continue;
      const DeviceAddress address((page_index * kPageBytes) + offset);
      if (ranges.empty() || ranges.back().first + ranges.back().size != address) ranges.push_back({address, 0});
      ++ranges.back().size;
    }
  }
  return ranges;
}

void GlobalMemory::discard_stores() {
  used_heap_size = 0;
  for (Shard& shard : shards_) {
    std::erase_if(shard.pages, [&](const auto& entry) {
      if (!entry.second->has_stores()) return false;
      pool_.destroy_page(entry.second);
      return true;
    });
  }
  has_missing_stores = false;
  used_heap_size = 0;
  ++generation_;
}

}  // namespace cudarr::emulator
