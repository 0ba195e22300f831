// Decides, for each kernel and launch that the agent asks about, which engine records it.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "recorder/inline/engine.h"
#include "recorder/step/engine.h"

namespace cudarr {

class Dispatcher {
 public:
  struct Dependencies {
    const RecordOptions& options;
    Debugger& debugger;
    KernelTable& kernels;
    Output& output;
    InlineEngine& inline_engine;
    StepEngine& step_engine;
    std::function<bool()> has_sticky_error;  // After a sticky error the agent's calls fail, and the program continues.
  };

  explicit Dispatcher(const Dependencies& dependencies) : dependencies_(dependencies) {}

  // A LaunchHandler. Calls `pin_launch` for each launch whose warps may be written to the trace.
  LaunchReply handle_request(const LaunchRequest& request, AgentControl& agent,
                             const std::function<void(LaunchId)>& pin_launch);
  // Ignores later failures of the agent, because the program is being stopped.
  void stop() { stopping_ = true; }
  std::optional<Error> error();

  // Call after the program has ended.
  void add_losses();

 private:
  enum class EngineChoice : uint8_t { kNone, kInline, kStep };

  Result<> dispatch(const LaunchRequest& request, AgentControl& agent, const std::function<void(LaunchId)>& pin_launch,
                    LaunchReply& reply);
  EngineChoice prepare_kernel(LoadedKernel& kernel, const Launch& first, AgentControl& agent);
  void add_variables(const LoadedKernel& kernel, LaunchReply& reply);

  Dependencies dependencies_;
  std::vector<EngineChoice> engine_choices_;  // For each kernel.
  std::vector<Launch> first_launches_;
  std::set<std::pair<uint64_t, DeviceAddress>> variables_;
  uint64_t unguarded_kernel_count_ = 0;
  std::vector<KernelId> launching_kernels_;  // Those that can launch others from the GPU.
  std::atomic<bool> stopping_ = false;
  std::mutex error_mutex_;
  std::optional<Error> error_;
};

}  // namespace cudarr
