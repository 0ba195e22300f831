// Evaluates an operation for one lane, with values of which some bits may be unknown.
#pragma once

#include <memory>

#include "sass/semantics/operation.h"

namespace cudarr::sass {

class LaneEvaluator {
 public:
  // `operation` must have an evaluator. `inputs` has a value for each slot of Operation::inputs, and the result has one
  // for each slot of Operation::outputs; a predicate is bit 0. Integer operations keep track of single bits. In any
  // other operation all bits of the results are known, or none. It allocates nothing.
  SlotValues evaluate(const Operation& operation, const SlotValues& inputs, unsigned lane = 0);

 private:
  std::unique_ptr<RegisterFile> registers_ = std::make_unique<RegisterFile>();
};

}  // namespace cudarr::sass
