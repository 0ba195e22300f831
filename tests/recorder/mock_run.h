// Runs programs under the agent, with the mock driver of mock/.
#pragma once

#include <gtest/gtest.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <semaphore>

#include "common/system.h"
#include "recorder/host_log/application.h"
#include "recorder/protocol/channel.h"
#include "tests/support/paths.h"

namespace cudarr::test {

inline std::string get_mock_path(const std::string& name) { return get_build_path("tests/mock/" + name); }
inline std::filesystem::path get_agent_path() { return get_build_path("lib/cudarr/libcudarr_agent.so"); }

inline bool wait_until(const std::function<bool()>& condition) {
  for (int i = 0; i < 6000 && !condition(); ++i) usleep(5000);
  return condition();
}

// Sets an environment variable for its scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

inline LaunchReply finalize_kernels(const LaunchRequest& request, AgentControl& /*control*/) {
  LaunchReply reply;
  for (const Launch& launch : request.launches) reply.finalized_kernels.push_back(launch.kernel);
  return reply;
}

// In the script, $program is mock/program.cpp.
inline std::vector<std::string> make_shell_command(const std::string& script, const std::filesystem::path& output) {
  return {"sh", "-c", "program=$1; exec >\"$2\"; " + script, "sh", get_mock_path("mock_program"), output};
}

// A shell script with its output in a file, of which the first process that starts CUDA is recorded.
class MockRun {
 public:
  explicit MockRun(const std::string& script, const LaunchHandler& handler = finalize_kernels,
                   const std::filesystem::path& agent = get_agent_path(), bool forward_events = false) {
    const auto on_launch = [this, handler](const LaunchRequest& request, AgentControl& control) {
      started_.acquire();
      started_.release();
      requests.push_back(request);
      return handler(request, control);
    };
    job.emplace(Job::start({.command = make_shell_command(script, directory.path() / "out"), .agent = agent}).value());
    std::array<pollfd, 2> descriptors{
        {{job->get_listener().get(), POLLIN, 0}, {job->processes().descriptor(), POLLIN, 0}}};
    poll(descriptors.data(), descriptors.size(), -1);
    if (auto client = descriptors[0].revents != 0 ? job->accept() : std::nullopt)
      application.emplace(
          Application::attach(std::move(*client),
                              {.handshake = {156, 14}, .on_launch = on_launch, .forward_events = forward_events})
              .value());
    job->close_listener();
    started_.release();
  }
  ~MockRun() {
    job.reset();
    application.reset();
  }

  Exit wait_for_exit() {
    EXPECT_TRUE(wait_until([this] { return job->processes().poll_exit().has_value(); }));
    return job->processes().poll_exit().value_or(Exit{});
  }

  void end() {
    job->processes().end();
    ASSERT_TRUE(application) << "it never started CUDA";
    application->end();
    log = application->finish_log(RunId(0));
  }

  void finish() {
    const Exit exit = wait_for_exit();
    EXPECT_FALSE(exit.signalled);
    EXPECT_EQ(exit.status, 0);
    end();
  }

  std::string read_output() const { return read_file(directory.path() / "out").value_or(""); }

  template <class Kind>
  std::vector<Kind> get_events() const {
    std::vector<Kind> found;
    for (const HostEvent& event : log.events)
      if (const auto* what = std::get_if<Kind>(&event.payload)) found.push_back(*what);
    return found;
  }

  uint64_t get_loss_count(std::string_view name) const {
    const auto loss = std::ranges::find(log.losses, name, &Loss::name);
    return loss != log.losses.end() ? loss->count : 0;
  }

  TemporaryDirectory directory = TemporaryDirectory::create().value();
  std::optional<Job> job;
  std::optional<Application> application;
  std::vector<LaunchRequest> requests;  // Read these after end().
  FinishedLog log;

 private:
  std::binary_semaphore started_{0};
};

// The second parameter of a mock kernel.
inline int get_number_argument(const Launch& launch) {
  int number = -1;
  if (launch.arguments.size() == 12) std::memcpy(&number, &launch.arguments[8], sizeof number);
  return number;
}

}  // namespace cudarr::test
