// The step codec sorts its bytes by kind into streams, so that each compresses by its own statistics, and so that a
// search can decompress the control flow without the values.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "common/byte_reader.h"
#include "common/ids.h"
#include "common/result.h"

namespace cudarr {

enum Stream : uint8_t { kControlFlow, kTags, kNumbers, kTopBytes, kPlane0, kPlane1, kPlane2, kPlane3, kStreamCount };

using OutStreams = std::array<Bytes, kStreamCount>;

Bytes join_streams(const OutStreams& streams);

class InStreams {
 public:
  // Decompresses the first `count` streams. The input must outlive the result.
  static Result<InStreams> split(std::span<const uint8_t> concatenated, size_t count = kStreamCount);

  ByteReader& operator[](size_t stream) { return readers_[stream]; }
  bool is_fully_consumed() const;

 private:
  InStreams() = default;

  std::vector<Bytes> decompressed_;
  std::vector<ByteReader> readers_;
};

}  // namespace cudarr
