#include "schema/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>

#include "schema/limits.h"

namespace cudarr {
namespace {

void advise_full_pages(void* start, size_t size, size_t page_size, int advice) {
  if (std::align(page_size, page_size, start, size) != nullptr) madvise(start, size - (size % page_size), advice);
}

}  // namespace

void prefault_pages(void* start, size_t size) {
  if (size < kMiB / 2) return;  // The allocator usually serves this size from resident pages.
  advise_full_pages(start, size, 2 * kMiB, MADV_HUGEPAGE);
#ifdef MADV_POPULATE_WRITE
  advise_full_pages(start, size, sysconf(_SC_PAGESIZE), MADV_POPULATE_WRITE);
#endif
}

}  // namespace cudarr
