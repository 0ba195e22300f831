// The definitions of the floating-point operations for one lane, in integer arithmetic.
#pragma once

#include "sass/semantics/evaluator.h"
#include "sass/semantics/float_operation.h"

namespace cudarr::sass {

// Returns the evaluator that defines `operation`, whose attributes are a FloatAttributes.
Evaluator get_float_definition(const Operation& operation);

// The definition of the arithmetic and the conversions. Its time is proportional to the number of `lanes`. A flattened
// caller must not inline it, which would take the compiler minutes.
[[gnu::noinline]] void evaluate_rounding_operation(const Operation& operation, RegisterFile& registers, LaneMask lanes);

inline const FloatAttributes& get_float_attributes(const Lane& lane) {
  return lane.operation.get_attributes<FloatAttributes>();
}

// Returns the 16 bits of `source` that are the operand of `element`.
inline uint32_t get_half_element(const Lane& lane, unsigned source, unsigned element) {
  return lane.get_word(source) >> get_float_attributes(lane).element_offsets[source][element] & 0xffff;
}

}  // namespace cudarr::sass
