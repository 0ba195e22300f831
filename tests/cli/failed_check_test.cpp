// Reports of real recordings that were made with --check or --follow.
#include <gtest/gtest.h>

#include "report/text_report.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

void expect_report(std::string_view name, const std::vector<std::string>& phrases) {
  const std::string report = value_or_throw(format_text_report(value_or_throw(Trace::open(get_fixture_path(name)))));
  for (const std::string& phrase : phrases) EXPECT_TRUE(report.contains(phrase)) << phrase << " is not in\n" << report;
  EXPECT_FALSE(report.contains("record with --follow")) << report;
}

TEST(FailedCheck, AStorePastItsBufferLacksATest) {
  expect_report("tail_checked", {"past the end of the 4.3 KiB buffer", "no test guards this access", "// CAUSE"});
}

TEST(FailedCheck, AnUninitializedReadLeadsToTheAllocationAndThePreviousOne) {
  expect_report("uninit_checked", {"uninit_workspace.cu:32   nothing has written it",
                                   "uninit_workspace.cu:30   until it was freed here", "// CAUSE"});
}

TEST(FailedCheck, ANanLeadsToWhereItWasMadeAndToItsInfinities) {
  expect_report("nan_followed", {"s - top;  // CAUSE", "NaN = -inf - -inf, the first NaN", "in launch 1 (apply_mask)",
                                 "it was chosen because threadIdx.x (0) >= 0"});
}

TEST(FailedCheck, AStorePastATensorIsShownAtItsPythonLine) {
  expect_report("triton_missing_mask",
                {"tl.store(out_ptr + offsets, y)", "buffer allocated at triton_missing_mask.py:22"});
}

TEST(Followed, AWrapInGeneratedCodeLeadsToEarlierLaunches) {
  expect_report("cupy_jit_launch80", {"launch 80", "1 - 4, which is -3 and wraps around", "in launch 79 (sink_step)"});
}

TEST(Followed, PyTorchsAssertLeadsToTheIndexAndNotToTheTestThatHeld) {
  expect_report("torch_embedding_assert",
                {"launched at torch_embedding_assert.py:24", "\n    +0x130 ", "took this branch because 1000 >= 1000"});
  const std::string report =
      value_or_throw(format_text_report(value_or_throw(Trace::open(get_fixture_path("torch_embedding_assert")))));
  for (const char* trivia : {"0 >> 31", "1 | 0", "1 is a constant"}) EXPECT_FALSE(report.contains(trivia)) << report;
}

TEST(Followed, ABadIndexLeadsBackThroughTwoLaunches) {
  expect_report("bad_index_followed", {"in launch 2 (make_plan)", "in launch 1 (route)", "because -0.5 <= 0"});
}

TEST(Followed, ALockLeadsToTheThreadThatDidNotReleaseIt) {
  expect_report("spinlock_followed", {"exited without writing there again", "// CAUSE"});
}

TEST(Followed, ACounterLeadsToTheBlockThatNeverArrived) {
  expect_report("missed_arrival_followed",
                {"blocks 1 to 3, 5 changed it with atomics, and block 4 did not", "== 0) return;  // CAUSE"});
}

}  // namespace
}  // namespace cudarr::test
