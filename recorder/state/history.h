// One warp's steps, buffered until they are written to the trace.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "postmortem/chunk_replay.h"
#include "recorder/state/kernels.h"
#include "schema/io/writer.h"

namespace cudarr {

// The one word that a step has for a register that is not a general one.
uint32_t as_word(Register reg, const LaneValues& values);

class WarpHistory {
 public:
  // The trace's numbers for the kernel and its code are filled in when the warp is written.
  WarpHistory(const LoadedKernel& kernel, const Warp& warp) : warp(warp), kernel_(&kernel) {}

  const LoadedKernel& kernel() const { return *kernel_; }

  // The patch takes effect before the next step, and is dropped if none comes.
  void add_patch(const Patch& patch) { patches_.push_back(patch); }
  // Returns the step's words, all 0, for the caller to fill in.
  std::span<uint32_t> add_step(InstructionIndex instruction, LaneMask active, LaneMask executed, bool values_known);
  void add_gap();

  uint64_t get_step_count() const { return step_count_; }
  uint64_t estimate_size() const;  // The approximate size in the trace of the steps not yet written.

  void pack();  // Ends the chunk, so that all steps are in packed().
  std::deque<PackedChunk>& packed() { return packed_; }
  Result<std::vector<StepChunk>> unpack_chunks();
  Result<> retain_last_steps(uint64_t count);

  Warp warp;
  std::optional<WarpId> id;  // Once it is in the trace.

 private:
  const LoadedKernel* kernel_;
  std::deque<PackedChunk> packed_;
  StepChunk open_;
  std::vector<Patch> patches_;
  uint64_t step_count_ = 0;
};

}  // namespace cudarr
