// The GPU has no integer division. For a variable divisor the compiler refines a floating-point reciprocal, in some
// twenty instructions; for a constant it multiplies and shifts. Both sequences are collapsed into one division.
#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "analysis/slice/graph.h"
#include "replayer/expression/frames.h"
#include "sass/semantics/integer_operation.h"
#include "sass/semantics/lower.h"

namespace cudarr::chain {
namespace {

constexpr size_t kMaxNodes = 48;

bool is_arithmetic(const ExpressionNode& node) { return is_computation(node.op) && node.op != Op::kCompare; }

// The nodes under `root`, nearest first, without going through `ends`.
std::vector<ValueRef> collect_subexpression(const ValueRef& root, const std::set<const ExpressionNode*>& ends = {}) {
  std::vector<ValueRef> nodes = {root};
  std::set<const ExpressionNode*> seen = {&*root};
  for (size_t i = 0; i < nodes.size() && nodes.size() <= kMaxNodes; ++i) {
    const ExpressionNode& node = *nodes[i];
    if (!is_arithmetic(node) || ends.contains(&node)) continue;
    for (const ValueRef& operand : node.operands)
      if (operand->op != Op::kConstant && seen.insert(&*operand).second) nodes.push_back(operand);
  }
  return nodes;
}

// Whether `root` is computed from `ends` and constants alone.
bool depends_only_on(const ValueRef& root, const std::set<const ExpressionNode*>& ends) {
  const std::vector<ValueRef> nodes = collect_subexpression(root, ends);
  return nodes.size() <= kMaxNodes && std::ranges::all_of(nodes, [&](const ValueRef& node) {
           return is_arithmetic(*node) || ends.contains(&*node);
         });
}

bool is_absolute(const ValueRef& input) { return input->op == Op::kAbsolute; }
ValueRef strip_absolute(const ValueRef& input) { return is_absolute(input) ? input->operands[0] : input; }
bool is_high_product(const ValueRef& input) { return input->op == Op::kMultiplyHigh && input->operands.size() >= 2; }

struct Division {
  ValueRef dividend, divisor;
  ValueType type;
};

std::optional<ValueRef> find_divisor(const ValueRef& reciprocal) {
  if (!is_high_product(reciprocal)) return std::nullopt;
  for (const ValueRef& node : collect_subexpression(reciprocal)) {
    if (node->op != Op::kReciprocal) continue;
    const ValueRef& converted = node->operands[0];
    if (converted->op == Op::kIntegerToFloat) return strip_absolute(converted->operands[0]);
  }
  return std::nullopt;
}

std::optional<Division> match_variable_division(const ValueRef& product) {
  for (size_t side = 0; is_high_product(product) && side < 2; ++side) {
    const ValueRef& dividend = product->operands[1 - side];
    if (const auto divisor = find_divisor(product->operands[side]))
      return Division{strip_absolute(dividend), *divisor,
                      is_absolute(dividend) ? ValueType::kSigned : ValueType::kUnsigned};
  }
  return std::nullopt;
}

// The bits by which `root` shifts right on the path from `dividend`, apart from shifts that extract a sign.
uint64_t sum_right_shifts(const ValueRef& root, const ValueRef& dividend) {
  uint64_t total = 0;
  for (const ValueRef& node : collect_subexpression(root, {&*dividend}))
    if (node->op == Op::kShiftRight && !same(node, dividend) && node->operands[1].number != 31)
      total += node->operands[1].number.value_or(0);
  return total;
}

// A signed division by a power of two first adds something to a negative dividend. Any other constant is a
// multiplication by 2^(32 + shift) / divisor.
std::optional<Division> match_constant_division(Graph& graph, const ValueRef& root, const ValueRef& anchor) {
  if (anchor->op == Op::kSign && root->op == Op::kShiftRight) {
    const ValueRef& dividend = anchor->operands[0];
    const uint64_t shift = sum_right_shifts(root, dividend);
    if (shift < 31) return Division{dividend, graph.make_immediate(uint64_t{1} << shift), ValueType::kSigned};
  }
  const bool wide = anchor->op == Op::kHighHalf && anchor->operands[0]->op == Op::kMultiply;
  if (!wide && !is_high_product(anchor)) return std::nullopt;
  const ExpressionNode& product = wide ? *anchor->operands[0] : *anchor;
  const ValueRef& magic = product.operands[1];
  if (magic->op != Op::kConstant || !magic.number || static_cast<uint32_t>(*magic.number) == 0) return std::nullopt;
  const bool extended = product.operands[0]->op == Op::kExtend;
  const ValueRef& dividend = extended ? product.operands[0]->operands[0] : product.operands[0];
  const uint64_t shift = sum_right_shifts(root, dividend), factor = static_cast<uint32_t>(*magic.number);
  if (shift >= 31) return std::nullopt;
  const Code& code = *anchor->site->code;
  const sass::Operation multiplication = sass::lower(code[anchor->site->instruction], code);
  const auto* attributes = multiplication.find_attributes<sass::IntegerAttributes>();
  return Division{dividend, graph.make_immediate(((uint64_t{1} << (32 + shift)) + (factor / 2)) / factor),
                  attributes != nullptr && !attributes->is_signed ? ValueType::kUnsigned : ValueType::kSigned};
}

std::optional<ValueRef> verify_division(Graph& graph, const ValueRef& root, const Division& division) {
  const auto& [dividend, divisor, type] = division;
  if (dividend.bits != 32 || divisor.bits != 32 || !dividend.number || divisor.number.value_or(0) == 0)
    return std::nullopt;
  const auto read = [&](const ValueRef& input) {
    return type == ValueType::kSigned ? input.as_signed() : static_cast<int64_t>(*input.number);
  };
  const bool quotient = static_cast<uint32_t>(read(dividend) / read(divisor)) == root.number;
  const bool remainder = static_cast<uint32_t>(read(dividend) % read(divisor)) == root.number;
  if ((!quotient && !remainder) || !depends_only_on(root, {&*dividend, &*divisor})) return std::nullopt;
  if (quotient && remainder) return std::nullopt;  // The values match both operations.
  return graph.make({quotient ? Op::kDivide : Op::kRemainder, {dividend, divisor}, root->site, type, type}, 32,
                    root.number);
}

// A float is divided by refining a reciprocal, or by a routine where FCHK finds that insufficient.
std::optional<ValueRef> match_floating_division(Graph& graph, const ValueRef& input) {
  constexpr uint64_t kStepsToCheck = 32;
  if (input->result_type != ValueType::kFloat || !input->site) return std::nullopt;
  const Site& site = *input->site;
  const Code& code = *site.code;
  const auto is_check = [&](const Instruction& instruction) {
    return instruction.opcode == "FCHK" && instruction.location == code[site.instruction].location &&
           instruction.operands.size() == 3;
  };
  const auto earlier = std::span(code.instructions).first(site.instruction.value);
  if (std::ranges::none_of(earlier.last(std::min<size_t>(earlier.size(), kStepsToCheck)), is_check))
    return std::nullopt;
  for (uint64_t back = 1; back <= std::min(kStepsToCheck, site.step_position.step.value); ++back) {
    const auto check = graph.open_cursor({site.step_position.warp, site.step_position.step - back});
    if (!check || !check->step().executed.has(site.lane) || !is_check(check->instruction())) continue;
    const ValueRef dividend = lift_floating_source(graph, *check, 0, site.lane);
    const ValueRef divisor = lift_floating_source(graph, *check, 1, site.lane);
    if (!dividend.number || !divisor.number) continue;
    const auto number = [](const ValueRef& word) { return std::bit_cast<float>(static_cast<uint32_t>(*word.number)); };
    const float quotient = number(dividend) / number(divisor);
    if (quotient == number(input) || (std::isnan(quotient) && std::isnan(number(input))))
      return graph.make({Op::kFloatDivide, {dividend, divisor}, site, ValueType::kFloat, ValueType::kFloat}, 32,
                        input.number);
  }
  return std::nullopt;
}

// The general registers that the lane read between `cursor` and step `last` before it wrote them.
std::vector<Register> find_live_in_registers(Cursor cursor, WarpStep last, unsigned lane) {
  std::set<Register> inputs, written;
  for (bool more = true; more; more = cursor.position().step < last && cursor.advance()) {
    if (!cursor.step().executed.has(lane)) continue;
    for (const Register reg : cursor.instruction().reads)
      if (reg.kind == RegisterKind::kGeneral && !written.contains(reg)) inputs.insert(reg);
    written.insert(cursor.instruction().writes.begin(), cursor.instruction().writes.end());
  }
  return {inputs.begin(), inputs.end()};
}

}  // namespace

std::optional<ValueRef> lift_routine_result(Graph& graph, const Cursor& cursor, Register reg, unsigned lane) {
  constexpr std::string_view kRoutinePrefix = "__cuda_sm";
  const std::string& symbol = cursor.code().functions[cursor.instruction().function].symbol;
  const size_t prefix_position = symbol.find(kRoutinePrefix);
  if (prefix_position == std::string::npos || reg.kind != RegisterKind::kGeneral) return std::nullopt;
  const auto step_position =
      find_call(graph.trace(), cursor.position(), lane, cursor.step().instruction).value_or(std::nullopt);
  const auto call = step_position ? graph.open_cursor(*step_position) : std::nullopt;
  if (!call) return std::nullopt;
  const std::string name = symbol.substr(symbol.find('_', prefix_position + kRoutinePrefix.size()) + 1);
  const ValueType type = name.contains("f32") || name.contains("f64") ? ValueType::kFloat : ValueType::kUnknown;
  ExpressionNode node{Op::kCompilerRoutine, {}, get_site(*call, lane), type, type, name};
  const std::vector<Register> inputs = find_live_in_registers(*call, cursor.position().step, lane);
  for (size_t i = 0; i < inputs.size(); ++i) {
    node.operands.push_back(graph.read(*call, inputs[i], lane));
    if (name.contains("64") && inputs[i].number % 2 == 0 && i + 1 < inputs.size() && inputs[i + 1] == inputs[i] + 1)
      node.operands.back() = graph.make_pair(node.operands.back(), graph.read(*call, inputs[++i], lane));
  }
  return graph.make(std::move(node), 32, cursor.get_written(reg, lane));
}

std::optional<ValueRef> find_division(Graph& graph, const ValueRef& input) {
  if (input.bits != 32 || !input.number || !is_arithmetic(*input)) return std::nullopt;
  if (is_floating(input->result_type)) return match_floating_division(graph, input);
  for (const ValueRef& anchor : collect_subexpression(input)) {
    auto division = match_variable_division(anchor);
    if (!division) division = match_constant_division(graph, input, anchor);
    if (const auto confirmed = division ? verify_division(graph, input, *division) : std::nullopt) return confirmed;
  }
  return std::nullopt;
}

}  // namespace cudarr::chain
