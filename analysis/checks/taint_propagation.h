// Follows tainted values through the registers of a warp, with the definitions of sass/semantics/.
#pragma once

#include <map>
#include <optional>

#include "replayer/cursor.h"
#include "sass/semantics/lane_evaluator.h"

namespace cudarr {

// Identifies the origin of a tainted value. 0 stands for a value that is not tainted.
using Taint = uint32_t;
using Taints = std::map<Register, Row>;

Taint get_taint(const Taints& taints, std::optional<Register> reg, unsigned lane);

// For the steps of one Code.
class TaintPropagator {
 public:
  // Adds to `results` the taints of the registers that the cursor's step writes. The step must not load from memory
  // other than a constant bank. A result is tainted if the step's other operands leave it dependent on a tainted one.
  // Where that is not certain, the taint is dropped.
  void propagate(const Cursor& cursor, const Taints& taints, Taints& results);

 private:
  void propagate_in_lane(const Cursor& cursor, const sass::Operation& operation, const Taints& taints, unsigned lane,
                         Taints& results);

  std::map<InstructionIndex, sass::Operation> operations_;
  std::optional<sass::LaneEvaluator> evaluator_;  // Most blocks have no taint, and never need it.
};

}  // namespace cudarr
