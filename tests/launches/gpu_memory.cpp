#include "tests/launches/gpu_memory.h"

#include <algorithm>
#include <stdexcept>

#include "common/byte_reader.h"
#include "emulator/global_memory.h"

namespace cudarr::test {
namespace {

constexpr uint64_t kChunkBytes = 1 << 20;
constexpr uint64_t kAllocationAlignment = 256;
constexpr uint64_t kMinAddress = uint64_t{1} << 33, kMaxAddress = uint64_t{1} << 48;

}  // namespace

GpuMemory::Allocation* GpuMemory::find_allocation(uint64_t address) {
  if (auto next = allocations_.upper_bound(address); next != allocations_.begin())
    if (Allocation& known = (--next)->second; address - known.range.address < known.range.size) return &known;
  const MemoryRange range = program_.find_allocation(address);
  return range.size == 0 ? nullptr : &allocations_.try_emplace(range.address, range).first->second;
}

Bytes GpuMemory::read_range(MemoryRange range) {
  const MemoryRange allocation = find_allocation(range.address)->range;
  Bytes bytes;
  while (bytes.size() < range.size) {
    const uint64_t address = range.address + bytes.size();
    const uint64_t first = address - ((address - allocation.address) % kChunkBytes);
    Bytes& chunk = chunks_[first];
    if (chunk.empty())
      chunk = program_.read_memory({first, std::min(kChunkBytes, allocation.address + allocation.size - first)});
    if (chunk.empty()) throw std::runtime_error(format_text("cannot read GPU memory at {:#x}", first));
    const auto rest = std::span(chunk).subspan(address - first);
    bytes.insert(bytes.end(), rest.begin(), rest.begin() + std::min(rest.size(), range.size - bytes.size()));
  }
  return bytes;
}

CapturedRegion GpuMemory::capture_allocation(MemoryRange range) {
  allocations_[range.address] = {range, true};
  return {range.address, read_range(range)};
}

std::optional<std::vector<CapturedRegion>> GpuMemory::capture_reachable(std::vector<Bytes> roots, uint64_t max_bytes) {
  std::map<uint64_t, MemoryRange> reached;
  for (uint64_t total_bytes = 0; !roots.empty();) {
    const Bytes words = std::move(roots.back());
    roots.pop_back();
    for (ByteReader reader(words); reader.remaining() >= sizeof(uint64_t);) {
      const auto word = reader.read<uint64_t>();
      const Allocation* allocation = word >= kMinAddress && word < kMaxAddress ? find_allocation(word) : nullptr;
      if (allocation == nullptr || !reached.emplace(allocation->range.address, allocation->range).second) continue;
      total_bytes += allocation->range.size;
      if (total_bytes > max_bytes) return std::nullopt;
      roots.push_back(read_range(allocation->range));
    }
  }
  std::vector<CapturedRegion> regions;
  for (const auto& [address, range] : reached)
    if (!allocations_[address].is_captured) regions.push_back(capture_allocation(range));
  return regions;
}

std::vector<CapturedRegion> GpuMemory::fetch_page(uint64_t first) {
  std::vector<CapturedRegion> regions;
  const uint64_t page_end = first + emulator::kPageBytes;
  for (uint64_t address = first; address < page_end;) {
    uint64_t end = address + 1;
    if (const Allocation* allocation = find_allocation(address)) {
      end = std::min(page_end, allocation->range.address + allocation->range.size);
      if (!allocation->is_captured) regions.push_back({address, read_range({address, end - address})});
    }
    address = (end + kAllocationAlignment - 1) / kAllocationAlignment * kAllocationAlignment;
  }
  return regions;
}

void GpuMemory::read_results(std::vector<CapturedRegion>& regions) {
  chunks_.clear();
  for (CapturedRegion& region : regions) region.after = read_range({region.address, region.before.size()});
}

}  // namespace cudarr::test
