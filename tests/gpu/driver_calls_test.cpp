// Unusual ways to use the driver: calls that the log lacks, block sizes that the driver sets, and green contexts.
#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

const Program kUnloggedCallsProgram = Program::from_file("programs/unlogged_calls");
const Program kRequiredBlockSizeProgram = Program::from_file("programs/required_block_size");
const Program kGreenContextsProgram = Program::from_file("programs/green_contexts");

struct UnloggedCall : Named {
  std::string loss;  // Empty if the call is logged.
};

using UnloggedCalls = EachOnGpu<UnloggedCall>;

TEST_P(UnloggedCalls, AreCountedAndCauseNoFalsePositive) {
  const Recorded recorded = record_correct({"--check", "all"}, {kUnloggedCallsProgram.binary(), GetParam().name});
  EXPECT_EQ(recorded.sql("select kind, kernel, line from faults limit 1"), "");
  if (GetParam().loss.empty()) {
    EXPECT_EQ(recorded.sql("select name from stats where name like '%not_logged'"), "");
  } else {
    EXPECT_TRUE(recorded.has_loss(GetParam().loss));
  }
}

INSTANTIATE_TEST_SUITE_P(, UnloggedCalls,
                         testing::ValuesIn(std::vector<UnloggedCall>{
                             {{"copy_batch"}, ""},
                             {{"memory_operations"}, ""},
                             {{"memory_operations_node"}, "graph_nodes_not_logged"},
                             {{"conditional_node"}, "graph_nodes_not_logged"},
                             {{"allocation_nodes"}, "launches_unchecked"},
                             {{"launch_during_capture"}, "launches_unchecked"},
                             {{"programmatic_event"}, "host_order_not_logged"},
                             {{"dependent_launch"}, "launch_overlap_not_recorded"},
                         }),
                         testing::PrintToStringParamName());

class RequiredBlockSize : public OnGpu {
 protected:
  void expect_last_warp_selected(const std::string& engine) {
    const Recorded recorded = record_correct({"--engine", engine, "--launch", "2", "--block", "5", "--warp", "3"},
                                             {kRequiredBlockSizeProgram.binary()});
    EXPECT_EQ(recorded.sql("select launch, block_x, warp from warps"), "2|5|3");
    expect_full_histories(recorded);
  }
};

TEST_F(RequiredBlockSize, AFaultHasItsLaunch) {
  const Recorded recorded = record({}, {kRequiredBlockSizeProgram.binary(), "fault"});
  ASSERT_EQ(recorded.status, 1);
  EXPECT_EQ(recorded.sql("select distinct launch from faults"), "2");
  EXPECT_EQ(recorded.sql("select distinct grid_dim_x, block_dim_x, block_dim_y from launches"), "6|64|2");
  EXPECT_TRUE(recorded.err.contains(
      format_text("required_block_size.cu:{}", kRequiredBlockSizeProgram.find_marked_line("LAUNCH", "second"))));
}

TEST_F(RequiredBlockSize, IsSelectedByTheInlineEngine) { expect_last_warp_selected("inline"); }
TEST_F(RequiredBlockSize, IsSelectedByTheStepEngine) { expect_last_warp_selected("step"); }

TEST_F(RequiredBlockSize, IsListedAndTimed) {
  const ProcessResult listed =
      run({get_executable_build_path("bin/cudarr"), "launches", "--json", kRequiredBlockSizeProgram.binary()});
  std::string json = listed.out;
  std::erase(json, ' ');
  EXPECT_TRUE(json.contains(R"("grid":[6,1,1],"block":[64,2,1])"));
  EXPECT_FALSE(json.contains(R"("nanoseconds":null)"));
}

using GreenContexts = OnGpu;

TEST_F(GreenContexts, AreTracedAndChecked) {
  const Recorded recorded = record_correct({"--check", "all"}, {kGreenContextsProgram.binary()});
  EXPECT_EQ(recorded.sql("select count(*) from kernels"), "2");
  expect_every_kernel_traced(recorded);
  expect_no_false_positive(recorded);
}

TEST_F(GreenContexts, AFaultHasItsLaunchAndHistory) {
  const Recorded recorded = record({}, {kGreenContextsProgram.binary(), "fault"});
  ASSERT_EQ(recorded.status, 1);
  EXPECT_EQ(recorded.sql("select distinct launch, line from faults"),
            format_text("5|{}", kGreenContextsProgram.find_marked_line("FAULT", "add")));
  expect_trusted_history(recorded);
}

}  // namespace
}  // namespace cudarr::test
