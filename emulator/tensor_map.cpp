#include "emulator/tensor_map.h"

#include <algorithm>

namespace cudarr::emulator {
namespace {

using TensorIndex = std::array<int64_t, kMaxTensorDimensions>;

struct TensorElementType {
  uint8_t size;
  std::optional<sass::AtomicType> reduction_type;
};

constexpr TensorElementType kTensorElementTypes[] = {{1, {}},
                                                     {2, {}},
                                                     {4, sass::AtomicType::kU32},
                                                     {4, sass::AtomicType::kS32},
                                                     {8, sass::AtomicType::kU64},
                                                     {8, sass::AtomicType::kS64},
                                                     {2, sass::AtomicType::kF16x2},
                                                     {4, sass::AtomicType::kF32WithDenormals},
                                                     {4, sass::AtomicType::kF32},
                                                     {8, sass::AtomicType::kF64},
                                                     {2, sass::AtomicType::kBF16x2}};

// Of the format word. Bits 17 and 18 select the L2 promotion. CUTLASS clears bit 21 with no change to its copies.
// cuBLAS and cuDNN encode their own maps, with bit 1 set and the same fields.
constexpr uint32_t kKnownFormatBits = 0x27fff3;

uint32_t extract_bit_field(uint32_t word, unsigned shift, unsigned width) {
  return word >> shift & ((1U << width) - 1);
}

int32_t extract_signed_bit_field(uint32_t word, unsigned shift, unsigned width) {
  return static_cast<int32_t>(word << (32 - shift - width)) >> (32 - width);
}

// The spatial dimensions of im2col share 16 bits for their offsets, and as many for each corner.
unsigned get_im2col_field_width(unsigned dimension_count) { return 16 / (dimension_count - 2); }

uint32_t count_box_elements(const TensorDimension& dimension) {
  return (dimension.box_size + dimension.step - 1) / dimension.step;
}

// Adds the part of the row from `index` that is inside the tensor.
void add_tile_row(const TensorMap& map, const TensorIndex& index, uint32_t offset, bool is_load, TileLayout& layout) {
  uint64_t address = map.address.value;
  for (unsigned axis = 1; axis < map.dimension_count; ++axis) {
    if (static_cast<uint64_t>(index[axis]) >= map.dimensions[axis].size) return;
    address += index[axis] * map.dimensions[axis].stride;
  }
  const TensorDimension& first = map.dimensions[0];
  const auto element_size = static_cast<int64_t>(first.stride);
  // A store writes all of the last 16 bytes that hold an element of the tensor.
  const int64_t end = (static_cast<int64_t>(first.size) * element_size + (is_load ? 0 : 15)) & (is_load ? -1 : -16);
  const int64_t run_size = first.step == 1 ? layout.row_size : element_size;
  for (int64_t run = 0; run < layout.row_size; run += run_size) {
    const int64_t start = index[0] * element_size + run * first.step;
    const int64_t low = std::max<int64_t>(start, 0), high = std::min(start + run_size, end);
    if (low < high)
      layout.segments.push_back({DeviceAddress(address + low), static_cast<uint32_t>(offset + run + low - start),
                                 static_cast<uint32_t>(high - low)});
  }
}

// Moves `index` to the next row of the box from `origin`, or to the next pixel of im2col.
void advance_tile_row(const TensorMap& map, const TensorIndex& origin, TensorIndex& index) {
  for (unsigned axis = 1; axis < map.dimension_count; ++axis) {
    const TensorDimension& dimension = map.dimensions[axis];
    const bool is_im2col = map.pixel_count != 0;
    const int64_t end =
        is_im2col ? static_cast<int64_t>(dimension.size) + dimension.upper_corner : origin[axis] + dimension.box_size;
    index[axis] += dimension.step;
    if (index[axis] < end || axis + 1 == map.dimension_count) return;
    index[axis] = is_im2col ? dimension.lower_corner : origin[axis];
  }
}

}  // namespace

std::optional<TensorMap> decode_tensor_map(std::span<const uint32_t, kTensorMapWordCount> words) {
  const uint32_t format = words[2];
  const uint32_t type = extract_bit_field(format, 7, 4), interleave = extract_bit_field(format, 11, 2);
  TensorMap map = {.address = DeviceAddress(words[0] | uint64_t{words[1]} << 32),
                   .dimension_count = extract_bit_field(format, 4, 3) + 1,
                   .is_interleaved = interleave != 0,
                   .fills_with_nan = extract_bit_field(format, 15, 1) != 0,
                   .rounds_to_tf32 = extract_bit_field(format, 16, 1) != 0,
                   .swizzle_bit_count = extract_bit_field(format, 13, 2),
                   .pixel_count = (format & 1) != 0 ? extract_bit_field(words[15], 0, 10) + 1 : 0};
  const bool is_im2col = map.pixel_count != 0;
  if ((format & ~kKnownFormatBits) != 0 || type >= std::size(kTensorElementTypes) || interleave > 2 ||
      map.dimension_count > kMaxTensorDimensions || ((is_im2col || map.is_interleaved) && map.dimension_count < 3) ||
      (is_im2col && map.is_interleaved) || (map.rounds_to_tf32 && kTensorElementTypes[type].size != 4))
    return std::nullopt;
  map.reduction_type = kTensorElementTypes[type].reduction_type;
  for (unsigned axis = 0; axis < map.dimension_count; ++axis) {
    TensorDimension& dimension = map.dimensions[axis];
    dimension.size = uint64_t{words[8 + axis]} + 1;
    // Without interleaving, the hardware ignores the first step.
    if (axis != 0 || map.is_interleaved) dimension.step = extract_bit_field(words[13], 3 * axis, 3) + 1;
    if (axis == 0) {
      dimension.stride = map.is_interleaved ? 16 * interleave : kTensorElementTypes[type].size;
      dimension.box_size = (words[13] >> 24) + 1;
      continue;
    }
    dimension.stride = (words[2 + axis] | uint64_t{extract_bit_field(words[7], 4 * (axis - 1), 4)} << 32) * 16;
    if (is_im2col && axis + 1 < map.dimension_count) {
      const unsigned width = get_im2col_field_width(map.dimension_count);
      dimension.lower_corner = extract_signed_bit_field(words[14], width * (axis - 1), width);
      dimension.upper_corner = extract_signed_bit_field(words[14], 16 + width * (axis - 1), width);
    }
    // With interleaving, a box has one group of channels.
    if (!is_im2col && (!map.is_interleaved || axis + 2 != map.dimension_count))
      dimension.box_size = extract_bit_field(words[14], 8 * (axis - 1), 8) + 1;
  }
  return map;
}

std::optional<TileLayout> compute_tile_layout(const TensorMap& map, const sass::TensorCopy& copy,
                                              const std::array<int32_t, kMaxTensorDimensions>& coordinates,
                                              uint16_t offsets, uint32_t max_size) {
  const bool has_four_rows = copy.mode == sass::TensorCopy::Mode::kFourRows;
  uint64_t row_count = std::max(map.pixel_count, 1U);
  for (unsigned axis = 1; axis < map.dimension_count; ++axis) row_count *= count_box_elements(map.dimensions[axis]);
  if (has_four_rows) row_count = 4;
  const auto row_size = static_cast<uint32_t>(count_box_elements(map.dimensions[0]) * map.dimensions[0].stride);
  const uint32_t row_pitch = map.is_interleaved ? row_size : std::max(row_size, 16U << map.swizzle_bit_count);
  if (row_count * row_pitch > max_size) return std::nullopt;

  TileLayout layout = {.row_count = static_cast<uint32_t>(row_count), .row_size = row_size, .row_pitch = row_pitch};
  layout.segments.reserve(row_count);
  TensorIndex origin;
  std::ranges::copy(coordinates, origin.begin());
  TensorIndex index = origin;
  for (uint32_t row = 0; row < row_count; ++row, advance_tile_row(map, origin, index)) {
    TensorIndex row_index = index;
    if (has_four_rows) row_index[1] = origin[1 + row];
    for (unsigned axis = 1; map.pixel_count != 0 && axis + 1 < map.dimension_count; ++axis) {
      const unsigned width = get_im2col_field_width(map.dimension_count);
      row_index[axis] += extract_bit_field(offsets, width * (axis - 1), width);
    }
    add_tile_row(map, row_index, row * row_pitch, copy.is_load, layout);
  }
  return layout;
}

}  // namespace cudarr::emulator
