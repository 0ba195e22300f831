// One run of a stopped block on the emulator. Each lane runs until it is at its stop PC with its stopped registers.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "postmortem/reexecution/kernel_model.h"
#include "postmortem/reexecution/memory_tracker.h"

namespace cudarr::reexecution {

// Bounds the time of all the runs for one stop.
class TimeBudget {
 public:
  using ProgressCallback = std::function<bool()>;  // Returning false interrupts.

  TimeBudget(std::chrono::milliseconds timeout, ProgressCallback report_progress)
      : deadline_(std::chrono::steady_clock::now() + timeout), report_progress_(std::move(report_progress)) {}

  // Calls the callback. Returns false once the time is up, or the callback has interrupted.
  bool has_time_left();
  bool was_interrupted() const { return was_interrupted_; }

 private:
  std::chrono::steady_clock::time_point deadline_;
  ProgressCallback report_progress_;
  bool was_interrupted_ = false;
};

// A result of the `execution_count`th execution of an instruction by a lane. Unlike the index of a step, this does not
// depend on how often a polling loop ran.
struct ResultKey {
  unsigned warp = 0;
  InstructionIndex instruction;
  uint32_t execution_count = 0, write_index = 0;

  auto operator<=>(const ResultKey&) const = default;
};

// What a run takes for granted about the results that the emulator cannot compute.
struct Hypothesis {
  ByteSet overwritten;                         // These bytes are unknown.
  std::map<unsigned, LaneMask> distrusted;     // By warp: all that these lanes load from global memory is unknown.
  std::optional<UnknownReason> memory_reason;  // If set, all global memory is unknown.
  std::map<ResultKey, LaneValues> recovered;
};

// The last instructions of some lanes of one warp, as inferred from their stopped registers.
struct PathSuffix {
  unsigned warp = 0;
  LaneMask lanes;
  std::vector<InstructionIndex> instructions;
};

// Which steps of a warp to retain, by their index among all that it executes.
struct StepSelection {
  std::vector<uint64_t> indices;  // In ascending order.
  uint64_t first_tail_index = 0;  // All from here on.
};

struct RunRequest {
  const Hypothesis& hypothesis;
  const PathSuffix* suffix = nullptr;         // If set, only its lanes run, from its first instruction.
  std::span<const StepSelection> selections;  // By warp. If empty, all steps are retained, up to kMaxRetainedSteps.
  // If not 0, lanes continue after their first match, for this many steps of the block, and no step is retained.
  uint64_t repeat_search_step_count = 0;
};

inline constexpr size_t kMaxRetainedSteps = 200'000;  // Of a block.

struct StepDetails {
  static constexpr uint32_t kNoCounts = UINT32_MAX;

  LaneMask unknown_guard;
  LaneMask inferred_guard;      // The condition was unknown, and only one successor leads to the lane's stop.
  LaneMask taken;               // Those of `inferred_guard` whose condition is true.
  LaneMask supplied;            // A result comes from the stopped state, and not from the emulator.
  uint32_t counts = kNoCounts;  // Into WarpRun::execution_counts, if a result that is not computed is unknown.
};

// Consecutive instructions that the same lanes executed.
struct InstructionRun {
  InstructionIndex first;
  uint32_t count = 0;
  LaneMask executed;
};

struct WarpRun {
  LaneMask matched;     // They reached their stop PC with no known register that differs.
  LaneMask incomplete;  // Those of `matched` in which a register that may tell visits apart was unknown.
  LaneMask repeated;    // In a search for repeats: they matched again, or were lost before that was ruled out.
  LaneMask lost;        // Their history ended at an unknown value.
  LaneMask exited;
  uint64_t step_count = 0;
  // An unknown value was stored, exchanged between lanes, or needed as an address or a condition.
  bool has_unknown_effect = false;

  StepChunk history;                 // Of any length.
  std::vector<StepDetails> details;  // One for each step.
  std::vector<Row> execution_counts;
  std::array<std::vector<ForwardedWord>, kLanes> forwarded;
  std::optional<uint32_t> first_fault_step;  // Into `history`.
  std::deque<InstructionRun> control_flow;   // The latest part of it, if the warp has an exception.
};

struct BlockRun {
  std::vector<WarpRun> warps;
  bool exceeds_step_limit = false;  // The histories are incomplete, and need a run with selections.
  std::optional<InstructionIndex> unsupported_instruction;
  std::vector<emulator::Fault> faults;
  ByteSet overwritten;
  StoreTracker stores;
};

// The trap that the active ones of `lanes` have just executed, if they have. Their stop PC is the instruction after it.
std::optional<InstructionIndex> find_trap(const Code& code, const StoppedWarp& stopped, LaneMask lanes);

// The registers of `stopped` that a lane at `next` must have. A uniform register that is dead there may have been
// overwritten by other lanes.
std::vector<Register> list_comparable_registers(KernelModel& model, const StoppedWarp& stopped,
                                                std::optional<InstructionIndex> next);

// Returns nullopt if `budget` runs out, and an error if the emulator rejects the launch.
Result<std::optional<BlockRun>> run_block(KernelModel& model, const CapturedBlock& block, const RunRequest& request,
                                          TimeBudget& budget);

}  // namespace cudarr::reexecution
