#include "schema/codec/shapes.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/byte_writer.h"

namespace cudarr {
namespace {

constexpr unsigned kLaneBits = 5;
using Strides = std::array<uint32_t, kLaneBits>;

Shape operator+(Shape shape, unsigned distance) { return static_cast<Shape>(std::to_underlying(shape) + distance); }
unsigned operator-(Shape shape, Shape first) { return std::to_underlying(shape) - std::to_underlying(first); }

unsigned get_number_cost(uint32_t number) {
  return (std::bit_width(static_cast<int32_t>(number) < 0 ? ~number : number) / 7) + 1;
}

void put_number(OutStreams& out, uint32_t number) { append_sleb(out[kNumbers], static_cast<int32_t>(number)); }
uint32_t get_number(InStreams& in) { return static_cast<uint32_t>(in[kNumbers].read_sleb()); }

void fill_strided(Row& row, uint32_t first, uint32_t stride) {
  for (unsigned lane = 0; lane < kLanes; ++lane, first += stride) row[lane] = first;
}

void fill_grid(Row& row, uint32_t first, const Strides& strides) {
  row[0] = first;
  for (unsigned bit = 0; bit < kLaneBits; ++bit)
    for (unsigned lane = 0; lane < 1U << bit; ++lane) row[lane + (1U << bit)] = row[lane] + strides[bit];
}

// A grid's stride is written as its difference from twice the one before, which is mostly 0.
uint32_t predict_stride(const Strides& strides, unsigned bit) { return bit == 0 ? 0 : 2 * strides[bit - 1]; }

bool are_equal_in_lanes(LaneMask lanes, const Row& row, const Row& predicted) {
  uint32_t difference = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    difference |= (row[lane] ^ predicted[lane]) & broadcast_lane_bit(lanes, lane);
  return difference == 0;
}

std::optional<ShapeFit> fit_line(const Row& row, LaneMask lanes) {
  const unsigned low = lanes.lowest();
  const LaneMask rest = lanes & ~LaneMask::only(low);
  const unsigned next = rest.empty() ? low : rest.lowest();
  const uint32_t stride = next == low ? 0 : static_cast<int32_t>(row[next] - row[low]) / static_cast<int>(next - low);
  const uint32_t first = row[low] - (stride * low);
  Row predicted;
  fill_strided(predicted, first, stride);
  if (!are_equal_in_lanes(lanes, row, predicted)) return std::nullopt;
  if (stride != 0) return ShapeFit{Shape::kStrided, get_number_cost(first) + get_number_cost(stride), first, {stride}};
  return first == 0 ? ShapeFit{Shape::kZero} : ShapeFit{Shape::kEqual, get_number_cost(first), first};
}

std::optional<ShapeFit> fit_grid(const Row& row, LaneMask lanes) {
  ShapeFit fit{Shape::kGrid, get_number_cost(row[0]), row[0]};
  for (unsigned bit = 0; bit < kLaneBits; ++bit) {
    const uint32_t expected = predict_stride(fit.strides, bit);
    fit.strides[bit] = lanes.has(1U << bit) ? row[1U << bit] - row[0] : expected;
    fit.cost += get_number_cost(fit.strides[bit] - expected);
  }
  Row predicted;
  fill_grid(predicted, fit.first, fit.strides);
  return are_equal_in_lanes(lanes, row, predicted) ? std::optional(fit) : std::nullopt;
}

template <class Predicate>
LaneMask select_lanes(Predicate predicate) {
  LaneMask found;
  for (unsigned lane = 0; lane < kLanes; ++lane) found.bits |= kLaneBit[lane] & (predicate(lane) ? ~0U : 0U);
  return found;
}

ShapeFit fit_repeats(const Row& row, LaneMask lanes) {
  std::array<uint32_t, 2 * kLanes> padded{};
  std::ranges::copy(row, padded.begin() + kLanes);
  ShapeFit best{.cost = ~0U};
  for (unsigned bit = 0; bit < kLaneBits; ++bit) {
    const uint32_t* below = padded.data() + kLanes - (1U << bit);
    const LaneMask literal_lanes = lanes & select_lanes([&](unsigned lane) { return row[lane] != below[lane]; });
    const unsigned cost = 4 + (4 * literal_lanes.count());
    if (cost < best.cost) best = {.shape = Shape::kRepeats1 + bit, .cost = cost, .marked = literal_lanes};
  }
  return best;
}

ShapeFit fit_narrow(const Row& row, LaneMask lanes) {
  const uint32_t filler = row[lanes.lowest()];
  int32_t min_value = INT32_MAX, max_value = INT32_MIN;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const auto value = static_cast<int32_t>(row[lane] | (filler & ~broadcast_lane_bit(lanes, lane)));
    min_value = std::min(min_value, value);
    max_value = std::max(max_value, value);
  }
  if (min_value == 0 && max_value == 1)
    return {.shape = Shape::kBits, .cost = 4, .marked = select_lanes([&](unsigned lane) { return row[lane] != 0; })};
  const auto first = static_cast<uint32_t>(min_value);
  const unsigned width = (std::bit_width(static_cast<uint32_t>(max_value) - first) + 7) / 8;
  if (width == 4) return {Shape::kRaw, 4 * lanes.count()};
  return {Shape::kNarrow1 + (width - 1), get_number_cost(first) + (width * lanes.count()), first};
}

// The top byte of a narrow value is far from random, so it stays out of the planes of mantissas.
size_t get_plane_stream(unsigned byte, unsigned width) {
  return width < 4 && byte + 1 == width ? size_t{kTopBytes} : kPlane0 + byte;
}

void put_planes(OutStreams& out, const Row& row, LaneMask lanes, uint32_t min_value, unsigned width) {
  Row values{};
  unsigned count = 0;
  for (const unsigned lane : lanes) values[count++] = row[lane] - min_value;
  for (unsigned byte = 0; byte < width; ++byte) {
    std::array<uint8_t, kLanes> plane;
    for (unsigned i = 0; i < kLanes; ++i) plane[i] = static_cast<uint8_t>(values[i] >> (8 * byte));
    append_bytes(out[get_plane_stream(byte, width)], std::span(plane).first(count));
  }
}

// The other lanes become 0.
void get_planes(InStreams& in, Row& row, LaneMask lanes, uint32_t min_value, unsigned width) {
  const unsigned count = lanes.count();
  std::array<std::array<uint8_t, kLanes>, 4> planes{};
  for (unsigned byte = 0; byte < width; ++byte)
    std::ranges::copy(in[get_plane_stream(byte, width)].read_bytes(count), planes[byte].begin());
  Row values;
  for (unsigned i = 0; i < kLanes; ++i)
    values[i] = min_value + (planes[0][i] | planes[1][i] << 8 | planes[2][i] << 16 | uint32_t{planes[3][i]} << 24);
  if (count == kLanes) {
    row = values;
    return;
  }
  row = {};
  unsigned next = 0;
  for (const unsigned lane : lanes) row[lane] = values[next++];
}

void get_repeats(InStreams& in, Row& row, LaneMask lanes, unsigned distance) {
  const LaneMask literal_lanes{in[kNumbers].read<uint32_t>()};
  get_planes(in, row, literal_lanes, 0, 4);
  for (const unsigned lane : lanes & ~literal_lanes & ~LaneMask::first(distance)) row[lane] = row[lane - distance];
}

}  // namespace

ShapeFit fit_shape(const Row& row, LaneMask lanes) {
  if (const auto line = fit_line(row, lanes)) return *line;
  const ShapeFit narrow = fit_narrow(row, lanes);
  if (const auto grid = fit_grid(row, lanes); grid && grid->cost < narrow.cost) return *grid;
  const ShapeFit repeats = fit_repeats(row, lanes);
  return repeats.cost < narrow.cost ? repeats : narrow;
}

void put_shape(OutStreams& out, const ShapeFit& fit, const Row& row, LaneMask lanes) {
  switch (fit.shape) {
    case Shape::kZero:
      return;
    case Shape::kEqual:
      return put_number(out, fit.first);
    case Shape::kStrided:
      put_number(out, fit.first);
      return put_number(out, fit.strides[0]);
    case Shape::kGrid:
      put_number(out, fit.first);
      for (unsigned bit = 0; bit < kLaneBits; ++bit)
        put_number(out, fit.strides[bit] - predict_stride(fit.strides, bit));
      return;
    case Shape::kRaw:
      return put_planes(out, row, lanes, 0, 4);
    case Shape::kBits:
      return append(out[kNumbers], fit.marked.bits);
    default:
      if (fit.shape <= Shape::kRepeats16) {
        append(out[kNumbers], fit.marked.bits);
        return put_planes(out, row, fit.marked, 0, 4);
      }
      put_number(out, fit.first);
      put_planes(out, row, lanes, fit.first, fit.shape - Shape::kNarrow1 + 1);
  }
}

bool get_shape(InStreams& in, Shape shape, LaneMask lanes, Row& row) {
  switch (shape) {
    case Shape::kZero:
      row.fill(0);
      break;
    case Shape::kEqual:
      row.fill(get_number(in));
      break;
    case Shape::kStrided: {
      const uint32_t first = get_number(in);
      fill_strided(row, first, get_number(in));
      break;
    }
    case Shape::kGrid: {
      const uint32_t first = get_number(in);
      Strides strides{};
      for (unsigned bit = 0; bit < kLaneBits; ++bit) strides[bit] = predict_stride(strides, bit) + get_number(in);
      fill_grid(row, first, strides);
      break;
    }
    case Shape::kRaw:
      get_planes(in, row, lanes, 0, 4);
      break;
    case Shape::kBits: {
      const LaneMask ones{in[kNumbers].read<uint32_t>()};
      for (unsigned lane = 0; lane < kLanes; ++lane) row[lane] = broadcast_lane_bit(ones, lane) & 1;
      break;
    }
    default:
      if (shape > Shape::kNarrow3) return false;
      if (shape <= Shape::kRepeats16)
        get_repeats(in, row, lanes, 1U << (shape - Shape::kRepeats1));
      else
        get_planes(in, row, lanes, get_number(in), shape - Shape::kNarrow1 + 1);
  }
  return true;
}

}  // namespace cudarr
