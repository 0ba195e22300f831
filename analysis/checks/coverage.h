// How much of a run the checks for races and uninitialized shared memory covered.
#pragma once

#include <cstdint>
#include <variant>

#include "common/ids.h"

namespace cudarr {

// The blocks whose shared memory was checked. A block counts if every warp was recorded from its entry to its exit.
struct SharedMemoryCoverage {
  bool checks_races = false;
  bool checks_uninitialized = false;
  bool covers_all_blocks = false;
  uint64_t checked_block_count = 0;
  uint64_t block_count = 0;           // In the checked launches.
  uint64_t checked_launch_count = 0;  // Launches with at least one checked block.
  uint64_t unchecked_launch_count = 0;
};

// Blocks that access shared memory through TMA, matrix instructions, a cluster or an unknown address.
struct PartiallyCheckedBlocks {
  uint64_t block_count = 0;
};

// Blocks whose accesses after a flag, an atomic or a partial barrier were assumed to be ordered.
struct AssumedOrderedBlocks {
  uint64_t block_count = 0;
};

// The recorded steps were checked for races between streams.
struct StreamCoverage {
  uint64_t stream_count = 0;
};

// Two unordered launches that use the same buffer, of which only one was recorded.
struct UncomparedLaunches {
  LaunchId first, second;
};

// What was excluded from the check for races between streams.
enum class StreamCheckLimit : uint8_t {
  kGraphKernels,
  kSynchronizingKernels,  // They may synchronize through atomics or volatile loads.
  kTooManySteps,
  kIncompleteHostLog,  // No stream was checked.
};

using CoverageNote = std::variant<SharedMemoryCoverage, PartiallyCheckedBlocks, AssumedOrderedBlocks, StreamCoverage,
                                  UncomparedLaunches, StreamCheckLimit>;

}  // namespace cudarr
