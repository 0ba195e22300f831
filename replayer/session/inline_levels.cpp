#include "replayer/session/inline_levels.h"

#include <algorithm>

namespace cudarr {

unsigned get_inline_level(const Code& code, LocationIndex location) {
  unsigned level = 0;
  while (location && (location = code.locations[*location].caller)) ++level;
  return level;
}

LocationIndex get_location_at_level(const Code& code, LocationIndex location, unsigned level) {
  for (unsigned current_level = get_inline_level(code, location); current_level > level; --current_level)
    location = code.locations[*location].caller;
  return location;
}

unsigned get_common_level(const Code& code, LocationIndex a, LocationIndex b) {
  unsigned level = std::min(get_inline_level(code, a), get_inline_level(code, b));
  a = get_location_at_level(code, a, level);
  b = get_location_at_level(code, b, level);
  for (; level > 0; --level) {
    const SourceLocation& first = code.locations[*a];
    const SourceLocation& second = code.locations[*b];
    if (first.caller == second.caller && first.inlined == second.inlined) break;
    a = first.caller;
    b = second.caller;
  }
  return level;
}

LocationIndex get_shown_location(const Code& code, InstructionIndex instruction, unsigned hidden_levels) {
  const unsigned level = get_inline_level(code, code[instruction].location);
  return get_location_at_level(code, code[instruction].location, level - std::min(level, hidden_levels));
}

bool begins_line_table_row(const Code& code, InstructionIndex instruction) {
  return instruction.value == 0 || instruction == get_containing_function(code, instruction).first ||
         code[instruction].location != code[instruction - 1].location;
}

InstructionIndex find_body_start(const Code& code, const Function& function) {
  const InstructionIndex end = function.first + function.count;
  // The body is the line table's second row, provided that every thread comes to it. The only branch in a -G prologue
  // is that of the stack check, which skips a trap.
  for (InstructionIndex at = function.first; at < end; at = at + 1) {
    if (code[at].location != code[function.first].location) return at;
    const bool stack_check = code[at].flow == Flow::kTrap || (at + 1 < end && code[at + 1].flow == Flow::kTrap);
    if (code[at].flow != Flow::kNext && !(stack_check && has_variables(code))) break;
  }
  // A function of one line has one row. With -G its arguments have no location until they have been copied.
  InstructionIndex at = function.first;
  while (has_variables(code) && at + 1 < end && code[at].opcode == "MOV") at = at + 1;
  return at;
}

}  // namespace cudarr
