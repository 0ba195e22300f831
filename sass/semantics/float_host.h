// Faster evaluators for the common floating-point operations, which use the host's vector unit.
#pragma once

#include "sass/semantics/operation.h"

namespace cudarr::sass {

// Replaces the evaluator of `operation`, whose attributes are a FloatAttributes, if a faster one gives the same results
// as get_float_definition(). It may give a value to an absent source.
void use_host_arithmetic(Operation& operation);

}  // namespace cudarr::sass
