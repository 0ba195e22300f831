// A command under the agent: all its processes, and the connections of those that start CUDA.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "recorder/job/process.h"
#include "recorder/protocol/protocol.h"

namespace cudarr {

// A process that waits in cuInit. If the socket is closed, it continues unrecorded.
struct PendingClient {
  Descriptor socket;
  protocol::ConnectRequest connect_request;
  std::string job_directory;  // The job's directory.
};

class Job {
 public:
  struct Options {
    std::vector<std::string> command;
    std::filesystem::path agent;
    std::map<std::string, std::string> environment;  // Instead of the recorder's own values.
  };

  static Result<Job> start(Options options);

  const Descriptor& get_listener() const { return listener_; }  // Readable when there is one to accept.
  std::optional<PendingClient> accept();
  void close_listener() { listener_ = Descriptor(); }

  // Passes on a signal that cudarr received, unless the job received it too. It goes to the command's own process and,
  // once that has ended, to the processes that cudarr still waits for.
  void forward_signal(int number, std::span<const uint32_t> awaited_processes);
  // Call it once the command's own process has ended. A shell that a forwarded signal killed does not pass it on.
  void forward_fatal_signal(std::span<const uint32_t> awaited_processes);

  ProcessTree& processes() { return *processes_; }

 private:
  Job(TemporaryDirectory directory, Descriptor agent, Descriptor listener, std::unique_ptr<ProcessTree> processes)
      : directory_(std::move(directory)),
        agent_(std::move(agent)),
        listener_(std::move(listener)),
        processes_(std::move(processes)) {}

  TemporaryDirectory directory_;
  Descriptor agent_, listener_;
  std::unique_ptr<ProcessTree> processes_;
  int last_forwarded_signal_ = 0;
};

}  // namespace cudarr
