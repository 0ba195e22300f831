// std::format with the same compile-time checks, but with one copy of the formatter in the program. Each translation
// unit that calls std::format itself compiles the entire formatter, which takes 8 to 10 s at -O2.
#pragma once

#include <format>
#include <string>
#include <string_view>

namespace cudarr {

std::string vformat_text(std::string_view pattern, std::format_args arguments);

template <class... Arguments>
std::string format_text(std::format_string<Arguments...> pattern, Arguments&&... arguments) {
  return vformat_text(pattern.get(), std::make_format_args(arguments...));
}

}  // namespace cudarr
