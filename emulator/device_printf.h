// The formatting of a kernel's printf.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace cudarr::emulator {

// Each function returns nothing where the memory is unknown.
struct PrintfArguments {
  std::function<std::optional<uint64_t>(uint32_t offset, uint32_t size)> read_integer;  // From the argument buffer.
  std::function<std::optional<std::string>(uint64_t address)> read_string;
};

struct PrintfResult {
  std::string text;             // It has kUnknownText for each conversion whose argument is unknown.
  uint32_t argument_count = 0;  // What the call returns.
};

inline constexpr std::string_view kUnknownText = "\xef\xbf\xbd";  // U+FFFD in UTF-8.

PrintfResult format_device_printf(std::string_view format, const PrintfArguments& arguments);

}  // namespace cudarr::emulator
