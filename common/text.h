// Formats text for display.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/ids.h"

namespace cudarr {

// Text that is safe on a terminal: control characters, those that reorder text, and bytes that are not UTF-8 become
// \xNN. Tabs stay, and so do newlines if `multiline`.
std::string escape_unprintable(std::string_view text, bool multiline = false);

// "void ns::fill<float>(float*, int)" for a C++ symbol; any other is returned unchanged.
std::string demangle(const std::string& symbol);

// Like demangle(), without the return type and parameters: "ns::fill<float>".
std::string get_function_name(const std::string& symbol);

std::string format_size(uint64_t bytes);   // "4 KiB", "1.5 MiB", "80 bytes"
std::string to_string(Dim3 coordinates);   // "(3,0,0)"
std::string format_dimensions(Dim3 size);  // As in <<<...>>>: "128", or "(16,8,1)" if y or z is not 1.

}  // namespace cudarr
