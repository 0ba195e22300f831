// The one bounds-checked reader under every binary parser.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

namespace cudarr {

// Reading past the end gives zeros and sets failed(), so a parser checks once for each record.
class ByteReader {
 public:
  explicit ByteReader(std::span<const uint8_t> bytes) : remaining_bytes_(bytes) {}

  bool failed() const { return failed_; }
  bool at_end() const { return remaining_bytes_.empty(); }
  size_t remaining() const { return remaining_bytes_.size(); }

  std::span<const uint8_t> read_bytes(size_t count) {
    if (count > remaining_bytes_.size()) return set_failed();
    const auto taken = remaining_bytes_.first(count);
    remaining_bytes_ = remaining_bytes_.subspan(count);
    return taken;
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  T read() {
    T value{};
    if (const auto taken = read_bytes(sizeof(T)); !taken.empty()) std::memcpy(&value, taken.data(), sizeof(T));
    return value;
  }

  uint64_t read_uleb() { return read_leb().value; }

  int64_t read_sleb() {
    const auto [value, bits] = read_leb();
    const unsigned unused_bits = 64 - std::min(bits, 64U);
    return static_cast<int64_t>(value << unused_bits) >> unused_bits;
  }

  // Text up to a NUL, which is consumed.
  std::string_view read_string() {
    const auto taken = read_bytes(std::ranges::find(remaining_bytes_, 0) - remaining_bytes_.begin() + 1);
    if (taken.empty()) return {};
    return {reinterpret_cast<const char*>(taken.data()), taken.size() - 1};
  }

 private:
  struct Leb {
    uint64_t value;
    unsigned bits;
  };

  Leb read_leb() {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 70; shift += 7) {
      const auto byte = read<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return {value, shift + 7};
    }
    set_failed();
    return {0, 64};
  }

  std::span<const uint8_t> set_failed() {
    failed_ = true;
    remaining_bytes_ = {};
    return {};
  }

  std::span<const uint8_t> remaining_bytes_;
  bool failed_ = false;
};

}  // namespace cudarr
