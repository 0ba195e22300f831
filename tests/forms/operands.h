// Deterministic operands for testing one instruction: boundary values, random values, and related pairs and triples.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace cudarr::test {

enum class OperandFormat : uint8_t { kInteger, kHalf, kBfloat, kFloat, kDouble, kCount };

// The inputs of one lane. The GPU reads this layout.
struct LaneOperands {
  enum Word : uint8_t { kA = 0, kB = 2, kC = 4, kOldDestination = 6, kPredicates = 7 };  // A, B and C have two words.

  std::array<uint32_t, 8> words = {};
};

// An endless sequence for each format. Changing it invalidates the recorded results of the hardware.
class OperandPool {
 public:
  // Returns at least the first `count` elements. The next call invalidates the span.
  std::span<const LaneOperands> get_operands(OperandFormat format, size_t count);

 private:
  std::array<std::vector<LaneOperands>, static_cast<size_t>(OperandFormat::kCount)> sequences_;
};

}  // namespace cudarr::test
