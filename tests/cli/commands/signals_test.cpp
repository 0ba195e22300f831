// Signals to `cudarr record` and `cudarr launches`, and processes that outlive the command, with the mock driver.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <thread>

#include "tests/support/child.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"
#include "tests/support/sql_rows.h"

namespace cudarr::test {
namespace {

class Signals : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(program_)) GTEST_SKIP() << "cudarr record is built only where CUDA's headers are";
  }

  // The mock GPU runs one kernel, which never ends.
  Words build_command(const Words& arguments) const {
    return Words{"env",
                 "--default-signal",
                 "--chdir=" + get_path(""),
                 "LD_LIBRARY_PATH=" + get_build_path("tests/mock").string(),
                 "MOCK_DIRECTORY=" + get_path(""),
                 "MOCK_HANG=1",
                 "XDG_CACHE_HOME=" + get_path("cache"),
                 "MOCK_IMAGE=" + get_source_path("tests/cubin/data/ok_divergent_recursion_rdc.relocated.elf").string(),
                 get_build_path("bin/cudarr")} +
           arguments;
  }

  ChildProcess start_recording(const Words& command) const {
    return {build_command(Words{"record", "-o", "out.cdr"} + command), kTimeout};
  }

  bool wait_for_file(std::string_view name) const {
    const auto deadline = std::chrono::steady_clock::now() + kTimeout;
    while (!std::filesystem::exists(get_path(name)) && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // The mock debugger polls for that file too.
    return std::filesystem::exists(get_path(name));
  }

  std::string get_path(std::string_view name) const { return directory_.path() / name; }
  std::string run_query(std::string_view query) const { return Queries({get_path("out.cdr")}).text(query); }

  static constexpr std::chrono::seconds kTimeout{30};
  const std::string program_ = get_build_path("tests/mock/mock_program");
  TemporaryDirectory directory_ = value_or_throw(TemporaryDirectory::create());
};

class EachSignal : public Signals, public testing::WithParamInterface<std::tuple<int, bool>> {};

TEST_P(EachSignal, RunsTheHandlerOnceAndLeavesACompleteTrace) {
  const auto [number, to_group] = GetParam();
  ChildProcess child = start_recording({program_, "handles_signal"});
  ASSERT_TRUE(wait_for_file("launched"));
  kill(to_group ? -child.pid() : child.pid(), number);
  const ProcessResult outcome = child.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.transcript();
  EXPECT_THAT(outcome.err, testing::StartsWith(format_text("handled {}\ncudarr:", number)));
  EXPECT_EQ(run_query("select kernel from launches"), "score_all");
  EXPECT_EQ(run_query("select count(*) from stats where name = 'cut_short'"), "0");
  EXPECT_EQ(run_query("select distinct kind from faults"), number == SIGINT || number == SIGTERM ? "interrupted" : "");
}

INSTANTIATE_TEST_SUITE_P(ToCudarrOrItsGroup, EachSignal,
                         testing::Combine(testing::Values(SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGTERM), testing::Bool()));

TEST_F(Signals, TheDefaultActionFollowsTheSnapshot) {
  ChildProcess child = start_recording({program_, "debugged"});
  ASSERT_TRUE(wait_for_file("launched"));
  kill(-child.pid(), SIGINT);
  EXPECT_EQ(child.finish().status, 128 + SIGINT);
  EXPECT_EQ(run_query("select distinct kind, ending from faults, runs"), "interrupted|interrupted");
}

TEST_F(Signals, PassAShellThatDiesOfThem) {
  ChildProcess child = start_recording({"sh", "-c", "\"$0\" handles_signal; true", program_});
  ASSERT_TRUE(wait_for_file("launched"));
  kill(child.pid(), SIGTERM);
  const ProcessResult outcome = child.finish();
  EXPECT_EQ(outcome.status, 128 + SIGTERM);
  EXPECT_THAT(outcome.err, testing::HasSubstr(format_text("handled {}\n", SIGTERM)));
}

TEST_F(Signals, ASecondInterruptEndsAProgramWhoseKernelHangs) {
  ChildProcess child = start_recording({program_, "outlasts_signals"});
  ASSERT_TRUE(wait_for_file("launched"));
  kill(-child.pid(), SIGINT);
  ASSERT_TRUE(child.wait_for_error_output("interrupt again"));
  kill(-child.pid(), SIGINT);
  EXPECT_EQ(child.finish().status, 1);
  EXPECT_EQ(run_query("select distinct kind from faults"), "interrupted");
}

TEST_F(Signals, ReachAProgramUnderLaunches) {
  ChildProcess child(
      build_command({"launches", "sh", "-c", "trap 'exit 7' USR1; touch ready; while :; do sleep 0.01; done"}),
      kTimeout);
  ASSERT_TRUE(wait_for_file("ready"));
  kill(child.pid(), SIGUSR1);
  EXPECT_EQ(child.finish().status, 7);
}

TEST_F(Signals, AChildOutlivesACleanRun) {
  const std::string script = "(until [ -e proceed ]; do sleep 0.01; done; touch survived) >/dev/null 2>&1 &";
  for (const char* subcommand : {"record", "launches"}) {
    EXPECT_EQ(ChildProcess(build_command({subcommand, "setsid", "sh", "-c", script}), kTimeout).finish().status, 0);
    value_or_throw(write_file(get_path("proceed"), ""));
    EXPECT_TRUE(wait_for_file("survived")) << subcommand;
    for (const char* name : {"proceed", "survived"}) std::filesystem::remove(get_path(name));
  }
}

TEST_F(Signals, AChildThatUsesCudaIsRecordedToItsEnd) {
  ChildProcess child = start_recording(
      {"sh", "-c", "env --default-signal \"$0\" handles_signal & until [ -e launched ]; do sleep 0.01; done",
       program_});
  ASSERT_TRUE(child.wait_for_error_output("Waiting for process"));
  kill(child.pid(), SIGUSR1);
  const ProcessResult outcome = child.finish();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(run_query("select ending, status from runs"), "exited|0");
}

}  // namespace
}  // namespace cudarr::test
