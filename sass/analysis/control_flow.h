// The static control flow of a kernel's code, independent of any recording.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "sass/code.h"

namespace cudarr {

std::vector<InstructionIndex> get_successors(const Code& code, InstructionIndex at);

// For each instruction, whether it is reachable from `starts`. The search ends where `is_boundary` is true.
std::vector<bool> find_reachable_instructions(const Code& code, std::span<const InstructionIndex> starts,
                                              const std::function<bool(InstructionIndex)>& is_boundary);

// Whether, since a lane last ran `mark`, it can have run an instruction that `changes` on a path to `at`.
// `avoidable` asks too whether it can have reached `at` without running `mark` at all.
bool may_change_between(const Code& code, InstructionIndex mark, InstructionIndex at, bool avoidable,
                        const std::function<bool(const Instruction&)>& changes);

}  // namespace cudarr
