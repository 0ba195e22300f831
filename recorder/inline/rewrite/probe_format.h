// The tables in GPU memory that probes read. See probes.h.
//
// An address leads through the directory, which has a word for each page, to the entry of its allocation. Where a page
// holds more than one thing, the directory leads to a table with a word for each granule instead. Each word is an
// offset from the start of all this, or 0 for memory that is not checked.
#pragma once

#include <cstdint>

#include "common/ids.h"

namespace cudarr::probe {

inline constexpr unsigned kPageBits = 21, kGranuleBits = 8;
inline constexpr uint32_t kGranules = 1 << (kPageBits - kGranuleBits);
// Addresses 8 TiB apart share a word. The driver's ranges, which lie at the two ends of the address space, do not.
inline constexpr uint32_t kPages = 1 << 22;

struct Entry {
  uint32_t start = 0;  // The lower half of the address.
  uint32_t size = 0;
  uint64_t written = 0;  // The address of a bit for each byte, set once it is written; 0 if that is not tracked.
};

struct Control {
  static constexpr uint32_t kGrids = 64;

  uint32_t armed = 0;  // A bit for each FaultKind that may stop the GPU.
  uint32_t watched_low = 0, watched_high = 0, watched_size = 0;
  uint32_t loaded_nan[kGrids] = {};  // At id % kGrids, the id of a grid that has loaded a NaN.
  uint32_t nan_passed = 0;           // Not 0 once PoolControl::nan_passing_copy is set. That word is slower to reach.
};

// Offsets in the tables' memory, which starts at a multiple of 4 GiB.
inline constexpr uint32_t kControl = 4 * kPages;
inline constexpr uint32_t kPadding = kControl + 4096;  // An entry of size 0, for what lies between allocations.
inline constexpr uint32_t kGranuleTables = 32 << 20;   // The other entries lie before these.
inline constexpr uint32_t kBytes = 128 << 20;

}  // namespace cudarr::probe
