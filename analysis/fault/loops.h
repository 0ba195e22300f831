// Finds the loop that a thread is in, from the instructions that it executed.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sass/code.h"

namespace cudarr {

struct ExecutedLoop {
  InstructionIndex head, tail;           // `tail` branches back to `head`.
  std::vector<size_t> iteration_starts;  // Into the path. There are at least two, and the last may be incomplete.

  bool contains(InstructionIndex index) const { return index >= head && index <= tail; }
  // The last complete iteration, of a sequence that has one element for each of the path.
  template <class Step>
  std::span<const Step> get_last_iteration(const std::vector<Step>& steps) const {
    return std::span(steps).first(iteration_starts.back()).subspan(iteration_starts.end()[-2]);
  }
};

// The outermost loop that `path` has iterated twice and has not left since.
std::optional<ExecutedLoop> find_loop(const Code& code, std::span<const InstructionIndex> path);

// Whether `index` is in `loop`, and is an exit or a branch that can leave it.
bool is_loop_exit(const Code& code, const ExecutedLoop& loop, InstructionIndex index);

}  // namespace cudarr
