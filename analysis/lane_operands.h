// What one lane of a step reads.
#pragma once

#include <optional>

#include "replayer/cursor.h"
#include "sass/semantics/operation.h"

namespace cudarr {

// The bits of an immediate, a register or a register pair, before any negation. Nothing if they were not recorded.
inline std::optional<uint64_t> read_source_value(const Cursor& cursor, const sass::Source& source, unsigned lane) {
  if (source.kind == sass::SourceKind::kImmediate) return source.get_immediate();
  if (source.kind != sass::SourceKind::kRegister) return std::nullopt;
  const Register reg = sass::get_register(source.slot);
  if (source.width == 2) return cursor.registers().read_pair(reg, lane);
  return cursor.registers().read(reg, lane);
}

}  // namespace cudarr
