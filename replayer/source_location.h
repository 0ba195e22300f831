// The location in the user's source that represents an instruction or a host call.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "sass/code.h"
#include "schema/host.h"

namespace cudarr {

// Whether a source file belongs to the CUDA toolkit or the system, like the one that defines atomicAdd.
bool is_library_file(std::string_view path);

struct SourceLine {
  std::string_view file;  // Into the Code. Empty without line information.
  uint32_t line = 0;
  std::string_view function;  // Mangled: the one that holds the line, inlined or not; empty if unknown.

  bool is_same_line(const SourceLine& other) const { return line == other.line && file == other.file; }
};

// The innermost line of an instruction that is not in a library file, or the outermost if all are.
SourceLine get_user_line(const Code& code, InstructionIndex instruction);

// The innermost frame that is not a library's; null if there is none.
const HostFrame* find_user_frame(const HostStack& stack);

// "line 53" if `caller` is in `callee_file`, and otherwise "main.cu:7".
std::string describe_caller(const HostFrame& caller, std::string_view callee_file);

std::string_view get_base_name(std::string_view path);

// "moe.cu:34", or without line information "apply_expert+0x110".
std::string describe_location(const Code& code, InstructionIndex instruction);

// function_name(), with long template arguments left out: "at::native::reduce_kernel<...>".
std::string get_short_name(const std::string& symbol);

}  // namespace cudarr
