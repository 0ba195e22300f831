#include "tests/launches/injected_program.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "recorder/protocol/channel.h"

namespace cudarr::test {

Result<InjectedProgram> InjectedProgram::start(const std::vector<std::string>& command,
                                               const std::filesystem::path& library) {
  auto [socket, child_socket] = create_socket_pair();
  const Descriptor inherited(dup(child_socket.get()));  // A duplicate has no FD_CLOEXEC.
  setenv(kSocketVariable, std::to_string(inherited.get()).c_str(), 1);
  setenv("CUDA_INJECTION64_PATH", library.c_str(), 1);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());
  pid_t pid = 0;
  if (const int error = posix_spawnp(&pid, command.at(0).c_str(), nullptr, nullptr, arguments.data(), environ))
    return fail("cannot run {}: {}", command[0], describe_errno(error));
  return InjectedProgram(std::move(socket), pid);
}

std::optional<LaunchEvent> InjectedProgram::wait_for_launch() {
  if (std::exchange(is_stopped_, true)) send_message(socket_, InjectionRequest{InjectionRequestType::kResume});
  return receive_message<LaunchEvent>(socket_);
}

int InjectedProgram::wait_for_exit() const {
  int status = 0;
  waitpid(pid_, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

template <class Reply>
std::optional<Reply> InjectedProgram::send_request(const InjectionRequest& request) const {
  return send_message(socket_, request) ? receive_message<Reply>(socket_) : std::nullopt;
}

Bytes InjectedProgram::read_cubin() const {
  return send_request<Bytes>({InjectionRequestType::kReadCubin}).value_or(Bytes());
}

MemoryRange InjectedProgram::find_variable(std::string_view symbol) const {
  return send_request<MemoryRange>({InjectionRequestType::kFindVariable, {}, std::string(symbol)})
      .value_or(MemoryRange());
}

MemoryRange InjectedProgram::find_allocation(uint64_t address) const {
  return send_request<MemoryRange>({InjectionRequestType::kFindAllocation, {address}}).value_or(MemoryRange());
}

Bytes InjectedProgram::read_memory(MemoryRange range) const {
  return send_request<Bytes>({InjectionRequestType::kReadMemory, range}).value_or(Bytes());
}

Result<> InjectedProgram::run_launch() const {
  const auto result = send_request<int>({InjectionRequestType::kRunLaunch});
  if (!result) return fail("the program exited before the launch completed");
  if (*result != 0) return fail("the launch failed with CUDA error {}", *result);
  return {};
}

}  // namespace cudarr::test
