// What each command does to the files and streams that it writes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "replayer/trace_builder.h"
#include "schema/container/zip.h"
#include "tests/support/child.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::StartsWith;

class OutputFiles : public testing::Test {
 protected:
  OutputFiles() {
    fs::create_directory(get_path(""));
    fs::copy_file(get_fixture_path("use_after_free"), get_path("a.cdr"));
    fs::permissions(get_path("a.cdr"), static_cast<fs::perms>(0644));
  }

  // Runs `script` in the test's directory, with `cudarr` and `mock_program` on the path and the mock driver loaded.
  ProcessResult run_script(const std::string& script) const {
    const Words command = {
        "env",
        "--chdir=" + get_path("").string(),
        "LD_LIBRARY_PATH=" + get_build_path("tests/mock").string(),
        "MOCK_DIRECTORY=" + directory_.path().string(),
        "XDG_CACHE_HOME=" + (directory_.path() / "cache").string(),
        "MOCK_IMAGE=" + get_source_path("tests/cubin/data/ok_divergent_recursion_rdc.relocated.elf").string(),
        "sh",
        "-c",
        R"(umask 022; PATH="$0:$1:$PATH"; )" + script,
        get_build_path("bin"),
        get_build_path("tests/mock")};
    return ChildProcess(command, std::chrono::seconds(60)).finish();
  }

  std::string expect_success(const std::string& script) const {
    const ProcessResult outcome = run_script(script);
    EXPECT_EQ(outcome.status, 0) << outcome.transcript();
    return outcome.out;
  }

  void expect_failure(const std::string& script, const std::string& message) const {
    const ProcessResult outcome = run_script(script);
    EXPECT_EQ(outcome.status, 2) << outcome.transcript();
    EXPECT_THAT(outcome.err, HasSubstr(message)) << script;
  }

  fs::path get_path(std::string_view name) const { return directory_.path() / "work é" / name; }
  std::string read_contents(std::string_view name) const { return value_or_throw(read_file(get_path(name))); }
  unsigned get_mode(std::string_view name) const {
    return std::to_underlying(fs::status(get_path(name)).permissions());
  }

  std::set<std::string> list_files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(get_path(""))) names.insert(entry.path().filename());
    return names;
  }

  // Each lacks only the name of its output, and writes a different kind of file.
  const Words commands_ = {"cudarr report a.cdr -o ", "cudarr report --json a.cdr -o ",
                           "cudarr report --markdown a.cdr -o ", "cudarr report --html a.cdr -o ",
                           "cudarr pack a.cdr -o "};

 private:
  TemporaryDirectory directory_ = value_or_throw(TemporaryDirectory::create());
};

class RecordedOutputFiles : public OutputFiles {
 protected:
  void SetUp() override {
    if (!fs::exists(get_build_path("tests/mock/mock_program"))) GTEST_SKIP() << "this build has no recorder";
  }
};

TEST_F(OutputFiles, ReplaceOnlyAnEmptyFileOrOneOfTheSameKind) {
  for (const std::string& first : commands_) {
    expect_success(format_text(": >out; {0}out && {0}out", first));
    const std::string expected = read_contents("out");
    for (const std::string& second : commands_)
      if (second != first) expect_failure(second + "out", "to out: the file exists and is not a");
    EXPECT_EQ(read_contents("out"), expected);

    expect_failure("echo 'import torch' >script.py; " + first + "script.py", "the file exists and is not a");
    EXPECT_EQ(read_contents("script.py"), "import torch\n");
  }
  EXPECT_THAT(list_files(), testing::ElementsAre("a.cdr", "out", "script.py"));
}

TEST_F(OutputFiles, APackReplacesNoOtherZip) {
  expect_success("cudarr pack a.cdr -o bug.zip && cudarr pack a.cdr -o bug.zip");
  const std::vector<ZipEntry> entries = {{"report.md", "a"}, {"report.html", "b"}, {"trace.cdr", "c"}, {"notes", "d"}};
  value_or_throw(write_zip(get_path("bug.zip"), entries));
  expect_failure("cudarr pack a.cdr -o bug.zip", "is not a zip made by cudarr pack");
}

TEST_F(OutputFiles, AFailedWriteLeavesTheOldFile) {
  for (const std::string& command : commands_) {
    expect_success("rm -f out; " + command + "out");
    const std::string expected = read_contents("out");
    expect_failure("ulimit -f 0; " + command + "out", "File too large");
    EXPECT_EQ(read_contents("out"), expected);
  }
  expect_failure("ulimit -f 1; cudarr query a.cdr --export a.db", "cannot export to a.db");
  EXPECT_THAT(list_files(), testing::ElementsAre("a.cdr", "out"));
}

TEST_F(OutputFiles, ACopyIsNoMoreReadableThanItsOriginal) {
  for (const std::string& command : commands_ + Words{"cudarr query a.cdr --export "}) {
    for (const unsigned mode : {0600U, 0640U, 0644U}) {
      expect_success(format_text("rm -f out; chmod {:o} a.cdr; {}out", mode, command));
      EXPECT_EQ(get_mode("out"), mode) << command;
    }
  }
  expect_success("chmod 600 a.cdr; : >public; cudarr report a.cdr -o public");
  EXPECT_EQ(get_mode("public"), 0600U);
  expect_success("chmod 644 a.cdr; : >private; chmod 600 private; cudarr report a.cdr -o private");
  EXPECT_EQ(get_mode("private"), 0600U);
  expect_success("umask 077; cudarr report a.cdr -o masked");
  EXPECT_EQ(get_mode("masked"), 0600U);
}

// As `record --follow` does.
TEST_F(OutputFiles, RewritingATraceKeepsItsPermissionsAndItsLink) {
  expect_success("chmod 600 a.cdr; ln -s a.cdr link.cdr");
  const Trace trace = value_or_throw(Trace::open(get_path("link.cdr")));
  TraceBuilder builder;
  for (int run = 0; run < 2; ++run)
    value_or_throw(builder.add(trace, make_full_slices(trace, trace.get_ordered_warps())));
  value_or_throw(builder.write(trace.path()));
  EXPECT_TRUE(fs::is_symlink(get_path("link.cdr")));
  EXPECT_EQ(value_or_throw(Trace::open(get_path("a.cdr"))).runs().size(), 2U);
  EXPECT_EQ(get_mode("a.cdr"), 0600U);
}

TEST_F(OutputFiles, LinksStayLinksAndStreamsAreWrittenDirectly) {
  const std::string expected = expect_success("cudarr report a.cdr");
  expect_success("mkdir sub; ln -s ../target sub/link; cudarr report a.cdr -o sub/link");
  expect_success("cudarr report a.cdr -o sub/link");
  EXPECT_TRUE(fs::is_symlink(get_path("sub/link")));
  EXPECT_EQ(read_contents("target"), expected);
  expect_failure("echo text >target; cudarr report a.cdr -o sub/link", "is not a text report");
  expect_failure("ln -s loop loop; cudarr report a.cdr -o loop", "Too many levels of symbolic links");

  EXPECT_EQ(expect_success("mkfifo pipe; cat pipe & cudarr report a.cdr -o pipe && wait"), expected);
  EXPECT_TRUE(fs::is_fifo(get_path("pipe")));
  expect_success("{ echo before; cudarr report a.cdr -o /dev/stdout; echo after; } >log");
  EXPECT_EQ(read_contents("log"), "before\n" + expected + "after\n");
  EXPECT_EQ(expect_success("cudarr report a.cdr -o /dev/null"), "");
  expect_failure("cudarr report a.cdr -o ''", "the file name is empty");
}

TEST_F(OutputFiles, ADashIsStandardOutput) {
  EXPECT_EQ(expect_success("cudarr report a.cdr -o -"), expect_success("cudarr report a.cdr"));
  expect_success("cudarr pack a.cdr -o - >piped.cdr && cudarr pack a.cdr -o named.cdr");
  EXPECT_EQ(read_contents("piped.cdr"), read_contents("named.cdr"));
  expect_failure("cudarr query a.cdr --export -", "cannot write a database to standard output");
  EXPECT_FALSE(list_files().contains("-"));
}

TEST_F(OutputFiles, AFailedWriteToStandardOutputFailsTheCommand) {
  for (const std::string arguments :
       {"info a.cdr", "report a.cdr", "pack a.cdr -o b.cdr", "pack a.cdr -o -", "query a.cdr 'select 1'",
        "query a.cdr --export a.db", "replay a.cdr --batch -ex backtrace", "--help", "--version", "--generate man"})
    expect_failure("cudarr " + arguments + " >/dev/full", "cannot write to standard output");
  expect_failure("cudarr info a.cdr >&-", "cannot write to standard output");
}

TEST_F(RecordedOutputFiles, ARefusalComesBeforeTheProgramRuns) {
  value_or_throw(write_file(get_path("x.py"), "import torch\n"));
  expect_failure("cudarr record -o x.py touch ran", "to x.py: the file exists and is not a trace");
  expect_failure("cudarr record -o - touch ran", "cannot write a trace to standard output");
  expect_failure("cudarr launches -o x.py touch ran", "to x.py: the file exists and is not a list of launches");
  expect_failure("cudarr launches --json -o a.cdr touch ran", "is not a JSON list of launches");
  EXPECT_EQ(read_contents("x.py"), "import torch\n");
  EXPECT_THAT(list_files(), testing::ElementsAre("a.cdr", "x.py"));
}

TEST_F(RecordedOutputFiles, AFileThatAppearsLaterOrHasARanksNameIsNotReplaced) {
  expect_success("cudarr record -o late.cdr sh -c 'echo text >late.cdr; mock_program one_launch'");
  expect_success("echo text >job.rank1.cdr; RANK=1 WORLD_SIZE=2 cudarr record -o job.cdr mock_program one_launch");
  EXPECT_EQ(read_contents("late.cdr") + read_contents("job.rank1.cdr"), "text\ntext\n");
  EXPECT_TRUE(Trace::open(get_path("late-2.cdr")) && Trace::open(get_path("job-2.rank1.cdr")));
}

TEST_F(RecordedOutputFiles, AnOlderTraceIsReplacedOnlyByACompleteOne) {
  const std::string older = read_contents("a.cdr");
  expect_failure(R"(MOCK_HANG=1 cudarr record -o a.cdr sh -c 'mock_program debugged &
                    until [ -e ../launched ]; do sleep 0.01; done; kill -9 $(cat ../debugger); wait')",
                 "died: Killed");
  EXPECT_EQ(read_contents("a.cdr"), older);
  EXPECT_THAT(expect_success("cudarr query a.partial.cdr 'select kernel from kernels'"), HasSubstr("score_all"));

  const ProcessResult outcome =
      run_script("rm a.partial.cdr; chmod 600 a.cdr; cudarr record -o a.cdr mock_program one_launch");
  EXPECT_THAT(outcome.err, HasSubstr("Wrote a.cdr"));
  EXPECT_EQ(value_or_throw(Trace::open(get_path("a.cdr"))).runs()[0].program, "mock_program");
  EXPECT_EQ(get_mode("a.cdr"), 0600U);
  EXPECT_THAT(list_files(), testing::ElementsAre("a.cdr"));
}

TEST_F(RecordedOutputFiles, AListOfLaunchesReplacesOnlyAnOlderListAndOnlyAtTheEnd) {
  for (const std::string options : {"", "--summary", "--json"}) {
    const std::string command = "cudarr launches " + options + " -o list ";
    expect_success(format_text("rm -f list; {0}mock_program one_launch && {0}mock_program one_launch", command));
    const std::string expected = read_contents("list");
    expect_failure(command + "./absent", "cannot run ./absent");
    EXPECT_EQ(read_contents("list"), expected);
  }
  EXPECT_THAT(expect_success("cudarr launches --json -o - true"), StartsWith(R"({"processes":[)"));
  expect_failure("cudarr launches --json true >/dev/full", "No space left on device");
}

}  // namespace
}  // namespace cudarr::test
