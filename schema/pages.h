// With 300,000 warps, faulting in their lists by pages of 4 KiB takes half of the time to open the trace.
#pragma once

#include <cstddef>
#include <vector>

namespace cudarr {

void prefault_pages(void* start, size_t size);  // Uses huge pages where they fit. Only a hint to the kernel.

// Reserves and prefaults `count` elements of a vector that is about to be filled.
template <class T>
void reserve_pages(std::vector<T>& items, size_t count) {
  items.reserve(count);
  prefault_pages(items.data(), count * sizeof(T));
}

}  // namespace cudarr
