// A number with its noun.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/format.h"

namespace cudarr {

// "1 warp", "3 warps"; `plural` is for nouns that do not just add an s.
inline std::string format_count(uint64_t count, std::string_view noun, std::string_view plural = {}) {
  if (count != 1 && !plural.empty()) return format_text("{} {}", count, plural);
  return format_text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace cudarr
