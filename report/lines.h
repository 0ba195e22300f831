// Lines of text that may quote a trace.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "common/format.h"
#include "common/text.h"

namespace cudarr {

// At most `max_size` bytes of `text`, and "..." if there is more.
inline std::string truncate_text(std::string_view text, size_t max_size) {
  if (text.size() <= max_size) return std::string(text);
  while (max_size > 0 && (text[max_size] & 0xc0) == 0x80) --max_size;  // Not inside a character.
  return std::string(text.substr(0, max_size)) + "...";
}

inline std::string replace_character(std::string_view text, char character, std::string_view replacement) {
  std::string result;
  for (size_t index = 0; (index = text.find(character)) != std::string_view::npos; text.remove_prefix(index + 1))
    result.append(text.substr(0, index)).append(replacement);
  return result.append(text);
}

// Escapes control characters, so that each line is one line of output and is safe for a terminal.
class LineWriter {
 public:
  template <class... Args>
  void write_line(std::format_string<Args...> format, Args&&... args) {
    text_ += escape_unprintable(format_text(format, std::forward<Args>(args)...)) + '\n';
  }

  size_t get_line_count() const { return std::ranges::count(text_, '\n'); }
  std::string take_text() { return std::move(text_); }

 private:
  std::string text_;
};

}  // namespace cudarr
