#include "replayer/expression/assignments.h"

#include <bit>
#include <set>

#include "sass/analysis/liveness.h"

namespace cudarr {

std::optional<unsigned> Assignments::Candidates::get_single() const {
  if (!std::has_single_bit(bits) || has(kOverflowLocation)) return std::nullopt;
  return std::countr_zero(bits);
}

Assignments::Assignments(const Code& code, const Function& function,
                         std::map<InstructionIndex, unsigned> assigned_locations)
    : first_(function.first), assigned_locations_(std::move(assigned_locations)), reaching_(function.count) {
  std::set<InstructionIndex> worklist;
  const auto propagate = [&](InstructionIndex at, Candidates incoming) {
    if (at - first_ >= reaching_.size()) return;
    if (const auto location = find_assignment_at(at)) incoming = Candidates::only(*location);
    uint64_t& bits = reaching_[at - first_].bits;
    if ((incoming.bits & ~bits) != 0) worklist.insert(at);
    bits |= incoming.bits;
  };
  propagate(first_, Candidates::only(kUnassigned));
  while (!worklist.empty()) {
    const InstructionIndex from = worklist.extract(worklist.begin()).value();
    const Instruction& instruction = code[from];
    const Candidates incoming = reaching_[from - first_];
    if (may_fall_through(instruction)) propagate(from + 1, incoming);
    if (instruction.flow == Flow::kNext) continue;
    for (const InstructionIndex target : instruction.targets)
      if (target != first_ || instruction.flow != Flow::kCall) propagate(target, incoming);
  }
}

std::optional<unsigned> Assignments::find_assignment_at(InstructionIndex instruction) const {
  const auto found = assigned_locations_.find(instruction);
  return found != assigned_locations_.end() ? std::optional(found->second) : std::nullopt;
}

Assignments::Candidates Assignments::get_candidates(InstructionIndex instruction) const {
  const Candidates found = instruction - first_ < reaching_.size() ? reaching_[instruction - first_] : Candidates{};
  return found.bits != 0 ? found : Candidates{~uint64_t{0}};  // Only a jump with unknown targets leads here.
}

}  // namespace cudarr
