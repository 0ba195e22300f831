// The conditions that determined a thread's path, or selected one of several values.
#include <algorithm>

#include "analysis/slice/graph.h"
#include "replayer/lane_walk.h"
#include "sass/analysis/control_flow.h"

namespace cudarr::chain {
namespace {

constexpr size_t kMaxDecisions = 6;
constexpr size_t kMaxStepsBack = 512;

bool is_conditional_branch(const Instruction& instruction) {
  return (instruction.flow == Flow::kBranch || instruction.flow == Flow::kExit) &&
         (instruction.guard || !instruction.reads.empty());
}

std::vector<InstructionIndex> get_untaken_successors(const Code& code, InstructionIndex fork, InstructionIndex taken) {
  std::vector<InstructionIndex> branch_targets = get_successors(code, fork);
  std::erase(branch_targets, taken);
  return branch_targets;
}

// Whether the thread could have ended, or left the function, without reaching `target`, had it taken another successor
// of `fork`.
bool could_avoid(const Code& code, InstructionIndex fork, InstructionIndex taken, InstructionIndex target) {
  if (code[fork].flow == Flow::kExit || code[fork].function != code[target].function) return true;
  const auto in_callee = [&](InstructionIndex at) { return code[at].function != code[fork].function; };
  const std::vector<bool> reached = find_reachable_instructions(
      code, get_untaken_successors(code, fork, taken),
      [&](InstructionIndex at) { return at == target || in_callee(at) || code[at].flow == Flow::kReturn; });
  for (InstructionIndex at; at.value < reached.size(); at = at + 1)
    if (reached[at.value] && at != target && (code[at].flow == Flow::kExit || code[at].flow == Flow::kReturn))
      return true;
  return false;
}

// Whether another path leads to `use` with `reg` set by another instruction than `definition`.
bool could_replace(const Code& code, std::span<const InstructionIndex> branch_targets, InstructionIndex definition,
                   InstructionIndex use, Register reg) {
  const auto ends = [&](InstructionIndex at) { return at == use || at == definition; };
  const std::vector<bool> reached = find_reachable_instructions(code, branch_targets, ends);
  std::vector<InstructionIndex> writers;
  for (InstructionIndex at; at.value < reached.size(); at = at + 1)
    if (reached[at.value] && !ends(at) && std::ranges::contains(code[at].writes, reg)) writers.push_back(at);
  return find_reachable_instructions(code, writers, ends)[use.value];
}

}  // namespace

void Graph::walk_back(StepPosition step_position, unsigned lane, InstructionIndex next,
                      const std::function<bool(StepPosition, const Step&, InstructionIndex)>& visit) {
  const Code& code = **trace_.get_code(trace_.warp(step_position.warp).code);  // A cursor has read it.
  LaneWalk walk(trace_, step_position, lane);
  unsigned depth = 0;  // Calls that had returned by then decided nothing here.
  for (size_t count = 0; count < kMaxStepsBack; ++count) {
    const Step* step = take_value(walk.step_backward([](auto) { return true; })).value_or(nullptr);
    if (step == nullptr) return;
    const Flow flow = code[step->instruction].flow;
    if (flow == Flow::kReturn && step->executed.has(lane)) ++depth;
    if (flow == Flow::kCall && depth > 0 && next != step->instruction + 1) --depth;
    if (depth == 0 && !visit(walk.position(), *step, next)) return;
    next = step->instruction;
  }
}

std::optional<Decision> Graph::lift_decision(const Cursor& cursor, unsigned lane) {
  const Instruction& instruction = cursor.instruction();
  std::vector<ValueRef> conditions;
  if (instruction.guard) conditions.push_back(read(cursor, instruction.guard->predicate, lane));
  // A branch may have a second predicate, and is taken if both hold: one that does not hold has decided alone.
  if (instruction.flow == Flow::kBranch && cursor.step().executed.has(lane)) {
    for (const Operand& operand : instruction.operands) {
      if (operand.kind != OperandKind::kRegister || operand.reg.kind < RegisterKind::kPredicate) continue;
      const ValueRef second = read(cursor, operand.reg, lane);
      if (second.number == (operand.inverted ? 1 : 0)) conditions.clear();
      conditions.push_back(second);
    }
  }
  std::erase_if(conditions, [](const ValueRef& condition) { return condition->op == Op::kConstant; });
  if (conditions.empty()) return std::nullopt;
  const Site site = get_site(cursor, lane);
  return Decision{conditions.size() == 1 ? conditions.front() : make({Op::kConditions, conditions, site}, 1, 1), site};
}

std::vector<Decision> Graph::find_decisions(const Cursor& at, unsigned lane) {
  std::vector<Decision> found;
  const auto consider = [&](const std::optional<Cursor>& step) {
    if (const auto made = step ? lift_decision(*step, lane) : std::nullopt) found.push_back(*made);
  };
  if (!at.at_end() && at.step().active.has(lane)) consider(at);
  const Code& code = at.code();
  const InstructionIndex target = get_site(at, lane).instruction;
  walk_back(at.position(), lane, target, [&](StepPosition step_position, const Step& step, InstructionIndex next) {
    if (is_conditional_branch(code[step.instruction]) && could_avoid(code, step.instruction, next, target))
      consider(open_cursor(step_position));
    return found.size() < kMaxDecisions;
  });
  return found;
}

// The compiler sets a default first and then overwrites it or not, or sets it in one arm of a branch.
void Graph::add_branches(const ValueRef::Cell::Use& use, std::vector<Decision>& found) {
  const auto set =
      take_value(find_last_definition(trace_, use.step_position, use.reg, use.lane)).value_or(std::nullopt);
  const auto definition = set && !set->patch ? find_site({use.step_position.warp, set->step}, use.lane) : std::nullopt;
  const auto reader = find_site(use.step_position, use.lane);
  if (!definition || !reader) return;
  const Code& code = *reader->code;
  const size_t before = found.size();
  size_t branches_left = 4 * kMaxDecisions;
  walk_back(
      use.step_position, use.lane, reader->instruction,
      [&](StepPosition step_position, const Step& step, InstructionIndex next) {
        const Instruction& instruction = code[step.instruction];
        const bool later = step_position > definition->step_position;
        if (!later && found.size() > before) return false;
        bool decided = later && !step.executed.has(use.lane) && std::ranges::contains(instruction.writes, use.reg);
        if (instruction.flow == Flow::kBranch && is_conditional_branch(instruction)) {
          const auto branch_targets = get_untaken_successors(code, step.instruction, next);
          const auto ends = [&](InstructionIndex at) {
            return at == definition->instruction || at == reader->instruction;
          };
          decided = later ? could_replace(code, branch_targets, definition->instruction, reader->instruction, use.reg)
                          : find_reachable_instructions(code, branch_targets, ends)[reader->instruction.value];
          --branches_left;
        }
        const auto fork = decided ? open_cursor(step_position) : std::nullopt;
        if (const auto made = fork ? lift_decision(*fork, use.lane) : std::nullopt) found.push_back(*made);
        return branches_left > 0;
      });
}

std::vector<Decision> Graph::find_choices(const ValueRef& input) {
  const bool constant = input->op == Op::kConstant;
  std::vector<Decision> found;
  const ValueRef::Cell::Use* last_use = nullptr;
  for (const ValueRef::Cell* cell = input.cell_; cell != nullptr;) {
    if (cell->choice != nullptr) found.push_back(*cell->choice);
    if (cell->use && constant) add_branches(*cell->use, found);
    if (cell->use && last_use == nullptr) last_use = &*cell->use;
    cell = cell->low_half != nullptr ? cell->low_half : cell->alias;
  }
  // If nothing else could have been stored there, the choice was whether to store at all.
  const auto user =
      constant && found.empty() && last_use != nullptr ? open_cursor(last_use->step_position) : std::nullopt;
  if (user && !user->at_end() && std::ranges::contains(user->instruction().accesses, last_use->reg, &Access::stored)) {
    found = find_decisions(*user, last_use->lane);
    found.resize(std::min<size_t>(found.size(), 1));
  }
  std::ranges::stable_sort(found, {}, [](const Decision& each) { return each.site.step_position; });
  return found;
}

}  // namespace cudarr::chain
