// Formatting with the conversion specifications of C.
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>

namespace cudarr {

// `format` is built from validated parts, and takes one T.
template <class T>
std::string format_with_snprintf(const std::string& format, T value) {
  std::string text(std::max(std::snprintf(nullptr, 0, format.c_str(), value), 0), '\0');
  static_cast<void>(std::snprintf(text.data(), text.size() + 1, format.c_str(), value));
  return text;
}

}  // namespace cudarr
