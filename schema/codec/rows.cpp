#include "schema/codec/rows.h"

#include <utility>

#include "common/byte_writer.h"
#include "schema/codec/shapes.h"

namespace cudarr {
namespace {

// The high half of a row's tag; the low half is its Shape.
enum Prediction : uint8_t { kNone, kPrevious, kEarlierRow, kFormula };

constexpr Row kZeroRow{};
constexpr unsigned kMinCostForFormula = 8;  // In bytes. Up to this cost, no formula is searched for.

struct Encoding {
  Prediction prediction;
  Row residual;
  ShapeFit fit;
};

Encoding predict(Prediction prediction, const uint32_t* predicted, const uint32_t* row, LaneMask lanes) {
  Row residual;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    residual[lane] = (row[lane] - predicted[lane]) & broadcast_lane_bit(lanes, lane);
  return {prediction, residual, fit_shape(residual, lanes)};
}

// The same for rows that differ by the same amount in each lane, such as the addresses of a[i] and b[i].
uint32_t hash_row(const uint32_t* row, LaneMask lanes) {
  const uint32_t first = row[lanes.lowest()];
  uint32_t hash = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    hash += ((row[lane] - first) & broadcast_lane_bit(lanes, lane)) * ((2 * lane) + 1);
  return (hash * 0x9e3779b1U) >> 16;
}

// Every row that is read passes through here, and unrolled it is a few vector instructions.
void add_rows(uint32_t* __restrict sum, const uint32_t* predicted, const uint32_t* residual, LaneMask lanes) {
#pragma GCC unroll 8
  for (unsigned lane = 0; lane < kLanes; ++lane)
    sum[lane] = (predicted[lane] + residual[lane]) & broadcast_lane_bit(lanes, lane);
}

}  // namespace

void RowEncoder::put(const uint32_t* row, LaneMask lanes, const RowContext& context) {
  // In a loop the difference from the previous iteration repeats, which zstd then removes, so that comes first and wins
  // ties.
  Encoding best = context.previous != nullptr ? predict(kPrevious, context.previous, row, lanes)
                                              : predict(kNone, kZeroRow.data(), row, lanes);
  const auto consider = [&](const Encoding& encoding, unsigned extra_cost) {
    if (encoding.fit.cost + extra_cost < best.fit.cost) best = encoding;
  };
  if (context.previous != nullptr && best.fit.cost > 2) consider(predict(kNone, kZeroRow.data(), row, lanes), 1);

  size_t distance = 0;
  if (best.fit.cost > 2) {
    uint32_t& latest = by_hash_[hash_row(row, lanes) % by_hash_.size()];
    distance = rows_.size() - latest;
    if (latest != 0) consider(predict(kEarlierRow, rows_[latest - 1], row, lanes), 2);
    latest = rows_.size() + 1;
  }

  std::optional<Formula> formula;
  if (best.fit.cost > kMinCostForFormula && context.instruction != nullptr) {
    formula = find_formula(*context.instruction, *context.latest, row, lanes);
    if (formula) consider(predict(kFormula, evaluate(*formula, *context.latest).data(), row, lanes), 4);
  }

  out_[kTags].push_back(best.prediction << 4 | std::to_underlying(best.fit.shape));
  if (best.prediction == kEarlierRow) append_uleb(out_[kTags], distance);
  if (best.prediction == kFormula) put_formula(out_[kTags], *formula);
  put_shape(out_, best.fit, best.residual, lanes);
  rows_.push_back(row);
}

bool RowDecoder::get(uint32_t* row, LaneMask lanes, const RowContext& context) {
  const auto tag = in_[kTags].read<uint8_t>();
  const unsigned prediction = tag >> 4;
  Row computed;
  const uint32_t* predicted = nullptr;
  if (prediction == kNone) {
    predicted = kZeroRow.data();
  } else if (prediction == kPrevious) {
    predicted = context.previous;
  } else if (prediction == kEarlierRow) {
    if (const uint64_t distance = in_[kTags].read_uleb(); distance < rows_.size()) predicted = rows_.rbegin()[distance];
  } else if (prediction == kFormula && context.latest != nullptr) {
    if (const auto formula = get_formula(in_[kTags]))
      predicted = (computed = evaluate(*formula, *context.latest)).data();
  }
  if (predicted == nullptr) return false;

  Row residual;
  const auto shape = static_cast<Shape>(tag & 15);
  if (shape != Shape::kZero && !get_shape(in_, shape, lanes, residual)) return false;
  add_rows(row, predicted, shape != Shape::kZero ? residual.data() : kZeroRow.data(), lanes);
  rows_.push_back(row);
  return true;
}

}  // namespace cudarr
