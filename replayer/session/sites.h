// Turns a line, a function's name or an address into the instructions at which a breakpoint stops.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

struct BreakpointSite {
  CodeId code;
  InstructionIndex instruction;
  unsigned hidden_levels = 0;  // As in Position.
};

// These functions fail rather than return an empty list.

// `file` is a path or its last components. A line without code resolves to the next that has some, unless a
// function ends between them.
Result<std::vector<BreakpointSite>> find_line_sites(const Trace& trace, std::string_view file, uint32_t line);
// After the prologue, and in each inlined copy. Namespaces, template arguments and parameters may be left out.
Result<std::vector<BreakpointSite>> find_function_sites(const Trace& trace, std::string_view name);
Result<std::vector<BreakpointSite>> find_address_sites(const Trace& trace, DeviceAddress address);

Result<std::vector<BreakpointSite>> find_kernel_sites(const Trace& trace);  // After the prologue of each.

bool matches_file_name(std::string_view user_input, std::string_view path);
bool matches_function_name(std::string_view user_input, const std::string& symbol);

// The function names of all recorded code, sorted, without template arguments.
Result<std::vector<std::string>> list_function_names(const Trace& trace);

}  // namespace cudarr
