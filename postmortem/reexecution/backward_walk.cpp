#include "postmortem/reexecution/backward_walk.h"

#include <algorithm>
#include <deque>

#include "postmortem/reexecution/thread_solver.h"

namespace cudarr::reexecution {
namespace {

constexpr size_t kMaxSuffixLength = 1024;
constexpr size_t kMaxJoinCount = 32;

bool may_merge_lanes(const Instruction& instruction) {
  return instruction.flow == Flow::kWarpSync || instruction.flow == Flow::kBarrier;
}

class BackwardWalk {
 public:
  BackwardWalk(KernelModel& model, const StoppedWarp& stopped, InstructionIndex next)
      : model_(model),
        stopped_(stopped),
        next_(next),
        registers_(list_comparable_registers(model, stopped, next)),
        solver_(model) {}

  // Prepends to `path` the instructions that are the only predecessor of its first.
  void extend(std::deque<InstructionIndex>& path) const {
    while (path.size() < kMaxSuffixLength && !model_.has_unknown_predecessor(get_first(path)) &&
           model_.get_predecessors(get_first(path)).size() == 1)
      path.push_front(model_.get_predecessors(get_first(path)).front());
  }

  InstructionIndex get_first(const std::deque<InstructionIndex>& path) const {
    return path.empty() ? next_ : path.front();
  }

  bool may_merge_on(const std::deque<InstructionIndex>& path) const {
    return std::ranges::any_of(path, [&](InstructionIndex index) { return may_merge_lanes(model_.get_code()[index]); });
  }

  // Those of `lanes` whose stopped registers can result from `path`.
  LaneMask find_feasible_lanes(const std::deque<InstructionIndex>& path, LaneMask lanes) {
    for (const unsigned lane : lanes)
      if (!is_feasible(path, lane)) lanes &= ~LaneMask::only(lane);
    return lanes;
  }

 private:
  bool is_feasible(const std::deque<InstructionIndex>& path, unsigned lane) {
    solver_.reset();
    for (size_t index = 0; index < path.size(); ++index) {
      const Instruction& instruction = model_.get_code()[path[index]];
      const bool is_taken = (index + 1 < path.size() ? path[index + 1] : next_) != path[index] + 1;
      if (!std::ranges::contains(instruction.targets, path[index] + 1)) solver_.add_decision(path[index], is_taken);
      solver_.add_instruction(path[index]);
    }
    // Lanes that ran another path may have written the uniform registers.
    const bool ignores_uniform = may_merge_on(path);
    for (const Register reg : registers_)
      if (const auto value = stopped_.registers.read(reg, lane); value && !(ignores_uniform && is_uniform(reg)))
        solver_.add_observation(solver_.read(reg), *value);
    return solver_.solve();
  }

  KernelModel& model_;
  const StoppedWarp& stopped_;
  InstructionIndex next_;
  std::vector<Register> registers_;
  ThreadSolver solver_;
};

struct PathCandidate {
  std::deque<InstructionIndex> path;
  LaneMask lanes;
};

}  // namespace

PathSuffix infer_path_suffix(KernelModel& model, unsigned warp, const StoppedWarp& stopped,
                             std::optional<InstructionIndex> reported) {
  PathSuffix suffix{warp};
  const LaneMask running = stopped.valid & (stopped.in_driver.empty() ? stopped.active : stopped.in_driver);
  const auto next = running.empty() ? std::nullopt : stopped.next[running.lowest()];
  if (!next) return suffix;
  for (const unsigned lane : running)
    if (stopped.next[lane] == next) suffix.lanes |= LaneMask::only(lane);

  BackwardWalk walk(model, stopped, *next);
  std::deque<InstructionIndex> path;
  if (const auto trap = find_trap(model.get_code(), stopped, suffix.lanes)) path.push_back(*trap);
  walk.extend(path);
  bool seeks_reported = reported.has_value();
  const auto may_follow_reported = [&, from = reported.value_or(InstructionIndex())](InstructionIndex index) {
    return !seeks_reported || model.may_reach(from, index);
  };
  for (size_t join = 0; join < kMaxJoinCount && path.size() < kMaxSuffixLength; ++join) {
    const InstructionIndex first = walk.get_first(path);
    if (model.has_unknown_predecessor(first)) break;
    if (std::ranges::contains(path, reported)) seeks_reported = false;
    // Lanes that run together have taken the same path since they last reconverged, as they can after any YIELD.
    const bool may_reconverge = may_merge_lanes(model.get_code()[first]) || walk.may_merge_on(path);
    std::vector<PathCandidate> candidates;
    LaneMask feasible, ambiguous;
    for (const InstructionIndex predecessor : model.get_predecessors(first)) {
      if (!may_reconverge && !may_follow_reported(predecessor)) continue;
      PathCandidate candidate{path};
      candidate.path.push_front(predecessor);
      walk.extend(candidate.path);
      candidate.lanes = walk.find_feasible_lanes(candidate.path, suffix.lanes);
      if (!may_reconverge && candidate.lanes != suffix.lanes) continue;
      ambiguous |= feasible & candidate.lanes;
      feasible |= candidate.lanes;
      candidates.push_back(std::move(candidate));
    }
    for (PathCandidate& candidate : candidates) candidate.lanes &= ~ambiguous;
    std::erase_if(candidates, [](const PathCandidate& candidate) { return candidate.lanes.empty(); });
    if (candidates.empty()) break;
    PathCandidate& best = *std::ranges::max_element(candidates, {}, [&](const PathCandidate& candidate) {
      return std::tuple(std::ranges::contains(candidate.path, reported), may_follow_reported(candidate.path.front()),
                        candidate.lanes.count());
    });
    path = std::move(best.path);
    suffix.lanes = best.lanes;
    if (may_reconverge && !std::ranges::contains(path, reported) && !may_follow_reported(path.front())) break;
  }
  suffix.instructions.assign(path.begin(), path.end());
  return suffix;
}

}  // namespace cudarr::reexecution
