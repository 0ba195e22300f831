// --check stops at mistakes that do not fault, and --follow and --watch record the warps that computed a bad value.
#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

struct Bug : Named {
  Program program;
  Words options;
  std::string kind;
  std::vector<unsigned> lines;  // That the report must name. The first is the fault's.
};

std::vector<Bug> list_bugs() {
  std::vector<Bug> all;
  const auto add = [&](const std::string& source, const Words& options, const std::string& kind,
                       const std::vector<unsigned>& lines) {
    const Program program = Program::from_file(source, Build::kOptimised);
    all.push_back({{program.name()}, program, options, kind, lines});
  };
  add("corpus/tail_into_neighbour", {"--check", "bounds"}, "out of bounds", {10, 9});
  add("corpus/uninit_workspace", {"--check", "uninit"}, "uninitialised read", {16, 32});
  add("corpus/nan_masked_softmax", {"--check", "nan", "--follow"}, "nan", {24});
  add("corpus/missing_syncthreads", {"--check", "races"}, "race", {23});
  add("corpus/bad_index_earlier_kernel", {"--follow"}, "illegal address", {34, 25, 18});
  add("corpus/device_assert", {"--follow"}, "assert", {12, 19});
  add("programs/bug_swapped_extents", {"--check", "all"}, "out of bounds", {10, 6});
  add("programs/bug_short_memset", {"--check", "all"}, "uninitialised read", {7});
  add("programs/bug_negative_variance", {"--check", "all", "--follow"}, "nan", {20, 15});
  add("programs/bug_empty_segment", {"--follow"}, "illegal address", {13, 8});
  add("programs/bug_missed_arrival", {"--hang-after", "1", "--follow"}, "hang", {11, 14});
  return all;
}

using Checks = EachOnGpu<Bug>;

TEST_P(Checks, NameTheSymptomAndItsCause) {
  const Bug& bug = GetParam();
  timeout_ = std::chrono::seconds(60);
  const Recorded recorded = record(bug.options, {bug.program.binary()});
  ASSERT_EQ(recorded.status, 1);
  EXPECT_EQ(recorded.sql("select kind, line from faults limit 1"), format_text("{}|{}", bug.kind, bug.lines.front()));
  for (const unsigned line : bug.lines)
    EXPECT_TRUE(recorded.err.contains(format_text("{}.cu:{}", bug.name, line))) << line;
  expect_trusted_history(recorded);
}

INSTANTIATE_TEST_SUITE_P(, Checks, testing::ValuesIn(list_bugs()), testing::PrintToStringParamName());

using CheckViolations = OnGpu;

const Program kViolationsProgram = Program::from_file("programs/hazard_kinds", Build::kOptimised);

TEST_F(CheckViolations, AreFoundOnTheMarkedLinesAlone) {
  const Recorded recorded = record({"--check", "uninit,races"}, {kViolationsProgram.binary()});
  EXPECT_EQ(recorded.status, 1);
  EXPECT_EQ(recorded.sql("select count(distinct line) from faults"), "5");
  EXPECT_EQ(recorded.sql("select distinct line, text from faults join sources using (file, line) "
                         "where text not like '%// RACE%' and text not like '%// UNWRITTEN%'"),
            "");
}

}  // namespace
}  // namespace cudarr::test
