// Runs a program so that none of its processes outlives the recorder, unless it releases them.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/system.h"
#include "schema/host.h"
#include "schema/stop.h"

namespace cudarr {

struct Exit {
  bool signalled = false;
  int status = 0;  // Or the signal.
};

inline TerminationReason to_ending(Exit exit) {
  return exit.signalled ? TerminationReason::kSignalled : TerminationReason::kExited;
}

class ProcessTree {
 public:
  struct Options {
    std::vector<std::string> command;
    std::vector<std::string> environment;  // "NAME=value"
    std::filesystem::path job_directory;   // A directory to remove if the recorder dies.
  };

  static Result<std::unique_ptr<ProcessTree>> start(Options options);
  ~ProcessTree() { end(); }

  uint32_t get_root_process() const { return root_process_; }  // The process that runs the command.
  std::optional<Exit> poll_exit();                             // Of that process.
  int descriptor() const { return socket_.get(); }             // Becomes readable when it has.
  void end();                                                  // Kills every process, and waits for them.
  void release();                                              // Once the first has exited: leaves the others running.
  // Sends the first process a signal that cudarr received, unless it was sent to all of them. Returns whether it did.
  bool forward_signal(int number);

 private:
  ProcessTree(pid_t supervisor, Descriptor socket, Descriptor requests)
      : supervisor_(supervisor), socket_(std::move(socket)), requests_(std::move(requests)) {}

  pid_t supervisor_;
  Descriptor socket_, requests_;
  uint32_t root_process_ = 0;
  std::optional<Exit> exit_;
};

// The memory that a process can use, without the ranges that it has only reserved.
std::vector<HostMapping> read_mappings(uint32_t process);

}  // namespace cudarr
