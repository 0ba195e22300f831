// gdb's `x`: memory as numbers, text or instructions.
#pragma once

#include "cli/debugger/debugger.h"

namespace cudarr {

// Shows memory from where `address` points or, if that is null, from where it last ended.
Result<> examine(Debugger& debugger, ExamineState& state, std::string_view format, const Value* address);

// Whether `display` with this format means `x` and not `print`: it has a count, a unit, i or s.
bool is_examine_format(std::string_view format);

}  // namespace cudarr
