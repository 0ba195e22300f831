#include "analysis/slice/formulas.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "sass/semantics/float_definitions.h"
#include "sass/semantics/integer_operation.h"

namespace cudarr::chain {
namespace {

using sass::FloatOperation;
using sass::SpecialFunction;

ValueType to_value_type(sass::FloatFormat format) {
  if (format == sass::kF32 || format == sass::kF64) return ValueType::kFloat;
  if (format == sass::kF16) return ValueType::kHalf;
  return format == sass::kBF16 ? ValueType::kBfloat16 : ValueType::kUnknown;
}

std::optional<Op> get_float_op(const sass::FloatAttributes& attributes) {
  // In the order of sass::Rounding, and of SpecialFunction.
  constexpr Op kRoundings[] = {Op::kRoundToNearest, Op::kFloor, Op::kCeiling, Op::kTruncate};
  constexpr Op kFunctions[] = {
      Op::kReciprocal, Op::kReciprocalSquareRoot, Op::kSquareRoot, Op::kExp2, Op::kLog2, Op::kSine, Op::kCosine,
      Op::kTanh};
  switch (attributes.kind) {
    case FloatOperation::kAdd:
      return Op::kFloatAdd;
    case FloatOperation::kMultiply:
      return Op::kFloatMultiply;
    case FloatOperation::kMultiplyAdd:
      return Op::kFloatMultiplyAdd;
    case FloatOperation::kFromInteger:
      return Op::kIntegerToFloat;
    case FloatOperation::kToInteger:
      return kRoundings[std::to_underlying(attributes.mode.rounding)];
    case FloatOperation::kSpecialFunction:
      if (attributes.function > SpecialFunction::kTanh) return std::nullopt;
      return kFunctions[std::to_underlying(attributes.function)];
    default:
      return std::nullopt;
  }
}

std::optional<Formula> find_float_formula(const sass::Operation& operation, const sass::FloatAttributes& attributes) {
  const std::optional<Op> op = get_float_op(attributes);
  const sass::FloatMode& mode = attributes.mode;
  if (!op || attributes.element_count != 1 || attributes.scale != 0 || attributes.integer_format.bit_count < 32 ||
      mode.zero_product || mode.saturate || mode.relu)
    return std::nullopt;
  Formula formula = {.op = *op, .signature = get_floating_signature(operation)};
  if (*op == Op::kFloatAdd || *op == Op::kFloatMultiply) formula.operand_count = 2;
  if (*op == Op::kFloatMultiplyAdd) formula.operand_count = 3;
  auto& [operand_type, result_type] = formula.signature;
  const bool reads_integer = attributes.kind == FloatOperation::kFromInteger;
  const bool writes_integer = attributes.kind == FloatOperation::kToInteger;
  if ((!reads_integer && operand_type != ValueType::kFloat) || (!writes_integer && result_type != ValueType::kFloat))
    return std::nullopt;
  const ValueType integer_type = attributes.integer_format.is_signed ? ValueType::kSigned : ValueType::kUnsigned;
  if (reads_integer) operand_type = integer_type;
  if (writes_integer) result_type = integer_type;
  return formula;
}

// The bounds cover those that the PTX ISA gives for the .approx instructions.
bool is_within_error(SpecialFunction function, float expected, float actual) {
  constexpr float kError = 0x1p-19, kTanhError = 0x1p-10;
  const bool has_absolute_error =
      function == SpecialFunction::kLog2 || function == SpecialFunction::kSine || function == SpecialFunction::kCosine;
  const float magnitude = std::max(std::abs(expected), has_absolute_error ? 1.0F : 0.0F);
  return std::isfinite(expected) &&
         std::abs(actual - expected) <= magnitude * (function == SpecialFunction::kTanh ? kTanhError : kError);
}

// MUFU reads a denormal number as zero. That is harmless where the reciprocal overflows anyway.
bool is_changed_by_flush(SpecialFunction function, float operand) {
  if (std::fpclassify(operand) != FP_SUBNORMAL) return false;
  if (function == SpecialFunction::kReciprocal) return std::isfinite(1 / operand);
  return function == SpecialFunction::kSquareRoot || function == SpecialFunction::kReciprocalSquareRoot ||
         function == SpecialFunction::kLog2;
}

uint64_t evaluate_result(sass::LaneEvaluator& evaluator, const sass::Operation& operation,
                         const sass::SlotValues& inputs) {
  const sass::SlotValues outputs = evaluator.evaluate(operation, inputs);
  return (operation.destinations[0].width == 2 ? uint64_t{outputs[1].value} << 32 : 0) | outputs[0].value;
}

}  // namespace

Signature get_floating_signature(const sass::Operation& operation) {
  const auto* attributes = operation.find_attributes<sass::FloatAttributes>();
  if (attributes == nullptr) return {};
  const ValueType operand_type = to_value_type(attributes->source_formats[0]);
  const ValueType result_type = to_value_type(attributes->result_format);
  // A register pair of ValueType::kFloat is one double.
  if (attributes->element_count == 2 && result_type == ValueType::kFloat && operation.destinations[0].width == 2)
    return {};
  switch (attributes->kind) {
    case FloatOperation::kSelect:
      return {};
    case FloatOperation::kFromInteger:
      return {.result_type = result_type};
    case FloatOperation::kSetValue:
    case FloatOperation::kSetPredicates:
    case FloatOperation::kTestExtremum:
    case FloatOperation::kCheckDivision:
    case FloatOperation::kToInteger:
      return {.operand_type = operand_type};
    case FloatOperation::kSpecialFunction:
      if (attributes->function > SpecialFunction::kTanh) return {};  // These work on the upper word of a double.
      [[fallthrough]];
    default:
      return {operand_type, result_type};
  }
}

std::optional<Formula> find_formula(const sass::Operation& operation) {
  for (const sass::Source& source : operation.sources)
    if (source.selector != sass::Selector::kNone) return std::nullopt;
  if (const auto* floating = operation.find_attributes<sass::FloatAttributes>())
    return find_float_formula(operation, *floating);
  const auto* integer = operation.find_attributes<sass::IntegerAttributes>();
  if (integer != nullptr && integer->kind == sass::IntegerKind::kAbsolute)
    return Formula{Op::kAbsolute, {ValueType::kSigned, ValueType::kSigned}};
  if (integer != nullptr && integer->kind == sass::IntegerKind::kPopulationCount)
    return Formula{Op::kPopulationCount, {ValueType::kBits, ValueType::kSigned}};
  return std::nullopt;
}

bool check_formula(sass::LaneEvaluator& evaluator, const sass::Operation& operation, const sass::SlotValues& inputs,
                   uint64_t result) {
  const auto* attributes = operation.find_attributes<sass::FloatAttributes>();
  // The absolute value of INT_MIN overflows.
  if (attributes == nullptr) return evaluate_result(evaluator, operation, inputs) == result && result <= INT32_MAX;

  sass::Operation unflushed = operation;
  sass::FloatAttributes unflushed_attributes = *attributes;
  unflushed_attributes.mode.flush_denormals = false;
  unflushed.set_attributes(unflushed_attributes);
  unflushed.evaluator = sass::get_float_definition(unflushed);
  const uint64_t expected = evaluate_result(evaluator, unflushed, inputs);
  if (attributes->kind != FloatOperation::kToInteger && sass::is_nan(attributes->result_format, expected))
    return sass::is_nan(attributes->result_format, result);
  if (attributes->kind != FloatOperation::kSpecialFunction) return expected == result;
  const auto to_float = [](uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); };
  return !is_changed_by_flush(attributes->function, to_float(inputs[0].value)) &&
         (expected == result || is_within_error(attributes->function, to_float(expected), to_float(result)));
}

}  // namespace cudarr::chain
