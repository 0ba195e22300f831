#include "postmortem/reexecution/step_selection.h"

#include <algorithm>
#include <ranges>

namespace cudarr::reexecution {
namespace {

constexpr uint64_t kHeadStepCount = 256;
constexpr size_t kMaxSliceStepCount = 4096;
constexpr unsigned kMaxRepetitionCount = 16;  // Of one instruction in the slice.
constexpr unsigned kSeedCount = 4;  // The latest executions of the reported instruction, and the latest decisions.

// The backward slice through registers, as indices before `first_tail_index`.
std::vector<uint64_t> find_slice(const Code& code, const StoppedWarp& stopped, const WarpRun& run,
                                 uint64_t first_tail_index) {
  std::vector<uint64_t> indices;
  std::array<LaneMask, RegisterSet::kSize> needed{};
  std::vector<uint8_t> repetition_counts(code.instructions.size());
  unsigned access_count = 0, decision_count = 0;
  uint64_t step = run.step_count;
  for (const InstructionRun& instructions : std::views::reverse(run.control_flow)) {
    for (uint32_t offset = instructions.count; offset-- > 0;) {
      --step;
      const InstructionIndex index = instructions.first + offset;
      const Instruction& instruction = code[index];
      LaneMask lanes;
      for (const Register reg : instruction.writes) {
        const LaneMask defined =
            instructions.executed.empty() ? LaneMask() : get_affected_lanes(reg, instructions.executed);
        lanes |= needed[RegisterSet::get_bit_index(reg)] & defined;
        needed[RegisterSet::get_bit_index(reg)] &= ~defined;
      }
      if ((index == stopped.exception->instruction && access_count++ < kSeedCount) ||
          (!list_branch_conditions(instruction).empty() && decision_count++ < kSeedCount))
        lanes = LaneMask::all();
      if (lanes.empty()) continue;
      for (const Register reg : instruction.reads) needed[RegisterSet::get_bit_index(reg)] |= lanes;
      if (instruction.guard) needed[RegisterSet::get_bit_index(instruction.guard->predicate)] |= lanes;
      if (step >= first_tail_index || repetition_counts[index.value] == kMaxRepetitionCount) continue;
      ++repetition_counts[index.value];
      indices.push_back(step);
      if (indices.size() == kMaxSliceStepCount) return indices;
    }
  }
  return indices;
}

}  // namespace

std::vector<StepSelection> select_steps(const Code& code, const CapturedBlock& block, const BlockRun& run) {
  const auto has_exception = [&](size_t warp) {
    return block.warps[warp].stopped && block.warps[warp].stopped->exception;
  };
  // A warp with an exception gets several shares.
  constexpr uint64_t kExceptionShareCount = 8;
  uint64_t share_count = 0;
  for (size_t warp = 0; warp < run.warps.size(); ++warp) share_count += has_exception(warp) ? kExceptionShareCount : 1;
  std::vector<StepSelection> selections(run.warps.size());
  for (size_t warp = 0; warp < run.warps.size(); ++warp) {
    const uint64_t step_count = run.warps[warp].step_count;
    const uint64_t tail_count = kMaxRetainedSteps / 2 / share_count * (has_exception(warp) ? kExceptionShareCount : 1);
    StepSelection& selection = selections[warp];
    selection.first_tail_index = step_count - std::min(step_count, tail_count);
    if (has_exception(warp))
      selection.indices = find_slice(code, *block.warps[warp].stopped, run.warps[warp], selection.first_tail_index);
    for (uint64_t index = 0; index < kHeadStepCount; ++index) selection.indices.push_back(index);
    std::ranges::sort(selection.indices);
  }
  return selections;
}

}  // namespace cudarr::reexecution
