#include "analysis/fault/loops.h"

#include <algorithm>
#include <map>

#include "sass/analysis/control_flow.h"

namespace cudarr {

std::optional<ExecutedLoop> find_loop(const Code& code, std::span<const InstructionIndex> path) {
  std::map<std::pair<InstructionIndex, InstructionIndex>, ExecutedLoop> loops;
  for (size_t i = 1; i < path.size(); ++i) {
    const InstructionIndex from = path[i - 1], to = path[i];
    if (code[from].flow != Flow::kBranch) continue;
    std::erase_if(loops, [&](const auto& each) { return each.second.contains(from) && !each.second.contains(to); });
    if (to <= from) loops.try_emplace({to, from}, ExecutedLoop{to, from}).first->second.iteration_starts.push_back(i);
  }
  std::optional<ExecutedLoop> outermost;
  for (const auto& [ends, loop] : loops)
    if (loop.iteration_starts.size() >= 2 &&
        (!outermost || loop.iteration_starts.front() < outermost->iteration_starts.front()))
      outermost = loop;
  return outermost;
}

bool is_loop_exit(const Code& code, const ExecutedLoop& loop, InstructionIndex index) {
  if (!loop.contains(index)) return false;
  return code[index].flow == Flow::kExit ||
         (code[index].flow == Flow::kBranch &&
          std::ranges::any_of(get_successors(code, index),
                              [&](InstructionIndex next) { return !loop.contains(next); }));
}

}  // namespace cudarr
