// The attributes of Family::kWarp: operations between lanes, and reads of special registers.
#pragma once

#include <cstdint>

namespace cudarr::sass {

enum class ShuffleMode : uint8_t { kIndex, kUp, kDown, kButterfly };

// Each lane reads sources[0] of the lane that get_shuffle_source() selects with sources[1] and sources[2].
struct ShuffleAttributes {
  ShuffleMode mode = ShuffleMode::kIndex;
};

struct ShuffleSource {
  uint32_t lane = 0;
  bool is_in_range = false;  // If not, `lane` is the reading lane.
};

// `clamp` has the bound of a segment in bits 0 to 4, and in bits 8 to 12 the mask of the bits that select a segment.
constexpr ShuffleSource get_shuffle_source(ShuffleMode mode, uint32_t lane, uint32_t operand, uint32_t clamp) {
  const uint32_t segment_mask = clamp >> 8 & 31, offset = operand & 31;
  const auto bound = static_cast<int32_t>((lane & segment_mask) | (clamp & 31 & ~segment_mask));
  uint32_t source = lane ^ offset;
  source = mode == ShuffleMode::kIndex ? (lane & segment_mask) | (offset & ~segment_mask) : source;
  source = mode == ShuffleMode::kUp ? lane - offset : source;
  source = mode == ShuffleMode::kDown ? lane + offset : source;
  const auto index = static_cast<int32_t>(source);
  const bool is_in_range = mode == ShuffleMode::kUp ? index >= bound : index <= bound;
  return {is_in_range ? source : lane, is_in_range};
}

enum class VoteMode : uint8_t { kAll, kAny, kEqual };

// destinations[0] gets the lanes whose predicate_sources[0] is true.
struct VoteAttributes {
  VoteMode mode = VoteMode::kAll;
};

// destinations[0] gets the lanes whose sources[0] equals this lane's; with `requires_all`, 0 unless that is all lanes.
struct MatchAttributes {
  bool requires_all = false;
};

enum class WarpReduction : uint8_t { kAnd, kOr, kXor, kSum, kMin, kMax };

// Reduces sources[0] over the lanes.
struct ReductionAttributes {
  WarpReduction reduction = WarpReduction::kAnd;
  bool is_signed = false;
  bool is_float = false;
  bool propagates_nan = false;
};

// Selects the lowest lane whose predicate_sources[0] is true.
struct ElectionAttributes {};

enum class SpecialRegister : uint8_t {
  kZero,
  kLaneIndex,
  kThreadIndex,  // Each of this and the next has an axis.
  kBlockIndex,
  kEqualMask,
  kLessMask,
  kLessEqualMask,
  kGreaterMask,
  kGreaterEqualMask,
  kBlockRank,
  kClusterSizeIndex,  // Selects one of a launch's two cluster sizes.
  kSharedWindowHigh,
  kSharedSize,
  kStackLimit,
  kSmIndex,
  kClockLow,
  kClockHigh,
  kUnmodeled,  // State of the hardware, such as a warp's slot.
};

struct SpecialRegisterAttributes {
  SpecialRegister name = SpecialRegister::kZero;
  uint8_t axis = 0;  // 0 for x, 1 for y and 2 for z.
};

}  // namespace cudarr::sass
