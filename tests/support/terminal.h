// A prompt of cudarr's on a fixture, through a real pseudo-terminal.
#pragma once

#include <gtest/gtest.h>
#include <poll.h>
#include <pty.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <array>

#include "common/system.h"
#include "tests/support/paths.h"

namespace cudarr::test {

class Terminal {
 public:
  Terminal(const char* subcommand, std::string_view trace, std::string_view prompt, const char* no_colour = "1")
      : prompt_(prompt) {
    const std::string program = get_build_path("bin/cudarr"), path = get_fixture_path(trace);
    const winsize size{.ws_row = 50, .ws_col = 200};
    int fd = -1;
    child_ = forkpty(&fd, nullptr, nullptr, &size);
    if (child_ == 0) {
      setenv("TERM", "xterm", 1);
      setenv("NO_COLOR", no_colour, 1);
      execl(program.c_str(), "cudarr", subcommand, path.c_str(), nullptr);
      _exit(127);
    }
    master_ = Descriptor(fd);
    opening = read_prompt();
  }

  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  ~Terminal() {
    if (child_ <= 0) return;
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  void press(std::string_view keys) { EXPECT_EQ(write(master_.get(), keys.data(), keys.size()), std::ssize(keys)); }

  // What appears up to and with `text`.
  std::string read_until(std::string_view text) {
    while (!pending_output_.contains(text)) {
      pollfd waiting{master_.get(), POLLIN, 0};
      std::array<char, 4096> buffer{};
      const ssize_t count = poll(&waiting, 1, kTimeoutMs) == 1 ? read(master_.get(), buffer.data(), buffer.size()) : 0;
      if (count <= 0) {
        ADD_FAILURE() << "Timed out waiting for \"" << text << "\" after:\n" << pending_output_;
        return std::exchange(pending_output_, "");
      }
      pending_output_.append(buffer.data(), count);
    }
    std::string taken = pending_output_.substr(0, pending_output_.find(text) + text.size());
    pending_output_.erase(0, taken.size());
    return taken;
  }

  // The prompt appears shortly before the editor takes the terminal over, and keys mean something else until then.
  std::string read_prompt() {
    const std::string text = read_until(prompt_);
    termios mode{};
    for (int waited = 0; waited < kTimeoutMs && tcgetattr(master_.get(), &mode) == 0 && (mode.c_lflag & ICANON) != 0;
         ++waited)
      usleep(1000);
    return text;
  }

  std::string enter(std::string_view keys) {
    press(std::string(keys) + '\r');
    return read_prompt();
  }

  int exit_status() {
    int status = 0;
    waitpid(std::exchange(child_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::string opening;

 private:
  static constexpr int kTimeoutMs = 60'000;

  std::string prompt_;
  pid_t child_ = 0;
  Descriptor master_;
  std::string pending_output_;
};

}  // namespace cudarr::test
