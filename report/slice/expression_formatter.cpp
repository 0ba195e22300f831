#include "report/slice/expression_formatter.h"

#include <algorithm>
#include <array>
#include <span>

#include "report/slice/value_text.h"

namespace cudarr::chain {
namespace {

struct FormattedExpression {
  std::string text;
  Op op = Op::kConstant;  // The outermost operator, which decides where parentheses are needed; kConstant if none.
};

enum class Syntax : uint8_t {
  kOperator,
  kCall,           // The operand is the entire argument, so it needs no parentheses.
  kCallOnProduct,  // The operand is a factor of the argument.
};

struct Notation {
  Op op;
  std::string_view pattern;  // With a {} for each operand.
  Syntax syntax = Syntax::kOperator;
};

constexpr auto kNotations = std::to_array<Notation>({
    {Op::kShiftRight, "{} >> {}"},
    {Op::kLowHalf, "low32({})", Syntax::kCall},
    {Op::kAbsolute, "abs({})", Syntax::kCall},
    {Op::kPopulationCount, "popc({})", Syntax::kCall},
    {Op::kBitwiseNot, "~{}"},
    {Op::kBitwiseAnd, "{} & {}"},
    {Op::kBitwiseOr, "{} | {}"},
    {Op::kBitwiseXor, "{} ^ {}"},
    {Op::kShiftLeft, "{} << {}"},
    {Op::kIntegerToFloat, "float({})", Syntax::kCall},
    {Op::kTruncate, "integer({})", Syntax::kCall},
    {Op::kFloor, "floor({})", Syntax::kCall},
    {Op::kCeiling, "ceil({})", Syntax::kCall},
    {Op::kRoundToNearest, "rint({})", Syntax::kCall},
    {Op::kFloatNegate, "-{}"},
    {Op::kFloatAdd, "{} + {}"},
    {Op::kFloatSubtract, "{} - {}"},
    {Op::kFloatMultiply, "{} * {}"},
    {Op::kFloatMultiplyAdd, "{} * {} + {}"},
    {Op::kFloatDivide, "{} / {}"},
    {Op::kReciprocal, "1 / {}"},
    {Op::kExp2, "exp2({})", Syntax::kCall},
    {Op::kLog2, "log2({})", Syntax::kCall},
    {Op::kSquareRoot, "sqrt({})", Syntax::kCall},
    {Op::kReciprocalSquareRoot, "rsqrt({})", Syntax::kCall},
    {Op::kTanh, "tanh({})", Syntax::kCall},
    {Op::kSine, "sin(2pi * {})", Syntax::kCallOnProduct},
    {Op::kCosine, "cos(2pi * {})", Syntax::kCallOnProduct},
});

static_assert(std::ranges::count_if(kNotations, is_formula, &Notation::op) ==
                  static_cast<int>(Op::kOpaque) - static_cast<int>(Op::kAbsolute),
              "Each formula needs a notation.");

bool is_atom(const FormattedExpression& expression) { return !is_computation(expression.op); }

std::string format_atom(const FormattedExpression& expression) {
  return is_atom(expression) ? expression.text : "(" + expression.text + ")";
}

std::string format_factor(const FormattedExpression& expression) {
  return expression.op == Op::kMultiply ? expression.text : format_atom(expression);
}

// Negative addends come last, as subtractions.
std::string format_sum(std::span<const FormattedExpression> operands) {
  std::string added, subtracted;
  for (const FormattedExpression& operand : operands) {
    const bool needs_parentheses = is_formula(operand.op) || operand.op == Op::kShiftRight;
    const std::string text = needs_parentheses ? format_atom(operand) : operand.text;
    if (text.starts_with('-') && (is_atom(operand) || operand.op == Op::kNegate))
      subtracted += " - " + text.substr(1);
    else
      added += (added.empty() ? "" : " + ") + text;
  }
  return (added.empty() ? "0" : added) + subtracted;
}

FormattedExpression apply_notation(const Notation& notation, std::span<const FormattedExpression> operands) {
  std::string text(notation.pattern);
  size_t position = 0;
  for (const FormattedExpression& operand : operands) {
    const std::string operand_text = notation.syntax == Syntax::kCall ? operand.text : format_atom(operand);
    position = text.find("{}", position);
    text.replace(position, 2, operand_text);
    position += operand_text.size();
  }
  return {std::move(text), notation.syntax == Syntax::kOperator ? notation.op : Op::kConstant};
}

FormattedExpression format_subtree(const ExpressionTree& tree) {
  if (tree.operands.empty()) return {format_named_value(tree.leaf)};
  std::vector<FormattedExpression> operands;
  operands.reserve(tree.operands.size());
  for (const ExpressionTree& operand : tree.operands) operands.push_back(format_subtree(operand));
  const FormattedExpression& first = operands.front();
  switch (tree.op) {
    case Op::kAdd:
      return operands.size() == 1 ? first : FormattedExpression{format_sum(operands), tree.op};
    case Op::kMultiply:
      return {format_factor(first) + " * " + format_factor(operands[1]), tree.op};
    case Op::kNegate:
      return {"-" + (first.text.starts_with('-') ? "(" + first.text + ")" : format_factor(first)), tree.op};
    case Op::kDivide:
    case Op::kRemainder:
      return {format_factor(first) + (tree.op == Op::kDivide ? " / " : " % ") + format_atom(operands[1]), tree.op};
    case Op::kExtend:
      return first;
    default:
      return apply_notation(*std::ranges::find(kNotations, tree.op, &Notation::op), operands);
  }
}

}  // namespace

std::string format_expression(const ExpressionTree& tree) { return format_subtree(tree).text; }

}  // namespace cudarr::chain
