// Everything that the trace shows about one fault.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analysis/fault.h"
#include "analysis/fault/facts.h"
#include "analysis/host/host_view.h"
#include "analysis/slice/chain.h"
#include "replayer/expression/frames.h"

namespace cudarr {

struct Diagnosis {
  Backtrace stack;
  bool has_unknown_callers = false;  // `stack` has only the frames of the instruction, which is not in the kernel.
  HostCallSite launch_site;          // Its file is empty if it is unknown.
  HostStack host_stack;              // Of the launch.
  std::optional<AllocationOffset> address_position;  // Relative to the allocation that `facts` name.
  std::optional<ArgumentOffset> address_argument;    // Only without a host log.
  std::vector<Fact> facts;
  Chain chain;
  std::vector<Caveat> caveats;

  bool is_stack_complete() const { return !has_unknown_callers && stack.incomplete_reason.empty(); }
};

// `fault` is an element of `faults`, whose other elements determine which lanes did not fail.
Result<Diagnosis> diagnose_fault(const Trace& trace, const Fault& fault, std::span<const Fault> faults);

// Only the stack frames that follow from the fault's instruction. This reads no steps.
Result<Diagnosis> diagnose_instruction(const Trace& trace, const Fault& fault);

}  // namespace cudarr
