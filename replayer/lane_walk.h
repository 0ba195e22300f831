// Goes backwards through the steps of one lane, without decoding their values.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

class LaneWalk {
 public:
  // Given the instructions that occur in a chunk, in order, returns whether to visit its steps.
  using Filter = std::function<bool(std::span<const InstructionIndex>)>;

  LaneWalk(const Trace& trace, StepPosition from, unsigned lane)
      : trace_(trace), position_(from), start_(from.step), lane_(lane) {}

  unsigned lane() const { return lane_; }
  StepPosition position() const { return position_; }  // Just before the step that step_backward() returned last.

  // The latest earlier step in which the lane was active. Null at the start of the history, and where steps are
  // missing.
  Result<const Step*> step_backward(const Filter& filter);

 private:
  Result<bool> enter_previous_interval(const Filter& filter);

  const Trace& trace_;
  StepPosition position_;
  WarpStep start_;  // `steps_` holds those from here up to the position, and none is missing among them.
  WarpStep chunk_start_;
  unsigned lane_;
  std::vector<Step> steps_;
};

// The elements of the sorted `instructions` that belong to `function`.
std::span<const InstructionIndex> select_in_function(std::span<const InstructionIndex> instructions,
                                                     const Function& function);

}  // namespace cudarr
