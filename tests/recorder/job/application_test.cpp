// Processes, stacks and sources of a program under recording.
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>

#include "recorder/host_log/host_log.h"
#include "recorder/symbolize/sources.h"
#include "schema/io/reader.h"
#include "tests/recorder/mock_run.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

std::string get_start_error(const std::string& program, const fs::path& agent = get_agent_path()) {
  const auto app = Job::start({.command = {program}, .agent = agent});
  return app ? "" : app.error().message;
}

std::vector<pid_t> await_processes(const fs::path& list) {
  EXPECT_TRUE(wait_until([&list] { return read_file(list).value_or("").ends_with('\n'); }));
  std::istringstream text(read_file(list).value_or(""));
  return {std::istream_iterator<pid_t>(text), {}};
}

bool has_exited(pid_t process) { return kill(process, 0) != 0; }

// Prints the shell's process, that of its child, and that of an orphan in another session.
constexpr const char* kProcessTreeScript =
    "orphan=$(setsid sleep 600 >/dev/null & echo $!); sleep 600 & echo $$ $! $orphan; wait";

uint32_t find_line_number(const fs::path& file, std::string_view mark) {
  const std::string text = read_file(file).value();
  return 1 + std::count(text.begin(), text.begin() + text.find(mark), '\n');
}

TEST(Application, ReportsWhyAProgramCannotRun) {
  const auto directory = TemporaryDirectory::create().value();
  const std::string script = directory.path() / "script";
  EXPECT_TRUE(get_start_error(script).contains("No such file or directory. Check its name"));
  ASSERT_TRUE(write_file(script, "#!" + script + "-missing\n"));
  EXPECT_TRUE(get_start_error(script).contains("permission to execute"));
  fs::permissions(script, fs::perms::owner_all);
  EXPECT_TRUE(get_start_error(script).contains("interpreter is missing"));
  EXPECT_TRUE(get_start_error("true", directory.path() / "agent.so").contains("cannot open the agent"));
}

TEST(Application, ReportsHowTheProgramEnded) {
  MockRun exits("exit 3"), dies("kill -TERM $$");
  EXPECT_EQ(std::pair(exits.wait_for_exit().signalled, exits.wait_for_exit().status), std::pair(false, 3));
  EXPECT_EQ(std::pair(dies.wait_for_exit().signalled, dies.wait_for_exit().status), std::pair(true, SIGTERM));
  EXPECT_FALSE(exits.application);

  auto job = Job::start({.command = {"grep", "-q", "^SigBlk:.0*$", "/proc/self/status"}, .agent = get_agent_path()});
  ASSERT_TRUE(wait_until([&job] { return job->processes().poll_exit().has_value(); }));
  EXPECT_EQ(job->processes().poll_exit()->status, 0) << "no signal is blocked";
}

TEST(Application, EndsTheProgramsProcessesAndNoOthers) {
  const pid_t helper = fork();
  if (helper == 0) _exit(7);
  const auto directory = TemporaryDirectory::create().value();
  auto job = Job::start(
      {.command = make_shell_command(kProcessTreeScript, directory.path() / "out"), .agent = get_agent_path()});
  const auto processes = await_processes(directory.path() / "out");
  ASSERT_EQ(processes.size(), 3);
  EXPECT_TRUE(std::ranges::none_of(processes, has_exited));
  job->processes().end();
  EXPECT_TRUE(std::ranges::all_of(processes, has_exited));
  int status = 0;
  EXPECT_EQ(waitpid(helper, &status, 0), helper);
  EXPECT_EQ(WEXITSTATUS(status), 7);
}

TEST(Application, LeavesNothingWhenTheRecorderIsKilled) {
  const auto directory = TemporaryDirectory::create().value();
  const pid_t recorder = fork();
  if (recorder == 0) {
    const ScopedVariable temporary("TMPDIR", directory.path());
    const auto job = Job::start({.command = {"sh", "-c", format_text("exec >\"$TMPDIR/list\"; {}", kProcessTreeScript)},
                                 .agent = get_agent_path()});
    for (;;) pause();
  }
  const auto processes = await_processes(directory.path() / "list");
  kill(recorder, SIGKILL);
  waitpid(recorder, nullptr, 0);
  ASSERT_EQ(processes.size(), 3);
  EXPECT_TRUE(wait_until([&processes] { return std::ranges::all_of(processes, has_exited); }));
  EXPECT_TRUE(wait_until([&directory] { return std::distance(fs::directory_iterator(directory.path()), {}) == 1; }));
}

TEST(Application, WorksFromPathsWithSpecialCharacters) {
  const auto directory = TemporaryDirectory::create().value();
  const fs::path unusual_path = directory.path() / ("a b:é" + std::string(150, 'x'));
  fs::create_directory(unusual_path);
  fs::copy_file(get_agent_path(), unusual_path / "agent.so");
  const ScopedVariable temporary("TMPDIR", unusual_path);
  MockRun run("stat -c %a \"$CUDARR_JOB_DIRECTORY\"; cd /; $program one_launch", finalize_kernels,
              unusual_path / "agent.so");
  run.finish();
  EXPECT_EQ(run.read_output(), "700\n");
  EXPECT_EQ(run.get_events<Launch>().size(), 1);
}

TEST(Application, WritesALogThatReadsBack) {
  MockRun run("$program graphs");
  run.finish();
  const fs::path path = run.directory.path() / "synthetic.cdr";
  auto writer = TraceWriter::create(path).value();
  ASSERT_TRUE(writer.set_run(RunId(0), {}) && writer.add_kernels(std::vector<Kernel>(3)));
  EXPECT_EQ(run.application->write_log(writer, RunId(0)).value().size(), 1);
  ASSERT_TRUE(writer.close());

  auto reader = TraceReader::open(path).value();
  const auto events = reader.get_events().value();
  ASSERT_EQ(events.size(), run.log.events.size());
  EXPECT_EQ(get_number_argument(std::get<Launch>(events.back().payload)), 21);
  EXPECT_EQ(reader.get_stacks().value()[events.back().stack.value].at(0).function, "(anonymous namespace)::graphs()");
  ASSERT_EQ(reader.losses().size(), 1);
  EXPECT_EQ(reader.losses()[0].name(), "graph_nodes_not_logged");
}

TEST(Stacks, NameInlinedCallsAndKeepTheirSource) {
  MockRun run("$program one_launch");
  run.finish();
  const fs::path source = get_source_path("tests/recorder/mock/program.cpp");
  const HostStack& stack = run.log.stacks.at(run.log.events.at(0).stack.value);
  ASSERT_GE(stack.size(), 4);
  EXPECT_EQ(stack[0].function, "launch");
  EXPECT_EQ(stack[0].line, find_line_number(source, "INLINED CALL"));
  EXPECT_EQ(stack[1].function, "(anonymous namespace)::one_launch()");
  EXPECT_EQ(stack[1].line, find_line_number(source, "ONE LAUNCH"));
  EXPECT_EQ(stack[1].file, to_trace_path(source));
  EXPECT_EQ(stack[2].function, "main");
  EXPECT_EQ(stack[2].object, "mock_program");
  for (size_t i = 0; i < stack.size(); ++i) EXPECT_EQ(stack[i].library, i > 2) << stack[i].function;
  ASSERT_EQ(run.log.sources.size(), 1);
  EXPECT_EQ(run.log.sources[0].path, stack[1].file);
  EXPECT_EQ(run.log.sources[0].text, read_file(source));
}

TEST(Stacks, StartWithTheLineOfTheLaunch) {
  if (!run_program({"nvcc", "--version"})) GTEST_SKIP() << "nvcc is not on the path";
  const auto directory = TemporaryDirectory::create().value();
  const std::string program = directory.path() / "stubs";
  for (const char* level : {"-O0", "-O3"}) {
    const auto built = run_program({"nvcc", level, "-g", "-cudart=none", "-cudadevrt=none", "-o", program,
                                    get_source_path("tests/recorder/mock/stubs.cu"), "-L" + get_mock_path(""),
                                    "-lcudart_mock", "-Xlinker=-rpath," + get_mock_path("")});
    ASSERT_EQ(built->status, 0) << built->err;
    MockRun run("'" + program + "'");
    run.finish();
    ASSERT_EQ(run.log.events.size(), 7);
    for (const HostEvent& event : run.log.events) {
      const HostStack& stack = run.log.stacks[event.stack.value];
      const auto first = std::ranges::find(stack, false, &HostFrame::library);
      ASSERT_NE(first, stack.end());
      EXPECT_EQ(first->line, get_number_argument(std::get<Launch>(event.payload))) << level << " " << first->function;
    }
    EXPECT_EQ(run.log.sources.size(), 1);
  }
}

TEST(HostLog, PutsAFreeBeforeTheReuseOfItsMemory) {
  const protocol::Marks marks{};
  HostLog log(marks);
  log.add_record(protocol::Allocated{{.thread = 1, .payload = Allocation{DeviceAddress(0x100), 0x100}}});
  log.add_record(protocol::FreeBegan{{.thread = 1, .payload = Free{DeviceAddress(0x100)}}});
  log.add_record(protocol::Allocated{{.thread = 2, .payload = Allocation{DeviceAddress(0x100), 0x10}}});
  log.add_record(protocol::FreeEnded{.thread = 1, .freed = true});
  const auto events = log.finish(RunId(0)).events;
  ASSERT_EQ(events.size(), 3);
  EXPECT_TRUE(std::holds_alternative<Free>(events[1].payload));
  EXPECT_EQ(events[1].thread, 1);
}

TEST(HostLog, KeepsALaunchThatIsStillRunning) {
  protocol::Marks marks{};
  HostLog log(marks);
  marks[1] = 20'000;
  for (uint32_t serial = 1; serial <= 60'000; ++serial) {
    const uint32_t mark = serial == marks[1] ? 1 : 0;
    log.add_record(
        protocol::Submission{.serial = serial, .mark = mark, .events = {{.payload = Launch{LaunchId(serial)}}}});
    if (mark == 0) marks[0] = serial;
  }
  std::vector<uint64_t> ids;
  for (const HostEvent& event : log.finish(RunId(0)).events) ids.push_back(std::get<Launch>(event.payload).id.value);
  EXPECT_TRUE(std::ranges::contains(ids, 20'000));
  EXPECT_FALSE(std::ranges::contains(ids, 20'001));
}

TEST(Protocol, RejectsATruncatedMessage) {
  Bytes bytes;
  protocol::encode(protocol::LogRecord(protocol::Submission{.events = {{.payload = Launch{.arguments = {1, 2, 3}}}}}),
                   bytes);
  const auto message = std::span(bytes).subspan(sizeof(protocol::Length));
  EXPECT_TRUE(protocol::decode<protocol::LogRecord>(message));
  for (size_t size = 0; size < message.size(); ++size)
    EXPECT_FALSE(protocol::decode<protocol::LogRecord>(message.first(size)));
}

TEST(Sources, AreNamedFromTheWorkingDirectory) {
  const auto directory = TemporaryDirectory::create().value();
  fs::create_directory(directory.path() / "build");
  fs::create_directory_symlink("build", directory.path() / "link");
  const fs::path before = fs::current_path();
  fs::current_path(directory.path() / "build");
  EXPECT_EQ(to_trace_path(directory.path() / "build/./a é.cu"), "a é.cu");
  EXPECT_EQ(to_trace_path(directory.path() / "link/a.cu"), "a.cu");
  EXPECT_EQ(to_trace_path(directory.path() / "src/a.cu"), "../src/a.cu");
  EXPECT_EQ(to_trace_path("/elsewhere/a.cu"), "/elsewhere/a.cu");
  fs::current_path(before);
}

TEST(Sources, AreCapturedOnlyFromOrdinaryTextFiles) {
  const auto directory = TemporaryDirectory::create().value();
  const std::string path = directory.path() / "a.cu";
  EXPECT_FALSE(capture_source({path}));
  EXPECT_FALSE(capture_source({directory.path()}));
  ASSERT_EQ(mkfifo((path + ".pipe").c_str(), 0600), 0);
  EXPECT_FALSE(capture_source({path + ".pipe"}));
  ASSERT_TRUE(write_file(path, std::string("a\0b", 3)));
  EXPECT_FALSE(capture_source({path}));

  ASSERT_TRUE(write_file(path, "int x;\r\n"));
  struct stat status{};
  stat(path.c_str(), &status);
  const auto modified = static_cast<uint64_t>(status.st_mtime);
  EXPECT_EQ(capture_source({path}).value().text, "int x;\r\n");
  EXPECT_FALSE(capture_source({path, 8, modified}).value().edited);
  EXPECT_TRUE(capture_source({path, 9, modified}).value().edited);
  EXPECT_TRUE(capture_source({path, 8, modified - 1}).value().edited);
}

}  // namespace
}  // namespace cudarr::test
