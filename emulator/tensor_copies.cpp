#include <algorithm>
#include <cstring>

#include "emulator/copy_engine.h"
#include "emulator/tensor_map.h"
#include "sass/semantics/float_arithmetic.h"

namespace cudarr::emulator {
namespace {

constexpr uint32_t kTileAlignment = 128, kTensorMapAlignment = 64;
constexpr uint32_t kMaxTileBytes = 256 << 10;  // More than any block's shared memory.

// One tile, and where its units of 16 bytes are in shared memory.
class Tile {
 public:
  // `address` is the tile's in shared memory, a multiple of kTileAlignment.
  Tile(const TileLayout& layout, unsigned swizzle_bit_count, uint32_t address)
      : buffer_((layout.row_count * layout.row_pitch + kTileAlignment - 1) / kTileAlignment * kTileAlignment),
        layout_(layout),
        swizzle_mask_((1U << swizzle_bit_count) - 1),
        address_(address) {}

  CopyBuffer& get_buffer() { return buffer_; }

  // Converts the buffer from the order of `layout` to that of shared memory, or back.
  void swizzle() {
    for (uint32_t offset = 0; offset < buffer_.bytes.size(); offset += kCopyUnitBytes) {
      const uint32_t other = get_swizzled_offset(offset);
      if (other <= offset) continue;
      std::swap_ranges(&buffer_.bytes[offset], &buffer_.bytes[offset] + kCopyUnitBytes, &buffer_.bytes[other]);
      std::swap_ranges(&buffer_.reasons[offset], &buffer_.reasons[offset] + kCopyUnitBytes, &buffer_.reasons[other]);
    }
  }

  // Returns the maximal ranges of shared memory that hold rows, with addresses relative to the tile's.
  std::vector<CopyRange> list_shared_ranges() const {
    std::vector<CopyRange> ranges;
    for (uint32_t offset = 0; offset < buffer_.bytes.size(); offset += kCopyUnitBytes) {
      const uint32_t source = get_swizzled_offset(offset);
      if (source >= layout_.row_count * layout_.row_pitch || source % layout_.row_pitch >= layout_.row_size) continue;
      if (ranges.empty() || ranges.back().offset + ranges.back().size != offset)
        ranges.push_back({.address = offset, .offset = offset});
      ranges.back().size += kCopyUnitBytes;
    }
    return ranges;
  }

 private:
  uint32_t get_swizzled_offset(uint32_t offset) const {
    return offset ^ ((address_ + offset) / kTileAlignment & swizzle_mask_) * kCopyUnitBytes;
  }

  CopyBuffer buffer_;
  const TileLayout& layout_;
  uint32_t swizzle_mask_, address_;
};

void round_segment_to_tf32(const TileSegment& segment, CopyBuffer& buffer) {
  for (uint32_t offset = segment.offset; offset + 4 <= segment.offset + segment.size; offset += 4) {
    uint32_t value = 0;
    std::memcpy(&value, &buffer.bytes[offset], 4);
    value = sass::convert_float(sass::kTF32, sass::kF32, value) << 13;
    std::memcpy(&buffer.bytes[offset], &value, 4);
    const auto reasons = std::span(buffer.reasons).subspan(offset, 4);
    std::ranges::fill(reasons, find_reason(reasons.data(), 4));
  }
}

// Returns false after a fault.
bool gather_tile(CopyEngine& engine, const TensorMap& map, const TileLayout& layout, CopyBuffer& buffer) {
  if (!engine.has_global_address())
    return engine.read({.space = Space::kGlobal, .size = static_cast<uint32_t>(buffer.bytes.size())}, buffer);
  // 0x7ff7 in every half is a NaN in each floating-point format.
  for (size_t offset = 0; map.fills_with_nan && offset < buffer.bytes.size(); ++offset)
    buffer.bytes[offset] = offset % 2 == 0 ? 0xf7 : 0x7f;
  for (const TileSegment& segment : layout.segments) {
    if (!engine.read({Space::kGlobal, segment.address.value, segment.offset, segment.size}, buffer)) return false;
    if (map.rounds_to_tf32) round_segment_to_tf32(segment, buffer);
  }
  return true;
}

void scatter_tile(CopyEngine& engine, const TileLayout& layout, const CopyBuffer& buffer,
                  sass::CopyReduction reduction) {
  if (!engine.has_global_address()) {
    engine.write({.space = Space::kGlobal, .size = layout.row_size}, buffer);
    return;
  }
  for (const TileSegment& segment : layout.segments)
    if (!engine.write({Space::kGlobal, segment.address.value, segment.offset, segment.size}, buffer, reduction)) return;
}

// Returns nothing if the lanes fault or are lost.
std::optional<TensorMap> read_tensor_map(Warp& warp, LaneMask lanes, CopyEngine& engine, sass::Slot pointer) {
  std::array<uint32_t, kTensorMapWordCount> words;
  CopyBuffer buffer(sizeof words);
  if (!engine.require_operands(pointer, 2) ||
      !engine.read({Space::kGlobal, engine.read_pair(pointer), 0, sizeof words, kTensorMapAlignment}, buffer))
    return std::nullopt;
  if (const UnknownReason reason = find_reason(buffer.reasons.data(), sizeof words); reason != UnknownReason::kNone) {
    warp.lose(lanes, LossCause::kUnknownAddress, reason);
    return std::nullopt;
  }
  std::memcpy(words.data(), buffer.bytes.data(), sizeof words);
  const std::optional<TensorMap> map = decode_tensor_map(words);
  if (!map) warp.lose(lanes, LossCause::kUnsupportedInstruction);
  return map;
}

// Returns whether the hardware accepts `copy` with `map` and `coordinates`.
bool is_valid_tensor_copy(const sass::TensorCopy& copy, const TensorMap& map, std::span<const int32_t> coordinates) {
  const TensorDimension& first = map.dimensions[0];
  return copy.dimension_count == map.dimension_count &&
         (copy.mode == sass::TensorCopy::Mode::kIm2col) == (map.pixel_count != 0) &&
         (copy.reduction.is_copy() || map.reduction_type) && first.box_size * first.stride % kCopyUnitBytes == 0 &&
         coordinates[0] * first.stride % kCopyUnitBytes == 0 && (copy.is_load || std::ranges::min(coordinates) >= 0);
}

}  // namespace

void execute_tensor_copy(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const auto& copy = operation.get_attributes<sass::TensorCopy>();
  const sass::Slot first = operation.addresses[0].uniform, first_coordinate = first + (copy.is_load ? 2 : 1);
  const unsigned coordinate_count = copy.mode == sass::TensorCopy::Mode::kFourRows ? 5 : copy.dimension_count;
  CopyEngine engine(warp, lanes);
  if (!engine.require_operands(first, first_coordinate - first) ||
      !engine.require_operands(operation.sources[0].slot, 1))
    return;
  const std::optional<TensorMap> map = read_tensor_map(warp, lanes, engine, operation.addresses[1].uniform);
  if (!map || !engine.require_global_address(first_coordinate, coordinate_count)) return;

  std::array<int32_t, kMaxTensorDimensions> coordinates = {};
  for (unsigned index = 0; engine.has_global_address() && index < coordinate_count; ++index)
    coordinates[index] = static_cast<int32_t>(engine.read_word(first_coordinate + index));
  const uint32_t address = engine.read_word(first), operand = engine.read_word(operation.sources[0].slot);
  const auto raise_fault = [&](FaultKind kind) {
    LaneAddresses addresses;
    addresses.fill(address);
    warp.raise_fault(kind, lanes, Space::kShared, addresses);
  };
  if (!is_valid_tensor_copy(copy, *map, coordinates)) return raise_fault(FaultKind::kIllegalInstruction);
  if (address % kTileAlignment != 0) return raise_fault(FaultKind::kMisalignedAddress);
  const std::optional<TileLayout> layout = compute_tile_layout(*map, copy, coordinates, operand, kMaxTileBytes);
  if (!layout) return raise_fault(FaultKind::kInvalidAddress);

  Tile tile(*layout, map->swizzle_bit_count, address);
  if (copy.is_load) {
    if (!gather_tile(engine, *map, *layout, tile.get_buffer())) return;
    tile.swizzle();
    const auto ranks = copy.is_multicast ? std::optional<uint16_t>(operand >> 16) : std::nullopt;
    return engine.deliver({address, engine.read_word(first + 1), ranks, copy.signals_block_pair},
                          tile.list_shared_ranges(), tile.get_buffer());
  }
  for (CopyRange range : tile.list_shared_ranges()) {
    range.address += address;
    if (!engine.read(range, tile.get_buffer())) return;
  }
  tile.swizzle();
  scatter_tile(engine, *layout, tile.get_buffer(),
               {copy.reduction.operation, map->reduction_type.value_or(sass::AtomicType::kU32)});
}

}  // namespace cudarr::emulator
