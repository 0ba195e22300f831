// The step engine: runs the program natively up to the selected warps, and then single-steps them. It changes no code.
//
// A breakpoint stops every warp, and the API cannot let all the warps of a GPU past it. So two breakpoints alternate:
// one at the start, and one an instruction later. Resuming with the second moves the waiting warps off the first.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "postmortem/stop_search.h"
#include "recorder/debugger/debugger.h"
#include "recorder/host_log/application.h"
#include "recorder/state/options.h"
#include "recorder/state/output.h"
#include "recorder/step/stepper.h"
#include "recorder/stop/stopped_block.h"

namespace cudarr {

class StepEngine {
 public:
  StepEngine(const RecordOptions& options, Debugger& debugger, KernelTable& kernels, Output& output,
             std::function<bool()> interrupted)
      : options_(options),
        debugger_(debugger),
        kernels_(kernels),
        output_(output),
        interrupted_(std::move(interrupted)) {}

  // For the thread that handles the agent's requests. Returns whether any of these launches of one kernel is selected.
  //
  // A breakpoint that is set on a running GPU can be missed by a kernel that `has_run`, and so is in the instruction
  // caches. For such a kernel this waits until the main thread has stopped the GPU and called release().
  Result<bool> register_launches(LoadedKernel& kernel, const std::vector<Launch>& launches, bool has_run,
                                 AgentControl& agent);
  bool awaits_stop();
  void release(bool permanently = false);

  // The rest are for the main thread, on a stopped GPU.
  bool is_breakpoint(const WarpState& warp);
  // Steps the selected warps that have arrived. Afterwards the GPU may be resumed, unless one of them faulted.
  Result<> step_ready_warps();
  const std::optional<WarpState>& get_faulted_warp() const { return faulted_warp_; }
  // A warp whose history has ended stays at its exit until the GPU is resumed, but is no part of a stop.
  void drop_exited(StopSite& site);
  void recover(StoppedBlock& block);

  Result<> finish();
  uint64_t get_recorded_warp_count() const { return recorded_warp_count_; }

 private:
  struct StepTarget {
    LoadedKernel* kernel = nullptr;
    std::vector<Launch> launches;  // Several for the nodes of a graph.
    std::vector<uint64_t> grids;   // The driver's ids for them, as they appear.
    std::vector<DeviceAddress> starts;
    std::optional<unsigned> armed;                                     // The breakpoints' distance from `starts`.
    std::set<std::tuple<uint64_t, uint64_t, uint32_t>> stepped_warps;  // Grid, block and warp.
    uint64_t selected_warp_count = 0;
    bool to_be_armed = false;
    unsigned resume_attempts = 0;  // How often the GPU was resumed so that a block's other warps could arrive.
  };

  Result<std::vector<DeviceAddress>> find_start_addresses(const LoadedKernel& kernel) const;
  Result<> set_breakpoints(StepTarget& target, std::optional<unsigned> distance);
  Result<> retire(StepTarget& target);
  Result<const Launch*> identify_launch(StepTarget& target, const WarpState& warp);
  Result<> step_target(StepTarget& target, const std::vector<WarpState>& warps);
  Result<> create_steppers(StepTarget& target, const Launch& launch, const std::vector<WarpState>& ready_warps);
  Result<> step_block();
  Result<> write(WarpStepper& stepper);
  bool is_step_limit_reached() const { return options_.steps && step_count_ >= *options_.steps; }
  void report_progress();

  const RecordOptions& options_;
  Debugger& debugger_;
  KernelTable& kernels_;
  Output& output_;
  std::function<bool()> interrupted_;

  std::mutex mutex_;
  std::condition_variable released_;
  bool holds_launch_ = false, closed_ = false;
  std::list<StepTarget> targets_;
  std::list<WarpStepper> steppers_;  // Of one block; left over if the stepping was stopped.
  std::vector<WarpState> exited_;
  std::optional<WarpState> faulted_warp_;
  bool stopped_ = false;
  uint64_t step_count_ = 0, selected_warp_count_ = 0, recorded_warp_count_ = 0, warps_with_gaps_ = 0, warps_missed_ = 0;
  uint64_t recorded_step_count_ = 0, unsteppable_warps_ = 0;
  std::chrono::duration<double> stepping_time_{};
};

}  // namespace cudarr
