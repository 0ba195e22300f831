// Trimming, joining and parsing of strings.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace cudarr {

inline constexpr std::string_view kWhitespace = " \t\r\n";
inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";  // In UTF-8.

// Removes `characters` from both ends of `text`.
constexpr std::string_view trim(std::string_view text, std::string_view characters = kWhitespace) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

constexpr std::string_view strip_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

// Concatenates `to_text(item)` for each of `items`, with `separator` between them.
template <class Range, class Projection = std::identity>
std::string join_strings(const Range& items, std::string_view separator = ", ", Projection to_text = {}) {
  std::string text;
  std::string_view prefix;
  for (const auto& item : items) text.append(std::exchange(prefix, separator)).append(std::invoke(to_text, item));
  return text;
}

// Returns nothing unless all of `text` is one number in the range of `Integer`. It accepts no "0x", "+" or whitespace.
template <std::integral Integer>
std::optional<Integer> parse_integer(std::string_view text, int base = 10) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace cudarr
