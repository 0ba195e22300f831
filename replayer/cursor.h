// A position in one warp's history, with the registers there. Moving forward costs a step; any seek costs a chunk at
// most.
#pragma once

#include <memory>
#include <optional>

#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

// What one lane of a step did to memory.
struct LaneAccess {
  MemoryLocation location;
  uint16_t size = 0;
  std::optional<std::array<uint8_t, 16>> loaded;  // The first `size` bytes; for an atomic, the old value.
  std::optional<std::array<uint8_t, 16>> stored;  // For an atomic, its operand.
};

class Cursor {
 public:
  static Result<Cursor> open(const Trace& trace, StepPosition step_position);

  const Trace& trace() const { return *trace_; }
  const Warp& warp() const { return *warp_; }
  const Code& code() const { return *code_; }
  StepPosition position() const { return position_; }
  bool at_end() const { return position_.step.value == step_count_; }

  Result<> seek(WarpStep step);
  Result<> advance();  // Not at the end.

  const Registers& registers() const { return registers_; }  // Before the step.
  // What `lane` executes next, now or when it is next active; nullopt once it has exited or where that was not
  // recorded.
  Result<std::optional<InstructionIndex>> find_next_instruction(unsigned lane) const;

  // The step that is about to run. Not at the end.
  const Step& step() const { return chunk_->steps[index_in_chunk_]; }
  const Instruction& instruction() const { return code()[step().instruction]; }
  const StepChunk& chunk() const { return *chunk_; }  // The one that holds step().
  std::optional<uint32_t> get_written(Register reg,
                                      unsigned lane) const;  // Nullopt if it is not written, or not known.
  // The bytes that a lane's access moved, whether or not its address is known.
  std::optional<std::array<uint8_t, 16>> get_loaded_bytes(const Access& access, unsigned lane) const;
  std::optional<std::array<uint8_t, 16>> get_stored_bytes(const Access& access, unsigned lane) const;
  // Nullopt if the lane does not execute the step, or its address is unknown.
  std::optional<LaneAccess> get_lane_access(const Access& access, unsigned lane) const;

 private:
  Cursor() = default;
  Result<> enter_chunk(size_t chunk_index, bool from_last_step);
  Result<> add_stopped_registers();
  Result<> run_to(size_t index_in_chunk);

  const Trace* trace_ = nullptr;
  const Warp* warp_ = nullptr;
  const Code* code_ = nullptr;
  StepPosition position_;
  uint64_t step_count_ = 0;
  std::shared_ptr<const StepChunk> chunk_;
  size_t chunk_index_ = 0;
  size_t index_in_chunk_ = 0;
  size_t next_patch_ = 0;
  Registers registers_;
  std::shared_ptr<const Registers> keyframe_;  // Of this chunk, once a seek has needed it.
};

// The latest step before `before` that changed `reg` in `lane`, or nullopt if the recording holds none.
struct Definition {
  WarpStep step;
  std::optional<PatchReason> patch;  // Set if it was a patch just before that step, and not the step itself.
};
Result<std::optional<Definition>> find_last_definition(const Trace& trace, StepPosition before, Register reg,
                                                       unsigned lane);

}  // namespace cudarr
