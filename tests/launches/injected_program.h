// A CUDA program that runs with the injection library, and stops before each launch.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/system.h"
#include "tests/launches/injection_protocol.h"

namespace cudarr::test {

class InjectedProgram {
 public:
  static Result<InjectedProgram> start(const std::vector<std::string>& command, const std::filesystem::path& library);

  // Resumes the program, and returns its next launch; nullopt when it has exited.
  std::optional<LaunchEvent> wait_for_launch();
  int wait_for_exit() const;  // Returns the status as a shell gives it.

  // These are for the launch at which the program is stopped. Their results are empty on an error.
  Bytes read_cubin() const;
  MemoryRange find_variable(std::string_view symbol) const;
  MemoryRange find_allocation(uint64_t address) const;
  Bytes read_memory(MemoryRange range) const;
  Result<> run_launch() const;  // The program stays stopped after the launch.

 private:
  InjectedProgram(Descriptor socket, pid_t pid) : socket_(std::move(socket)), pid_(pid) {}

  template <class Reply>
  std::optional<Reply> send_request(const InjectionRequest& request) const;

  Descriptor socket_;
  pid_t pid_;
  bool is_stopped_ = false;
};

}  // namespace cudarr::test
