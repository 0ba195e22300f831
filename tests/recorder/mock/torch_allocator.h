#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming)
namespace c10 {

struct Device {
  int8_t type, index;
};

void reportMemoryUsageToProfiler(void* block, int64_t size, size_t allocated, size_t reserved, Device device);

namespace cuda::CUDACachingAllocator {
struct CUDAAllocatorConfig {
  static size_t roundup_power2_divisions(size_t size);
};
}  // namespace cuda::CUDACachingAllocator

}  // namespace c10
// NOLINTEND(readability-identifier-naming)
