// The two engines' recordings of the same warp agree.
#include "tests/support/differential.h"

#include <gtest/gtest.h>

#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

class Engines : public testing::Test {
 protected:
  WarpId find_logged_warp(uint32_t block, uint32_t index) const {
    const auto is_match = [&](const Warp& warp) { return warp.block.x == block && warp.index == index; };
    return WarpId(std::ranges::find_if(logged_.warps(), is_match) - logged_.warps().begin());
  }

  Trace stepped_ = value_or_throw(Trace::open(get_fixture_path("enum_param_stepped")));
  Trace logged_ = value_or_throw(Trace::open(get_fixture_path("enum_param")));
};

TEST_F(Engines, AgreeOnACompleteWarp) {
  ASSERT_EQ(stepped_.runs()[0].engine, Engine::kStep);
  ASSERT_EQ(logged_.runs()[0].engine, Engine::kInline);
  const ComparisonResult agreement = compare_warps(stepped_, WarpId(0), logged_, find_logged_warp(0, 0), true);
  EXPECT_EQ(agreement.differences, "");
  EXPECT_EQ(agreement.unknown, 0);
  EXPECT_GT(agreement.equal, agreement.allowed_to_differ);
}

TEST_F(Engines, DifferOnAnotherWarp) {
  const std::string differences = compare_warps(stepped_, WarpId(0), logged_, find_logged_warp(0, 1), true).differences;
  EXPECT_TRUE(differences.contains("SR_TID.X`: R")) << differences;
  EXPECT_TRUE(differences.contains(" is 0x0, and in the other 0x20\n")) << differences;
  EXPECT_NE(compare_warps(stepped_, WarpId(0), logged_, find_logged_warp(1, 0), true).differences, "");
}

}  // namespace
}  // namespace cudarr::test
