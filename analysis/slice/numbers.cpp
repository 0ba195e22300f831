#include "analysis/slice/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>

#include "analysis/slice/formulas.h"
#include "sass/semantics/lower.h"

namespace cudarr::chain {
namespace {

bool reads_as_float(const sass::Operation& operation, Register reg) {
  return get_floating_signature(operation).operand_type == ValueType::kFloat &&
         std::ranges::any_of(operation.sources, [&](const sass::Source& source) {
           return source.slot == sass::get_slot(reg) && source.width == 1;
         });
}

}  // namespace

double decode_real(const TypedValue& value, bool upper) {
  const auto word = static_cast<uint32_t>(*value.number);
  if (value.type == ValueType::kFloat)
    return value.bits == 64 ? std::bit_cast<double>(*value.number) : std::bit_cast<float>(word);
  const auto half = static_cast<uint16_t>(upper ? word >> 16 : word);
  if (value.type == ValueType::kHalf) return static_cast<double>(std::bit_cast<_Float16>(half));
  return std::bit_cast<float>(uint32_t{half} << 16);
}

double decode_real(const ValueRef& input, ValueType type) { return decode_real(make_typed_value(input, type)); }

FloatClass classify(const TypedValue& value) {
  if (!value.number || value.bits == 1 || !is_floating(value.type)) return FloatClass::kFinite;
  const auto classify_half = [&](bool upper) {
    const double number = decode_real(value, upper);
    return std::isnan(number) ? FloatClass::kNan : std::isinf(number) ? FloatClass::kInfinite : FloatClass::kFinite;
  };
  return std::max(classify_half(false), classify_half(true));
}

FloatClass classify(const ValueRef& input, ValueType type) { return classify(make_typed_value(input, type)); }

ValueType infer_type_from_use(Cursor cursor, Register reg, unsigned lane) {
  constexpr unsigned kStepsAhead = 64;
  for (unsigned count = 0; count < kStepsAhead && !cursor.at_end(); ++count) {
    const Instruction& instruction = cursor.instruction();
    if (cursor.step().executed.has(lane)) {
      if (std::ranges::contains(instruction.reads, reg) && reads_as_float(sass::lower(instruction, cursor.code()), reg))
        return ValueType::kFloat;
      if (std::ranges::contains(instruction.writes, reg)) break;
    }
    if (!cursor.advance()) break;
  }
  return ValueType::kUnknown;
}

std::optional<FindingKind> find_sentinel(const ValueRef& input, ValueType type) {
  if (!input.number || input.bits == 1 || is_floating(type)) return std::nullopt;
  const int64_t number = input.as_signed();
  if (number == -1 && (type == ValueType::kUnsigned || type == ValueType::kAddress)) return FindingKind::kAllBitsSet;
  if (number == INT64_MAX) return FindingKind::kInt64Max;
  if (input.bits == 32 && number == INT32_MAX) return FindingKind::kIntMax;
  if (input.bits == 32 && number == INT32_MIN) return FindingKind::kIntMin;
  return std::nullopt;
}

Relation evaluate_relation(const ExpressionNode& comparison) {
  const ValueRef &left = comparison.operands[0], &right = comparison.operands[1];
  if (!left.number || !right.number) return Relation::kUnknown;
  std::partial_ordering order = left.as_signed() <=> right.as_signed();
  if (comparison.operand_type == ValueType::kUnsigned) order = *left.number <=> *right.number;
  if (comparison.operand_type == ValueType::kFloat)
    order = decode_real(left, ValueType::kFloat) <=> decode_real(right, ValueType::kFloat);
  if (order == std::partial_ordering::unordered) return Relation::kUnordered;
  if (comparison.relation == Relation::kLess) return std::is_lt(order) ? Relation::kLess : Relation::kGreaterOrEqual;
  if (comparison.relation == Relation::kGreater) return std::is_gt(order) ? Relation::kGreater : Relation::kLessOrEqual;
  return std::is_eq(order) ? Relation::kEqual : Relation::kNotEqual;
}

}  // namespace cudarr::chain
