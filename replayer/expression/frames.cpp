// Callers are found in two ways. The history has the CALL steps themselves, and with them each caller's registers.
// Where it does not reach back far enough, as when a ring buffer has wrapped in a deep recursion, the compiler's unwind
// rules map each frame to its return address, which is in a register or on the stack.
#include "replayer/expression/frames.h"

#include <algorithm>
#include <ranges>

#include "common/byte_reader.h"
#include "common/text.h"
#include "replayer/lane_walk.h"
#include "replayer/memory/memory.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

constexpr size_t kMaxCalls = 100'000;  // More than a thread's stack can hold, so only a damaged trace has them.

bool is_in_kernel(const Code& code, InstructionIndex instruction) {
  return code[instruction].function == code[code.entry].function;
}

std::optional<UnwindRule> find_unwind_rule(const Code& code, InstructionIndex instruction) {
  const auto after = std::ranges::upper_bound(code.unwind, instruction, {}, &UnwindRule::first);
  if (after == code.unwind.begin()) return std::nullopt;
  UnwindRule rule = *std::prev(after);
  // Optimised code does not always note that its epilogue has restored everything.
  if (code[instruction].flow == Flow::kReturn) {
    rule.frame_register = kStackPointer;
    rule.frame_offset = 0;
    rule.saved.clear();
  }
  return rule;
}

// Walks back to the call that encloses the walk's position, where the lane executes `next_instruction` next. Only
// entries to that function and returns from it matter, so most chunks are skipped.
Result<std::optional<InstructionIndex>> walk_to_call(LaneWalk& walk, const Code& code,
                                                     InstructionIndex next_instruction) {
  const Function& function = code.functions[code[next_instruction].function];
  bool at_entry = next_instruction == function.first;  // The lane's next step is the function's first instruction.
  uint64_t return_count = 0;  // From inner calls of the same function, whose entries are still to come.
  const LaneWalk::Filter is_relevant = [&](std::span<const InstructionIndex> instructions) {
    return at_entry || std::ranges::any_of(select_in_function(instructions, function), [&](InstructionIndex at) {
             return at == function.first || code[at].flow == Flow::kReturn;
           });
  };
  while (true) {
    CUDARR_TRY(step, walk.step_backward(is_relevant));
    if (step == nullptr) return std::nullopt;
    const Instruction& instruction = code[step->instruction];
    const Flow flow = step->executed.has(walk.lane()) ? instruction.flow : Flow::kNext;
    // A loop may lead to a function's first instruction too, and compilers use CALL as a jump within a function.
    if (at_entry && flow == Flow::kCall && return_count-- == 0) return step->instruction;
    if (flow == Flow::kReturn && instruction.function == code[next_instruction].function) ++return_count;
    at_entry = step->instruction == function.first;
  }
}

// The real callers that the history holds, innermost first.
Result<std::vector<Frame>> find_recorded_callers(const Cursor& cursor, unsigned lane, InstructionIndex next) {
  std::vector<Frame> callers;
  LaneWalk walk(cursor.trace(), cursor.position(), lane);
  while (!is_in_kernel(cursor.code(), next) && callers.size() < kMaxCalls) {
    CUDARR_TRY(call, walk_to_call(walk, cursor.code(), next));
    if (!call) break;
    next = *call;
    callers.push_back({.instruction = next, .call = walk.position()});
  }
  if (callers.empty()) return callers;
  Cursor at_call = cursor;
  for (Frame& caller : callers | std::views::reverse) {
    CUDARR_CHECK(at_call.seek(caller.call->step));
    caller.stack_pointer = at_call.registers().read(kStackPointer, lane);
    caller.base = compute_frame_base(cursor.code(), caller.instruction, at_call.registers(), lane);
  }
  return callers;
}

// Fills in what the callee's unwind rule specifies about its caller's registers.
void recover_registers(const Code& code, const Frame& callee, Frame& caller) {
  caller.saved = callee.saved;
  if (!caller.stack_pointer) caller.stack_pointer = callee.base;
  if (const auto rule = find_unwind_rule(code, callee.instruction); rule && callee.base)
    for (const SavedRegister& saved : rule->saved) caller.saved[saved.reg] = *callee.base + saved.offset;
}

// The call through which `callee` was entered, by its return address. The error says why that is not known.
Result<InstructionIndex> unwind_to_call(const Cursor& cursor, unsigned lane, const Frame& callee, const Frame& caller) {
  const Code& code = cursor.code();
  const auto rule = find_unwind_rule(code, callee.instruction);
  if (!rule || !rule->return_register) return fail("the compiler left no rule for finding the caller");
  if (!callee.base) return fail("the stack pointer is not known");
  DeviceAddress address = rule->return_base;
  for (unsigned half = 0; half < (rule->wide_return ? 2 : 1); ++half) {
    const Register reg = *rule->return_register + half;
    CUDARR_TRY(word, read_preserved_register(cursor, lane, caller, reg));
    if (!word) return fail("the return address was not recorded");
    address = address + (uint64_t{*word} << (32 * half));
  }
  const auto after = code.find(address);
  if (!after || after->value == 0 || (code[*after - 1].decoded && code[*after - 1].flow != Flow::kCall))
    return fail("the return address {:#x} follows no call (was the stack overwritten?)", address.value);
  return *after - 1;
}

Result<std::optional<uint32_t>> compute_caller_base(const Cursor& cursor, unsigned lane, const Frame& caller) {
  const auto rule = find_unwind_rule(cursor.code(), caller.instruction);
  if (!rule) return std::nullopt;
  CUDARR_TRY(pointer, read_preserved_register(cursor, lane, caller, rule->frame_register));
  return pointer.transform([&](uint32_t value) -> uint32_t { return value + rule->frame_offset; });
}

// The calls that the driver found at the stop. None unless `lane` stays in its current call from `cursor` until then.
Result<std::span<const InstructionIndex>> find_stopped_calls(const Cursor& start, unsigned lane,
                                                             InstructionIndex next) {
  constexpr uint64_t kMaxRemainingSteps = 4096;
  const std::span<const InstructionIndex> none;
  const Code& code = start.code();
  const auto [warp, step] = start.position();
  CUDARR_TRY(stopped, start.trace().find_stopped_warp(warp));
  if (stopped == nullptr || stopped->calls.empty() || !stopped->next[lane] ||
      code[*stopped->next[lane]].function != code[next].function ||
      start.trace().step_count(warp) - step.value > kMaxRemainingSteps)
    return none;
  for (Cursor cursor = start; !cursor.at_end();) {
    const Instruction& instruction = cursor.instruction();
    const bool changes_call =
        instruction.flow == Flow::kReturn || (instruction.flow == Flow::kCall && !instruction.targets.empty());
    if (changes_call && cursor.step().executed.has(lane)) return none;
    CUDARR_CHECK(cursor.advance());
  }
  return stopped->calls[lane];
}

void add_with_inlined(const Code& code, const Frame& real, std::vector<Frame>& frames) {
  for (Frame& inlined_frame : get_frames_at(code, real.instruction)) {
    Frame& frame = frames.emplace_back(real);
    frame.function = std::move(inlined_frame.function);
    frame.file = std::move(inlined_frame.file);
    frame.line = inlined_frame.line;
    frame.inline_depth = inlined_frame.inline_depth;
  }
}

}  // namespace

std::vector<Frame> get_frames_at(const Code& code, InstructionIndex instruction) {
  std::vector<Frame> frames;
  for (auto at = code[instruction].location; at; at = code.locations[*at].caller) {
    const SourceLocation& location = code.locations[*at];
    frames.push_back({.function = get_function_name(location.inlined),
                      .file = code.files[location.file].path,
                      .line = location.line,
                      .instruction = instruction});
  }
  if (frames.empty()) frames.push_back({.instruction = instruction});
  frames.back().function = get_function_name(code.functions[code[instruction].function].symbol);
  for (unsigned depth = 0; Frame& frame : frames | std::views::reverse) frame.inline_depth = depth++;
  return frames;
}

std::optional<uint32_t> compute_frame_base(const Code& code, InstructionIndex instruction, const Registers& registers,
                                           unsigned lane) {
  const auto rule = find_unwind_rule(code, instruction);
  const auto pointer = rule ? registers.read(rule->frame_register, lane) : std::nullopt;
  if (!pointer) return std::nullopt;
  return *pointer + rule->frame_offset;
}

Result<std::optional<StepPosition>> find_call(const Trace& trace, StepPosition position, unsigned lane,
                                              InstructionIndex next) {
  CUDARR_TRY(code, trace.get_code(trace.warp(position.warp).code));
  if (is_in_kernel(*code, next)) return std::nullopt;
  LaneWalk walk(trace, position, lane);
  CUDARR_TRY(call, walk_to_call(walk, *code, next));
  return call ? std::optional(walk.position()) : std::nullopt;
}

Result<std::optional<uint32_t>> read_preserved_register(const Cursor& cursor, unsigned lane, const Frame& frame,
                                                        Register reg) {
  if (reg == kStackPointer) return frame.stack_pointer;
  const auto slot = frame.saved.find(reg);
  if (slot == frame.saved.end()) return cursor.registers().read(reg, lane);
  const MemoryLocation location{Space::kLocal, DeviceAddress(slot->second)};
  CUDARR_TRY(word, read_memory(cursor.trace(), cursor.position(), lane, location, sizeof(uint32_t)));
  if (word.bytes.empty()) return std::nullopt;
  return ByteReader(word.bytes).read<uint32_t>();
}

Result<Backtrace> compute_backtrace(const Cursor& cursor, unsigned lane) {
  const Code& code = cursor.code();
  CUDARR_TRY(next, cursor.find_next_instruction(lane));
  if (!next) return Backtrace{.incomplete_reason = "the thread has exited, or its position was not recorded"};
  CUDARR_TRY(recorded, find_recorded_callers(cursor, lane, *next));

  CUDARR_TRY(stopped_calls, find_stopped_calls(cursor, lane, *next));

  Backtrace stack;
  Frame frame{.instruction = *next, .base = compute_frame_base(code, *next, cursor.registers(), lane)};
  add_with_inlined(code, frame, stack.frames);
  while (!is_in_kernel(code, frame.instruction)) {
    Frame caller = frame.call_depth < recorded.size() ? std::move(recorded[frame.call_depth]) : Frame{};
    caller.call_depth = frame.call_depth + 1;
    recover_registers(code, frame, caller);
    if (!caller.call && frame.call_depth < stopped_calls.size()) {
      caller.instruction = stopped_calls[frame.call_depth];
    } else if (!caller.call) {
      const auto call = caller.call_depth < kMaxCalls ? unwind_to_call(cursor, lane, frame, caller)
                                                      : fail("there are more than {}", kMaxCalls);
      if (!call) {
        stack.incomplete_reason = "earlier calls are older than the recording, and " + call.error().message;
        break;
      }
      caller.instruction = *call;
    }
    if (!caller.base) {
      CUDARR_TRY(base, compute_caller_base(cursor, lane, caller));
      caller.base = base;
    }
    frame = std::move(caller);
    add_with_inlined(code, frame, stack.frames);
  }
  return stack;
}

}  // namespace cudarr
