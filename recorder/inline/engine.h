// The inline engine: installs traced copies of kernels, and collects what their warps log.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "recorder/host_log/application.h"
#include "recorder/inline/checks/probe_driver.h"
#include "recorder/inline/log/streamed_warps.h"
#include "recorder/inline/log/watched_warps.h"
#include "recorder/inline/rewrite/exit_guards.h"
#include "recorder/stop/stopped_block.h"

namespace cudarr {

class InlineEngine {
 public:
  InlineEngine(const RecordOptions& options, const DebuggerApi& api, KernelTable& kernels, Output& output)
      : options_(options),
        api_(api),
        kernels_(kernels),
        output_(output),
        probes_(options),
        streamed_(options, output) {}

  // These are for the thread that handles the agent's requests, before a kernel's first launch. They fail with the
  // reason why the kernel stays as it is.
  Result<> instrument_kernel(LoadedKernel& kernel, AgentControl& agent);
  Result<> install_exit_guards(const LoadedKernel& kernel, AgentControl& agent);
  // Enables streaming of complete histories for `launches`. Returns false if none of them is selected.
  bool enable_streaming(const LoadedKernel& kernel, const std::vector<Launch>& launches, LaunchReply& reply);
  ProbeDriver& probes() { return probes_; }
  void remove_context(uint64_t context);

  // The rest are for the main thread. Returns whether there was anything to read.
  Result<bool> drain(bool stopped);
  Result<> recover(StoppedBlock& block);
  // The program's instruction at `pc`, which may lie in a copy.
  std::optional<std::pair<LoadedKernel*, InstructionIndex>> find_instruction(DeviceAddress pc);
  Result<> finish(bool clean);
  uint64_t get_recorded_warp_count() const { return streamed_.get_written_warp_count(); }

 private:
  struct Context {
    LogMemory memory;
    uint32_t rings = 0;
    std::optional<Pool> pool;
    DeviceAddress code_next, code_end;  // The unused part of the current code block.
  };
  struct InstalledKernel {
    LoadedKernel* kernel = nullptr;
    Context* context = nullptr;
    TracedCopy copy;
  };

  Context& get_context(const LoadedKernel& kernel);
  Result<> allocate_logs(Context& context, uint32_t device, AgentControl& agent);
  void add_suppressed_nan_loss();
  static CodeAllocator make_code_allocator(Context& context, AgentControl& agent);

  const RecordOptions& options_;
  const DebuggerApi& api_;
  KernelTable& kernels_;
  Output& output_;
  ProbeDriver probes_;

  // Never held during a call of the agent, which may be waiting for the main thread.
  std::mutex mutex_;
  StreamedWarps streamed_;
  WatchedWarps watched_;
  std::deque<Context> contexts_;
  std::map<uint64_t, Context*> by_handle_;
  std::map<const LoadedKernel*, InstalledKernel> installed_;
  std::map<const LoadedKernel*, ExitGuards> guards_;
  uint32_t copy_count_ = 0, next_id_ = 1;
};

}  // namespace cudarr
