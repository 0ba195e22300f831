// A thread's call stack, through real and inlined calls.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/result.h"
#include "replayer/cursor.h"

namespace cudarr {

struct Frame {
  std::string function;  // As function_name() gives it; empty if unknown.
  std::string file;      // Empty without line information.
  uint32_t line = 0;
  InstructionIndex instruction;  // The next to execute; in a caller, its call.
  unsigned inline_depth = 0;     // 0 for the real function; its inlined callees count up from there.
  unsigned call_depth = 0;       // How many real calls out from the innermost frame.
  std::optional<uint32_t> base;  // The frame's base in local memory.
  // In a real caller, the last position at which its registers were its own: just before its call, if that was
  // recorded.
  std::optional<StepPosition> call;
  // In a real caller: its stack pointer, and the local addresses at which its callees have put others of its registers.
  std::optional<uint32_t> stack_pointer;
  std::map<Register, uint32_t> saved;
};

struct Backtrace {
  std::vector<Frame> frames;      // Innermost first.
  std::string incomplete_reason;  // Why it does not reach the kernel; empty if it does.
};

// The frames that one instruction lies in, innermost first: the real function is last.
std::vector<Frame> get_frames_at(const Code& code, InstructionIndex instruction);

// The base of the frame that is about to execute `instruction` with these registers.
std::optional<uint32_t> compute_frame_base(const Code& code, InstructionIndex instruction, const Registers& registers,
                                           unsigned lane);

// The position just before the call that `lane` is in; nullopt in the kernel itself, or if that call was not recorded.
// `next` is what the lane executes next at `position`.
Result<std::optional<StepPosition>> find_call(const Trace& trace, StepPosition position, unsigned lane,
                                              InstructionIndex next);

// A register that calls preserve, as a real caller will find it when they return. Nullopt if that is not known.
Result<std::optional<uint32_t>> read_preserved_register(const Cursor& cursor, unsigned lane, const Frame& frame,
                                                        Register reg);

// No frames if the lane has exited, or its position was not recorded.
Result<Backtrace> compute_backtrace(const Cursor& cursor, unsigned lane);

}  // namespace cudarr
