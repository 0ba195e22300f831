// Runs the instructions of one thread backwards and forwards over partly known values.
//
// Each result is a value of which some bits are known. Going forwards, an operation gives the bits that its inputs
// determine. Going backwards, a bit of an input is 1 if 0 would contradict the results, and the reverse. Both use the
// operation's one definition, and neither guesses: a bit that becomes known has that value in every execution of these
// instructions that meets the constraints.
#pragma once

#include <array>
#include <vector>

#include "postmortem/reexecution/kernel_model.h"
#include "sass/semantics/lane_evaluator.h"

namespace cudarr::reexecution {

using ValueId = Id<struct ValueTag, uint32_t>;

class ThreadSolver {
 public:
  explicit ThreadSolver(KernelModel& model) : model_(model) { reset(); }
  void reset();

  // The current value of `reg`. Before its first write that is an unknown initial value.
  ValueId read(Register reg);
  ValueId overwrite(Register reg);  // With a new unknown value.
  std::optional<ValueId> find_initial_value(Register reg) const;

  struct Results {
    ValueId first;  // One value for each of Instruction::writes: what it writes if its guard is true.
    bool are_inputs_known = false;
    bool is_computed = false;  // Otherwise the results are unconstrained, as those of a load are.
    uint32_t node = 0;
  };
  // Returns nullopt if the guard is known to be false.
  std::optional<Results> add_instruction(InstructionIndex index);
  // The caller has constrained all of `results` to what the emulator computed, so they need not be computed again.
  void accept_results(const Results& results);
  // Whether the branch or exit `index`, which is about to be added, was taken.
  void add_decision(InstructionIndex index, bool is_taken);
  void add_equality(ValueId source, ValueId copy);
  void constrain(ValueId id, sass::KnownBits bits);
  void add_observation(ValueId id, uint32_t value);  // A constraint that the hardware gave.

  // Returns false if the constraints contradict each other.
  bool solve();

  std::optional<uint32_t> get_value(ValueId id) const {
    return values_[id.value].is_known() ? std::optional(values_[id.value].value) : std::nullopt;
  }
  bool is_observed(ValueId id) const { return flags_[id.value].is_observed; }
  // Whether an observed value depends on `id`. Valid after solve().
  bool feeds_observation(ValueId id) const { return flags_[id.value].feeds_observation; }

 private:
  enum class NodeKind : uint8_t {
    kOperation,
    kOpaque,     // Only a dependence of the outputs on the inputs.
    kEquality,   // Input, output.
    kSelection,  // Predicate, value if it is true, value if it is false, output.
  };
  struct Node {
    NodeKind kind = NodeKind::kOpaque;
    uint16_t input_count = 0, output_count = 0;
    uint32_t first_operand = 0;             // Into `operands_`: the inputs, and then the outputs.
    uint32_t known_bit_count = UINT32_MAX;  // Of its operands, when it was last visited.
    const sass::Operation* operation = nullptr;
  };
  struct Flags {
    bool is_observed = false, feeds_observation = false;
  };
  static constexpr ValueId kNoValue{UINT32_MAX};

  ValueId make_value(bool is_predicate);
  void add_node(NodeKind kind, size_t first_operand, size_t input_count, const sass::Operation* operation = nullptr);
  void visit(Node& node);
  void visit_selection(std::span<const ValueId> operands);
  void visit_operation(const Node& node, std::span<const ValueId> operands);
  void unify(ValueId one, ValueId other);

  KernelModel& model_;
  sass::LaneEvaluator evaluator_;
  std::vector<sass::KnownBits> values_;
  std::vector<Flags> flags_;
  std::vector<Node> nodes_;
  std::vector<ValueId> operands_;
  std::array<ValueId, RegisterSet::kSize> current_, initial_;
  bool has_changed_ = false, has_conflict_ = false;
};

}  // namespace cudarr::reexecution
