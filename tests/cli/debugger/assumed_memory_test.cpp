// debug_signals_block0 holds one of the two blocks that debug_signals holds, so its global memory is only assumed.
#include <gmock/gmock.h>

#include "replayer/trace_builder.h"
#include "tests/support/must.h"
#include "tests/support/replay.h"

namespace cudarr::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string run_at_line_9(std::string_view trace, const std::string& command) {
  return replay(trace, {"break 9", "run", "set $saved = out[0]", command}).back();
}

TEST(AssumedMemory, EachCommandMarksItAndOnlyIt) {
  for (const std::string command : {"print out[0]", "print out[0] * 2 + 1", "print out[0] ? 3 : 4", "print $saved + 1",
                                    "print out[0]@1", "print (char *)out", "output out[0]", "display out[0]",
                                    "lanes out[0]", "printf \"%d\\n\", out[0]", "x/s out", "x/dw out", "why out[0]"}) {
    const auto is_marked = testing::ContainsRegex("[aA]ssumed");
    EXPECT_THAT(run_at_line_9("debug_signals_block0", command), is_marked) << command;
    EXPECT_THAT(run_at_line_9("debug_signals", command), Not(is_marked)) << command;
  }
  EXPECT_EQ(run_at_line_9("debug_signals_block0", "printf \"%d\\n\", out[0]"), "1 <assumed>\n");
  EXPECT_THAT(run_at_line_9("debug_signals_block0", "x/dw out"), HasSubstr(":\t1?\n"));
  for (const std::string command : {"print out", "print &out[0]", "print sizeof(out[0])", "print 0 && out[0]"})
    EXPECT_THAT(run_at_line_9("debug_signals_block0", command), Not(HasSubstr("assumed"))) << command;
}

TEST(AssumedMemory, SqlSaysWhichValuesAre) {
  const auto run_query = [](std::string_view trace, std::string_view function) {
    const std::string sql = format_text("select {}('out[0]', 32, 0) as result", function);
    return value_or_throw(run_program({get_build_path("bin/cudarr"), "query", "--csv", get_fixture_path(trace), sql}));
  };
  const ProgramOutput assumed = run_query("debug_signals_block0", "eval");
  EXPECT_EQ(assumed.status, 0);
  EXPECT_THAT(assumed.out, HasSubstr("1"));
  EXPECT_THAT(assumed.err, HasSubstr("some values of eval() are assumed"));
  EXPECT_THAT(run_query("debug_signals_block0", "is_assumed").out, HasSubstr("1"));
  EXPECT_EQ(run_query("debug_signals", "eval").err, "");
  EXPECT_THAT(run_query("debug_signals", "is_assumed").out, HasSubstr("0"));
  EXPECT_THAT(run_at_line_9("debug_signals_block0", "sql select eval('out[0]', 32, 0)"), HasSubstr("are assumed"));
}

// A copy of debug_memory without its second warp, which could write shared memory.
TEST(AssumedMemory, ThePageAndWatchpointsMarkIt) {
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::filesystem::path partial = directory.path() / "partial.cdr";
  const Trace full_trace = value_or_throw(Trace::open(get_fixture_path("debug_memory")));
  TraceBuilder builder;
  value_or_throw(builder.add(full_trace, make_full_slices(full_trace, full_trace.get_ordered_warps().first(1))));
  value_or_throw(builder.write(partial));
  const auto run_cudarr = [](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), get_build_path("bin/cudarr"));
    return value_or_throw(run_program(arguments)).out;
  };
  EXPECT_THAT(run_cudarr({"report", "--html", partial}), HasSubstr("42 \\u003cassumed>"));
  EXPECT_THAT(run_cudarr({"report", "--html", full_trace.path()}), Not(HasSubstr("\\u003cassumed>")));

  // The store proves the element, but not a sum that is evaluated later.
  const std::string watched =
      run_cudarr({"replay", partial, "--batch", "-ex", "break 14", "-ex", "run", "-ex", "watch -l tile[1]", "-ex",
                  "watch tile[0] + leader", "-ex", "continue", "-ex", "continue"});
  EXPECT_THAT(watched, HasSubstr("New value = 101\n"));
  EXPECT_THAT(watched, HasSubstr("New value = 142 <assumed>\n"));
}

}  // namespace
}  // namespace cudarr::test
