// Why a thread had not finished: the loop that it spins in, what that loop polls, and which threads are missing from a
// barrier.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <variant>
#include <vector>

#include "analysis/fault.h"
#include "analysis/host/host_view.h"
#include "analysis/slice/chain.h"
#include "emulator/memory_barrier.h"

namespace cudarr {

// The outermost loop that the thread has iterated at least twice and has not left.
struct SpinLoop {
  const Code* code = nullptr;
  InstructionIndex head, tail;  // `tail` branches back to `head`.
  size_t iteration_count = 0;   // A lower bound.
  bool has_exit = false;
  // Set if the loop is from a Forecast and not from the history. `iteration_count` is then 0.
  std::optional<ForecastOutcome> forecast;
  uint32_t forecast_step_count = 0;
};

// A load on which the loop's exit depends, and which returns the same value in each iteration.
struct PolledMemory {
  ResolvedAddress address;
  unsigned size = 0;
  std::optional<uint64_t> value;  // Absent if the dump lacks that memory.
  size_t read_count = 0;          // Consecutive reads of `value`; a lower bound. 0 if the load is from a Forecast.
};

// The mbarrier whose phase the thread tests.
struct MemoryBarrierWait {
  ResolvedAddress address;
  std::optional<emulator::MemoryBarrier> state;  // Absent if that shared memory is unknown.
};

// Every thread of the block exits when it is emulated forwards from the stop.
struct BlockCompletion {
  uint32_t step_count = 0;  // Warp instructions.
};

// Which blocks updated the polled counter in a rerun, by linear index.
struct CounterUpdates {
  std::set<unsigned> updating_blocks, missing_blocks;
};

// The threads of a block that are stopped at one barrier, or else at one source location.
struct ThreadGroup {
  std::optional<InstructionIndex> instruction;  // Absent if it was not recorded.
  bool is_at_barrier = false;
  std::map<WarpId, LaneMask> threads;
};

struct BarrierWait {
  const Code* code = nullptr;
  ThreadGroup waiting;
  std::vector<ThreadGroup> missing;  // All other threads of the block that had not exited.
};

using HangFact = std::variant<SpinLoop, PolledMemory, CounterUpdates, BarrierWait, MemoryBarrierWait, BlockCompletion>;

struct HangDiagnosis {
  std::vector<HangFact> facts;
  Chain chain;
};

// `fault` is a thread that was still running, and one of `faults`. `start` is the position at which it was stopped.
Result<HangDiagnosis> diagnose_hang(const Trace& trace, const Fault& fault, std::span<const Fault> faults,
                                    ChainStart start);

}  // namespace cudarr
