#include "sass/analysis/control_flow.h"

namespace cudarr {

std::vector<InstructionIndex> get_successors(const Code& code, InstructionIndex at) {
  const Instruction& instruction = code[at];
  // After a return the function may be called again.
  if (instruction.flow == Flow::kReturn) return {code.functions[instruction.function].first};
  std::vector<InstructionIndex> next = instruction.targets;
  const bool conditional = instruction.guard || !instruction.reads.empty();
  const bool transfers_control = instruction.flow == Flow::kBranch || instruction.flow == Flow::kExit;
  if ((conditional || !transfers_control) && at.value + 1 < code.instructions.size()) next.push_back(at + 1);
  return next;
}

std::vector<bool> find_reachable_instructions(const Code& code, std::span<const InstructionIndex> starts,
                                              const std::function<bool(InstructionIndex)>& is_boundary) {
  std::vector<bool> reached(code.instructions.size());
  std::vector<InstructionIndex> worklist(starts.begin(), starts.end());
  while (!worklist.empty()) {
    const InstructionIndex at = worklist.back();
    worklist.pop_back();
    if (reached[at.value]) continue;
    reached[at.value] = true;
    if (is_boundary(at)) continue;
    for (const InstructionIndex next : get_successors(code, at)) worklist.push_back(next);
  }
  return reached;
}

bool may_change_between(const Code& code, InstructionIndex mark, InstructionIndex at, bool avoidable,
                        const std::function<bool(const Instruction&)>& changes) {
  const auto is_mark = [&](InstructionIndex index) { return index == mark; };
  const std::vector<bool> after = find_reachable_instructions(code, get_successors(code, mark), is_mark);
  if (!after[at.value] || changes(code[mark])) return true;
  std::vector<InstructionIndex> after_change;
  if (avoidable) after_change.push_back(code.functions[code[mark].function].first);
  for (InstructionIndex index; index.value < after.size(); index = index + 1)
    if (after[index.value] && changes(code[index]))
      for (const InstructionIndex next : get_successors(code, index)) after_change.push_back(next);
  return find_reachable_instructions(code, after_change, is_mark)[at.value];
}

}  // namespace cudarr
