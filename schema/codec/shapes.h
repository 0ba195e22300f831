// Compact encodings of a row of 32 lanes. A shape is fitted to the selected lanes only; the others are 0.
#pragma once

#include "schema/codec/streams.h"
#include "schema/steps.h"

namespace cudarr {

// The numbers are part of the format.
enum class Shape : uint8_t {
  kZero,
  kEqual,
  kStrided,
  kGrid,      // A stride for each bit of the lane's number, as in a block that is narrower than a warp.
  kRepeats1,  // Most lanes repeat the lane 1, 2, 4, 8 or 16 below.
  kRepeats16 = kRepeats1 + 4,
  kNarrow1,  // The minimum value plus 1, 2 or 3 bytes.
  kNarrow3 = kNarrow1 + 2,
  kRaw,
  kBits,  // Each lane is 0 or 1.
};

struct ShapeFit {
  Shape shape = Shape::kRaw;
  unsigned cost = 0;  // About how many bytes it takes.
  uint32_t first = 0;
  std::array<uint32_t, 5> strides{};
  LaneMask marked;  // The lanes that do not repeat, or those that are 1.
};

// `lanes` is not empty, and `row` is 0 outside it.
ShapeFit fit_shape(const Row& row, LaneMask lanes);
void put_shape(OutStreams& out, const ShapeFit& fit, const Row& row, LaneMask lanes);
// The values of `row` outside `lanes` are unspecified. Returns false if `shape` is invalid.
bool get_shape(InStreams& in, Shape shape, LaneMask lanes, Row& row);

}  // namespace cudarr
