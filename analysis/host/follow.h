// What `record --follow` records next, to extend a chain that reached the start of the recorded history.
//
// A target refers to one run of a trace. make_rerun_purpose() converts it to a form that is valid in all runs.
#pragma once

#include <variant>

#include "replayer/trace.h"

namespace cudarr {

// The chain reached the start of this warp's ring buffer.
using WarpTarget = WarpRerun;

// The chain ends at bytes that a kernel may have written. A rerun records the steps of the warp that last wrote them
// before launch `reader` began.
struct MemoryTarget {
  size_t allocation = 0;  // Its event in Trace::events(), in the run where the chain ended.
  uint64_t offset = 0;
  uint32_t size = 0;
  LaunchId reader;
  bool during_reader = false;  // Writes of that launch count too, as when it polls the bytes.

  bool operator==(const MemoryTarget&) const = default;
};

using RerunTarget = std::variant<WarpTarget, MemoryTarget>;

}  // namespace cudarr
