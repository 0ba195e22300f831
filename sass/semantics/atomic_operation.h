// The read-modify-write operations on memory.
#pragma once

#include <cstdint>

namespace cudarr::sass {

enum class AtomicOperation : uint8_t { kAdd, kMin, kMax, kIncrement, kDecrement, kAnd, kOr, kXor, kExchange };

// The type of one element. A vector operation applies to each of its elements.
enum class AtomicType : uint8_t { kU32, kS32, kU64, kS64, kF32, kF64, kF16x2, kBF16x2, kF32WithDenormals };

constexpr unsigned get_element_size(AtomicType type) {
  return type == AtomicType::kU64 || type == AtomicType::kS64 || type == AtomicType::kF64 ? 8 : 4;
}

// Returns the element that replaces `old`. The bits above an element's size must be zero, and are so in the result.
uint64_t apply_atomic(AtomicOperation operation, AtomicType type, uint64_t old, uint64_t operand);

}  // namespace cudarr::sass
