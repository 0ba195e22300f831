// What several commands print, in the form that gdb and cuda-gdb give it.
#pragma once

#include <set>

#include "cli/debugger/debugger.h"

namespace cudarr {

// Prints why a move ended, and where. With `instruction` it shows the machine code too.
Result<> show_stop(Debugger& debugger, const Result<StopEvent>& stop_event, bool instruction = false);
void show_fault_without_warp(Debugger& debugger, const Fault& fault);

Result<std::string> format_frame(Debugger& debugger, size_t index);  // "0x... in f (x=1) at a.cu:3"
Result<> show_selected_frame(Debugger& debugger);                    // Its number and text, and its source line.
void show_source_line(Debugger& debugger, std::string_view file, uint32_t line, std::string_view before = {});
Result<> show_display(Debugger& debugger, unsigned number);

std::string format_code_address(const Debugger& debugger, DeviceAddress address);
std::string format_symbol(const Debugger& debugger, const Code& code, InstructionIndex instruction);  // "<f+16>"
std::string format_source_location(const Debugger& debugger, const Code& code,
                                   InstructionIndex instruction);  // "a.cu:3"
// "=> 0x... <+16>:\tMOV R1, R2", with the arrow if that is the thread's next instruction.
std::string format_instruction(const Debugger& debugger, const Code& code, InstructionIndex instruction, bool named);

std::string format_thread(const Trace& trace, ThreadPosition position);  // "block (0,0,0), thread (1,0,0)"
std::string format_focus(const Trace& trace, ThreadPosition position);   // With kernel, launch, warp and lane too.
Result<std::string> format_step(const Debugger& debugger,
                                StepPosition requested_position);  // "step 12", or "after step 12" at the end.

std::string format_value(Debugger& debugger, const Value& value, const Format& format = {});
// Also appends the last known value of a value that is optimized out.
Result<std::string> format_value(Debugger& debugger, const Expression& expression, const Value& value,
                                 const Scope& scope, const Format& format);

// R0 up to the highest that the code uses, and the predicates and uniform registers that it uses.
std::set<Register> get_used_registers(const Cursor& cursor);

std::string get_breakpoint_kind_name(const Breakpoint& breakpoint);  // "Temporary breakpoint", "Read watchpoint"

// Columns as wide as their widest cell, which must be safe for a terminal. The first row holds their names.
using Rows = std::vector<std::vector<std::string>>;
void show_table(Debugger& debugger, const Rows& rows);

}  // namespace cudarr
