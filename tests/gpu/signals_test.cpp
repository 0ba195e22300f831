// A signal reaches the program's handler, and the GPU runs on after cudarr's snapshot.
#include <csignal>
#include <thread>

#include "tests/gpu/harness.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

const Program kSignalHandlers = Program::from_file("programs/signal_handlers");

class SignalHandlers : public OnGpu {
 protected:
  Recorded record_with_signal(const Words& options, const Words& command, int number, bool to_group = false) {
    std::string trace;
    ChildProcess child(make_record_command(options, command, trace), get_timeout());
    EXPECT_TRUE(child.wait_for_output("launched\n"));
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    kill(to_group ? -child.pid() : child.pid(), number);
    return {finish(child), trace};
  }

  void expect_handled(const Words& options, int number, bool to_group = false) {
    const Recorded recorded = record_with_signal(options, {kSignalHandlers.binary()}, number, to_group);
    EXPECT_EQ(recorded.status, 0);
    EXPECT_EQ(recorded.out, format_text("launched\nsignal {}, total {}\n", number, (8 * 63 * 32) + 64));
    EXPECT_EQ(recorded.sql("select count(*) from launches"), "2");
    EXPECT_FALSE(recorded.has_loss("cut_short"));
    if (number != SIGINT && number != SIGTERM) return;
    EXPECT_EQ(recorded.sql("select distinct kind, kernel from faults"), "interrupted|wait_then_count");
    EXPECT_FALSE(recorded.has_loss("registers_mismatched"));
  }
};

TEST_F(SignalHandlers, RunAfterCtrlC) { expect_handled({}, SIGINT, true); }
TEST_F(SignalHandlers, RunAfterSigterm) { expect_handled({}, SIGTERM); }
TEST_F(SignalHandlers, RunWithASelection) { expect_handled({"--block", "0-7"}, SIGTERM); }
TEST_F(SignalHandlers, RunDuringStepping) { expect_handled({"--engine", "step", "--block", "0"}, SIGINT); }

TEST_F(SignalHandlers, RunForOtherSignals) {
  for (const int number : {SIGHUP, SIGUSR1, SIGUSR2}) expect_handled({}, number);
}

TEST_F(SignalHandlers, ALaterFaultReplacesTheSnapshot) {
  const Recorded recorded = record_with_signal({}, {kSignalHandlers.binary(), "fault"}, SIGTERM);
  EXPECT_EQ(recorded.status, 1);
  EXPECT_EQ(recorded.sql("select distinct kind, kernel, launch from faults"), "illegal address|add_one|2");
  expect_trusted_history(recorded);
}

TEST_F(SignalHandlers, PyTorchSavesACheckpoint) {
  timeout_ = std::chrono::seconds(90);
  if (run({"python3", "-c", "import torch"}).status != 0) GTEST_SKIP() << "PyTorch is not installed";
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const Recorded recorded = record_with_signal(
      {}, {"python3", get_repository_path("tests/programs/framework_signals.py"), directory.path() / "checkpoint.pt"},
      SIGTERM);
  EXPECT_EQ(recorded.status, 0);
  EXPECT_EQ(recorded.out, "launched\nsaved True\n");
  EXPECT_FALSE(recorded.has_loss("cut_short"));
}

}  // namespace
}  // namespace cudarr::test
