// A program that a test runs as a shell would: in a process group of its own, writing into pipes.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "common/system.h"

namespace cudarr::test {

using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

struct ProcessResult {
  std::string command;
  int status = -1;  // As a shell gives it.
  std::string out, err;
  double seconds = 0;
  bool timed_out = false;  // It, or a process that it left behind, had to be killed.

  std::string transcript() const;
};

class ChildProcess {
 public:
  ChildProcess(const Words& command, std::chrono::seconds timeout, std::string_view input = {});
  ChildProcess(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  const std::string& output() const { return outcome_.out; }  // So far.
  bool wait_for_output(std::string_view text);
  bool wait_for_error_output(std::string_view text);
  // Waits until it has exited and nothing holds its pipes open. On timeout, kills its process group.
  ProcessResult finish();

 private:
  bool read_more();
  bool read_until(const std::string& stream, std::string_view text);
  void kill_and_reap();

  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::chrono::seconds timeout_;
  pid_t pid_ = 0;
  std::array<Descriptor, 2> pipes_;
  ProcessResult outcome_;
};

}  // namespace cudarr::test
