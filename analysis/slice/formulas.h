// The operations that are one function of their operands, and the types in which operations read and write.
#pragma once

#include <optional>

#include "analysis/slice/value.h"
#include "sass/semantics/lane_evaluator.h"

namespace cudarr::chain {

struct Signature {
  ValueType operand_type = ValueType::kUnknown, result_type = ValueType::kUnknown;
};

// The floating-point types of an operation on each lane's own numbers. Any other type is kUnknown.
Signature get_floating_signature(const sass::Operation& operation);

struct Formula {
  Op op = Op::kOpaque;
  Signature signature;
  unsigned operand_count = 1;
};

// Returns nothing if `operation` has a mode or a selector that no equation expresses, such as saturation.
std::optional<Formula> find_formula(const sass::Operation& operation);

// Returns whether the formula of `operation` gives `result` for `inputs`, which has a value for each slot of
// Operation::inputs. It does not if the hardware disagrees, or if flushing a denormal number changed the result.
bool check_formula(sass::LaneEvaluator& evaluator, const sass::Operation& operation, const sass::SlotValues& inputs,
                   uint64_t result);

}  // namespace cudarr::chain
