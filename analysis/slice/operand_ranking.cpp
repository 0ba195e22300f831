#include "analysis/slice/operand_ranking.h"

#include <algorithm>
#include <numeric>

#include "analysis/slice/numbers.h"

namespace cudarr::chain {
namespace {

constexpr unsigned kMaxHopsToType = 8;

// The likelihood that the addend `input` is the base pointer; 0 if it cannot be.
int rank_as_pointer(const ValueRef& input, const HostView& host) {
  if (input.bits != 64 || !input.number) return 0;
  const Op op = input->op;
  if (op == Op::kMultiply || op == Op::kExtend || op == Op::kNegate) return 0;
  const DeviceAddress address(*input.number);
  if (host.find_containing_allocation(address) != nullptr || host.find_host_mapping(address) != nullptr ||
      host.is_valid_pointer(address))
    return 4;
  if (op == Op::kConstant && input.is_immediate()) return 0;
  if (is_opaque(op) || is_formula(op)) return 0;
  if (address.value > UINT32_MAX) return 3;
  return address.value == 0 ? 2 : 1;
}

bool is_negative(const ValueRef& input) { return input.number && input.as_signed() < 0; }

// A signed result that is interpreted as a large unsigned number.
bool loses_sign(const ExpressionNode& node, Graph& graph) {
  return node.op == Op::kExtend && node.operand_type == ValueType::kUnsigned && is_negative(node.operands[0]) &&
         graph.collapse_division(node.operands[0])->result_type == ValueType::kSigned;
}

std::optional<Finding> detect_non_finite_result(const ValueRef& result) {
  const ExpressionNode& node = *result;
  const FloatClass result_class = classify(result, node.result_type);
  if (result_class == FloatClass::kFinite || !is_floating(node.operand_type)) return std::nullopt;
  for (const ValueRef& operand : node.operands)
    if (operand.bits != 1 && (!operand.number || classify(operand, node.operand_type) >= result_class))
      return std::nullopt;
  return Finding{result_class == FloatClass::kNan ? FindingKind::kFirstNan : FindingKind::kFirstInfinity};
}

uint64_t multiply_saturating(uint64_t one, uint64_t other) {
  uint64_t product = 0;
  return __builtin_mul_overflow(one, other, &product) ? UINT64_MAX : product;
}

// If any relevant candidate satisfies `test`, marks the others as irrelevant and returns true.
bool filter_relevant(std::vector<SliceCandidate>& candidates, const auto& test) {
  const auto passes = [&](const SliceCandidate& candidate) { return candidate.is_relevant && test(candidate); };
  if (std::ranges::none_of(candidates, passes)) return false;
  for (SliceCandidate& candidate : candidates) candidate.is_relevant = passes(candidate);
  return true;
}

}  // namespace

std::optional<BasePointer> OperandRanker::find_base(const ValueRef& address, const HostView& host) {
  struct Addend {
    ValueRef input;
    size_t sum;  // Into `found`.
  };
  std::vector<Addend> found = {{address, 0}};
  std::map<const ExpressionNode*, size_t> seen;
  size_t best = 0;
  int best_rank = 0;
  bool tied = false;
  for (size_t i = 0; i < found.size(); ++i) {
    const ValueRef input = found[i].input;
    if (!seen.emplace(&*input, i).second) continue;
    if (input->op == Op::kAdd && input.bits == 64) {
      for (const ValueRef& operand : input->operands) found.push_back({operand, i});
    } else if (const int rank = rank_as_pointer(input, host); rank >= best_rank) {
      tied = rank == best_rank;
      std::tie(best, best_rank) = std::tie(i, rank);
    }
  }
  if (best_rank == 0 || tied) return std::nullopt;
  const DeviceAddress pointer(*found[best].input.number);
  const BasePointer base{found[best].input, !host.is_valid_pointer(pointer), host.is_buffer_start(pointer)};
  for (size_t i = best; i != 0; i = found[i].sum) bases_.emplace(&*found[i].input, base);
  bases_.emplace(&*address, base);
  return base;
}

const BasePointer* OperandRanker::get_base(const ValueRef& input) const {
  const auto found = bases_.find(&*input);
  return found == bases_.end() ? nullptr : &found->second;
}

SliceCandidate OperandRanker::simplify(SliceCandidate candidate) {
  while (true) {
    const ExpressionNode& node = *candidate.input;
    const bool widens = node.op == Op::kExtend && !loses_sign(node, graph_);
    const bool narrows =
        node.op == Op::kLowHalf && candidate.input.number && candidate.input.number == node.operands[0].number;
    if (!widens && !narrows) break;
    if (widens && candidate.type != ValueType::kAddress) candidate.type = node.operand_type;
    candidate.input = node.operands[0];
  }
  candidate.input = graph_.collapse_division(candidate.input);
  // Memory and shuffles pass a value on, and its type with it.
  ValueRef producer = candidate.input;
  for (unsigned hops = 0; candidate.type == ValueType::kUnknown && hops < kMaxHopsToType; ++hops) {
    if (producer->op == Op::kShuffle)
      producer = ValueRef(producer->operands[0]);
    else if (producer->op == Op::kLoad && graph_.find_stored_value(producer).value)
      producer = *graph_.find_stored_value(producer).value;
    else
      break;
  }
  if (const ValueType own = producer->result_type; own != ValueType::kUnknown && own != ValueType::kBits)
    candidate.type = own;
  return candidate;
}

SliceCandidate OperandRanker::propagate_constraints(const SliceCandidate& candidate, std::span<const ValueRef> inputs,
                                                    size_t index) {
  const ExpressionNode& node = *candidate.input;
  SliceCandidate operand = candidate;
  operand.input = inputs[index];
  operand.is_masked |= node.op == Op::kRemainder || node.op == Op::kShiftRight ||
                       (is_formula(node.op) && node.operand_type == ValueType::kUnknown);
  if (node.operand_type != ValueType::kUnknown) operand.type = node.operand_type;
  const auto other = inputs.size() == 2 ? inputs[1 - index].number : std::nullopt;
  const bool by_constant = other.value_or(0) != 0 && inputs[1 - index]->op == Op::kConstant;
  switch (node.op) {
    case Op::kAdd:
    case Op::kNegate:
    case Op::kExtend:
    case Op::kShuffle:
      break;
    case Op::kMultiply:
      if (by_constant && candidate.limit) operand.limit = ((*candidate.limit - 1) / *other) + 1;
      if (by_constant) operand.alignment /= std::gcd(candidate.alignment, *other);
      break;
    case Op::kDivide:
      operand.limit = index == 0 && candidate.limit && other
                          ? std::optional(multiply_saturating(*candidate.limit, *other))
                          : std::nullopt;
      operand.alignment = 1;
      break;
    default:
      operand.limit.reset();
      operand.alignment = 1;
  }
  const bool keeps_address =
      node.op == Op::kShuffle || (node.op == Op::kAdd && operand.input.bits == 32 && operand.input->op == Op::kAdd);
  if (operand.type == ValueType::kAddress && !keeps_address) operand.type = ValueType::kUnknown;
  return operand;
}

bool OperandRanker::is_sufficient_cause(const SliceCandidate& result, const SliceCandidate& operand) const {
  if (!operand.input.number) return false;
  ValueRef part = operand.input;
  if (const BasePointer* base = get_base(part)) {
    if (base->is_invalid) return true;
    if (*part.number % operand.alignment != 0) return true;
    part.number = *part.number - *base->pointer.number;
  } else if (const BasePointer* outer = get_base(result.input); outer != nullptr && outer->is_invalid) {
    return false;
  }
  if (operand.alignment > 1) return result.input->op == Op::kAdd && *part.number % operand.alignment != 0;
  if (!operand.limit) return false;
  if (is_negative(part))
    return is_negative(result.input) || result.input->op != Op::kAdd || get_base(result.input) != nullptr;
  return *part.number >= *operand.limit;
}

std::vector<SliceCandidate> OperandRanker::get_operands(const SliceCandidate& candidate) {
  return rank_operands(candidate, candidate.input->operands,
                       detect_finding(candidate) && candidate.input->op != Op::kExtend);
}

std::vector<SliceCandidate> OperandRanker::rank_operands(const SliceCandidate& candidate,
                                                         std::span<const ValueRef> inputs, bool has_finding) {
  const ExpressionNode& node = *candidate.input;
  std::vector<SliceCandidate> candidates;
  for (size_t index = 0; index < inputs.size(); ++index) {
    SliceCandidate operand = propagate_constraints(candidate, inputs, index);
    if (has_finding)
      operand = {operand.input, is_floating(node.operand_type) ? node.operand_type : ValueType::kSigned, true,
                 candidate.side_depth};
    if (get_base(operand.input) != nullptr) operand.type = ValueType::kAddress;
    operand.is_relevant = !operand.input.is_immediate();
    candidates.push_back(operand);
  }
  const auto classify_candidate = [](const SliceCandidate& value) { return classify(value.input, value.type); };
  if (classify_candidate(candidate) != FloatClass::kFinite) {
    // One NaN is enough to make another; the first is made from infinities or zeros.
    bool taken = false;
    const auto nan = [&](const SliceCandidate& operand) { return classify_candidate(operand) == FloatClass::kNan; };
    if (filter_relevant(candidates, nan))
      for (SliceCandidate& operand : candidates)
        operand.is_relevant = operand.is_relevant && !std::exchange(taken, true);
    else if (!filter_relevant(candidates, [&](const SliceCandidate& operand) {
               return classify_candidate(operand) == FloatClass::kInfinite;
             }))
      filter_relevant(candidates, [](const SliceCandidate& operand) { return operand.input.number == 0; });
  } else if (!has_finding && !filter_relevant(candidates, [&](const SliceCandidate& operand) {
               return is_sufficient_cause(candidate, operand);
             })) {
    filter_relevant(candidates, [&](const SliceCandidate& operand) {
      const BasePointer* base = get_base(operand.input);
      const bool zero_is_identity = node.op == Op::kAdd || node.op == Op::kBitwiseOr;
      return (!zero_is_identity || operand.input.number != 0) &&
             (base == nullptr || !same(base->pointer, operand.input));
    });
    filter_relevant(candidates, [](const SliceCandidate& operand) {
      const ValueRef& input = operand.input;
      return !input.passing_lane_range || !input.number ||
             input.passing_lane_range->first != input.passing_lane_range->second ||
             input.passing_lane_range->first != static_cast<int32_t>(*input.number);
    });
  }
  const BasePointer* base = get_base(candidate.input);
  for (SliceCandidate& operand : candidates) {
    // The index did not cause an invalid pointer, but it identifies the intended element.
    if (base != nullptr && base->is_invalid && !operand.is_relevant && operand.input.number != 0 &&
        !operand.input.is_immediate())
      operand = {.input = operand.input, .side_depth = candidate.side_depth + 1};
    operand = simplify(operand);
    // A constant that is merely one operand among others needs no link.
    if (candidates.size() > 1 && operand.is_relevant && operand.input->op == Op::kConstant)
      operand.is_relevant = get_base(operand.input) != nullptr || classify_candidate(operand) != FloatClass::kFinite ||
                            !graph_.find_choices(operand.input).empty();
  }
  return candidates;
}

// An instruction does not encode whether it is signed, so that is taken from the use of its result.
std::optional<Finding> OperandRanker::detect_finding(const SliceCandidate& candidate) {
  const ExpressionNode& node = *candidate.input;
  if (node.op == Op::kExtend)
    return Finding{FindingKind::kNegativeAsUnsigned};  // simplify() leaves no other extension.
  if (is_floating(node.result_type) && is_computation(node.op)) return detect_non_finite_result(candidate.input);
  if ((node.op != Op::kAdd && node.op != Op::kMultiply) || candidate.input.bits != 32 || candidate.is_masked)
    return std::nullopt;
  int64_t exact = node.op == Op::kAdd ? 0 : 1;
  bool from_negative = false;
  for (const ValueRef& operand : node.operands) {
    if (!operand.number || operand.bits != 32) return std::nullopt;
    exact = node.op == Op::kAdd ? exact + operand.as_signed() : exact * operand.as_signed();
    from_negative |= is_negative(operand) && !operand.is_immediate() && operand->op != Op::kNegate;
  }
  const bool fits_signed = exact == static_cast<int32_t>(exact), fits_unsigned = exact == static_cast<uint32_t>(exact);
  if (candidate.type == ValueType::kSigned && !fits_signed) return Finding{FindingKind::kSignedOverflow, exact};
  if (!fits_signed && !fits_unsigned) return Finding{FindingKind::kOverflow, exact};
  if (candidate.type == ValueType::kUnsigned && exact < 0 && !from_negative)
    return Finding{FindingKind::kUnsignedWraparound, exact};
  return std::nullopt;
}

}  // namespace cudarr::chain
