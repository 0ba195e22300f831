// Links for values that a thread computed: one source line's instructions as one expression.
#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/slice/chain_builder.h"
#include "analysis/slice/numbers.h"
#include "replayer/source_location.h"

namespace cudarr::chain {
namespace {

constexpr size_t kMaxOperations = 5;   // In one link.
constexpr size_t kMaxNamedInputs = 4;  // For a computation without an equation.

bool is_fused(const ExpressionNode& node) { return node.op == Op::kFloatMultiplyAdd; }
bool is_addition(const ExpressionNode& node) {
  return node.op == Op::kAdd || node.op == Op::kFloatAdd || is_fused(node);
}

ValueRef extract_product(Graph& graph, const ExpressionNode& fused) {
  const ValueRef &left = fused.operands[0], &right = fused.operands[1];
  std::optional<uint64_t> number;
  if (left.number && right.number) {
    const double product = decode_real(left, ValueType::kFloat) * decode_real(right, ValueType::kFloat);
    number = left.bits == 64 ? std::bit_cast<uint64_t>(product) : std::bit_cast<uint32_t>(static_cast<float>(product));
  }
  return graph.make({Op::kFloatMultiply, {left, right}, fused.site, ValueType::kFloat, ValueType::kFloat}, left.bits,
                    number);
}

// The addends that one line accumulated, in a loop that may have been unrolled, or across lanes; the earliest first.
// Empty if the sum is short enough for an equation.
std::vector<ValueRef> collect_long_sum(Graph& graph, const SliceCandidate& sum) {
  constexpr size_t kMaxExplicitAddends = 6, kMaxExplicitIterations = 2;
  std::vector<ValueRef> addends, open = {sum.input};
  std::set<const ExpressionNode*> visited;
  std::map<InstructionIndex, size_t> iteration_counts;
  const auto is_part = [&](const ValueRef& input) {
    SliceCandidate part = sum;
    part.input = input;
    return is_addition(*input) && has_equation(*input) && input->result_type == sum.input->result_type &&
           input.bits == sum.input.bits && input->site &&
           (input->site->instruction == sum.input->site->instruction ||
            are_on_same_line(*input->site, *sum.input->site)) &&
           !OperandRanker::detect_finding(part);
  };
  while (!open.empty()) {
    ValueRef input = open.back();
    open.pop_back();
    if (input->op == Op::kShuffle && is_part(input->operands[0])) input = ValueRef(input->operands[0]);
    if (!is_part(input)) {
      addends.push_back(input);
      continue;
    }
    if (!visited.insert(&*input).second) return {};
    ++iteration_counts[input->site->instruction];
    if (is_fused(*input))
      open.insert(open.end(), {extract_product(graph, *input), input->operands[2]});
    else
      open.insert(open.end(), input->operands.rbegin(), input->operands.rend());
  }
  const bool loops =
      std::ranges::any_of(iteration_counts, [&](const auto& each) { return each.second > kMaxExplicitIterations; });
  return loops || addends.size() > kMaxExplicitAddends ? addends : std::vector<ValueRef>();
}

// Addends that were computed in the same way.
struct SimilarAddends {
  ValueRef largest;
  size_t count = 0;
  bool equal = true;
};

std::vector<SimilarAddends> group_addends(std::span<const ValueRef> addends, ValueType type) {
  const auto get_magnitude = [&](const ValueRef& input) {
    const FloatClass kind = classify(input, type);
    if (!input.number || kind != FloatClass::kFinite) return std::pair(kind, 0.0);
    return std::pair(kind,
                     std::abs(is_floating(type) ? decode_real(input, type) : static_cast<double>(input.as_signed())));
  };
  std::vector<SimilarAddends> groups;
  std::map<std::tuple<Op, uint32_t, std::optional<uint64_t>>, size_t> index;
  for (const ValueRef& addend : addends) {
    ValueRef producer = addend;
    while (producer->op == Op::kShuffle || producer->op == Op::kExtend) producer = ValueRef(producer->operands[0]);
    const bool fixed = producer->op <= Op::kArgument;
    const uint32_t line =
        producer->site && !fixed ? get_user_line(*producer->site->code, producer->site->instruction).line : 0;
    const auto [entry, is_inserted] =
        index.emplace(std::tuple(get_op_class(producer->op), line, fixed ? addend.number : 0), groups.size());
    SimilarAddends& group = is_inserted ? groups.emplace_back(addend) : groups[entry->second];
    ++group.count;
    group.equal = group.equal && addend.number == group.largest.number;
    if (get_magnitude(addend) > get_magnitude(group.largest)) group.largest = addend;
  }
  return groups;
}

}  // namespace

TypedValue ChainBuilder::get_value(const SliceCandidate& candidate) const {
  TypedValue value = make_typed_value(candidate.input, candidate.type);
  const BasePointer* base = ranker_.get_base(candidate.input);
  if (base != nullptr && base->is_allocation_start && value.number && !same(base->pointer, candidate.input))
    value.allocation_offset = static_cast<int64_t>(*value.number - *base->pointer.number);
  return value;
}

NamedValue ChainBuilder::get_named_value(const SliceCandidate& candidate) {
  const ExpressionNode& node = *candidate.input;
  NamedValue named{get_value(candidate)};
  if (node.op == Op::kBuiltin) named.symbol = {node.name, node.is_stack_top};
  if (node.op == Op::kArgument) named.symbol = {get_parameter_name(node)};
  return named;
}

// Omits the allocation's start address and irrelevant zeros from the operands of a sum.
std::vector<SliceCandidate> ChainBuilder::get_significant_operands(const SliceCandidate& candidate) {
  std::vector<SliceCandidate> operands = ranker_.get_operands(candidate);
  if (candidate.input->op != Op::kAdd) return operands;
  std::vector<SliceCandidate> shown_operands = operands;
  std::erase_if(shown_operands, [&](const SliceCandidate& operand) {
    const BasePointer* base = ranker_.get_base(operand.input);
    if (base != nullptr) return base->is_allocation_start && same(base->pointer, operand.input);
    return operand.input.number == 0 && !operand.is_relevant && operand.input->op != Op::kBuiltin;
  });
  std::ranges::stable_partition(shown_operands,
                                [&](const SliceCandidate& operand) { return operand.type == ValueType::kAddress; });
  return shown_operands.empty() ? operands : shown_operands;
}

// A node was evaluated in its own types, so its equation holds only if each value is reported in those. That is false
// for integer arithmetic on the bits of a float.
bool ChainBuilder::is_valid_equation(const SliceCandidate& candidate) {
  const ExpressionNode& node = *candidate.input;
  if (!has_equation(node) || !candidate.input.number) return false;
  if (node.op == Op::kExtend) return true;  // The change of type is what its link reports.
  const auto has_type = [](const SliceCandidate& value, ValueType type) {
    if (is_floating(type) || is_floating(value.type)) return type == value.type;
    const bool sign_matters = type == ValueType::kSigned || type == ValueType::kUnsigned;
    const bool is_signed = value.type == ValueType::kSigned || value.type == ValueType::kUnknown;
    return !sign_matters || value.input.as_signed() >= 0 || is_signed == (type == ValueType::kSigned);
  };
  return has_type(candidate, node.result_type) &&
         std::ranges::all_of(ranker_.get_operands(candidate),
                             [&](const SliceCandidate& operand) { return has_type(operand, node.operand_type); });
}

bool ChainBuilder::is_inlined(const SliceCandidate& candidate, const Site& site) {
  const ExpressionNode& node = *candidate.input;
  if (!node.site || !are_on_same_line(site, *node.site) || !is_valid_equation(candidate)) return false;
  return node.op == Op::kNegate ||
         (candidate.is_relevant && !OperandRanker::detect_finding(candidate) &&
          !emitted_.contains(get_operation_key(candidate.input)) && !visited_.contains(&node));
}

// The operand of a sum that has only one significant operand, and so needs no link.
std::optional<SliceCandidate> ChainBuilder::find_sole_operand(const SliceCandidate& candidate) {
  if (candidate.input->op != Op::kAdd || !candidate.input->site) return std::nullopt;
  std::vector<SliceCandidate> operands = get_significant_operands(candidate);
  if (operands.size() != 1 || is_inlined(operands[0], *candidate.input->site)) return std::nullopt;
  if (operands[0].input.is_immediate() && candidate.side_depth > 0)
    operands[0].side_depth = UINT8_MAX;  // It needs no link.
  return operands[0];
}

void ChainBuilder::emit_arithmetic(const SliceCandidate& candidate) {
  const bool is_equation = is_valid_equation(candidate);
  // An integer overflow is a statement about the equation.
  const auto finding = is_equation || is_floating(candidate.input->result_type)
                           ? OperandRanker::detect_finding(candidate)
                           : std::nullopt;
  if (finding) {
    current_link().kind = LinkKind::kFinding;
    current_link().finding = finding;
    operation_count_ = kMaxOperations;  // Inlining operands would hide the values that prove the finding.
  }
  if (!is_equation)
    emit_opaque(candidate);
  else if (!emit_long_sum(candidate))
    current_link().statement = Equation{get_value(candidate), build_expression(candidate)};
  if (finding && finding->kind == FindingKind::kFirstNan && !chain_.first_nan) chain_.first_nan = current_link();
}

bool ChainBuilder::emit_long_sum(const SliceCandidate& candidate) {
  if (!candidate.input->site) return false;
  const std::vector<SimilarAddends> groups = group_addends(collect_long_sum(graph_, candidate), candidate.type);
  if (groups.empty() || groups.size() > kMaxNamedInputs) return false;
  std::vector<ValueRef> samples;
  samples.reserve(groups.size());
  for (const SimilarAddends& group : groups) samples.push_back(group.largest);
  const std::vector<SliceCandidate> addends = ranker_.rank_addends(candidate, samples);
  const bool has_sufficient_cause = std::ranges::any_of(addends, [&](const SliceCandidate& addend) {
    return classify(addend.input, addend.type) != FloatClass::kFinite ||
           (candidate.limit && addend.is_relevant && addend.input.number >= candidate.limit);
  });
  LongSum sum{get_value(candidate)};
  for (size_t i = 0; i < groups.size(); ++i) {
    SliceCandidate addend = addends[i];
    const BasePointer* base = ranker_.get_base(addend.input);
    if (base != nullptr && base->is_allocation_start && same(base->pointer, addend.input)) continue;
    if (addend.input.number == 0 && addend.input->op == Op::kConstant) continue;
    if (addend.input.is_immediate() && !is_floating(addend.type)) addend.type = ValueType::kSigned;
    sum.groups.push_back({get_named_value(addend), groups[i].count, groups[i].equal});
    const Op op = addend.input->op;
    if (op != Op::kBuiltin && (addend.is_relevant || (!has_sufficient_cause && op != Op::kConstant && base == nullptr)))
      next_candidates_.push_back(addend);
  }
  current_link().statement = std::move(sum);
  emitted_.erase(get_operation_key(candidate.input));
  return true;
}

ExpressionTree ChainBuilder::build_expression(const SliceCandidate& candidate) {
  ++operation_count_;
  const ExpressionNode& node = *candidate.input;
  ExpressionTree tree{node.op};
  for (SliceCandidate& operand : get_significant_operands(candidate)) {
    if (operand.input.is_immediate() && !is_floating(operand.type) && node.operand_type != ValueType::kUnsigned)
      operand.type = is_formula(node.op) && operand.input.number > 0xff ? ValueType::kBits : ValueType::kSigned;
    tree.operands.push_back(build_operand(operand));
  }
  return tree;
}

ExpressionTree ChainBuilder::build_operand(const SliceCandidate& candidate) {
  const ExpressionNode& node = *candidate.input;
  if (site_ && is_inlined(candidate, *site_) &&
      (node.op == Op::kNegate || (operation_count_ < kMaxOperations && collect_long_sum(graph_, candidate).empty()))) {
    visited_.insert(&node);
    emitted_.try_emplace(get_operation_key(candidate.input), EmittedLink{chain_.links.size() - 1, *node.site});
    return candidate.is_relevant ? build_expression(candidate) : ExpressionTree{.leaf = {get_value(candidate)}};
  }
  if (candidate.is_relevant && node.op == Op::kBuiltin) visited_.insert(&node);
  if (candidate.is_relevant) next_candidates_.push_back(candidate);
  return {.leaf = get_named_value(candidate)};
}

// For a source line without an equation, the link lists only the inputs.
void ChainBuilder::emit_opaque(const SliceCandidate& candidate) {
  constexpr size_t kMaxNodes = 200;
  std::vector<SliceCandidate> nodes = {candidate}, inputs;
  std::set<const ExpressionNode*> visited;
  if (classify(candidate.input, candidate.type) != FloatClass::kFinite && is_floating(candidate.input->operand_type)) {
    inputs = ranker_.get_operands(candidate);
    std::erase_if(inputs, [](const SliceCandidate& input) { return input.input.is_immediate(); });
  } else {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const ExpressionNode& node = *nodes[i].input;
      for (const ValueRef& operand : node.operands) {
        if (operand->op == Op::kConstant || !visited.insert(&*operand).second) continue;
        const bool inside =
            is_computation(operand->op) && operand->site && site_ && are_on_same_line(*site_, *operand->site);
        (inside && nodes.size() < kMaxNodes ? nodes : inputs)
            .push_back({operand, node.operand_type, true, candidate.side_depth, true});
      }
    }
  }
  OpaqueComputation computation{.result = get_value(candidate), .input_count = inputs.size()};
  for (size_t i = 0; i < std::min(inputs.size(), kMaxNamedInputs); ++i) {
    const SliceCandidate input = ranker_.simplify(inputs[i]);
    computation.inputs.push_back(get_named_value(input));
    if (input.is_relevant && input.input->op != Op::kBuiltin) next_candidates_.push_back(input);
  }
  if (nodes.size() == 1 && is_opaque(candidate.input->op)) {
    computation.operation = candidate.input->name;
    computation.is_compiler_routine = candidate.input->op == Op::kCompilerRoutine;
  }
  current_link().statement = std::move(computation);
}

}  // namespace cudarr::chain
