// A job of several processes. Instead of the debugger, each recorder here treats a second launch as a fault.
#include "recorder/job/coordinator.h"

#include "recorder/job/trace_names.h"
#include "schema/io/writer.h"
#include "tests/recorder/mock_run.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

class Coordinator : public testing::Test {
 protected:
  // Each "trace" holds its process's exit status, or -1.
  Result<RecordedProcess> record_process(CoordinatorChannel& channel) const {
    auto client = channel.await_process();
    if (!client) return {};
    const TraceName name{directory_.path() / "job.cdr", replace_, client->connect_request.rank, client->job_directory};
    std::atomic<bool> faulted = false;
    // As Output does, at the first launch. The process then waits, so names go in the order of the processes.
    std::optional<Result<fs::path>> claimed;
    const auto on_launch = [&](const LaunchRequest& request, AgentControl&) {
      if (!claimed) claimed = claim_trace_path(name);
      faulted = faulted || request.launches[0].id.value == 2;
      return LaunchReply{};
    };
    CUDARR_TRY(app, Application::attach(std::move(*client), {.on_launch = on_launch}));
    wait_until([&] { return app.has_ended() || faulted || channel.is_stop_requested(); });
    TerminationReason ending = app.has_ended() ? TerminationReason::kEnded : TerminationReason::kInterrupted;
    if (faulted) ending = TerminationReason::kFault;
    const auto exit = channel.await_end(ending).or_else([&] { return app.get_exit(); });
    if (!app.has_ended()) return fail("the process is still there");
    if (!app.has_events()) return {};
    CUDARR_TRY(path, claimed ? *claimed : claim_trace_path(name));
    CUDARR_CHECK(write_file(path, std::to_string(exit ? exit->status : -1)));
    return RecordedProcess{.trace = path.filename(), .ending = ending};
  }

  Result<Recording> record(const std::string& script, const ProcessRecorder& recorder) const {
    return record_job({.command = make_shell_command(script, directory_.path() / "out"), .agent = get_agent_path()},
                      recorder);
  }

  Recording record(const std::string& script) const {
    return record(script, [this](CoordinatorChannel& channel) { return record_process(channel); }).value();
  }

  // "NAME=CONTENTS" for each trace.
  std::string format_traces(const Recording& recording) const {
    std::string text;
    for (const RecordedProcess& process : recording.processes)
      text += format_text("{}={}{} ", process.trace, read_file(directory_.path() / process.trace).value_or(""),
                          process.error);
    return text;
  }

  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
  bool replace_ = false;
};

TEST_F(Coordinator, GivesATraceToEachProcessThatUsesTheGpu) {
  const Recording recording = record(
      "$program handshake; $program one_launch; $program leaves; $program dies; RANK=0 WORLD_SIZE=1 $program "
      "one_launch; exit 5");
  EXPECT_EQ(format_traces(recording), "job.cdr=0 job-2.cdr=9 job-3.cdr=-1 job-4.cdr=0 ");
  EXPECT_EQ(std::pair(recording.ending, recording.exit->status), std::pair(TerminationReason::kExited, 5));
}

TEST_F(Coordinator, KnowsTheSignalThatEndedTheFirstProcess) {
  const Recording recording = record("exec $program dies");
  EXPECT_EQ(format_traces(recording), format_text("job.cdr={} ", SIGKILL));
  EXPECT_EQ(recording.ending, TerminationReason::kSignalled);
}

TEST_F(Coordinator, NamesTracesByRank) {
  const std::string script =
      "export SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4; $program one_launch & RANK=0 WORLD_SIZE=4 $program one_launch & "
      "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 $program one_launch & PMI_RANK=2 PMI_SIZE=4 $program one_launch & "
      "wait";
  EXPECT_EQ(format_traces(record(script)), "job.rank0.cdr=0 job.rank1.cdr=0 job.rank2.cdr=0 job.rank3.cdr=0 ");
  EXPECT_EQ(format_traces(record(script)), "job-2.rank0.cdr=0 job-2.rank1.cdr=0 job-2.rank2.cdr=0 job-2.rank3.cdr=0 ");
}

TEST_F(Coordinator, ReplacesOnlyTheFileThatWasNamed) {
  replace_ = true;
  ASSERT_TRUE(TraceWriter::create(directory_.path() / "job.cdr"));
  ASSERT_TRUE(write_file(directory_.path() / "job-2.cdr", "old"));
  const Recording recording = record("$program leaves; $program leaves");
  EXPECT_EQ(format_traces(recording), "job.cdr=9 job-3.cdr=9 ");
  EXPECT_EQ(read_file(directory_.path() / "job-2.cdr"), "old");
}

TEST_F(Coordinator, StopsEveryRankWhenOneFaults) {
  const Recording recording = record(
      "export WORLD_SIZE=2; RANK=0 $program idles & until [ -s \"$2\" ]; do sleep 0.01; done; RANK=1 $program stall");
  EXPECT_EQ(format_traces(recording), "job.rank0.cdr=-1 job.rank1.cdr=-1 ");
  EXPECT_EQ(recording.ending, TerminationReason::kFault);
  EXPECT_EQ(recording.processes.at(0).ending, TerminationReason::kInterrupted);
  EXPECT_EQ(recording.processes.at(1).ending, TerminationReason::kFault);
}

TEST_F(Coordinator, DoesNotStartTheJobIfNoRecorderIsReady) {
  EXPECT_EQ(record("true", [](CoordinatorChannel&) { return fail("no driver"); }).error().message, "no driver");
  EXPECT_FALSE(fs::exists(directory_.path() / "out"));
}

TEST_F(Coordinator, EndsTheJobWhenARecorderDies) {
  const auto recording =
      record("$program one_launch; sleep 600", [](CoordinatorChannel& channel) -> Result<RecordedProcess> {
        channel.await_process();
        raise(SIGKILL);
        return {};
      });
  EXPECT_TRUE(recording->processes.at(0).error.ends_with("died: Killed"));
}

TEST_F(Coordinator, KillsAStuckRecorderOnlyAtALaterInterrupt) {
  const auto recording =
      record("trap : INT; $program one_launch", [this](CoordinatorChannel& channel) -> Result<RecordedProcess> {
        channel.await_process();
        for (int second = 0;; ++second) {
          CUDARR_CHECK(write_file(directory_.path() / "seconds", std::to_string(second)));
          kill(getppid(), SIGINT);
          sleep(1);
        }
      });
  EXPECT_TRUE(recording->processes.at(0).error.ends_with("died: Killed"));
  EXPECT_GE(std::stoi(read_file(directory_.path() / "seconds").value()), 2);
}

TEST(TraceNames, AreCheckedWithoutLeavingAFile) {
  const auto directory = TemporaryDirectory::create().value();
  EXPECT_TRUE(check_writable({directory.path() / "a é.cdr", true}));
  EXPECT_TRUE(fs::is_empty(directory.path()));
  EXPECT_TRUE(check_writable({directory.path() / "missing/a.cdr"}).error().message.contains("No such file"));
  EXPECT_TRUE(check_writable({directory.path(), true}).error().message.contains("Is a directory"));
  EXPECT_TRUE(check_writable({"/dev/null", true}).error().message.contains("not a regular file"));
}

}  // namespace
}  // namespace cudarr::test
