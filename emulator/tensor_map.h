// A tensor map, and the global memory that a copy through it touches.
//
// The encoding is that of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col, measured on sm_90. In 32-bit words:
//   0, 1    the tensor's address            3 to 6, 7  the strides / 16: their low 32 bits, and 4 more bits of each
//   2       the mode and the format         8 to 12    the sizes - 1
//   13      the steps - 1, in 3 bits each; in its high byte, the box's first size - 1
//   14      the box's other sizes - 1; for im2col, the corners        15  for im2col, the pixel count - 1
// The other 64 bytes do not affect a copy.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/ids.h"
#include "sass/semantics/async.h"

namespace cudarr::emulator {

inline constexpr unsigned kMaxTensorDimensions = 5, kTensorMapWordCount = 16;

struct TensorDimension {
  uint64_t size = 1;
  uint64_t stride = 0;    // In bytes. That of an interleaved first dimension is the size of its group of channels.
  uint32_t box_size = 1;  // Before `step` thins it out.
  uint32_t step = 1;
  // The pixels of im2col are from `lower_corner` to `size - 1 + upper_corner`.
  int32_t lower_corner = 0, upper_corner = 0;
};

struct TensorMap {
  DeviceAddress address;
  unsigned dimension_count = 1;
  std::array<TensorDimension, kMaxTensorDimensions> dimensions;
  std::optional<sass::AtomicType> reduction_type;  // Absent for integers of 8 and 16 bits.
  bool is_interleaved = false;
  bool fills_with_nan = false;  // Otherwise a load gives zeros outside the tensor.
  bool rounds_to_tf32 = false;  // In a load.
  // In shared memory, this many address bits from bit 4 are XORed with those from bit 7.
  unsigned swizzle_bit_count = 0;
  uint32_t pixel_count = 0;  // 0 unless the map is for im2col.
};

// Returns nothing for a mode that is not modelled: Blackwell's packed types, wide im2col and further swizzles.
std::optional<TensorMap> decode_tensor_map(std::span<const uint32_t, kTensorMapWordCount> words);

// Bytes that are contiguous both in global memory and in the tile before its swizzle.
struct TileSegment {
  DeviceAddress address;
  uint32_t offset = 0, size = 0;
};

struct TileLayout {
  uint32_t row_count = 0, row_size = 0;
  uint32_t row_pitch = 0;             // A swizzle pads each row to its width.
  std::vector<TileSegment> segments;  // The parts of the rows that are inside the tensor.
};

// `coordinates` and `offsets` are the operands of `copy`, whose mode and dimensions must be those of `map`. Returns
// nothing if the tile has more than `max_size` bytes.
std::optional<TileLayout> compute_tile_layout(const TensorMap& map, const sass::TensorCopy& copy,
                                              const std::array<int32_t, kMaxTensorDimensions>& coordinates,
                                              uint16_t offsets, uint32_t max_size);

}  // namespace cudarr::emulator
