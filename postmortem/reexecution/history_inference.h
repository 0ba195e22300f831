// Connects the re-executed history of a warp with the stopped state, one thread at a time: it recovers the values that
// the emulator lacked, and finds which values the hardware confirms.
#pragma once

#include "postmortem/reexecution/block_run.h"
#include "postmortem/reexecution/thread_solver.h"

namespace cudarr::reexecution {

// A word that a retained step stored, and that the snapshot still holds.
struct ObservedStore {
  WordAccess store;
  uint32_t value = 0;
  bool is_last = true;  // Otherwise a store of the block that is not in the history may have followed it.
};

struct WarpEvidence {
  unsigned warp = 0;
  const StoppedWarp* stopped = nullptr;
  LaneMask stopped_lanes;  // Their last step leaves the registers of `stopped`.
  LaneMask lanes;          // Those, and the lanes that ran to their exit.
  std::array<std::vector<ObservedStore>, kLanes> stores;
};

class HistoryInference {
 public:
  // Once `budget` has run out, long histories are left as they are.
  HistoryInference(KernelModel& model, TimeBudget& budget) : model_(model), budget_(budget), solver_(model) {}

  // Fills in the unknown results of `run` that follow from its known ones and `evidence`, and adds those that the
  // emulator cannot compute to `recovered`. Returns the lanes whose history contradicts `evidence`.
  LaneMask recover_values(WarpRun& run, const WarpEvidence& evidence, std::map<ResultKey, LaneValues>& recovered);

  // Raises to confirmed each result that feeds `evidence`, and that would be the same whatever a load had returned.
  void confirm_values(WarpRun& run, const WarpEvidence& evidence);

  // For a suffix: the registers before its first step, as far as the last recover_values() inferred them.
  const Registers& get_initial_registers() const { return initial_registers_; }

 private:
  enum class Trust : uint8_t { kAllResults, kNoLoads };

  bool solve_thread(const WarpRun& run, const WarpEvidence& evidence, unsigned lane, Trust trust, bool uses_stores);
  void add_step(const WarpRun& run, size_t step_index, unsigned lane, Trust trust);
  bool is_address_known(const Access& access);  // To the solver, before the step that is added next.
  void resolve_guards(WarpRun& run, unsigned lane);

  bool has_time_for(const WarpRun& run);

  KernelModel& model_;
  TimeBudget& budget_;
  ThreadSolver solver_;
  // The solver's values for one step of the thread.
  struct StepValues {
    std::optional<ValueId> first_result, guard;
    std::array<ValueId, 8> stored;  // Set for a store of whole words.
  };
  std::vector<StepValues> steps_;
  Registers initial_registers_;
};

}  // namespace cudarr::reexecution
