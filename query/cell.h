// One value of a row.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "common/ids.h"
#include "common/result.h"

namespace cudarr::sql {

using Null = std::monostate;
using Blob = std::span<const uint8_t>;

// It converts from whatever a column reads, so that a column is one expression. What is absent becomes NULL. An
// unsigned number keeps its 64 bits, so from 2^63 on it is negative, as SQLite's own hexadecimal literals are.
struct Cell {
  std::variant<Null, int64_t, double, std::string_view, std::string, Blob, Error> value;

  Cell() = default;
  Cell(std::integral auto number) : value(static_cast<int64_t>(number)) {}
  template <class Tag, class Integer>
  Cell(Id<Tag, Integer> id) : Cell(id.value) {}
  Cell(double number) : value(number) {}
  Cell(std::string_view text) : value(text) {}
  Cell(const std::string& text) : value(std::string_view(text)) {}  // Not owned, like a view or a blob.
  Cell(std::string&& text) : value(std::move(text)) {}
  Cell(Blob bytes) : value(bytes) {}
  Cell(Error error) : value(std::move(error)) {}
  template <class T>
  Cell(std::optional<T> optional_value) : Cell(optional_value ? Cell(*std::move(optional_value)) : Cell()) {}
  template <class T>
  Cell(Result<T> result) : Cell(result ? Cell(*std::move(result)) : Cell(std::move(result).error())) {}

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }

  std::optional<std::string_view> get_text() const {
    if (const auto* owned = as<std::string>()) return *owned;
    if (const auto* view = as<std::string_view>()) return *view;
    return std::nullopt;
  }
};

// The trace model represents "unknown" by an empty name, and with a line or an address of 0.
inline Cell null_if_empty(std::string_view text) { return text.empty() ? Cell() : Cell(text); }
inline Cell null_if_zero(uint64_t number) { return number == 0 ? Cell() : Cell(number); }

// Reads up to eight bytes as an unsigned integer.
inline uint64_t read_little_endian(Blob bytes) {
  uint64_t number = 0;
  std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof number), reinterpret_cast<uint8_t*>(&number));
  return number;
}

inline std::string format_hex_digits(Blob bytes) {
  std::string digits;
  for (const uint8_t byte : bytes) digits += format_text("{:02X}", byte);
  return digits;
}

}  // namespace cudarr::sql
