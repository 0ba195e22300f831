#include "recorder/job/job.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "recorder/protocol/channel.h"

namespace cudarr {
namespace {

// The program may change its directory before it loads the agent or calls the driver.
std::filesystem::path make_absolute(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored);
}

// LD_PRELOAD has no way to quote, so a path with special characters is replaced by that of the open file.
std::string get_preload_path(const std::filesystem::path& path, const Descriptor& file) {
  if (path.native().find_first_of(" :$") == std::string::npos) return path;
  return format_text("/proc/{}/fd/{}", getpid(), file.get());
}

std::string join_with_colon(const char* first, const char* second) {
  return first != nullptr && second != nullptr ? format_text("{}:{}", first, second) : first ? first : second;
}

std::vector<std::string> build_environment(const std::map<std::string, std::string>& overrides) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!overrides.contains(text.substr(0, text.find('=')))) environment.push_back(text);
  }
  for (const auto& [name, value] : overrides) environment.push_back(format_text("{}={}", name, value));
  return environment;
}

bool is_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace

Result<Job> Job::start(Options options) {
  Descriptor agent(open(options.agent.c_str(), O_RDONLY | O_CLOEXEC));
  if (!agent)
    return fail("cannot open the agent {}: {}. Install cudarr again.", options.agent.string(), describe_errno());
  CUDARR_TRY(directory, TemporaryDirectory::create());
  const std::string socket = make_absolute(directory.path()) / protocol::kSocketName;
  Descriptor listener = listen_at(socket);
  if (!listener) return fail("cannot listen at {}: {}. Check TMPDIR.", socket, describe_errno());

  auto& overrides = options.environment;
  overrides[protocol::kDirectoryVariable] = make_absolute(directory.path());
  // After the user's own libraries, the agent sees the calls that they really pass on to the driver.
  overrides["LD_PRELOAD"] =
      join_with_colon(std::getenv("LD_PRELOAD"), get_preload_path(make_absolute(options.agent), agent).c_str());
  // AddressSanitizer otherwise refuses to start behind a preloaded library.
  overrides["ASAN_OPTIONS"] = join_with_colon("verify_asan_link_order=0", std::getenv("ASAN_OPTIONS"));
  CUDARR_TRY(processes, ProcessTree::start({.command = std::move(options.command),
                                            .environment = build_environment(overrides),
                                            .job_directory = directory.path()}));
  return Job(std::move(directory), std::move(agent), std::move(listener), std::move(processes));
}

void Job::forward_signal(int number, std::span<const uint32_t> awaited_processes) {
  const bool had_exited = processes_->poll_exit().has_value();
  last_forwarded_signal_ = processes_->forward_signal(number) ? number : 0;
  if (!had_exited || last_forwarded_signal_ == 0) return;
  for (const uint32_t process : awaited_processes) kill(static_cast<pid_t>(process), number);
  last_forwarded_signal_ = 0;
}

void Job::forward_fatal_signal(std::span<const uint32_t> awaited_processes) {
  const Exit exit = processes_->poll_exit().value_or(Exit());
  if (!exit.signalled || exit.status != last_forwarded_signal_) return;
  for (const uint32_t process : awaited_processes)
    if (process != processes_->get_root_process()) kill(static_cast<pid_t>(process), exit.status);
}

std::optional<PendingClient> Job::accept() {
  Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  const auto connect_request =
      socket && is_own_user(socket) ? receive_message<protocol::ConnectRequest>(socket) : std::nullopt;
  if (!connect_request) return std::nullopt;
  return PendingClient{std::move(socket), *connect_request, make_absolute(directory_.path())};
}

}  // namespace cudarr
