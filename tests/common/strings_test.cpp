#include "common/strings.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

namespace cudarr {
namespace {

TEST(Strings, TrimRemovesOnlyLeadingAndTrailingCharacters) {
  EXPECT_EQ(trim(" \ta b\r\n"), "a b");
  EXPECT_EQ(trim(" \n"), "");
  EXPECT_EQ(trim("; a;", ";"), " a");
}

TEST(Strings, JoinPutsASeparatorAfterAnEmptyItem) {
  EXPECT_EQ(join_strings(std::vector<std::string>{}), "");
  EXPECT_EQ(join_strings(std::vector<std::string>{"", "a", "b"}), ", a, b");
  EXPECT_EQ(join_strings(std::vector{1, 2}, "+", [](int number) { return std::to_string(number); }), "1+2");
}

TEST(Strings, ParseIntegerAcceptsOnlyACompleteNumberInRange) {
  EXPECT_EQ(parse_integer<uint8_t>("255"), 255);
  EXPECT_EQ(parse_integer<int>("-ff", 16), -255);
  for (const char* text : {"", "256", "-1", "+1", " 1", "1 ", "0x1"})
    EXPECT_FALSE(parse_integer<uint8_t>(text)) << text;
}

}  // namespace
}  // namespace cudarr
