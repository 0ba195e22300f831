// Gives each instruction of a Code its source line, and the stack of inlined calls that leads there.
#pragma once

#include <span>

#include "cubin/dwarf.h"
#include "cubin/line_table.h"
#include "sass/code.h"

namespace cudarr {

// `sections` are parts of code.instructions, none of them empty.
// With -lineinfo the stacks are in the line table. With -G they are in `entries`, which is otherwise null.
void add_source_locations(Code& code, std::span<const std::span<Instruction>> sections, const LineTables& lines,
                          const DebugEntries* entries);

// For code that was compiled from PTX which names no source. Returns the text of the one file that it adds, if any.
std::string add_ptx_locations(Code& code, std::span<const std::span<Instruction>> sections, const LineTables& lines,
                              std::span<const uint8_t> ptx);

}  // namespace cudarr
