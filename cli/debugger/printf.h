// gdb's printf and the escapes that it shares with echo.
#pragma once

#include "cli/debugger/debugger.h"

namespace cudarr {

std::string unescape(std::string_view text);  // \n and \t; a backslash before anything else is dropped.
Result<> print_formatted(Debugger& debugger, std::string_view arguments);

}  // namespace cudarr
