// Each way in which a run can end, and what the user's terminal gets.
#include <csignal>
#include <thread>

#include "tests/gpu/harness.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

const Program kFaulty = Program::from_file("programs/fault_kinds");
const Program kCorrect = Program::from_file("programs/feature_selection");

std::string get_fault_line(std::string_view name) { return std::to_string(kFaulty.find_marked_line("FAULT", name)); }

struct FaultCase : Named {
  std::string expected_row;  // Kind, kernel, launch, block, and the lowest and highest thread.
};

const std::vector<FaultCase> kFaultCases = {
    {{"trap"}, "trap|give_up|1|2|37|37"},
    {{"illegal_instruction"}, "illegal instruction|wait_for_others|1|0|0|31"},
    {{"local_out_of_range"}, "out of range|index_local|1|0|31|31"},
    {{"store_before_exit"}, "illegal address|store_and_exit|1|0|0|31"},
    {{"long_loop"}, "illegal address|count_then_read|2|0|0|31"},
    {{"divergent"}, "illegal address|read_in_branch|1|0|5|29"},
    {{"later_launch"}, "illegal address|read_in_one_block|3|555|70|70"},
    {{"wild"}, "illegal address|read_stale|1|0|0|31"},
};

constexpr std::string_view kFaultQuery =
    "select kind, kernel, launch, block_x, min(thread_x), max(thread_x) from faults group by 1, 2, 3, 4";

using FaultKinds = EachOnGpu<FaultCase>;

TEST_P(FaultKinds, AreCaughtInTheirThreads) {
  const Recorded recorded = record({}, {kFaulty.binary(), GetParam().name});
  ASSERT_EQ(recorded.status, 1);
  EXPECT_EQ(recorded.sql(kFaultQuery), GetParam().expected_row);
  EXPECT_EQ(recorded.sql("select distinct line from faults"), get_fault_line(GetParam().name));
  expect_trusted_history(recorded);
}

INSTANTIATE_TEST_SUITE_P(, FaultKinds, testing::ValuesIn(kFaultCases), testing::PrintToStringParamName());

struct RegisterPressureCase : Named {
  std::string program_case;
  Words options;
};

const std::vector<RegisterPressureCase> kRegisterPressureCases = {
    {{"general_in_ring"}, "crowded_general", {}},
    {{"general_in_pool"}, "crowded_general", {"--launch", "2"}},
    {{"general_watched"}, "crowded_general", {"--watch", "1+0:4"}},
    {{"uniform_in_ring"}, "crowded_uniform", {}},
    {{"uniform_in_pool"}, "crowded_uniform", {"--launch", "2"}},
    {{"uniform_watched"}, "crowded_uniform", {"--watch", "1+0:4"}},
};

using HighRegisterPressure = EachOnGpu<RegisterPressureCase>;

// Some of the 32 stop where a value of the program's, or the log's cursor, is out of its register.
TEST_P(HighRegisterPressure, HaveTheirHistoryAndNoWrongRegister) {
  const Recorded recorded = record(GetParam().options, {kFaulty.binary(), GetParam().program_case});
  EXPECT_EQ(recorded.sql("select kind, launch, thread_x, line from faults"),
            "illegal address|2|0|" + get_fault_line("crowded"));
  EXPECT_EQ(recorded.sql("select count(*) from warps where stopped and steps > 0"), "32");
  expect_trusted_history(recorded);
}

INSTANTIATE_TEST_SUITE_P(, HighRegisterPressure, testing::ValuesIn(kRegisterPressureCases),
                         testing::PrintToStringParamName());

class Faults : public OnGpu {
 protected:
  void expect_late_store_caught(const Words& options) {
    const Recorded recorded = record(options, {kFaulty.binary(), "store_before_exit"});
    EXPECT_EQ(recorded.status, 1);
    EXPECT_EQ(recorded.sql("select distinct kind, kernel, line from faults"),
              "illegal address|store_and_exit|" + get_fault_line("store_before_exit"));
  }

  // Runs a program that faults, with `wrapper` before cudarr.
  Recorded record_without_history(const Words& wrapper) {
    std::string trace;
    const Recorded recorded{run(wrapper + make_record_command({}, {kFaulty.binary(), "wild"}, trace)), trace};
    EXPECT_EQ(recorded.status, 1);
    EXPECT_EQ(recorded.sql("select distinct kind, kernel, launch, line from faults"),
              "illegal address|read_stale|1|" + get_fault_line("wild"));
    EXPECT_EQ(recorded.sql("select count(*) from steps"), "0");
    return recorded;
  }

  static void expect_spinning(const Recorded& recorded, const std::string& kind, int status = 1) {
    EXPECT_EQ(recorded.status, status);
    EXPECT_EQ(recorded.sql("select distinct kind, kernel, launch, line from faults"),
              kind + "|spin|1|" + get_fault_line("infinite_loop"));
    expect_trusted_history(recorded);
  }

  // The program says that it has launched shortly before the GPU starts.
  static void wait_until_spinning(ChildProcess& child) {
    EXPECT_TRUE(child.wait_for_output("launched\n"));
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  }
};

TEST_F(Faults, AFreedPointerFaultsAsSoonAsItDoesNatively) {
  const ProcessResult native = run({kFaulty.binary(), "freed"});
  ASSERT_EQ(native.status, 1);
  const Recorded recorded = record({}, {kFaulty.binary(), "freed"});
  EXPECT_EQ(recorded.out, native.out);
  EXPECT_EQ(recorded.sql(kFaultQuery), format_text("illegal address|read_stale|{}|0|0|31", native.out.empty() ? 1 : 2));
  expect_trusted_history(recorded);
}

TEST_F(Faults, StoreBeforeExitInAnUnselectedBlock) { expect_late_store_caught({"--block", "1"}); }

TEST_F(Faults, StoreBeforeExitInAnUnselectedKernel) { expect_late_store_caught({"--kernel", "another"}); }

TEST_F(Faults, StepEngineReportsAndSaysHowToStep) {
  const Recorded native = record({"--engine", "step"}, {kFaulty.binary(), "later_launch"});
  EXPECT_EQ(native.status, 1);
  EXPECT_EQ(native.sql("select distinct kind, launch, block_x, line from faults"),
            "illegal address|3|555|" + get_fault_line("later_launch"));
  EXPECT_TRUE(native.err.contains("cudarr record --engine step --launch 3 --block 555 --warp 2 "));

  const Recorded stepped = record({"--engine", "step", "--launch", "3", "--block", "555", "--warp", "2"},
                                  {kFaulty.binary(), "later_launch"});
  EXPECT_EQ(stepped.status, 1);
  EXPECT_EQ(stepped.sql(kFaultQuery), "illegal address|read_in_one_block|3|555|70|70");
  expect_trusted_history(stepped);
}

TEST_F(Faults, StepEngineLeavesWarpsThatExitedOutOfTheStop) {
  const Recorded stepped =
      record({"--engine", "step", "--launch", "3", "--block", "555"}, {kFaulty.binary(), "later_launch"});
  EXPECT_EQ(stepped.sql("select count(*), sum(stopped), min(steps) > 0 from warps"), "3|1|1");
}

TEST_F(Faults, CtrlC) {
  std::string trace;
  ChildProcess child(make_record_command({}, {kFaulty.binary(), "infinite_loop"}, trace), get_timeout());
  wait_until_spinning(child);
  kill(-child.pid(), SIGINT);
  expect_spinning({finish(child), trace}, "interrupted", 128 + SIGINT);
}

TEST_F(Faults, HangAfter) {
  expect_spinning(record({"--hang-after", "1"}, {kFaulty.binary(), "infinite_loop"}), "hang");
}

// They log faster than the recorder reads, so most are stopped in its code, waiting for a page.
TEST_F(Faults, WarpsThatWaitForTheRecorderKeepTheAddressThatTheyPoll) {
  const Recorded recorded = record({"--hang-after", "1", "--max-size", "1G"}, {kFaulty.binary(), "polling"});
  EXPECT_EQ(recorded.sql("select count(distinct warp_id), count(*) - count(address) from accesses "
                         "where space = 'global' and lane = 0"),
            "32|0");
  EXPECT_EQ(recorded.sql("select count(distinct address) from accesses where space = 'global' and lane = 0"), "32");
  expect_trusted_history(recorded);
}

// The program holds the pipes open until it exits, so finish() would time out.
TEST_F(Faults, KillingTheRecorderEndsTheProgram) {
  std::string trace;
  ChildProcess child(make_record_command({}, {kFaulty.binary(), "infinite_loop"}, trace), get_timeout());
  wait_until_spinning(child);
  kill(child.pid(), SIGKILL);
  EXPECT_EQ(finish(child).status, 128 + SIGKILL);
  EXPECT_EQ(Queries({trace}).text("select kernel from kernels"), "spin");
  EXPECT_EQ(run({kCorrect.binary(), "launches"}).status, 0);
}

TEST_F(Faults, KillingTheProgramLeavesItsLog) {
  std::string trace;
  ChildProcess child(
      make_record_command({}, {"sh", "-c", R"(echo $$; exec "$0" infinite_loop)", kFaulty.binary()}, trace),
      get_timeout());
  wait_until_spinning(child);
  kill(std::stoi(child.output()), SIGKILL);
  const Recorded recorded{finish(child), trace};
  EXPECT_EQ(recorded.status, 128 + SIGKILL);
  EXPECT_EQ(recorded.sql("select kernel from launches"), "spin");
  EXPECT_EQ(run({kCorrect.binary(), "launches"}).status, 0);
}

TEST_F(Faults, AreReportedFiftyTimesInARow) {
  for (int round = 0; round < 50 && !HasFailure(); ++round) {
    const Recorded recorded = record({}, {kFaulty.binary(), "later_launch"});
    EXPECT_EQ(recorded.status, 1);
    EXPECT_EQ(recorded.sql(kFaultQuery), "illegal address|read_in_one_block|3|555|70|70");
    EXPECT_TRUE(recorded.err.contains(".cu:" + get_fault_line("later_launch")));
    expect_trusted_history(recorded);
  }
}

TEST_F(Faults, WhatWasPrintedIntoAPipeArrives) {
  const Recorded recorded = record({}, {kFaulty.binary(), "output"});
  EXPECT_EQ(recorded.status, 1);
  EXPECT_TRUE(recorded.out.starts_with("from an earlier kernel\n"));
  EXPECT_TRUE(recorded.out.contains("from the host, not flushed"));
  // Drivers deliver this from CUDA 13.1 on.
  if (recorded.sql("select cuda_version from runs") != "13.0") {
    EXPECT_TRUE(recorded.out.contains("from the kernel that faults\n"));
  }
}

TEST_F(Faults, InputAndExitStatusPassThrough) {
  const Words command = {"sh", "-c", R"("$0" launches && cat && echo diagnostic >&2; exit 7)", kCorrect.binary()};
  const Recorded recorded = record({}, command, "typed\n");
  EXPECT_EQ(recorded.status, 7);
  EXPECT_TRUE(recorded.out.starts_with("launches ") && recorded.out.ends_with("\ntyped\n"));
  EXPECT_TRUE(recorded.err.starts_with("diagnostic\n"));
  EXPECT_EQ(recorded.sql("select ending, status from runs"), "exited|0");  // Of the process that used the GPU.
}

TEST_F(Faults, AProgramWithoutCudaLeavesNoTrace) {
  const Recorded recorded = record({}, {"sh", "-c", "exit 3"});
  EXPECT_EQ(recorded.status, 3);
  EXPECT_EQ(recorded.err, "cudarr: sh never used a GPU, so no trace was written.\n");
  EXPECT_FALSE(fs::exists(recorded.trace));
}

TEST_F(Faults, AreCaughtWithoutNvdisasm) {
  // cudarr also looks in the toolkit's default directory, so a bind mount hides that copy from this command.
  const Words hidden = {"unshare",
                        "--map-root-user",
                        "--mount",
                        "sh",
                        "-c",
                        R"(tool=/usr/local/cuda/bin/nvdisasm; [ ! -e $tool ] || mount --bind /dev/null $tool &&
                           exec env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" PATH=/nowhere "$@")",
                        "sh"};
  if (run(hidden + Words{"/bin/true"}).status != 0) GTEST_SKIP() << "hiding nvdisasm needs a mount namespace";
  if (fs::exists(get_executable_build_path("bin/nvdisasm"))) GTEST_SKIP() << "there is an nvdisasm beside cudarr";
  EXPECT_TRUE(record_without_history(hidden).err.contains("cannot find nvdisasm"));
}

TEST_F(Faults, AreCaughtWhenNvdisasmFails) {
  const auto directory = value_or_throw(TemporaryDirectory::create());
  value_or_throw(write_file(directory.path() / "nvdisasm", "#!/bin/sh\necho out of order >&2\nexit 1\n"));
  fs::permissions(directory.path() / "nvdisasm", fs::perms::owner_all);
  const Recorded recorded = record_without_history({"env", "PATH=" + directory.path().string()});
  EXPECT_TRUE(recorded.sql("select untraced from kernels").contains("out of order"));
}

}  // namespace
}  // namespace cudarr::test
