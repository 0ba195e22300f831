// Computes where one thread stops when it moves by instructions, lines or frames, ignoring breakpoints.
//
// The future is recorded, so none of these needs registers or temporary breakpoints: each reads along the thread's
// steps, counting calls and returns, until its stop condition holds.
#pragma once

#include "replayer/expression/frames.h"
#include "replayer/session/timeline.h"

namespace cudarr {

enum class StepMode : uint8_t {
  kInstruction,      // stepi
  kOverInstruction,  // nexti
  kLine,             // step
  kOverLine,         // next
  kOverLoop,         // until: as next, but it does not stop at a loop's next iteration.
};

struct MoveResult {
  ThreadPosition position;
  bool reached_history_end = false;  // The history ended first, and this is its end.
  bool new_frame = false;            // It lies in another call, real or inlined.
};

// `instruction` is the thread's current instruction, if that is known. Only instructions can be counted.
Result<MoveResult> move_by_instructions(const Timeline& timeline, ThreadPosition from,
                                        std::optional<InstructionIndex> instruction, StepMode mode, Direction direction,
                                        uint64_t count);
Result<MoveResult> move_by_line(const Timeline& timeline, ThreadPosition from,
                                std::optional<InstructionIndex> instruction, StepMode mode, Direction direction);

// Just after the frame has returned, or at the call that made it.
Result<MoveResult> leave_frame(const Timeline& timeline, ThreadPosition from, const Frame& frame, Direction direction);

// The next visit of a target instruction, or the frame's end if that comes first. Unless `in_callees`, visits in
// deeper calls do not count.
Result<MoveResult> move_until(const Timeline& timeline, ThreadPosition from, const Frame& frame,
                              const std::map<InstructionIndex, unsigned>& targets_and_hidden, bool in_callees,
                              Direction direction);

// The same visit of the same instruction in another thread, or else the nearest position.
Result<ThreadPosition> find_matching_position(const Timeline& timeline, ThreadPosition from,
                                              std::optional<InstructionIndex> instruction, WarpId warp, unsigned lane);

}  // namespace cudarr
