// `why` on real recordings.
#include <gtest/gtest.h>

#include "tests/support/replay.h"

namespace cudarr {
namespace {

void expect_phrases_in_order(const std::string& text, const std::vector<std::string>& phrases) {
  size_t at = 0;
  for (const std::string& phrase : phrases) {
    at = text.find(phrase, at);
    ASSERT_NE(at, std::string::npos) << phrase << " is missing or out of order in\n" << text;
  }
}

TEST(Why, ALoopIsFoldedAndItsBoundLeadsToTheHost) {
  const auto replies = test::replay("lab_add", {"break 11", "run", "cuda thread 5", "continue", "continue", "why"});
  expect_phrases_in_order(replies.back(), {"because 8197 < n (50000)", "likewise once before, giving 4101",
                                           "lab_add.cu:26   50000 was passed as argument 1 (n)"});
}

TEST(Why, UninitializedMemoryLeadsToThePreviousAllocation) {
  expect_phrases_in_order(
      test::replay("uninit_workspace", {"break 16", "run", "why sums[0]"}).back(),
      {"7000 lies at the start", "uninit_workspace.cu:32   no copy, memset or earlier launch has written it",
       "uninit_workspace.cu:30   until it was freed here"});
}

TEST(Why, AWaitThatWaitedForNothingIsPointedOut) {
  expect_phrases_in_order(test::replay("two_threads_event", {"break 16", "run", "why batch[0]"}).back(),
                          {"a memset to 0x0 wrote it", "two_threads_event.cu:41   this waited for nothing"});
}

TEST(Why, ANumberGoesToThatLink) {
  const auto replies = test::replay("int32_overflow", {"why", "why 5"});
  expect_phrases_in_order(replies[1], {"#5  int32_overflow.cu:10", "overflows"});
  expect_phrases_in_order(replies[2], {"source_row", "// CAUSE"});
}

TEST(Why, AnInvalidRequestIsRejectedWithItsReason) {
  for (const auto& [question, reason] :
       {std::pair("why/q n", "takes the formats"), std::pair("why 3", "no link to go to"),
        std::pair("why 1+2", "has no single storage location")}) {
    const ProgramOutput output = test::run_replay("lab_add", {"--batch", "-ex", question});
    EXPECT_EQ(output.status, 1);
    expect_phrases_in_order(output.err, {reason});
  }
}

}  // namespace
}  // namespace cudarr
