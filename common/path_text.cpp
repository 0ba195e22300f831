#include "common/path_text.h"

#include <strings.h>

#include <bit>
#include <charconv>
#include <cstdint>

namespace cudarr {

bool has_extension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         strncasecmp(path.data() + (path.size() - extension.size()), extension.data(), extension.size()) == 0;
}

std::string decode_ptx_path(std::string_view path) {
  constexpr size_t kOctalEscapeSize = 4;
  std::string decoded;
  int missing_byte_count = 0;  // Of the current UTF-8 sequence.
  while (!path.empty()) {
    const std::string_view escape = path.substr(0, kOctalEscapeSize);
    uint8_t byte = 0;
    if (escape.size() == kOctalEscapeSize && (escape[0] == '\\' || (escape[0] == '/' && missing_byte_count > 0)) &&
        std::from_chars(escape.begin() + 1, escape.end(), byte, 8) == std::from_chars_result{escape.end(), {}}) {
      const int leading_ones = std::countl_one(byte);
      missing_byte_count = leading_ones == 1 ? missing_byte_count - 1 : leading_ones - 1;
      decoded += static_cast<char>(byte);
      path.remove_prefix(kOctalEscapeSize);
    } else {
      missing_byte_count = 0;
      decoded += path[0];
      path.remove_prefix(path.starts_with("\\\\") || path.starts_with("\\/") ? 2 : 1);
    }
  }
  return decoded;
}

}  // namespace cudarr
