// The instructions whose results the host computes, so that the GPU need not log them.
//
// Logging costs the GPU a row of memory for each result, and that traffic is most of what recording costs. So where a
// record holds the operands of an exact operation anyway, the recorder evaluates it instead. Only kinds of operation
// that have been compared with a GPU belong here.
#pragma once

#include <memory>

#include "sass/semantics/operation.h"

namespace cudarr {

// Returns nullptr unless `instruction` is such an operation, with only registers and immediates as operands.
std::shared_ptr<const sass::Operation> lower_computed_instruction(const Instruction& instruction);

}  // namespace cudarr
