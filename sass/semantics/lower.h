// Lowers an instruction from nvdisasm's text to a typed operation.
#pragma once

#include <string>

#include "sass/code.h"
#include "sass/semantics/operation.h"
#include "sass/target/target.h"

namespace cudarr::sass {

// Uses only the text and address of `instruction`, and the value of a floating-point immediate from its operands, so
// `instruction` may come from an old or malformed trace. A form that no rule accepts gives a Family::kUnsupported.
Operation lower(const Instruction& instruction, const Target& target);

inline Operation lower(const Instruction& instruction, const Code& code) {
  return lower(instruction, get_target(code.architecture));
}

// Returns the text of `instruction` without its guard, register numbers, immediate values and .reuse:
// "IADD3 R, P, -R, imm, RZ" or "LDG.E R, desc[UR][R.64+imm]".
std::string get_form(const Instruction& instruction);

}  // namespace cudarr::sass
