// Size limits of a trace. Real traces stay far below them, and a reader rejects a trace that exceeds them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "common/result.h"

namespace cudarr {

inline constexpr uint32_t kFormatVersion = 1;
// The error for a value that a later release has added to the format. It follows the path of the trace.
inline constexpr std::string_view kNeedsNewerReader =
    "holds something that this cudarr does not know. It needs a newer cudarr.";

inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kMaxFrameBytes = 1024 * kMiB;  // Compressed or not.
inline constexpr size_t kMaxFrameItems = 4096;
inline constexpr size_t kMaxChunkWords = 8 * kMiB;    // A patch counts as a word for each lane.
inline constexpr size_t kMaxStreamBytes = 48 * kMiB;  // All the streams of one chunk or keyframe.
inline constexpr uint32_t kMaxBlockThreads = 1U << 16;

// The memory that reading may still allocate. It is initialized from the file's size, so a small file cannot expand
// without bound.
class MemoryBudget {
 public:
  static MemoryBudget for_file(uint64_t size) { return MemoryBudget((128 * kMiB) + (256 * size)); }
  explicit MemoryBudget(uint64_t bytes) : remaining_bytes_(bytes) {}

  Result<> consume(uint64_t count, uint64_t size = 1) {
    if (count > remaining_bytes_ / size) return fail("it expands to more than the limit for a file of its size");
    remaining_bytes_ -= count * size;
    return {};
  }

 private:
  uint64_t remaining_bytes_;
};

}  // namespace cudarr
