// `cudarr record` under failures, with the mocks of tests/recorder/mock/ for the driver.
#include <dlfcn.h>
#include <elf.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <future>
#include <iterator>
#include <map>
#include <set>

#include "cubin/elf_image.h"
#include "cubin/module.h"
#include "tests/support/child.h"
#include "tests/support/must.h"
#include "tests/support/sql_rows.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

const std::string kMockProgram = get_build_path("tests/mock/mock_program");

// Runs `cudarr record` in a new directory, with `settings` in its environment.
struct RecordAttempt : ProcessResult {
  explicit RecordAttempt(const Words& arguments, const Words& settings = {}, std::string_view input = {}) {
    run(arguments, settings, input);
  }

  void run(const Words& arguments, const Words& settings = {}, std::string_view input = {}) {
    const Words command =
        Words{"env",
              "--chdir=" + get_path(""),
              "LD_LIBRARY_PATH=" + get_build_path("tests/mock").string(),
              "MOCK_DIRECTORY=" + get_path(""),
              "XDG_CACHE_HOME=" + get_path("cache"),
              "MOCK_IMAGE=" + get_source_path("tests/cubin/data/ok_divergent_recursion_rdc.relocated.elf").string()} +
        settings + Words{get_build_path("bin/cudarr"), "record"} + arguments;
    static_cast<ProcessResult&>(*this) = ChildProcess(command, std::chrono::seconds(30), input).finish();
    EXPECT_FALSE(timed_out) << transcript();
  }

  std::string get_path(std::string_view name) const { return directory.path() / name; }
  bool has_file(std::string_view name) const { return fs::exists(get_path(name)); }
  std::string run_query(std::string_view query) const { return Queries({get_path("mock_program.cdr")}).text(query); }

  TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
};

void expect_refusal(const Words& options, const Words& settings, const std::string& phrase) {
  const RecordAttempt outcome(options + Words{"touch", "ran"}, settings);
  EXPECT_EQ(outcome.status, 2) << outcome.transcript();
  EXPECT_THAT(outcome.err, HasSubstr(phrase));
  EXPECT_TRUE(!outcome.has_file("ran") && !outcome.has_file("touch.cdr")) << outcome.transcript();
}

class Record : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(kMockProgram)) GTEST_SKIP() << "cudarr record is built only where CUDA's headers are";
  }
};

TEST_F(Record, NamesABadOptionBeforeTheProgramRuns) {
  const std::vector<std::pair<Words, std::string>> refused = {
      {{"--engine", "fast"}, "--engine takes inline or step, and not \"fast\""},
      {{"--launch", "0"}, "--launch counts from 1"},
      {{"--block", "3-1"}, "--block takes numbers and ranges"},
      {{"--warp", "\x1b[2J"}, "and not \"\\x1b[2J\""},
      {{"--history", "0"}, "--history takes 1 to"},
      {{"--history", "1000000"}, "select it with --launch and --block"},
      {{"--history", "-1"}, "--history"},
      {{"--max-size", "4 elephants"}, "--max-size takes a size such as"},
      {{"--max-size", "nan"}, "--max-size takes a size such as"},
      {{"--max-size", "0"}, "--max-size takes a size such as"},
      {{"--hang-after", "0"}, "--hang-after takes a number of seconds above 0"},
      {{"--hang-after", "nan"}, "--hang-after"},
      {{"--from", "a.cu"}, "--from takes FILE:LINE"},
      {{"--from", "a.cu:0"}, "--from takes FILE:LINE"},
      {{"--steps", "0"}, "--steps must be at least 1"},
      {{"--steps", "-5"}, "--steps"},
      {{"--engine", "inline", "--steps", "5"}, "are for the step engine"},
      {{"--kernal", "add"}, "--kernal"},
  };
  for (const auto& [options, phrase] : refused) expect_refusal(options, {}, phrase);
  EXPECT_THAT(RecordAttempt(Words()).err, HasSubstr("APP is required"));
}

TEST_F(Record, NamesAnUnwritableOutputBeforeTheProgramRuns) {
  expect_refusal({"-o", "absent/a.cdr"}, {}, "cannot write a trace to absent/a.cdr: No such file or directory");
  expect_refusal({"-o", "."}, {}, "cannot write a trace to .: Is a directory");
  expect_refusal({"-o", "/dev/null"}, {}, "it is not a regular file");
}

TEST_F(Record, ReportsAMissingDriver) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  expect_refusal({}, {"LD_LIBRARY_PATH="}, "cannot record without NVIDIA's driver");
}

TEST_F(Record, ReportsEachDriverError) {
  const auto stub = value_or_throw(TemporaryDirectory::create());
  fs::create_symlink(get_build_path("tests/mock/libmock_interposer.so"), stub.path() / "libcuda.so.1");
  expect_refusal({}, {"LD_LIBRARY_PATH=" + stub.path().string()}, "has no debugger API");
  expect_refusal({}, {"MOCK_MAJOR=12"}, "a driver for CUDA 12.0: update it");
  // The numbers are those of CUDBGResult.
  expect_refusal({}, {"MOCK_CUDA_FAIL=initialize", "MOCK_DEBUGGER_ERROR=39"}, "the driver finds no GPU");
  expect_refusal({}, {"MOCK_CUDA_FAIL=initialize", "MOCK_DEBUGGER_ERROR=24"}, "drives a display");
  expect_refusal({}, {"MOCK_CUDA_FAIL=initialize", "MOCK_DEBUGGER_ERROR=20"}, "the driver refuses debugging");
}

TEST_F(Record, ContinuesIfOnlySomeGpusDriveADisplay) {
  EXPECT_EQ(RecordAttempt({"true"}, {"MOCK_CUDA_FAIL=initialize", "MOCK_DEBUGGER_ERROR=23"}).status, 0);
}

TEST_F(Record, NamesAMissingProgram) {
  const RecordAttempt outcome({"./absent"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("cannot run ./absent: No such file or directory"));
  EXPECT_FALSE(outcome.has_file("absent.cdr"));
}

TEST_F(Record, PassesThroughAProgramWithoutCuda) {
  const RecordAttempt outcome({"sh", "-c", "cat; echo \"$@\" >&2; exit 7", "sh", "-o", "--help"}, {}, "typed");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.out, "typed");
  EXPECT_EQ(outcome.err, "-o --help\ncudarr: sh never used a GPU, so no trace was written.\n");
  EXPECT_FALSE(outcome.has_file("sh.cdr"));
  EXPECT_EQ(RecordAttempt({"sh", "-c", "kill -9 $$"}).status, 128 + 9);
}

TEST_F(Record, DistinguishesAScriptsStatusFromThatOfItsProgram) {
  const RecordAttempt outcome({"sh", "-c", R"("$0" one_launch; exit 7)", kMockProgram});
  EXPECT_EQ(outcome.status, 7);
  EXPECT_THAT(outcome.err, HasSubstr("The command itself exited with status 7."));
}

TEST_F(Record, PicksANameThatIsNotTaken) {
  RecordAttempt outcome({kMockProgram, "one_launch"});
  const std::string first = value_or_throw(read_file(outcome.get_path("mock_program.cdr")));
  outcome.run({kMockProgram, "launches"});
  EXPECT_THAT(outcome.err, HasSubstr("Wrote mock_program-2.cdr"));
  EXPECT_EQ(value_or_throw(read_file(outcome.get_path("mock_program.cdr"))), first);
}

TEST_F(Record, DoesNotCallARunCleanThatTheDriverDidNotDebug) {
  const RecordAttempt outcome({kMockProgram, "one_launch"});
  EXPECT_THAT(outcome.err, HasSubstr("the driver did not start its debugger for this program"));
  EXPECT_THAT(outcome.err, HasSubstr("could have been missed"));
}

// The program holds the pipes open until it exits, so an attempt that leaves it running times out.
TEST_F(Record, KeepsWhatWasWrittenWhicheverSideIsKilled) {
  const auto killing = [](const std::string& process_id) {
    const std::string script = R"("$0" debugged & until [ -e launched ]; do sleep 0.01; done; kill -9 )" + process_id;
    return RecordAttempt({"-o", "mock_program.cdr", "sh", "-c", script + "; wait $!", kMockProgram}, {"MOCK_HANG=1"});
  };
  const RecordAttempt program = killing("$!");
  EXPECT_EQ(program.status, 128 + SIGKILL);
  EXPECT_EQ(program.run_query("select kernel from launches"), "score_all");

  const RecordAttempt recorder = killing("$(cat debugger)");
  EXPECT_EQ(recorder.status, 2);
  EXPECT_THAT(recorder.err, HasSubstr("died: Killed"));
  EXPECT_EQ(recorder.run_query("select kernel from kernels"), "score_all");
}

// As with NCCL's kernels. The function that is made huge holds zeros, on which nvdisasm would fail.
TEST_F(Record, LocatesAFaultInAModuleThatIsTooLargeToDisassemble) {
  if (!run_program({"nvdisasm", "--version"})) GTEST_SKIP() << "nvdisasm is not on the path";
  const std::string text =
      value_or_throw(read_file(get_source_path("tests/cubin/data/null_virtual_call_G.relocated.elf")));
  const ElfImage image = value_or_throw(ElfImage::open(Bytes(text.begin(), text.end())));
  const auto symbol = [&](std::string_view name) {
    return *std::ranges::find(image.symbols(), name, &ElfSymbol::name);
  };
  const std::string kernel = "_Z10shade_hitsPKP8MaterialPK3HitPfi";

  const uint64_t size = ReachLimits().max_instructions * kInstructionBytes;
  std::string large = text + std::string(size, 0);
  Elf64_Ehdr header;
  std::memcpy(&header, text.data(), sizeof header);
  const std::array<uint64_t, 2> offset_and_size = {text.size(), size};
  const size_t section = header.e_shoff + (symbol("_Z13make_materiali").section * sizeof(Elf64_Shdr));
  std::memcpy(&large[section + offsetof(Elf64_Shdr, sh_offset)], offset_and_size.data(), sizeof offset_and_size);
  const auto directory = value_or_throw(TemporaryDirectory::create());
  value_or_throw(write_file(directory.path() / "large.elf", large));

  const Words settings = {"MOCK_IMAGE=" + (directory.path() / "large.elf").string(), "MOCK_KERNEL=" + kernel,
                          format_text("MOCK_ENTRY={}", symbol(kernel).value),
                          format_text("MOCK_FAULT={}", symbol("_ZNK13MatteMaterial5shadeEf").value + 32)};
  for (const Words& options : {Words(), Words{"--block", "0"}, Words{"--check", "all"}}) {
    const RecordAttempt outcome(options + Words{kMockProgram, "debugged"}, settings);
    SCOPED_TRACE(outcome.transcript());
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("in MatteMaterial::shade"));
    EXPECT_THAT(outcome.err, HasSubstr("--warp 0 --kernel " + kernel));
    EXPECT_THAT(outcome.run_query("select untraced from kernels"), HasSubstr("only for a kernel that --kernel names"));
    EXPECT_EQ(outcome.run_query("select count(*) from stats where name = 'unguarded_kernels'"), "0");
  }

  // A kernel that is named gets all that it can call. So only now is it seen that the huge function covers others.
  const RecordAttempt named({"--kernel", kernel, kMockProgram, "debugged"}, settings);
  EXPECT_EQ(named.status, 1) << named.transcript();
  EXPECT_THAT(named.run_query("select untraced from kernels"), HasSubstr("overlap in the GPU module"));
}

struct FailureScenario {
  std::string name;
  Words options, settings;
  std::string kind;
  std::string call;  // One that only this scenario makes.

  friend std::ostream& operator<<(std::ostream& out, const FailureScenario& scenario) { return out << scenario.name; }
};

class Failing : public Record, public testing::WithParamInterface<FailureScenario> {
 protected:
  void SetUp() override {
    Record::SetUp();
    if (!run_program({"nvdisasm", "--version"})) GTEST_SKIP() << "nvdisasm is not on the path";
    // Every run has the same code to disassemble.
    value_or_throw(write_file(tools_.path() / "nvdisasm", R"(#!/bin/sh
[ -e "$0.txt" ] || PATH=${PATH#*:} nvdisasm "$@" >"$0.txt"
cat "$0.txt")"));
    fs::permissions(tools_.path() / "nvdisasm", fs::perms::owner_all);
  }

  RecordAttempt run_attempt(const Words& settings = {}) const {
    const std::string path = format_text("PATH={}:{}", tools_.path().string(), std::getenv("PATH"));
    return RecordAttempt(GetParam().options + Words{kMockProgram, "debugged"},
                         GetParam().settings + Words{path} + settings);
  }

 private:
  TemporaryDirectory tools_ = value_or_throw(TemporaryDirectory::create());
};

// Whichever call fails, the program is ended with its output delivered, and either the fault or the call is reported.
TEST_P(Failing, CallsHideNothing) {
  const FailureScenario& scenario = GetParam();
  const RecordAttempt sound = run_attempt();
  ASSERT_EQ(sound.status, 1) << sound.transcript();
  EXPECT_EQ(sound.out, "not flushed");
  EXPECT_EQ(sound.run_query("select distinct kind, kernel, launch from faults"), scenario.kind + "|score_all|1");
  std::ifstream list(sound.get_path("calls"));
  const std::set<std::string> calls(std::istream_iterator<std::string>(list), {});
  EXPECT_THAT(calls, testing::Contains(scenario.call));

  // Side by side, as the recorder waits a while after an error to see whether the program is ending.
  std::map<std::string, std::future<RecordAttempt>> runs;
  for (const std::string& call : calls)
    runs[call] = std::async(std::launch::async, [&] { return run_attempt({"MOCK_CUDA_FAIL=" + call}); });
  for (auto& [call, run] : runs) {
    const RecordAttempt outcome = run.get();
    SCOPED_TRACE(outcome.transcript());
    const bool names_call = outcome.err.contains(call + " failed with CUDBG_ERROR_INTERNAL");
    const bool reports = outcome.err.contains("cudarr: " + scenario.kind);
    EXPECT_TRUE((outcome.status == 2 && names_call) || (outcome.status == 1 && reports));
    if (!outcome.has_file("launched")) continue;
    EXPECT_EQ(outcome.out, "not flushed");
    EXPECT_EQ(outcome.run_query("select count(*) from launches"), "1");
  }
}

// Wherever the disk fills up, the cause is named, a fault that was seen is reported, and what was written opens.
TEST_P(Failing, WritesHideNothing) {
  int reported = 0, unreported = 0;
  for (int writes = 0;; ++writes) {
    const RecordAttempt outcome =
        run_attempt({"LD_PRELOAD=" + get_build_path("tests/mock/libmock_full_disk.so").string(),
                     format_text("MOCK_WRITES={}", writes)});
    if (!outcome.has_file("full")) break;
    SCOPED_TRACE(outcome.transcript());
    EXPECT_THAT(outcome.err, HasSubstr("No space left on device"));
    const bool reports = outcome.err.contains("cudarr: " + GetParam().kind);
    ++(reports ? reported : unreported);
    EXPECT_EQ(outcome.status, reports ? 1 : 2);
    if (outcome.has_file("launched")) {
      EXPECT_EQ(outcome.out, "not flushed");
    }
    // The first writes are of the cached listing, the header and the run.
    if (writes < 4 && !Trace::open(outcome.get_path("mock_program.cdr"))) continue;
    const std::string faults = outcome.run_query("select distinct kind from faults");
    EXPECT_TRUE(faults == GetParam().kind || (faults.empty() && !reports)) << faults;
    EXPECT_TRUE(faults != "illegal address" || reports || outcome.err.contains("the GPU faulted"));
  }
  EXPECT_GT(reported, 0);
  EXPECT_GT(unreported, 0);
}

INSTANTIATE_TEST_SUITE_P(
    , Failing,
    testing::Values(FailureScenario{"inline", {}, {}, "illegal address", "readSmException"},
                    FailureScenario{
                        "step", {"--engine", "step", "--block", "0"}, {}, "illegal address", "singleStepWarp"},
                    FailureScenario{"hang", {"--hang-after", "0.05"}, {"MOCK_HANG=1"}, "hang", "suspendDevice"}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace cudarr::test
