// Codes a row as a prediction and the shape of the residual. Steps, patches and register files all use this.
#pragma once

#include <vector>

#include "schema/codec/formula.h"
#include "schema/codec/streams.h"

namespace cudarr {

// What a row may be predicted from, beside the rows coded before it.
struct RowContext {
  const uint32_t* previous = nullptr;  // The same instruction's last result, or the same register of the warp before.
  const LatestWords* latest = nullptr;
  const Instruction* instruction = nullptr;  // With `latest`, lets the encoder look for a formula.
};

// Both classes store a pointer to each row, so rows must not move. A row is 0 outside `lanes`, which is not
// empty.
class RowEncoder {
 public:
  explicit RowEncoder(OutStreams& out) : out_(out) {}
  void put(const uint32_t* row, LaneMask lanes, const RowContext& context);

 private:
  OutStreams& out_;
  std::vector<const uint32_t*> rows_;
  std::array<uint32_t, 1024> by_hash_{};  // How many rows there were after the latest with that hash.
};

class RowDecoder {
 public:
  explicit RowDecoder(InStreams& in) : in_(in) {}
  [[nodiscard]] bool get(uint32_t* row, LaneMask lanes, const RowContext& context);

 private:
  InStreams& in_;
  std::vector<const uint32_t*> rows_;
};

}  // namespace cudarr
