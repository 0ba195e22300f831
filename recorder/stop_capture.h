// Reads the state of a stopped GPU that a trace records.
#pragma once

#include "postmortem/stop_memory.h"
#include "postmortem/stop_search.h"
#include "recorder/debugger/live_snapshot.h"
#include "recorder/inline/engine.h"
#include "recorder/step/engine.h"

namespace cudarr {

class StopCapture {
 public:
  struct Sources {
    const RecordOptions& options;
    Debugger& debugger;
    Application& application;
    KernelTable& kernels;
    InlineEngine& inline_engine;
    StepEngine& step_engine;
  };

  explicit StopCapture(const Sources& sources)
      : sources_(sources), snapshot_(sources.debugger), memory_(snapshot_, stop_) {}

  // Requires that the program is alive. `running` is the fault kind for warps without an exception of their own.
  Result<> read(const StopSite& site, std::optional<FaultKind> running);
  // Adds a fault to a stop at which all warps were running.
  void set_orphan(const Exception& exception) { stop_.orphan = exception; }
  // Once every kernel is in the trace.
  Result<> write(Output& output);

 private:
  Result<> read_block(const std::vector<WarpState>& states, std::optional<FaultKind> running);
  Result<> read_orphan(const SmException& exception);
  std::optional<Exception> get_exception(const Code& code, const LiveWarp& live,
                                         std::optional<FaultKind> running) const;
  std::optional<LaunchId> find_launch(const LoadedKernel& kernel, const GridInfo* grid,
                                      std::span<const uint8_t> constants) const;
  Result<> finalize_warp(BlockWarp& warp, std::optional<FaultKind> running);

  Sources sources_;
  LiveSnapshot snapshot_;
  Stop stop_;  // Until write(), its WarpIds count the warps of `blocks_`.
  MemorySaver memory_;
  std::vector<DeviceAddress> stop_pcs_;  // The PCs of the lanes of all blocks, and their error PCs.
  std::vector<StoppedBlock> blocks_;
  uint32_t warp_count_ = 0, other_running_count_ = 0;
  const LoadedKernel* orphan_kernel_ = nullptr;
};

}  // namespace cudarr
