// The GPU computes a 64-bit value as two words, in separate instructions. This file joins the halves.
#include <algorithm>
#include <array>

#include "analysis/slice/graph.h"

namespace cudarr::chain {
namespace {

using WideOperand = std::optional<ValueRef>;

bool is_same_step(const ExpressionNode& one, const ExpressionNode& other) {
  return one.site && other.site && one.site->step_position == other.site->step_position &&
         one.site->lane == other.site->lane;
}

bool is_constant(const ValueRef& input, uint64_t number) {
  return input->op == Op::kConstant && input.number == number;
}

bool is_inversion(const ValueRef& input) { return input->op == Op::kBitwiseNot; }

bool are_adjacent(const ExpressionNode& low, const ExpressionNode& high) {
  return low.op == high.op && (low.op == Op::kLoad || low.op == Op::kArgument) && low.size == 4 && high.size == 4 &&
         low.location.space == high.location.space && low.location.address + 4 == high.location.address;
}

// The likelihood that two words are the halves of one value.
int score_pairing(const ValueRef& low, const ValueRef& high) {
  if (is_same_step(*low, *high) || are_adjacent(*low, *high)) return 8;
  switch (high->op) {
    case Op::kSign:
      return same(high->operands[0], low) || (low->op == Op::kMultiply && same(high->operands[0], low->operands[0]))
                 ? 8
                 : 0;
    case Op::kFunnel:
      return low->op == Op::kMultiply && same(high->operands[0], low->operands[0]) ? 8 : 0;
    case Op::kCarriedAdd:
      return is_same_step(*low, **high->carry) ? 8 : low->op == Op::kAdd ? 2 : 0;
    case Op::kAdd:
      return low->op == Op::kLowHalf ? 4 : 0;
    case Op::kConstant:
      return low.is_immediate() ? 2 : 1;
    default:
      return get_op_class(low->op) == get_op_class(high->op) || (low->op == Op::kNegate && is_inversion(high)) ? 4 : 0;
  }
}

class WideValueJoiner {
 public:
  WideValueJoiner(Graph& graph, const ValueRef& low, const ValueRef& high, std::optional<uint64_t> number)
      : graph_(graph), low_(low), high_(high), number_(number) {}

  ValueRef join_halves() {
    for (const auto attempt :
         {&WideValueJoiner::join_matching_halves, &WideValueJoiner::join_extension, &WideValueJoiner::join_sum,
          &WideValueJoiner::join_shift, &WideValueJoiner::join_product})
      if (const WideOperand wide_value = (this->*attempt)();
          wide_value && (!wide_value->number || !number_ || wide_value->number == number_))
        return *wide_value;
    return graph_.make({.op = Op::kOpaque, .operands = {low_, high_}, .site = low_->site ? low_->site : high_->site},
                       64, number_);
  }

 private:
  WideOperand join_matching_halves() {
    if (low_->op == Op::kLowHalf && high_->op == Op::kHighHalf && is_same_step(*low_, *high_)) return low_->operands[0];
    const bool both = low_->op == high_->op;
    const bool shuffled = both && low_->op == Op::kShuffle && low_->source_lane == high_->source_lane;
    const bool leaves = both && (low_->op == Op::kConstant || low_->op == Op::kUnknown || low_->op == Op::kBuiltin);
    const bool routine = both && is_opaque(low_->op) && !low_->name.empty() && is_same_step(*low_, *high_);
    if (!shuffled && !leaves && !routine && !are_adjacent(*low_, *high_)) return std::nullopt;
    ExpressionNode wide_value = *low_;
    wide_value.size *= 2;
    if (shuffled) wide_value.operands = {graph_.make_pair(low_->operands[0], high_->operands[0])};
    return graph_.make(std::move(wide_value), 64, number_);
  }

  WideOperand join_extension() {
    if (is_constant(high_, 0)) return graph_.make_extension(high_->site, low_, ValueType::kUnsigned);
    if (high_->op == Op::kSign && same(high_->operands[0], low_))
      return graph_.make_extension(high_->site, low_, ValueType::kSigned);
    return std::nullopt;
  }

  // The two instructions need not name their addends in the same order.
  WideOperand join_sum() {
    if (high_->op != Op::kCarriedAdd) return std::nullopt;
    std::vector<ValueRef> lows = {low_}, highs = high_->operands;
    if (low_->op == Op::kAdd && is_same_step(*low_, **high_->carry)) lows = low_->operands;
    constexpr size_t kAddends = 3;
    lows.resize(kAddends, graph_.make_immediate(0));
    highs.resize(kAddends, graph_.make_immediate(0));
    std::array<size_t, kAddends> order = {0, 1, 2}, best = order;
    int best_score = -1;
    do {
      int score = 0;
      for (size_t i = 0; i < kAddends; ++i) score += score_pairing(lows[i], highs[order[i]]);
      if (score > best_score) std::tie(best_score, best) = std::tie(score, order);
    } while (std::ranges::next_permutation(order).found);
    std::vector<ValueRef> addends;
    addends.reserve(kAddends);
    for (size_t i = 0; i < kAddends; ++i) addends.push_back(join_addend(lows[i], highs[best[i]]));
    return graph_.make_sum(low_->site, 64, std::move(addends));
  }

  // A subtraction adds the negated lower half and the inverted upper half; the carry makes up the difference.
  ValueRef join_addend(const ValueRef& low, const ValueRef& high) {
    if (low->op != Op::kNegate || (!is_inversion(high) && !high.is(UINT32_MAX))) return graph_.make_pair(low, high);
    const ValueRef upper = high.is_immediate() ? graph_.make_immediate(0) : high->operands[0];
    return graph_.make_negation(low->site, graph_.make_pair(low->operands[0], upper));
  }

  WideOperand join_shift() {
    if (low_->op != Op::kMultiply || !low_->operands[1].is_immediate()) return std::nullopt;
    if ((high_->op != Op::kFunnel && high_->op != Op::kSign) || !same(high_->operands[0], low_->operands[0]))
      return std::nullopt;
    const ValueRef operand = graph_.make_pair(low_->operands[0], high_->op == Op::kFunnel ? high_->operands[1] : high_);
    return graph_.make_product(low_->site, operand, graph_.make_immediate(*low_->operands[1].number, 64));
  }

  // One wide multiplication of the lower halves, to whose upper word the two cross products are added.
  WideOperand join_product() {
    if (low_->op != Op::kLowHalf) return std::nullopt;
    const ValueRef wide = low_->operands[0];
    std::vector<ValueRef> addends = wide->op == Op::kAdd ? wide->operands : std::vector{wide};
    const ValueRef product = addends.front();
    if (product->op != Op::kMultiply) return wide;
    addends.front() = graph_.make_product(low_->site, widen_factor(product->operands[0], product->operands[1]),
                                          widen_factor(product->operands[1], product->operands[0]));
    const ValueRef wide_value = graph_.make_sum(low_->site, 64, std::move(addends));
    return wide_value.number == number_ ? wide_value : wide;
  }

  // A factor with its upper half, which is what the other factor is multiplied by in a cross product.
  ValueRef widen_factor(const ValueRef& factor, const ValueRef& other) {
    if (factor->op != Op::kExtend) return factor;
    const auto is_other = [&](const ValueRef& input) {
      return other->op == Op::kExtend ? same(input, other->operands[0])
                                      : input.is_immediate() && input.number == other.number;
    };
    constexpr size_t kMaxAddends = 8;
    std::vector<ValueRef> addends = {high_};
    for (size_t i = 0; i < std::min(addends.size(), kMaxAddends); ++i) {
      const ExpressionNode& addend = *addends[i];
      if (addend.op == Op::kAdd) addends.insert(addends.end(), addend.operands.begin(), addend.operands.end());
      for (size_t side = 0; addend.op == Op::kMultiply && side < 2; ++side)
        if (is_other(addend.operands[side])) return graph_.make_pair(factor->operands[0], addend.operands[1 - side]);
    }
    return factor;
  }

  Graph& graph_;
  const ValueRef& low_;
  const ValueRef& high_;
  std::optional<uint64_t> number_;
};

}  // namespace

ValueRef join(Graph& graph, const ValueRef& low, const ValueRef& high, std::optional<uint64_t> number) {
  return WideValueJoiner(graph, low, high, number).join_halves();
}

}  // namespace cudarr::chain
