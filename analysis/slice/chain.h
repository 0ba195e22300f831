// A chain is the backward slice of a value: the instructions that computed it, grouped by source line, back to its
// origins.
//
// graph, lift, wide_values, division and decisions turn recorded steps into expressions, and accept an expression only
// if it evaluates to the recorded result. operand_ranking selects the operands that made a value invalid. ChainBuilder
// follows those and returns typed links, which report/slice/ formats.
#pragma once

#include <optional>
#include <vector>

#include "analysis/host/follow.h"
#include "analysis/slice/link.h"
#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

struct Chain {
  std::vector<Link> links;                 // From the symptom back.
  size_t omitted_count = 0;                // Links on the main path that are not in `links`.
  std::optional<DeviceAddress> base;       // The pointer from which a global address was computed.
  std::optional<Link> first_nan;           // Where a NaN was computed from numbers, if the chain reaches that.
  std::vector<RerunTarget> rerun_targets;  // What a rerun could add, the most promising first.
};

// The most relevant links of `chain`: those with a rank of at most `max_size`. A link has size 1, or 2 if it also
// states who wrote a loaded value. The symptom has size 0.
Chain summarize_chain(Chain chain, size_t max_size);

// A thread at a step.
struct ChainStart {
  StepPosition step_position;
  unsigned lane = 0;
  LaneMask passing_lanes;                // Lanes that did not fail. An operand that is equal in them is not the cause.
  size_t max_lookups = 100'000;          // Each takes some microseconds, and a loop iteration takes one or more.
  ValueType type = ValueType::kUnknown;  // Of the value, if the caller knows it.
  bool through_memory = true;            // If false, a load is an origin.
};

// `width` is 1, or 2 for a register pair.
Result<Chain> slice_register_value(const Trace& trace, const ChainStart& start, Register reg, unsigned width = 1);

// The contents of memory at `start`. `size` is at most 8, and `bank` is for constant memory.
Result<Chain> slice_memory_value(const Trace& trace, const ChainStart& start, MemoryLocation location, unsigned size,
                                 unsigned bank = 0);

// The address of an access of the step at `start` or, at the warp's end, of the instruction at which it stopped.
Result<Chain> slice_address(const Trace& trace, const ChainStart& start, const Access& access);

// The NaN among the values that such an access stores.
Result<Chain> slice_stored_nan(const Trace& trace, const ChainStart& start, const Access& access);

// The condition on which reaching `start` depended: the step's guard, or else the last branch that could have avoided
// it.
Result<Chain> slice_control_dependence(const Trace& trace, const ChainStart& start);

}  // namespace cudarr
