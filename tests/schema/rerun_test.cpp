// A rerun's purpose in the Run message, and in the selection text that cudarr 0.1.0 wrote.
#include "schema/rerun.h"

#include <gtest/gtest.h>

#include "schema/messages/messages.h"
#include "tests/support/must.h"

namespace cudarr {
namespace {

Run encode_and_decode(const Run& run) {
  const Bytes bytes = encode(run);
  MemoryBudget budget(1 << 20);
  Run decoded;
  test::value_or_throw(decode(bytes, budget, decoded));
  return decoded;
}

TEST(RerunPurpose, IsDecodedFromTheGroupAndFromALegacySelection) {
  const std::vector<std::pair<std::string, RerunPurpose>> cases = {
      {"--follow (warp 3 of block (4,5,6) in launch 7)", WarpRerun{LaunchId(7), {4, 5, 6}, 3}},
      {"--follow (writes at offset 8 of allocation 2 of 4096 bytes, before launch 3)",
       MemoryRerun{{.ordinal = 2, .size = 4096}, 8, LaunchId(3), false}},
      {"--follow (writes at offset 0 of allocation number 0, up to the end of launch 9)",
       MemoryRerun{{.number = 0}, 0, LaunchId(9), true}},
      {"--follow (writes at offset 4 of allocation, before launch 1)",
       MemoryRerun{{.name = "allocation"}, 4, LaunchId(1), false}},
      {"--follow (redacted)", RedactedRerun{}}};
  for (const auto& [selection, expected] : cases) {
    EXPECT_EQ(format_rerun_selection(expected), selection);
    for (const auto& decoded : {encode_and_decode({.selection = selection}), encode_and_decode({.rerun = expected})}) {
      EXPECT_TRUE(decoded.rerun == expected) << selection;
      EXPECT_EQ(decoded.selection, "");
    }
  }
}

TEST(RerunPurpose, IsAbsentForAnOrdinarySelection) {
  const auto decoded = encode_and_decode({.selection = "--block 0"});
  EXPECT_FALSE(decoded.rerun);
  EXPECT_EQ(decoded.selection, "--block 0");
}

TEST(RerunPurpose, AMalformedSelectionStillMarksARerun) {
  for (const char* selection : {"--follow (", "--follow (warp 99999999999 of", "--follow (writes at offset 1 of x"})
    EXPECT_TRUE(parse_rerun_selection(selection) == RerunPurpose(RedactedRerun{})) << selection;
}

}  // namespace
}  // namespace cudarr
