// The launch and the memory of the kernels with a planted fault.
#pragma once

#include <array>
#include <cstdint>

namespace cudarr::test::planted {

inline constexpr unsigned kBlockCount = 3, kFaultingBlock = 1, kMaxBlockSize = 128, kRoundCount = 3;
inline constexpr unsigned kMaxThreadCount = kBlockCount * kMaxBlockSize;

constexpr unsigned get_block_size(unsigned seed) { return std::array{64U, 80U, kMaxBlockSize}[seed % 3]; }

// Each member is an argument of the kernels.
struct Buffers {
  std::array<uint32_t, 256> in;
  std::array<uint32_t, 256 + 32> indices;  // Into `in`. The last 32 are invalid.
  std::array<uint32_t, kMaxThreadCount> out;
  std::array<uint32_t, 8> sums;
  std::array<uint32_t, size_t{2} * kMaxThreadCount> cells;  // Updated in place.
  std::array<uint32_t, kMaxThreadCount> cursors;            // Indices into `in`, updated in place.
  std::array<uint32_t, kMaxBlockSize + 1> messages;         // Overwritten by block 0 once the last word is set.
  std::array<uint32_t, 2 + kMaxThreadCount> tickets;        // Their values depend on the order between warps.
};

inline constexpr uint64_t kPageSize = 2 << 20;
inline constexpr uint64_t kFaultingPageOffset = 2 * kPageSize;  // From the Buffers.
// Adding this to a valid index of any buffer gives an address in the faulting page.
inline constexpr unsigned kInvalidIndex = kFaultingPageOffset / sizeof(uint32_t);

}  // namespace cudarr::test::planted
