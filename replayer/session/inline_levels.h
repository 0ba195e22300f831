// Queries on the chain of inlined calls in which an instruction lies. Level 0 is the real function.
#pragma once

#include <optional>

#include "sass/code.h"

namespace cudarr {

using LocationIndex = std::optional<uint32_t>;  // Index of a source location; nullopt where there is no line.

unsigned get_inline_level(const Code& code, LocationIndex location);
LocationIndex get_location_at_level(const Code& code, LocationIndex location,
                                    unsigned level);  // Itself, if it lies no deeper.
// The deepest level at which both lie in the same inlined call.
unsigned get_common_level(const Code& code, LocationIndex a, LocationIndex b);

// The location that a debugger shows for an instruction when `hidden_levels` inlined calls are not yet entered.
LocationIndex get_shown_location(const Code& code, InstructionIndex instruction, unsigned hidden_levels);

// Whether a row of the line table begins at the instruction.
bool begins_line_table_row(const Code& code, InstructionIndex instruction);

// The first instruction after a function's prologue.
InstructionIndex find_body_start(const Code& code, const Function& function);

inline const Function& get_containing_function(const Code& code, InstructionIndex instruction) {
  return code.functions[code[instruction].function];
}

inline bool has_variables(const Code& code) { return !code.debug_image.empty(); }

}  // namespace cudarr
