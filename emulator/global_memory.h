// Global memory: a source that is read on demand by pages, under an overlay that holds the emulated stores.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "common/ids.h"
#include "sass/semantics/unknown_reason.h"

namespace cudarr::emulator {

inline constexpr uint32_t kPageBytes = 4096;

// Consecutive bytes of any space, each known or unknown.
struct MemoryImage {
  Bytes bytes;
  std::vector<UnknownReason> reasons;  // One for each of `bytes`, kNone where it is known; or empty if all are known.
};

struct AddressRange {
  DeviceAddress first;
  uint64_t size = 0;

  bool operator==(const AddressRange&) const = default;
};

// Calls `visit(address, offset in the page, offset in the range, size)` for the part of the range in each page.
void for_each_page_part(DeviceAddress first, size_t size, const auto& visit) {
  for (size_t position = 0; position < size;) {
    const DeviceAddress address = first + position;
    const uint32_t offset = address.value % kPageBytes;
    const uint32_t part_size = std::min<size_t>(size - position, kPageBytes - offset);
    visit(address, offset, position, part_size);
    position += part_size;
  }
}

// Returns the reason of the first unknown one of `size` bytes, or kNone.
inline UnknownReason find_reason(const UnknownReason* reasons, size_t size) {
  if (uint32_t word = 1; size == sizeof word && *static_cast<uint32_t*>(std::memcpy(&word, reasons, size)) == 0)
    return UnknownReason::kNone;
  for (size_t index = 0; index < size; ++index)
    if (reasons[index] != UnknownReason::kNone) return reasons[index];
  return UnknownReason::kNone;
}

// The threads of a grid share pages as the SMs of a GPU do: accesses to the same byte race only if the kernel's do.
class Page {
 public:
  Page() = default;  // NOLINT(*-member-init): the source fills `bytes`.
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;
  ~Page();

  // Marks `size` bytes from `offset`. kUnmapped makes an access fault; kNone makes the bytes known.
  void set_reason(uint32_t offset, uint32_t size, UnknownReason reason);
  // One for each byte, or null if all are known.
  UnknownReason* get_reasons() const { return reasons_.load(std::memory_order_acquire); }

  // The reasons are one for each byte. Null `source_reasons` make all of `source` known.
  void read(uint32_t offset, std::span<uint8_t> destination, UnknownReason* destination_reasons) const;
  void write(uint32_t offset, std::span<const uint8_t> source, const UnknownReason* source_reasons);

  void mark_stored(uint32_t offset, uint32_t size);
  bool is_stored(uint32_t offset) const { return (stored_bits_[offset / 64] >> (offset % 64) & 1) != 0; }
  bool has_stores() const;

  alignas(64) std::array<uint8_t, kPageBytes> bytes;
  bool is_writable = true;  // If not, the page has reasons, and `write` leaves it unchanged.

 private:
  std::atomic<UnknownReason*> reasons_ = nullptr;
  std::array<uint64_t, kPageBytes / 64> stored_bits_ = {};
};

class MemorySource {
 public:
  virtual ~MemorySource() = default;
  // Fills `page` with the memory from `first`, a multiple of kPageBytes, and calls `page.set_reason` for each range
  // that is unmapped or unknown. Where even the mapping is unknown, any reason but kUnmapped lets accesses succeed.
  // `run_grid` calls this from several threads.
  virtual void read_page(DeviceAddress first, Page& page) const = 0;
};

// A source whose regions are in host memory. All other addresses have `default_reason`.
class RegionSource final : public MemorySource {
 public:
  explicit RegionSource(UnknownReason default_reason = UnknownReason::kUnmapped) : default_reason_(default_reason) {}
  // `bytes` must outlive the source, and must not overlap another region.
  void add_region(DeviceAddress first, std::span<const uint8_t> bytes);
  void read_page(DeviceAddress first, Page& page) const override;

 private:
  struct Region {
    DeviceAddress first;
    std::span<const uint8_t> bytes;
  };
  UnknownReason default_reason_;
  std::vector<Region> regions_;  // In order of address.
};

// Storage for pages. It takes huge pages from the system, because page faults would otherwise dominate a streaming
// kernel and would not scale with threads.
class PagePool {
 public:
  explicit PagePool(uint64_t max_page_count) : remaining_page_count_(max_page_count) {}
  Page* create_page();  // Returns null at the limit. It is thread-safe.
  void destroy_page(Page* page);

 private:
  std::mutex mutex_;
  uint64_t remaining_page_count_;
  std::vector<std::unique_ptr<void, void (*)(void*)>> chunks_;
  std::span<Page> unused_storage_;  // Of the last chunk.
  std::vector<Page*> free_storage_;
};

// The source is never written. Blocks that run on the same GlobalMemory, at once or in turn, see each other's stores.
class GlobalMemory {
 public:
  static constexpr uint64_t kDefaultMaxBytes = uint64_t{16} << 30;

  // `source` must outlive this. Once `max_bytes` are cached, further pages are unknown with kMemoryLimit.
  explicit GlobalMemory(const MemorySource& source, uint64_t max_bytes = kDefaultMaxBytes);
  ~GlobalMemory();

  // Copies the current content from `first`. `reasons` has the size of `bytes`.
  void read(DeviceAddress first, std::span<uint8_t> bytes, std::span<UnknownReason> reasons);
  MemoryImage read(AddressRange range);
  // Stores to the overlay, also where the source is unmapped. Empty `reasons` make all of `bytes` known.
  void write(DeviceAddress first, std::span<const uint8_t> bytes, std::span<const UnknownReason> reasons = {});

  // The maximal ranges that were stored to, in order of address. No block may be running.
  std::vector<AddressRange> list_stores() const;
  // Returns to the content of the source. Each BlockRunner must be started again before it runs.
  void discard_stores();

  // For the emulator: the page that holds `address`. It stays valid until `discard_stores`.
  Page& get_page(DeviceAddress address);
  uint64_t get_generation() const { return generation_; }  // Changes when pages become invalid.
  std::mutex& get_atomic_mutex(DeviceAddress address) { return get_shard(address).atomic_mutex; }
  // Set once lanes were lost that might have stored to any address.
  std::atomic<bool> has_missing_stores = false;
  std::atomic<uint64_t> used_heap_size = 0;  // Of Launch::heap.

 private:
  struct alignas(64) Shard {
    std::mutex mutex, atomic_mutex;
    std::unordered_map<uint64_t, Page*> pages;  // By address / kPageBytes.
  };
  Shard& get_shard(DeviceAddress address) { return shards_[address.value / kPageBytes % shards_.size()]; }

  const MemorySource& source_;

  uint64_t generation_ = 0;
  PagePool pool_;
  std::vector<Shard> shards_;
  std::unique_ptr<Page> overflow_page_;  // Stands for every page beyond the limit; stores leave it unknown.
};

}  // namespace cudarr::emulator
