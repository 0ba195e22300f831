// What the probe's kernels, its host program and the test that emulates it share.
//
// Each kernel takes one ProbeArguments and runs as one cluster. Its memory has kProbeWordCount words, initially
// get_probe_word(index). It copies from or to the first half, and writes its other results to the second half.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define PROBE_FUNCTION __host__ __device__ inline
#else
#define PROBE_FUNCTION inline
#endif

inline constexpr uint32_t kProbeWordCount = 8192, kProbeTileWordCount = 1024;

struct alignas(64) ProbeArguments {
  uint32_t* memory;
  uint32_t values[14];
  uint32_t map[32];  // A tensor map, or the commands of update_barriers.
};

PROBE_FUNCTION uint32_t get_probe_word(uint32_t index) {
  uint32_t word = (index + 1) * 2654435761U;
  word = (word ^ word >> 15) * 2246822519U;
  return word ^ word >> 13;
}

inline uint64_t hash_probe_memory(const uint32_t* words) {
  uint64_t hash = 0;
  for (uint32_t index = 0; index < kProbeWordCount; ++index) hash = (hash ^ hash >> 29 ^ words[index]) * 0x100000001b3;
  return hash;
}

// values[0] of copy_tensor. The reductions follow kReduce in the order add, min, max, inc, dec, and, or, xor.
enum TensorCommand : uint8_t { kLoadTile, kLoadIm2col, kStoreTile, kStoreIm2col, kReduce };

// A command of update_barriers is one of these in the high byte, and its operand.
enum BarrierCommand : uint8_t {
  kEndCommands,
  kInitialize,
  kArrive,
  kArriveMany,
  kArriveExpect,
  kExpect,
  kComplete,
  kDrop,
  kDropExpect,
  kArriveNoComplete,
  kTestParity,
  kTestToken,
  kCopyArrive,
  kCopyArriveNoIncrement,
  kSelectLanes,  // The operand is the number of lanes that execute the later commands.
};
