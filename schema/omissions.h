// Identifies the data that a copy for sharing omits, so that no reader mistakes a placeholder for a value.
#pragma once

#include <cstdint>
#include <span>

#include "schema/host.h"

namespace cudarr {

// `line` counts from 1.
inline bool is_line_omitted(const SourceFile& source, uint32_t line) {
  return line - 1 < source.omitted_lines.size() && source.omitted_lines[line - 1] != 0;
}

// Whether byte `offset` of a launch's `arguments` is unknown. The bytes that Kernel::unread_arguments marks are zeros,
// except in an aligned word that points into an allocation. So one mask for each kernel describes all its launches.
inline bool is_argument_omitted(const Kernel& kernel, std::span<const uint8_t> arguments, size_t offset) {
  const auto is_unread = [&](size_t index) {
    return index < kernel.unread_arguments.size() && kernel.unread_arguments[index] != 0;
  };
  if (!is_unread(offset)) return false;
  const size_t word = offset - (offset % sizeof(uint64_t));
  for (size_t index = word; index < word + sizeof(uint64_t) && index < arguments.size(); ++index)
    if (is_unread(index) && arguments[index] != 0) return false;
  return true;
}

}  // namespace cudarr
