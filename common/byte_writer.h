// Appends what ByteReader reads.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <type_traits>

#include "common/ids.h"

namespace cudarr {

static_assert(std::endian::native == std::endian::little, "Traces and GPUs are little-endian.");

inline void append_bytes(Bytes& out, std::span<const uint8_t> bytes) {
  out.insert(out.end(), bytes.begin(), bytes.end());
}

template <class T>
  requires std::is_trivially_copyable_v<T>
void append(Bytes& out, const T& value) {
  append_bytes(out, {reinterpret_cast<const uint8_t*>(&value), sizeof(T)});
}

inline void append_uleb(Bytes& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<uint8_t>(value | 0x80));
  out.push_back(static_cast<uint8_t>(value));
}

inline void append_sleb(Bytes& out, int64_t value) {
  for (; value < -0x40 || value >= 0x40; value >>= 7) out.push_back(static_cast<uint8_t>(value | 0x80));
  out.push_back(static_cast<uint8_t>(value & 0x7f));
}

}  // namespace cudarr
