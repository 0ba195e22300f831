// Values as gdb shows them.
#pragma once

#include <string>

#include "replayer/expression/expression.h"
#include "replayer/expression/thread_view.h"

namespace cudarr {

// `thread` may be null. The text is safe for a terminal.
std::string format_value(const Value& value, const Format& format, ThreadView* thread);

// "@shared " for a pointer that is an offset in shared memory; empty for a generic one.
std::string format_space_prefix(std::optional<Space> space);

// A known integer, character, enum or floating value, or the address in a pointer.
std::string format_scalar(const Value& value, const Format& format);

// One character as it is written between `quote`s.
std::string escape_character(uint8_t character, char quote);

}  // namespace cudarr
