// A key for grouping instructions by source location.
#pragma once

#include <compare>
#include <optional>
#include <string_view>

#include "replayer/source_location.h"

namespace cudarr {

// Instructions of one source line have equal keys. Without line information, each instruction has its own.
struct LocationKey {
  std::string_view file;
  uint32_t line = 0;
  std::optional<InstructionIndex> instruction;  // Set only if `file` is empty.

  auto operator<=>(const LocationKey&) const = default;
};

inline LocationKey get_location_key(const Code& code, InstructionIndex instruction) {
  const SourceLine source = get_user_line(code, instruction);
  if (source.file.empty()) return {.instruction = instruction};
  return {.file = source.file, .line = source.line};
}

}  // namespace cudarr
