#include "postmortem/reexecution/thread_solver.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace cudarr::reexecution {
namespace {

using sass::KnownBits;

constexpr unsigned kMaxSweepCount = 8;

bool are_conflicting(KnownBits one, KnownBits other) { return (one ^ other).value != 0; }

// Whether each lane's results are an exact function of that lane's registers.
bool is_lane_function(const sass::Operation& operation) {
  const auto is_shared_by_lanes = [](sass::Slot slot) {
    return sass::is_uniform_slot(slot) || sass::is_constant_slot(slot);
  };
  return operation.evaluator != nullptr && operation.exactness == sass::Exactness::kExact &&
         (!operation.is_uniform || std::ranges::all_of(operation.inputs, is_shared_by_lanes));
}

}  // namespace

void ThreadSolver::reset() {
  values_.clear();
  flags_.clear();
  nodes_.clear();
  operands_.clear();
  current_.fill(kNoValue);
  initial_.fill(kNoValue);
  has_conflict_ = false;
}

ValueId ThreadSolver::make_value(bool is_predicate) {
  values_.emplace_back(0, is_predicate ? ~1U : 0U);
  flags_.emplace_back();
  return ValueId(values_.size() - 1);
}

ValueId ThreadSolver::read(Register reg) {
  const size_t index = RegisterSet::get_bit_index(reg);
  if (current_[index] == kNoValue) initial_[index] = overwrite(reg);
  return current_[index];
}

ValueId ThreadSolver::overwrite(Register reg) {
  return current_[RegisterSet::get_bit_index(reg)] = make_value(is_predicate(reg));
}

std::optional<ValueId> ThreadSolver::find_initial_value(Register reg) const {
  const ValueId id = initial_[RegisterSet::get_bit_index(reg)];
  return id == kNoValue ? std::nullopt : std::optional(id);
}

void ThreadSolver::add_node(NodeKind kind, size_t first_operand, size_t input_count, const sass::Operation* operation) {
  nodes_.push_back({.kind = kind,
                    .input_count = static_cast<uint16_t>(input_count),
                    .output_count = static_cast<uint16_t>(operands_.size() - first_operand - input_count),
                    .first_operand = static_cast<uint32_t>(first_operand),
                    .operation = operation});
}

std::optional<ThreadSolver::Results> ThreadSolver::add_instruction(InstructionIndex index) {
  const Instruction& instruction = model_.get_code()[index];
  const std::optional<Guard>& guard = instruction.guard;
  const ValueId predicate = guard ? read(guard->predicate) : kNoValue;
  if (guard && get_value(predicate) == uint32_t{guard->inverted}) return std::nullopt;
  if (instruction.writes.empty()) return Results{};

  const sass::Operation& operation = model_.get_operation(index);
  const size_t first_operand = operands_.size();
  Results results{.is_computed = is_lane_function(operation)};
  if (results.is_computed) {
    for (const sass::Slot slot : operation.inputs)
      operands_.push_back(sass::is_constant_slot(slot) ? make_value(false) : read(sass::get_register(slot)));
  } else {
    for (const Register reg : instruction.reads) operands_.push_back(read(reg));
  }
  const size_t input_count = operands_.size() - first_operand;
  results.are_inputs_known = std::ranges::all_of(std::span(operands_).subspan(first_operand),
                                                 [&](ValueId id) { return values_[id.value].is_known(); });
  results.first = ValueId(values_.size());
  for (const Register reg : instruction.writes) make_value(is_predicate(reg));
  if (results.is_computed) {
    for (const sass::Slot slot : operation.outputs) {
      const auto written = std::ranges::find(instruction.writes, sass::get_register(slot));
      operands_.push_back(written == instruction.writes.end() ? make_value(false)
                                                              : results.first + (written - instruction.writes.begin()));
    }
  } else {
    for (size_t write = 0; write < instruction.writes.size(); ++write) operands_.push_back(results.first + write);
  }
  results.node = nodes_.size();
  add_node(results.is_computed ? NodeKind::kOperation : NodeKind::kOpaque, first_operand, input_count, &operation);

  for (size_t write = 0; write < instruction.writes.size(); ++write) {
    const Register reg = instruction.writes[write];
    if (!guard || get_value(predicate)) {
      current_[RegisterSet::get_bit_index(reg)] = results.first + write;
      continue;
    }
    std::array choices = {results.first + write, read(reg)};
    if (guard->inverted) std::swap(choices[0], choices[1]);
    operands_.insert(operands_.end(), {predicate, choices[0], choices[1], overwrite(reg)});
    add_node(NodeKind::kSelection, operands_.size() - 4, 3);
  }
  return results;
}

void ThreadSolver::accept_results(const Results& results) {
  if (results.are_inputs_known && results.is_computed) nodes_[results.node].kind = NodeKind::kOpaque;
}

void ThreadSolver::add_decision(InstructionIndex index, bool is_taken) {
  std::vector<Guard> conditions = list_branch_conditions(model_.get_code()[index]);
  if (!is_taken && conditions.size() > 1)
    std::erase_if(conditions, [&](const Guard& condition) {
      return get_value(read(condition.predicate)) == uint32_t{!condition.inverted};
    });
  if (!is_taken && conditions.size() > 1) return;
  for (const Guard& condition : conditions)
    constrain(read(condition.predicate), uint32_t{is_taken != condition.inverted});
}

void ThreadSolver::add_equality(ValueId source, ValueId copy) {
  operands_.insert(operands_.end(), {source, copy});
  add_node(NodeKind::kEquality, operands_.size() - 2, 1);
  unify(source, copy);
}

void ThreadSolver::constrain(ValueId id, KnownBits bits) {
  KnownBits& value = values_[id.value];
  has_conflict_ |= are_conflicting(value, bits);
  has_changed_ |= (bits.known & ~value.known) != 0;
  value = {value.value | bits.value, value.known | bits.known};
}

void ThreadSolver::add_observation(ValueId id, uint32_t value) {
  constrain(id, value);
  flags_[id.value] = {.is_observed = true, .feeds_observation = true};
}

void ThreadSolver::unify(ValueId one, ValueId other) {
  constrain(one, values_[other.value]);
  constrain(other, values_[one.value]);
}

void ThreadSolver::visit_selection(std::span<const ValueId> operands) {
  const ValueId predicate = operands[0], output = operands[3];
  const KnownBits if_true = values_[operands[1].value], if_false = values_[operands[2].value];
  if (are_conflicting(values_[output.value], if_true)) constrain(predicate, 0);
  if (are_conflicting(values_[output.value], if_false)) constrain(predicate, 1);
  if (const auto value = get_value(predicate))
    unify(operands[*value != 0 ? 1 : 2], output);
  else
    constrain(output, select_bits(KnownBits(), if_true, if_false));
}

void ThreadSolver::visit_operation(const Node& node, std::span<const ValueId> operands) {
  const std::span<const ValueId> output_ids = operands.subspan(node.input_count);
  sass::SlotValues inputs;
  for (size_t index = 0; index < node.input_count; ++index) inputs[index] = values_[operands[index].value];
  // Returns whether the outputs have known bits that do not follow from `inputs`.
  const auto propagate_forwards = [&] {
    const sass::SlotValues outputs = evaluator_.evaluate(*node.operation, inputs);
    bool has_surplus = false;
    for (size_t index = 0; index < output_ids.size(); ++index) {
      constrain(output_ids[index], outputs[index]);
      has_surplus |= values_[output_ids[index].value] != outputs[index];
    }
    return has_surplus;
  };
  if (!propagate_forwards() || node.operation->known_bits_evaluator == nullptr) return;

  const auto contradicts_outputs = [&](size_t input, KnownBits trial) {
    const KnownBits original = std::exchange(inputs[input], trial);
    const sass::SlotValues outputs = evaluator_.evaluate(*node.operation, inputs);
    inputs[input] = original;
    return std::ranges::any_of(std::views::iota(size_t{0}, output_ids.size()), [&](size_t index) {
      return are_conflicting(outputs[index], values_[output_ids[index].value]);
    });
  };
  // The lowest bit comes first, because the bits of a sum or a product depend only on those at or below them.
  for (size_t input = 0; input < node.input_count; ++input) {
    for (uint32_t remaining = ~inputs[input].known; remaining != 0; remaining &= remaining - 1) {
      const uint32_t bit = remaining & -remaining;
      const KnownBits cleared(inputs[input].value, inputs[input].known | bit), set(cleared.value | bit, cleared.known);
      if (contradicts_outputs(input, cleared))
        inputs[input] = set;
      else if (contradicts_outputs(input, set))
        inputs[input] = cleared;
    }
    constrain(operands[input], inputs[input]);
  }
  propagate_forwards();
}

void ThreadSolver::visit(Node& node) {
  const auto operands =
      std::span<const ValueId>(operands_).subspan(node.first_operand, node.input_count + node.output_count);
  uint32_t known_bit_count = 0;
  for (const ValueId id : operands) known_bit_count += std::popcount(values_[id.value].known);
  if (std::exchange(node.known_bit_count, known_bit_count) == known_bit_count) return;
  if (node.kind == NodeKind::kEquality)
    unify(operands[0], operands[1]);
  else if (node.kind == NodeKind::kSelection)
    visit_selection(operands);
  else
    visit_operation(node, operands);
}

bool ThreadSolver::solve() {
  has_changed_ = true;
  std::vector<Node*> unsolved;
  for (Node& node : nodes_)
    if (node.kind != NodeKind::kOpaque) unsolved.push_back(&node);
  for (unsigned sweep = 0; sweep < kMaxSweepCount && std::exchange(has_changed_, false) && !has_conflict_; ++sweep) {
    for (Node* node : unsolved) visit(*node);
    for (Node* node : std::views::reverse(unsolved)) visit(*node);
  }
  for (const Node& node : std::views::reverse(nodes_)) {
    const auto operands = std::span(operands_).subspan(node.first_operand, node.input_count + node.output_count);
    if (std::ranges::any_of(operands.subspan(node.input_count), [&](ValueId id) { return feeds_observation(id); }))
      for (const ValueId id : operands.first(node.input_count)) flags_[id.value].feeds_observation = true;
  }
  return !has_conflict_;
}

}  // namespace cudarr::reexecution
