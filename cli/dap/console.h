// An editor's console takes both expressions and the debugger's commands.
#pragma once

#include "cli/debugger/debugger.h"

namespace cudarr::dap {

// The command that `line` denotes in the selected frame, or nothing if it is meant as an expression.
std::optional<std::string_view> extract_command(Debugger& debugger, std::string_view line);

Completion complete_line(Debugger& debugger, std::string_view before_cursor);  // The matching candidates, sorted.

}  // namespace cudarr::dap
