// Interprets the bits of a value as a number.
#pragma once

#include <optional>

#include "analysis/slice/graph.h"

namespace cudarr::chain {

enum class FloatClass : uint8_t { kFinite, kInfinite, kNan };

// The number must be known, and the type floating. `upper` picks the second of a word's two halves.
double decode_real(const TypedValue& value, bool upper = false);
double decode_real(const ValueRef& input, ValueType type);
FloatClass classify(const TypedValue& value);
FloatClass classify(
    const ValueRef& input,
    ValueType type);  // For two packed halves, the maximum. Integers and unknown values count as finite.

inline TypedValue make_typed_value(const ValueRef& input, ValueType type) { return {input.number, input.bits, type}; }

// A register has no type, but the instruction that next reads it has.
ValueType infer_type_from_use(Cursor cursor, Register reg, unsigned lane);

// The kind of a value that programs use to mean "none", such as INT_MAX.
std::optional<FindingKind> find_sentinel(const ValueRef& input, ValueType type);

// The relation between the operands of a kCompare: kGreaterOrEqual if it tested for kLess and that was false.
Relation evaluate_relation(const ExpressionNode& comparison);

}  // namespace cudarr::chain
