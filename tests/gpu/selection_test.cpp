// The trace holds the warps that were asked for, all of each, and no others.
#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

const Program kProgram = Program::from_file("programs/feature_selection");
const Program kFaultKindsProgram = Program::from_file("programs/fault_kinds");

constexpr unsigned kIterationCount = 200'000;

// "launch:x,y:warp" for each.
std::string list_recorded_warps(const Recorded& recorded) {
  return recorded.sql(
      "select group_concat(launch || ':' || block_x || ',' || block_y || ':' || warp, ' ') "
      "from (select * from warps order by launch, block_y, block_x, warp)");
}

struct SelectionCase : Named {
  std::string argument;
  Words options;
  std::string warps;
};

std::vector<SelectionCase> list_selection_cases() {
  const std::vector<SelectionCase> either = {
      {{"lists"}, "launches", {"--launch", "1,7", "--block", "2,5", "--warp", "3"}, "1:2,0:3 1:5,0:3 7:2,0:3 7:5,0:3"},
      {{"ranges"}, "launches", {"--launch", "3", "--block", "6-", "--warp", "1-2"}, "3:6,0:1 3:6,0:2 3:7,0:1 3:7,0:2"},
      {{"pattern"},
       "launches",
       {"--kernel", "rai*", "--launch", "4-", "--block", "(1,1)", "--warp", "0"},
       "4:1,1:0 6:1,1:0 8:1,1:0"},
      {{"template"}, "launches", {"--kernel", "plane::raise<1>", "--block", "6"}, "2:2,1:0 2:2,1:1 6:2,1:0 6:2,1:1"},
      {{"late_block"}, "large_grid", {"--launch", "2", "--block", "4999", "--warp", "7"}, "2:4999,0:7"},
  };
  std::vector<SelectionCase> all;
  for (const std::string engine : {"inline", "step"})
    for (const SelectionCase& choice : either)
      all.push_back(
          {{choice.name + "_" + engine}, choice.argument, choice.options + Words{"--engine", engine}, choice.warps});
  return all;
}

using Selections = EachOnGpu<SelectionCase>;

TEST_P(Selections, RecordOnlyThoseWarps) {
  const Recorded recorded = record_correct(GetParam().options, {kProgram.binary(), GetParam().argument});
  EXPECT_EQ(list_recorded_warps(recorded), GetParam().warps);
  expect_full_histories(recorded);
}

INSTANTIATE_TEST_SUITE_P(, Selections, testing::ValuesIn(list_selection_cases()), testing::PrintToStringParamName());

class Selection : public OnGpu {
 protected:
  static Words select_long_warp() { return {"--launch", "1", "--block", "1", "--warp", "1"}; }

  // Each iteration has one multiplication, whose result in lane 5 of the second warp follows from the source.
  static void expect_every_iteration(const Recorded& recorded) {
    unsigned value = 32 + 5;
    uint64_t sum = 0;
    for (unsigned iteration = 0; iteration < kIterationCount; ++iteration)
      sum += value = (value * 0x9e3779b1) + iteration;
    EXPECT_EQ(recorded.sql(format_text("select count(*), sum(value) from register_writes where line = {} and lane = 5",
                                       kProgram.find_marked_line("LINE", "round"))),
              format_text("{}|{}", kIterationCount, sum));
    expect_full_histories(recorded);
  }

  // The faulting warp's last iterations each add 3, up to what the source computes.
  static void expect_last_iterations(const Recorded& recorded, unsigned iteration_count, unsigned min_count) {
    EXPECT_EQ(recorded.sql(format_text(
                  "select max(value), max(value) - min(value) = 3 * (count(*) - 1), count(*) >= {} "
                  "from register_writes where line = {} and lane = 5 and warp_id = (select warp_id from faults)",
                  min_count, kFaultKindsProgram.find_marked_line("LINE", "round"))),
              format_text("{}|1|1", 5 + (3 * iteration_count)));
  }
};

TEST_F(Selection, NothingSelectedKeepsEachKernelsFirstLaunch) {
  const Recorded recorded = record_correct({}, {kProgram.binary(), "launches"});
  EXPECT_EQ(recorded.sql("select launch, count(*) from warps group by 1"), "1|32\n2|24\n4|4");
  EXPECT_EQ(recorded.sql("select count(*) from launches"), "8");
  expect_full_histories(recorded);
}

TEST_F(Selection, MoreWarpsThanTheGpuHolds) {
  const Recorded recorded = record_correct({"--launch", "1", "--block", "0-1499"}, {kProgram.binary(), "large_grid"});
  EXPECT_EQ(recorded.sql("select count(*), max(block_x) from warps"), "12000|1499");
  expect_full_histories(recorded);
}

TEST_F(Selection, ALongWarpIsRecordedInFull) {
  expect_every_iteration(record_correct(select_long_warp(), {kProgram.binary(), "long_warp"}));
}

TEST_F(Selection, FromAndStepsBoundTheStepping) {
  const unsigned line = kProgram.find_marked_line("LINE", "round");
  const Words bounds = {"--from", format_text("feature_selection.cu:{}", line), "--steps", "30"};
  const Recorded recorded = record_correct(select_long_warp() + bounds, {kProgram.binary(), "long_warp"});
  EXPECT_EQ(recorded.sql("select launch, block_x, warp, steps, from_entry from warps"), "1|1|1|30|0");
  EXPECT_EQ(recorded.sql("select line from steps order by step limit 1"), std::to_string(line));
  EXPECT_TRUE(recorded.err.contains("Stepping ended after 30 steps"));
}

TEST_F(Selection, HistorySetsHowManyStepsBeforeAFaultAreRetained) {
  for (const unsigned history : {256, 2048}) {
    const Words options = history == 256 ? Words() : Words{"--history", std::to_string(history)};
    const Recorded recorded = record(options, {kFaultKindsProgram.binary(), "long_loop"});
    EXPECT_GE(std::stoul(recorded.sql("select steps from warps")), history);
    expect_last_iterations(recorded, 20'000, history / 8);
    expect_trusted_history(recorded);
  }
}

TEST_F(Selection, MaxSizeRetainsCompleteBlocksFromTheFirst) {
  const Recorded recorded = record_correct({"--max-size", "200K"}, {kProgram.binary(), "large_grid"});
  EXPECT_LE(std::filesystem::file_size(recorded.trace), 200 << 10);
  EXPECT_EQ(recorded.sql("select min(block_x), count(*) = 8 * (max(block_x) + 1) from warps"), "0|1");
  EXPECT_TRUE(recorded.has_loss("blocks_not_kept"));
  expect_full_histories(recorded);
}

TEST_F(Selection, MaxSizeSaysWhatItCutFromASelection) {
  const Recorded recorded = record_correct({"--launch", "1-", "--max-size", "500K"}, {kProgram.binary(), "large_grid"});
  EXPECT_TRUE(recorded.err.contains("reached --max-size"));
  EXPECT_LE(std::filesystem::file_size(recorded.trace), 500 << 10);
}

TEST_F(Selection, MatchingNothingListsWhatRan) {
  for (const Words& options : {Words{"--kernel", "absent"}, Words{"--engine", "step", "--block", "12"}}) {
    const Recorded recorded = record_correct(options, {kProgram.binary(), "launches"});
    EXPECT_TRUE(recorded.err.contains("No warp was recorded for --"));
    EXPECT_TRUE(recorded.err.contains("fill (from launch 1, 8 blocks of 4 warps)"));
    EXPECT_EQ(recorded.sql("select count(*) from warps"), "0");
  }
}

// A third process spins all the while, so that the GPU is shared in time slices even if the two miss each other.
TEST_F(Selection, LogsSurvivePreemptionOrSayThatTheyDidNot) {
  timeout_ = std::chrono::seconds(45);
  ChildProcess competing_process({kFaultKindsProgram.binary(), "infinite_loop"}, get_timeout());
  ASSERT_TRUE(competing_process.wait_for_output("launched\n"));

  std::string pool_trace, ring_trace;
  ChildProcess in_pool(make_record_command(select_long_warp(), {kProgram.binary(), "long_warp"}, pool_trace),
                       get_timeout());
  ChildProcess in_rings(make_record_command({}, {kFaultKindsProgram.binary(), "very_long_loop"}, ring_trace),
                        get_timeout());
  const Recorded streamed{finish(in_pool), pool_trace}, faulted{finish(in_rings), ring_trace};

  EXPECT_EQ(streamed.status, 0);
  expect_every_iteration(streamed);
  EXPECT_EQ(faulted.status, 1);
  EXPECT_EQ(faulted.sql("select distinct kind, launch, block_x from faults"), "illegal address|2|255");
  const bool flagged = faulted.has_loss("history_lost") || faulted.has_loss("registers_mismatched");
  if (!flagged) expect_last_iterations(faulted, 3'000'000, 256 / 8);
  std::cout << "measured: after preemption the ring was " << (flagged ? "flagged\n" : "intact\n");
}

}  // namespace
}  // namespace cudarr::test
