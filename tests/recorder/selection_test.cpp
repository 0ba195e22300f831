#include "common/selection.h"

#include <gtest/gtest.h>

#include <random>

#include "common/system.h"
#include "tests/support/must.h"

namespace cudarr {
namespace {

using test::value_or_throw;

std::string format_selected_launches(std::string_view text) {
  Selection selection;
  value_or_throw(selection.add_launches(text));
  std::string found;
  for (unsigned id = 1; id < 10; ++id) found += selection.has_launch(LaunchId(id)) ? std::to_string(id) : "";
  return found;
}

bool matches(std::string_view pattern, const std::string& symbol) {
  Selection selection;
  selection.add_kernels(pattern);
  return selection.has_kernel(symbol);
}

TEST(Selection, WithNothingChosenHasEverything) {
  const Selection selection;
  EXPECT_TRUE(selection.empty());
  EXPECT_TRUE(selection.has_kernel("any") && selection.has_launch(LaunchId(9)) && selection.has_warp(31));
  EXPECT_EQ(selection.count_warps({5, 2, 1}, {33, 1, 1}), 20);
}

TEST(Selection, TakesValuesListsAndRanges) {
  EXPECT_EQ(format_selected_launches("3"), "3");
  EXPECT_EQ(format_selected_launches("1,4-6"), "1456");
  EXPECT_EQ(format_selected_launches("8-,2"), "289");
  EXPECT_EQ(format_selected_launches(" 2 - 3 , 3-4 "), "234");
}

TEST(Selection, RejectsMalformedOrAmbiguousText) {
  for (const char* text : {"", ",", "1,", "-3", "5-2", "1-2-3", "two", "0x10", "1.5", "1 2", "(1,2)", "0", "0,2", "0-3",
                           "99999999999999999999", "1-99999999999999999999"})
    EXPECT_FALSE(Selection().add_launches(text)) << '"' << text << '"';
  for (const char* text : {"(", "()", "(1,2", "(1,2,3,4)", "(1-2)", "(1)(2)", "(4294967296)", "(1 2)"})
    EXPECT_FALSE(Selection().add_blocks(text)) << '"' << text << '"';
}

TEST(Selection, KnowsWhenNoLaterLaunchIsSelected) {
  Selection selection;
  value_or_throw(selection.add_launches("7,2-3"));
  EXPECT_TRUE(selection.has_launch_at_or_after(LaunchId(7)));
  EXPECT_FALSE(selection.has_launch_at_or_after(LaunchId(8)));
}

TEST(Selection, FindsABlockByIndexOrByCoordinates) {
  Selection selection;
  value_or_throw(selection.add_blocks("6,(3, 2),(0,0,1)"));
  const Dim3 grid = {4, 3, 2};
  std::vector<uint64_t> found;
  for (uint64_t block = 0; block < grid.volume(); ++block)
    if (selection.has_block(grid, grid.to_coordinates(block))) found.push_back(block);
  EXPECT_EQ(found, (std::vector<uint64_t>{6, 11, 12}));
}

TEST(Selection, CountsTheBlocksThatItHas) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same selections in every run.
  const auto get_random_below = [&](uint32_t limit) { return static_cast<uint32_t>(random() % limit); };
  for (int round = 0; round < 500; ++round) {
    Selection selection;
    for (unsigned parts = 1 + get_random_below(4); parts > 0; --parts) {
      const uint32_t first = get_random_below(40);
      const std::array texts = {format_text("{}", first), format_text("{}-", first),
                                format_text("{}-{}", first, first + get_random_below(9)),
                                format_text("({},{})", first % 7, get_random_below(4))};
      value_or_throw(selection.add_blocks(texts[get_random_below(texts.size())]));
    }
    const Dim3 grid = {1 + get_random_below(6), 1 + get_random_below(3), 1 + get_random_below(2)};
    uint64_t count = 0;
    for (uint64_t block = 0; block < grid.volume(); ++block)
      count += selection.has_block(grid, grid.to_coordinates(block)) ? 1 : 0;
    ASSERT_EQ(selection.count_blocks(grid), count) << selection.options;
  }
}

TEST(Selection, MatchesAKernelByAnyOfItsNames) {
  const std::string symbol = "_ZN5plane5raiseILi1EfEEvPj";  // plane::raise<1, float>(unsigned*)
  for (const char* pattern : {"raise", "plane::raise", "plane::raise<1, float>", "raise<1, float>", "rai*", "*float*",
                              "fill,raise", "fill, raise", "_ZN5plane5raiseILi1EfEEvPj"})
    EXPECT_TRUE(matches(pattern, symbol)) << pattern;
  for (const char* pattern : {"rais", "plane", "plane::raise<2, float>", "fill,lower", "float>"})
    EXPECT_FALSE(matches(pattern, symbol)) << pattern;
  EXPECT_TRUE(matches("hidden", "_ZN12_GLOBAL__N_16hiddenEv"));
  EXPECT_TRUE(matches("plain_c", "plain_c"));
}

TEST(Selection, QuotesItsOptionsForAShell) {
  Selection selection;
  selection.add_kernels("it's *");
  value_or_throw(selection.add_blocks("(1,2)"));
  value_or_throw(selection.add_warps("0-3"));
  EXPECT_EQ(value_or_throw(run_program({"sh", "-c", "printf '%s|' " + selection.options})).out,
            "--kernel|it's *|--block|(1,2)|--warp|0-3|");
}

}  // namespace
}  // namespace cudarr
