// `cudarr replay` as a user runs it, on real recordings. What is expected follows from the programs' sources.
#include "tests/support/replay.h"

#include <gmock/gmock.h>

namespace cudarr {
namespace {

using test::replay;
using test::run_replay;
using testing::AllOf;
using testing::AnyOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;
using testing::StartsWith;

auto shows_line(unsigned line) { return ContainsRegex(format_text("(^|\n|\t){}\t", line)); }
auto prints_value(std::string_view value) { return EndsWith(format_text(" = {}\n", value)); }

// Each command, with what it must print.
struct Exchange {
  std::string command;
  testing::Matcher<const std::string&> expected = testing::_;
};

void expect_replies(std::string_view name, const std::vector<Exchange>& exchanges) {
  std::vector<std::string> commands;
  commands.reserve(exchanges.size());
  for (const Exchange& exchange : exchanges) commands.push_back(exchange.command);
  const std::vector<std::string> replies = replay(name, commands);
  for (size_t i = 0; i < exchanges.size(); ++i)
    EXPECT_THAT(replies[i + 1], exchanges[i].expected) << "command " << i + 1 << ": " << commands[i];
}

TEST(Replay, StepsThroughTheLoopOfLabAdd) {
  expect_replies(
      "lab_add",
      {{"break kernel_add", HasSubstr("line 9.")},
       {"run", AllOf(HasSubstr("Breakpoint 1, kernel_add<<<(16,1,1),(256,1,1)>>> (n=50000, x=0x"), shows_line(9))},
       {"print blockDim.x", "$1 = 256\n"},
       {"next", shows_line(10)},
       {"next", shows_line(11)},
       {"print i", prints_value("0")},
       {"next", shows_line(10)},
       {"print result[0]", prints_value("0.25")},
       {"next", shows_line(11)},
       {"print i", prints_value("4096")},
       {"print x[1]", prints_value("1")},
       {"print (1e-6*x[20])+(1e-7*y[20])+0.25", prints_value("0.25002400000000002")},
       {"cuda block 3"},
       {"cuda thread 10"},
       {"next"},
       {"print tid", prints_value("778")},
       {"cuda block 0 thread 0"},
       {"next", shows_line(11)},
       {"until", shows_line(10)},
       {"until", shows_line(13)},
       {"reverse-until 11", shows_line(11)},
       {"print i", prints_value("49152")}});
}

TEST(Replay, AChangeOfFocusKeepsTheVisitOfTheLine) {
  expect_replies("lab_add", {{"start"},
                             {"cuda block 3", HasSubstr("block (3,0,0), thread (0,0,0)")},
                             {"cuda thread 10", shows_line(9)},
                             {"next"},
                             {"print tid", prints_value("778")},
                             {"next 5", MatchesRegex("11\t[^\n]*\n")},
                             {"print i", prints_value("8970")},
                             {"cuda block (1, 0, 0) thread (200,0,0)", shows_line(11)},
                             {"print i", prints_value("8648")},
                             {"cuda warp 1 lane 2"},
                             {"cuda block thread", "block (1,0,0), thread (34,0,0)\n"},
                             {"info cuda kernels", ContainsRegex("\\* +0 +1 .*kernel_add")},
                             {"info cuda blocks", HasSubstr("*  (1,0,0)")},
                             {"info cuda threads", HasSubstr("lab_add.cu:11")},
                             {"info cuda threads block 2 warp 1",
                              ContainsRegex("\n +.2,0,0. +.32,0,0. +.2,0,0. +.63,0,0. +32 [^\n]*\n$")},
                             {"info cuda warps", ContainsRegex("\\* +1 +0xffffffff +0x00000000")},
                             {"info cuda lanes", ContainsRegex("\\* +2 +active")},
                             {"info cuda blocks launch 1", HasSubstr("*  (1,0,0)")},
                             {"info cuda warps block 2", AllOf(HasSubstr("(2,0,0)"), Not(HasSubstr("*")))},
                             {"info cuda lanes warp 3", AllOf(HasSubstr("(127,0,0)"), Not(HasSubstr("*")))}});
}

TEST(Replay, ShowsEnumsAndStructsAndWatchesAByteBackwards) {
  expect_replies("enum_param",
                 {{"break enum_param.cu:29 if tid == 1"},
                  {"run", AllOf(HasSubstr("thread (1,0,0)"), shows_line(29))},
                  {"print width", HasSubstr("WIDTH_HALF")},
                  {"print field", prints_value("{value = 259, shift = 8}")},
                  {"print/x reversed", prints_value("0xc080")},
                  {"watch -l bytes[1]", "Watchpoint 2: -location bytes[1]\n"},
                  {"reverse-continue", AllOf(HasSubstr("Old value = 128"), HasSubstr("New value = 0"), shows_line(25))},
                  {"print k", prints_value("1")},
                  {"reverse-continue", shows_line(22)},
                  {"continue", HasSubstr("New value = 0")},
                  {"continue", HasSubstr("New value = 128")},
                  {"continue", HasSubstr("Breakpoint 1,")}});
}

TEST(Replay, AConditionFindsAThreadOfAnotherWarpEvenByADeadVariable) {
  expect_replies("lab_add", {{"break 11 if tid == 778 && i > 5000"},
                             {"run", HasSubstr("block (3,0,0), thread (10,0,0)")},
                             {"print i", prints_value("8970")}});
}

TEST(Replay, AConditionThatIsFalseAtFirstIsTriedAgain) {
  expect_replies("lab_add", {{"break 11 if blockIdx.x == 2 && threadIdx.x == 7 && i > 9000"},
                             {"run", HasSubstr("block (2,0,0), thread (7,0,0)")},
                             {"print i", prints_value("12807")},
                             {"continue"},
                             {"print i", prints_value("16903")}});
}

TEST(Replay, ContinueGoesOnToTheNextWarpAndBack) {
  expect_replies("enum_param", {{"break 29"},
                                {"run", HasSubstr("thread (0,0,0)")},
                                {"continue", HasSubstr("thread (32,0,0)")},
                                {"continue 2", HasSubstr("thread (96,0,0)")},
                                {"reverse-continue", HasSubstr("thread (64,0,0)")},
                                {"delete"},
                                {"reverse-continue", HasSubstr("No more reverse-execution history")},
                                {"continue", AllOf(HasSubstr("the thread exits here"), shows_line(30))}});
}

TEST(Replay, BreakpointsCanBeIgnoredDisabledAndTemporary) {
  expect_replies("lab_add", {{"break 11"},
                             {"ignore 1 2"},
                             {"run"},
                             {"print i", prints_value("8192")},
                             {"info breakpoints", HasSubstr("already hit 3 times")},
                             {"condition 1 i > 20000"},
                             {"continue"},
                             {"print i", prints_value("20480")},
                             {"disable 1"},
                             {"tbreak 13"},
                             {"continue", HasSubstr("Temporary breakpoint 2,")},
                             {"enable breakpoints"},
                             {"reverse-continue", shows_line(11)},
                             {"clear 11", "Deleted breakpoint 1\n"},
                             {"tbreak *$pc"},
                             {"reverse-continue"},
                             {"print i", prints_value("45056")},
                             {"break 11"},
                             {"enable delete 4"},
                             {"continue", HasSubstr("Temporary breakpoint 4,")},
                             {"i b", "No breakpoints or watchpoints.\n"}});
}

TEST(Replay, GoesInAndOutOfRecursiveAndInlinedCalls) {
  expect_replies("debug_calls",
                 {{"break 13 if threadIdx.x == 3"},
                  {"run"},
                  {"backtrace", ContainsRegex("#3 .*factorial \\(n=4\\).*#4 .*twice.*#5 .*blend<int>.*#6 .*calls<<<")},
                  {"frame function blend", StartsWith("#5 ")},
                  {"frame level 0", HasSubstr("factorial (n=1)")},
                  {"info symbol $pc", StartsWith("factorial(int) + ")},
                  {"up 2", HasSubstr("factorial (n=3)")},
                  {"info frame", AllOf(StartsWith("Stack level 2, frame at 0x"), EndsWith("called by frame 3\n"))},
                  {"watch $R5", "Watchpoint 2: $R5\n"},
                  {"delete 2"},
                  {"finish", HasSubstr("Value returned is $1 = 6")},
                  {"print n", prints_value("4")},
                  {"delete"},
                  {"reverse-finish", AllOf(HasSubstr("twice"), shows_line(21))},
                  {"reverse-finish", AllOf(HasSubstr("blend<int>"), shows_line(27))},
                  {"finish", HasSubstr("calls<<<")},
                  {"advance 48"},
                  {"print result", prints_value("61")}});
}

TEST(Replay, ABreakpointInABranchFindsTheLanesThatTakeIt) {
  expect_replies("debug_calls",
                 {{"break 39"},
                  {"run", HasSubstr("thread (1,0,0)")},
                  {"lanes threadIdx.x * 2", ContainsRegex("\\[1\\] 2 +\\[2\\] 4 \\(inactive\\) +\\[3\\] 6\n")},
                  {"lanes blockDim.x", HasSubstr("[3] 4")}});
}

TEST(Replay, AWatchpointNamesTheThreadOfAnotherWarpThatWrote) {
  expect_replies(
      "debug_memory",
      {{"break 23"},
       {"run"},
       {"delete"},
       {"watch tile[40]"},
       {"reverse-continue", AllOf(HasSubstr("Old value = 1700"), HasSubstr("Written by block (0,0,0), thread (40,0,0)"),
                                  Not(HasSubstr("No barrier")), shows_line(14))},
       {"delete"},
       {"rwatch tile[40]"},
       {"continue", AllOf(HasSubstr("Value = 1700"), HasSubstr("Read by block (0,0,0), thread (23,0,0)"))},
       {"history visits", ContainsRegex(":18 +1 +written by block \\(0,0,0\\), thread \\(0,0,0\\)")}});
}

TEST(Replay, AWatchpointSaysWhenNothingOrdersTheWrite) {
  expect_replies("lab_add", {{"start"},
                             {"awatch result[100]"},
                             {"continue", AllOf(HasSubstr("thread (100,0,0)"), HasSubstr("No barrier orders"))},
                             {"cuda thread 0"},
                             {"reverse-continue", HasSubstr("which no barrier orders")}});
}

TEST(Replay, FollowsAVariableFromRegisterToRegister) {
  expect_replies("lab_add",
                 {{"start"},
                  {"next 2"},
                  {"watch i"},
                  {"continue", HasSubstr("Old value = 0\nNew value = 4096\n")},
                  {"continue", HasSubstr("Old value = 4096\nNew value = 8192\n")},
                  {"reverse-continue", HasSubstr("Old value = 8192\nNew value = 4096\n")},
                  {"history i", ContainsRegex(":10 +0\n=> +[0-9]+ +lab_add.cu:10 +4096\n.* 49152\n.* 53248\n$")}});
}

TEST(Replay, RemembersPositionsAndValues) {
  expect_replies("lab_add", {{"start"},
                             {"next 2"},
                             {"display i", "1: i = 0\n"},
                             {"checkpoint"},
                             {"next 2", EndsWith("1: i = 4096\n")},
                             {"set $saved = i"},
                             {"restart 1", EndsWith("1: i = 0\n")},
                             {"undo", EndsWith("1: i = 4096\n")},
                             {"undisplay"},
                             {"seek 0", shows_line(8)},
                             {"when", StartsWith("At step 0.")},
                             {"print $saved + 1", "$1 = 4097\n"},
                             {"print $ + $1", "$2 = 8194\n"},
                             {"kill"},
                             {"print $$", "$3 = 4097\n"},
                             {"sql select count(*) + 40 as n from launches", HasSubstr("41")}});
}

TEST(Replay, ShowsSourceCodeAndMemory) {
  expect_replies("enum_param", {{"tbreak 27 if tid == 1"},
                                {"run"},
                                {"list", AllOf(StartsWith("22\t"), shows_line(31))},
                                {"list", StartsWith("32\t")},
                                {"list reverse_byte", shows_line(10)},
                                {"list 7,7", "7\tenum Width { WIDTH_BYTE = 1, WIDTH_HALF = 2, WIDTH_WORD = 4 };\n"},
                                {"info line 29", ContainsRegex("Line 29 of .* starts at address 0x.* <bit_reverse\\+")},
                                {"info source", HasSubstr("with -G")},
                                {"disassemble /s", ContainsRegex("\n27\t[^\n]*\n=> 0x")},
                                {"x/2i $pc", StartsWith("=> 0x")},
                                {"x/4xb bytes", EndsWith(":\t0xc0\t0x80\t0x00\t0x00\n")},
                                {"x/2uw data + 1", EndsWith(":\t259\t518\n")},
                                {"x/-2uw data + 3", EndsWith(":\t259\t518\n")},
                                {"x/s bytes", EndsWith(":\t\"\\300\\200\"\n")},
                                {"x/1xw data + 100000", HasSubstr("<not recorded>")},
                                {"whatis bytes", "type = unsigned char [4]\n"},
                                {"info locals", HasSubstr("field = {value = 259, shift = 8}\n")}});
}

TEST(Replay, AnErrorIsNamedAndLeavesThePosition) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"x/99999999999xb 0", "x shows at most"},
      {"nxet", "Did you mean next?"},
      {"reverse-", "Ambiguous command"},
      {"info cuda nothing", "Undefined info cuda command"},
      {"print missing", "missing"},
      {"print 1 +", "^"},
      {"break nowhere", "Function \"nowhere\" not defined"},
      {"break 1000", "No line 1000"},
      {"break other.cu:3", "No source file named other.cu"},
      {"break 11 if tdi == 1", "tdi"},
      {"watch 5", "Cannot watch constant"},
      {"stepi -1", "must be 1 or more"},
      {"seek 999999999", "There is no step"},
      {"cuda thread 256", "outside the block"},
      {"cuda block (1,2", "is missing"},
      {"cuda launch 7", "was not recorded"},
      {"finish", "outermost frame"},
      {"up", "can't go up"},
      {"delete 9", "No breakpoint number 9"},
      {"set var n = 1", "cannot be changed"},
      {"set $R4 = 1", "cannot be changed"},
      {"call f()", "cannot run code"},
      {"print n = 1", "cannot be changed"},
      {"info threads", "info cuda threads"},
      {"commands", "No breakpoints"},
      {"printf \"%d %d\", n", "Too few arguments"},
      {"printf \"%n\", n", "Unrecognized format"},
      {"printf n", "Bad format string"},
  };
  const std::string position_text = replay("lab_add", {"start", "when"}).back();
  for (const auto& [command, message] : mistakes) {
    const ProgramOutput output = run_replay("lab_add", {"-batch", "-ex", "start", "-ex", command, "-ex", "when"});
    EXPECT_EQ(output.status, 1) << command;
    EXPECT_THAT(output.err, HasSubstr(message)) << command;
    EXPECT_THAT(output.out, EndsWith(position_text)) << command;
  }
}

TEST(Replay, RunsFilesAndCommandsInTheOrderGivenAndThenItsInput) {
  const auto directory = TemporaryDirectory::create();
  const std::string script = directory->path() / "cl\u00e9 b.gdb";
  ASSERT_TRUE(write_file(script, "\xef\xbb\xbfprint 2\r\n# a comment\r\n\r\nprint 3"));
  const ProgramOutput output =
      run_replay("lab_add", {"-ex", "print 1", "-x", script, "-ex", "print 4"}, "print 5\r\n\nquit\nprint 6\n");
  EXPECT_EQ(output.status, 0) << output.err;
  EXPECT_THAT(output.out, EndsWith("$1 = 1\n$2 = 2\n$3 = 3\n$4 = 4\n$5 = 5\n"));
}

TEST(Replay, AFileEndsAtItsFirstErrorAndMayNotReadItselfForever) {
  const auto directory = TemporaryDirectory::create();
  const std::string script = directory->path() / "loop.gdb";
  ASSERT_TRUE(write_file(script, format_text("source {}\nprint 7\n", script)));
  const ProgramOutput output = run_replay("lab_add", {"--batch", "-x", script});
  EXPECT_EQ(output.status, 1);
  EXPECT_THAT(output.err, HasSubstr("loop.gdb:1: Files of commands read one another"));
  EXPECT_THAT(output.out, Not(HasSubstr("$1")));
}

TEST(Replay, HelpDescribesCommandsAndTopics) {
  expect_replies("lab_add", {{"help", HasSubstr("reverse-continue")},
                             {"help rc", StartsWith("Usage: reverse-continue")},
                             {"help cuda", AllOf(StartsWith("Usage: cuda"), HasSubstr("info cuda lanes"))},
                             {"info", HasSubstr("info registers")}});
}

struct Crash {
  const char* name;
  const char* kernel;
  unsigned line;

  friend std::ostream& operator<<(std::ostream& out, const Crash& crash) { return out << crash.name; }
};

class ReplayOfCrash : public testing::TestWithParam<Crash> {};

TEST_P(ReplayOfCrash, OpensAtTheFaultAndDoesNotGetPastIt) {
  const auto replies = replay(GetParam().name, {"when", "stepi", "next", "continue", "when", "backtrace -1", "list",
                                                "disassemble", "run", "when"});
  for (const size_t move : {0, 2, 3, 4, 9})
    EXPECT_THAT(replies[move], AllOf(HasSubstr("CUDA Exception: "), shows_line(GetParam().line))) << move;
  EXPECT_EQ(replies[5], replies[1]);
  EXPECT_EQ(replies[10], replies[1]);
  EXPECT_THAT(replies[6], HasSubstr(GetParam().kernel));
  EXPECT_THAT(replies[7], shows_line(GetParam().line));
  EXPECT_THAT(replies[8], HasSubstr("\n=> 0x"));
}

TEST_P(ReplayOfCrash, StepsBackAndForwardToTheSameRegisters) {
  const auto replies = replay(GetParam().name, {"info registers", "reverse-stepi 7", "info registers", "stepi 7",
                                                "info registers", "print $R1"});
  EXPECT_THAT(replies[1], StartsWith("R0 "));
  EXPECT_NE(replies[3], replies[1]);
  EXPECT_THAT(replies[4], HasSubstr("CUDA Exception: "));
  EXPECT_EQ(replies[5], replies[1]);
  EXPECT_THAT(replies[6], StartsWith("$1 = "));
}

TEST_P(ReplayOfCrash, GoesBackByLinesAndToABreakpoint) {
  const unsigned line = GetParam().line;
  expect_replies(GetParam().name, {{"reverse-next", Not(shows_line(line))},
                                   {"undo"},
                                   {"reverse-step", Not(shows_line(line))},
                                   {"reverse-continue", HasSubstr("No more reverse-execution history")},
                                   {format_text("tbreak {}", line)},
                                   {"continue", AllOf(HasSubstr("breakpoint 1,"), shows_line(line))},
                                   {"cuda block thread", StartsWith("block (")},
                                   {"continue", HasSubstr("CUDA Exception: ")}});
}

INSTANTIATE_TEST_SUITE_P(
    Corpus, ReplayOfCrash,
    testing::Values(Crash{"int32_overflow", "resample_rows", 20}, Crash{"bad_index_earlier_kernel", "apply_expert", 34},
                    Crash{"use_after_free", "age_particles", 33}, Crash{"host_pointer", "spmv", 13},
                    Crash{"misaligned_float4", "row_sums", 10}, Crash{"dynamic_shared_too_small", "histogram", 12},
                    Crash{"recursion_stack_overflow", "label_queries", 7}, Crash{"device_assert", "calibrate", 12},
                    Crash{"graph_replay_null_page", "append_token", 17},
                    Crash{"late_block_huge_grid", "decode_tiles", 16}, Crash{"null_virtual_call", "shade_hits", 32}),
    [](const auto& info) { return std::string(info.param.name); });

TEST(Replay, OpensAHangInTheLoopThatSpins) {
  const auto replies = replay("spinlock_hang", {"reverse-stepi 20", "continue", "info cuda lanes", "cuda lane 1"});
  EXPECT_THAT(replies[0], StartsWith("Stopped: hang"));
  EXPECT_THAT(replies[2], HasSubstr("Stopped: hang"));
  EXPECT_THAT(replies[3], ContainsRegex("\\* +0 +active .*spinlock_hang.cu:13"));
  EXPECT_THAT(replies[0], shows_line(13)) << "even if it is stopped in atomicCAS";
  EXPECT_THAT(replies[4], AllOf(Not(HasSubstr("Stopped")), AnyOf(shows_line(26), HasSubstr("had exited"))));
}

TEST(Replay, AThreadBesideTheFaultingOneHasNoFault) {
  expect_replies("null_virtual_call", {{"cuda thread", "thread (61,0,0)\n"},
                                       {"cuda thread 60", Not(HasSubstr("CUDA Exception"))},
                                       {"next", HasSubstr("It is in block (21,0,0), thread (61,0,0)")},
                                       {"cuda device 0 thread 61", HasSubstr("CUDA Exception")}});
}

TEST(Replay, ALineOfAKernelThatWasNotRecordedIsNotTakenForAnother) {
  const ProgramOutput output = run_replay("bad_index_earlier_kernel", {"-batch", "-ex", "break 29", "-ex", "break 31"});
  EXPECT_THAT(output.err, HasSubstr("Line 29 of"));
  EXPECT_THAT(output.out, ContainsRegex("Breakpoint 1 at .* line 32"));
}

TEST(Replay, MovesByInstructionsWithoutLines) {
  expect_replies("use_after_free_no_lines", {{"reverse-next", AllOf(HasSubstr("-lineinfo"), HasSubstr("\n=> 0x"))},
                                             {"reverse-step", Not(HasSubstr("-lineinfo"))},
                                             {"next 2", HasSubstr("CUDA Exception")},
                                             {"break age_particles"},
                                             {"reverse-continue", HasSubstr("Breakpoint 1, ")},
                                             {"disassemble /s", HasSubstr("LDG")}});
}

TEST(Replay, ShowsAStopThatHasNoHistory) {
  expect_replies("use_after_free_stepless", {{"when", StartsWith("At the stop, without steps.")},
                                             {"reverse-stepi", AllOf(HasSubstr("Only the state"), shows_line(33))},
                                             {"print dt", prints_value("0.100000001")},
                                             {"info registers", StartsWith("R0             0x")},
                                             {"continue", HasSubstr("CUDA Exception")}});
}

TEST(Replay, BothEnginesGiveTheSameSession) {
  const std::vector<std::string> commands = {
      "tbreak 25 if tid == 5", "run",        "step",        "next 2", "print b", "lanes b", "history b",
      "reverse-finish",        "advance 29", "info locals", "when"};
  const auto inlined = replay("enum_param", commands), stepped = replay("enum_param_stepped", commands);
  for (const size_t reply : {4, 5, 6, 7, 10}) EXPECT_EQ(inlined[reply], stepped[reply]);
  EXPECT_THAT(stepped[10], HasSubstr("field = {value = 1295, shift = 8}"));
}

TEST(Replay, BreaksOnceAtEachLaunch) {
  expect_replies("enum_param", {{"set cuda break_on_launch application", ""},
                                {"run", AllOf(Not(HasSubstr("Breakpoint")), shows_line(19))},
                                {"info breakpoints", StartsWith("No breakpoints")},
                                {"continue", HasSubstr("the thread exits here")},
                                {"starti", AllOf(shows_line(18), HasSubstr("<+0>"))}});
}

TEST(Replay, RunsABreakpointsCommands) {
  const ProgramOutput output = run_replay("lab_add", {}, R"(break 11 if tid == 3 && i < 9000
commands
  silent
  printf "%5d %#x %.2f %s%%\n", i, (unsigned)-1, x[i] / 2, threadIdx
  continue
end
run
info breakpoints
)");
  EXPECT_EQ(output.status, 0) << output.err;
  EXPECT_THAT(output.out, HasSubstr("    3 0xffffffff 1.50 {x = 3, y = 0, z = 0}%\n"
                                    " 4099 0xffffffff 2049.50 {x = 3, y = 0, z = 0}%\n"
                                    " 8195 0xffffffff 4097.50 {x = 3, y = 0, z = 0}%\n"));
  EXPECT_THAT(output.out, AllOf(Not(HasSubstr("Breakpoint 1,")), HasSubstr("3 times\n        silent\n")));
}

}  // namespace
}  // namespace cudarr
