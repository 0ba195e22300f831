// A small supervisor process runs between the recorder and the program. As a subreaper it inherits every orphan of the
// program and has no other children, so it can end them all without affecting the recorder's own helpers, and it is
// still there to do so if the recorder is killed. It is in the program's process group, so it also shows whether a
// signal went to that whole group, as Ctrl-C does, or to cudarr alone.
#include "recorder/job/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <set>
#include <sstream>
#include <thread>

#include "common/strings.h"
#include "recorder/protocol/channel.h"

namespace cudarr {
namespace {

// A killed process can linger in the GPU's kernel driver. The supervisor keeps waiting; the recorder does not.
constexpr std::chrono::seconds kKillTimeout{10};

// `timeout` and job schedulers signal one process after another. Within this interval, that counts as one signal.
constexpr std::chrono::milliseconds kSignalWaitTimeout(50), kSameSignalInterval(1000);

constexpr int kReleaseRequest = 0;  // Any other request to the supervisor is the number of a signal.

std::vector<char*> to_c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

struct SpawnResult {
  pid_t process = -1;
  int error = 0;
};

SpawnResult spawn(ProcessTree::Options& options) {
  const auto arguments = to_c_strings(options.command);
  const auto environment = to_c_strings(options.environment);
  auto [errors, error_sink] = create_socket_pair();
  const pid_t supervisor = getpid();
  const pid_t child = errors ? fork() : -1;
  if (child < 0) return {.error = errno};
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor) _exit(EXIT_FAILURE);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    execvpe(arguments[0], arguments.data(), environment.data());
    send_message(error_sink, int{errno});
    _exit(EXIT_FAILURE);
  }
  error_sink = Descriptor();
  return {child, receive_message<int>(errors).value_or(0)};
}

void kill_children() {
  const std::string parent_line = format_text("\nPPid:\t{}\n", getpid());
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    const pid_t process = parse_integer<pid_t>(entry->path().filename().native()).value_or(0);
    if (process > 0 && read_file(entry->path() / "status").value_or("").contains(parent_line)) kill(process, SIGKILL);
  }
}

class Supervisor {
 public:
  Supervisor(pid_t recorder, Descriptor socket, Descriptor requests)
      : recorder_(recorder), socket_(std::move(socket)), requests_(std::move(requests)) {}

  [[noreturn]] void run(ProcessTree::Options& options) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGCHLD);
    // If `pkill cudarr` matched this process too, its signal would be taken for one that the program has received.
    prctl(PR_SET_NAME, "record-guard");
    std::memset(program_invocation_name, ' ', std::strlen(program_invocation_name));

    const SpawnResult spawned = spawn(options);
    program_ = spawned.process;
    unsigned first_unused = 0;
    for (const unsigned used : std::set{socket_.get(), requests_.get()}) {
      if (used > first_unused) close_range(first_unused, used - 1, 0);
      first_unused = used + 1;
    }
    close_range(first_unused, ~0U, 0);
    signals_ = Descriptor(signalfd(-1, &all, SFD_NONBLOCK));
    send_message(socket_, spawned);

    supervise();
    // A process becomes a child here only when its parent has died, so this takes a round for each generation.
    while (!released_ && reap(WNOHANG)) {
      kill_children();
      reap(0);
    }
    // A recorder that is alive still needs the directory to write its traces.
    pollfd hung_up{.fd = socket_.get()};
    std::error_code ignored;
    if (getppid() != recorder_ || poll(&hung_up, 1, 0) > 0) std::filesystem::remove_all(options.job_directory, ignored);
    _exit(EXIT_SUCCESS);
  }

 private:
  // Returns when the recorder has died or asks for the end.
  void supervise() {
    std::array<pollfd, 3> polled{
        {{socket_.get(), POLLIN, 0}, {requests_.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}}};
    while (getppid() == recorder_ && polled[0].revents == 0) {
      reap(WNOHANG);
      poll(polled.data(), polled.size(), -1);
      record_signal_times();
      if (polled[1].revents == 0) continue;
      const std::optional<int> request = receive_message<int>(requests_);
      if (!request) return;
      released_ |= *request == kReleaseRequest;
      send_message(requests_, !released_ && forward_signal(*request));
    }
  }

  void record_signal_times() {
    for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) > 0;)
      received_at_.at(info.ssi_signo) = std::chrono::steady_clock::now();
  }

  bool forward_signal(int number) {
    const auto was_received = [&] {
      return std::chrono::steady_clock::now() - received_at_.at(number) < kSameSignalInterval;
    };
    if (!was_received()) std::this_thread::sleep_for(kSignalWaitTimeout);
    record_signal_times();
    const bool has_left_group = program_ > 0 && getpgid(program_) != getpgrp();
    if (was_received() && !has_left_group) return false;
    if (program_ > 0) kill(program_, number);
    return true;
  }

  // Collects the children that have ended, and returns whether any are left.
  bool reap(int first_flags) {
    for (int flags = first_flags;; flags = WNOHANG) {
      int status = 0;
      const pid_t child = waitpid(-1, &status, flags | __WALL);
      if (child <= 0) return child == 0;
      if (child != program_) continue;
      program_ = -1;
      send_message(socket_, WIFSIGNALED(status) ? Exit{true, WTERMSIG(status)} : Exit{false, WEXITSTATUS(status)});
    }
  }

  pid_t recorder_;
  Descriptor socket_, requests_, signals_;
  pid_t program_ = -1;
  bool released_ = false;
  std::array<std::chrono::steady_clock::time_point, NSIG> received_at_{};
};

std::string get_spawn_error_hint(const std::string& program, int error) {
  if (error == EACCES) return " Check that it is a file with permission to execute.";
  if (error != ENOENT) return "";
  if (access(program.c_str(), F_OK) != 0) return " Check its name, or give its path.";
  if (!program.contains('/')) return format_text(" To run the one in this directory, write ./{}", program);
  return " The file is there, so its interpreter is missing: check its first line.";
}

std::string get_mapping_name(const std::string& path) {
  if (path == "[heap]") return "heap";
  if (path.starts_with("[stack")) return "stack";
  if (!path.starts_with('/')) return "anonymous";
  return std::filesystem::path(path).filename();
}

}  // namespace

Result<std::unique_ptr<ProcessTree>> ProcessTree::start(Options options) {
  if (options.command.empty()) return fail("no program to run");
  const std::string& program = options.command[0];
  auto [parent_socket, child_socket] = create_socket_pair();
  auto [parent_requests, child_requests] = create_socket_pair();
  const pid_t recorder = getpid();
  const pid_t supervisor = parent_socket && parent_requests ? fork() : -1;
  if (supervisor < 0) return fail("cannot run {}: {}", program, describe_errno());
  if (supervisor == 0) Supervisor(recorder, std::move(child_socket), std::move(child_requests)).run(options);
  child_socket = Descriptor();
  child_requests = Descriptor();

  std::unique_ptr<ProcessTree> tree(new ProcessTree(supervisor, std::move(parent_socket), std::move(parent_requests)));
  const auto [root_process, error] = receive_message<SpawnResult>(tree->socket_).value_or(SpawnResult{.error = ECHILD});
  if (error != 0)
    return fail("cannot run {}: {}.{}", program, describe_errno(error), get_spawn_error_hint(program, error));
  tree->root_process_ = root_process;
  return tree;
}

std::optional<Exit> ProcessTree::poll_exit() {
  // The program dies with the supervisor, so a closed socket also means that it was killed.
  if (!exit_ && wait_until_readable(socket_, {})) exit_ = receive_message<Exit>(socket_).value_or(Exit{true, SIGKILL});
  return exit_;
}

bool ProcessTree::forward_signal(int number) {
  return send_message(requests_, number) && receive_message<bool>(requests_).value_or(false);
}

void ProcessTree::release() {
  if (send_message(requests_, kReleaseRequest)) receive_message<bool>(requests_);
  end();
}

void ProcessTree::end() {
  if (!socket_) return;
  shutdown(socket_.get(), SHUT_WR);
  pollfd closed{.fd = socket_.get(), .events = POLLRDHUP};
  const bool has_exited = TEMP_FAILURE_RETRY(poll(&closed, 1, std::chrono::milliseconds(kKillTimeout).count())) > 0;
  if (has_exited) TEMP_FAILURE_RETRY(waitpid(supervisor_, nullptr, 0));
  shutdown(socket_.get(), SHUT_RD);
  poll_exit();
  socket_ = Descriptor();
}

std::vector<HostMapping> read_mappings(uint32_t process) {
  std::vector<HostMapping> mappings;
  std::istringstream lines(read_file(format_text("/proc/{}/maps", process)).value_or(""));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    uint64_t start = 0, end = 0;
    char dash = 0;
    std::string permissions, offset, device, inode, path;
    fields >> std::hex >> start >> dash >> end >> permissions >> offset >> device >> inode >> std::ws;
    std::getline(fields, path);
    // The driver reserves the GPU's addresses in the host's space too, with no access.
    if (!permissions.starts_with("---"))
      mappings.push_back({{DeviceAddress(start), end - start}, get_mapping_name(path)});
  }
  return mappings;
}

}  // namespace cudarr
