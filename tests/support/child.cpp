#include "tests/support/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/support/must.h"

namespace cudarr::test {
namespace {

using Clock = std::chrono::steady_clock;

std::string truncate_middle(const std::string& text) {
  constexpr size_t kEachEnd = 1200;
  if (text.size() <= 2 * kEachEnd) return text.empty() || text.ends_with('\n') ? text : text + '\n';
  return text.substr(0, kEachEnd) + "\n[...]\n" + truncate_middle(text.substr(text.size() - kEachEnd));
}

bool has_exited(pid_t process) {
  siginfo_t info{};
  return waitid(P_PID, process, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid == process;
}

}  // namespace

std::string ProcessResult::transcript() const {
  return format_text("${}\n{}{}[{}status {} after {:.1f} s]\n", command, truncate_middle(out), truncate_middle(err),
                     timed_out ? "TIMED OUT, " : "", status, seconds);
}

ChildProcess::ChildProcess(const Words& command, std::chrono::seconds timeout, std::string_view input)
    : timeout_(timeout) {
  std::vector<char*> arguments;
  for (const std::string& word : command) {
    arguments.push_back(const_cast<char*>(word.c_str()));
    outcome_.command += " " + word;
  }
  arguments.push_back(nullptr);

  std::array<Descriptor, 3> streams{Descriptor(memfd_create("input", MFD_CLOEXEC))};
  value_or_throw(write_all(streams[0], input, "a program's input"));
  lseek(streams[0].get(), 0, SEEK_SET);
  for (size_t i = 0; i < pipes_.size(); ++i) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe: " + describe_errno());
    pipes_[i] = Descriptor(ends[0]);
    streams[i + 1] = Descriptor(ends[1]);
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd < 3; ++fd) posix_spawn_file_actions_adddup2(&actions, streams[fd].get(), fd);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t interrupt;  // A script's background jobs, such as shards, ignore it.
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  posix_spawnattr_setsigdefault(&attributes, &interrupt);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid_, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error(format_text("cannot run {}: {}", command[0], describe_errno(error)));
}

ChildProcess::~ChildProcess() { kill_and_reap(); }

// Until the leader is reaped, its id cannot come to name another group.
void ChildProcess::kill_and_reap() {
  if (pid_ == 0) return;
  kill(-pid_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  outcome_.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

// Returns false once the process has finished or timed out.
bool ChildProcess::read_more() {
  if (!pipes_[0] && !pipes_[1] && has_exited(pid_)) return false;
  std::array<pollfd, 2> ready{{{pipes_[0].get(), POLLIN, 0}, {pipes_[1].get(), POLLIN, 0}}};
  poll(ready.data(), ready.size(), 2);
  for (size_t i = 0; i < ready.size(); ++i) {
    if (ready[i].revents == 0) continue;
    std::array<char, 1 << 16> buffer;
    if (const ssize_t count = read(ready[i].fd, buffer.data(), buffer.size()); count > 0)
      (i == 0 ? outcome_.out : outcome_.err).append(buffer.data(), count);
    else
      pipes_[i] = Descriptor();
  }
  outcome_.timed_out = Clock::now() - started_ > timeout_;
  return !outcome_.timed_out;
}

bool ChildProcess::read_until(const std::string& stream, std::string_view text) {
  while (!stream.contains(text) && read_more()) continue;
  return stream.contains(text);
}

bool ChildProcess::wait_for_output(std::string_view text) { return read_until(outcome_.out, text); }

bool ChildProcess::wait_for_error_output(std::string_view text) { return read_until(outcome_.err, text); }

ProcessResult ChildProcess::finish() {
  while (read_more()) continue;
  outcome_.seconds = std::chrono::duration<double>(Clock::now() - started_).count();
  kill_and_reap();
  return outcome_;
}

}  // namespace cudarr::test
