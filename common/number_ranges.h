#pragma once

#include <set>
#include <string>
#include <string_view>

#include "common/format.h"

namespace cudarr {

// "line 3", or "lines 1 to 4, 7". `noun` is singular.
inline std::string format_ranges(std::string_view noun, const std::set<unsigned>& numbers) {
  std::string text;
  for (auto at = numbers.begin(); at != numbers.end();) {
    const unsigned first = *at;
    unsigned last = first;
    for (++at; at != numbers.end() && *at == last + 1; ++at) ++last;
    text += format_text("{}{}{}", text.empty() ? "" : ", ", first, last == first ? "" : format_text(" to {}", last));
  }
  return format_text("{}{} {}", noun, numbers.size() > 1 ? "s" : "", text);
}

}  // namespace cudarr
