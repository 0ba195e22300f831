#include "sass/semantics/lane_evaluator.h"

namespace cudarr::sass {

SlotValues LaneEvaluator::evaluate(const Operation& operation, const SlotValues& inputs, unsigned lane) {
  SlotValues outputs;
  if (operation.known_bits_evaluator != nullptr) {
    operation.known_bits_evaluator(operation, inputs, outputs);
    return outputs;
  }
  for (unsigned index = 0; index < operation.inputs.count; ++index)
    registers_->write_bits(operation.inputs.slots[index], lane, inputs[index], UnknownReason::kUninitialized);
  sass::evaluate(operation, *registers_, LaneMask::only(lane));
  for (unsigned index = 0; index < operation.outputs.count; ++index)
    outputs[index] = registers_->read_bits(operation.outputs.slots[index], lane);
  return outputs;
}

}  // namespace cudarr::sass
