#include <fstream>
#include <string>

#include "tests/sass/semantics/semantics_fixture.h"
#include "tests/support/paths.h"

namespace cudarr::sass {
namespace {

// tests/gpu/special_functions.py computed the checksums from a GPU's results.
TEST(SpecialFunctions, MatchTheChecksumsOfTheGpu) {
  std::ifstream file(test::get_source_path("tests/sass/semantics/special_function_checksums.txt"));
  unsigned function_count = 0;
  std::string function;
  for (uint64_t expected = 0; file >> function >> expected; ++function_count) {
    const Operation operation = lower_text("MUFU." + function + " R0, R1");
    ASSERT_EQ(operation.family, Family::kFloat) << function;
    EXPECT_EQ(operation.exactness, Exactness::kExact);
    TestWarp warp;
    auto& rows = warp.registers->rows;
    uint64_t checksum = 0;
    for (uint32_t first = 0; first < 1 << 16; first += kLanes) {
      for (unsigned lane = 0; lane < kLanes; ++lane) rows[1][lane] = (first + lane) * 65537;
      operation.evaluator(operation, *warp.registers, LaneMask::all());
      for (unsigned lane = 0; lane < kLanes; ++lane) checksum += uint64_t{rows[0][lane]} * (2 * (first + lane) + 1);
    }
    EXPECT_EQ(checksum, expected) << function;
  }
  EXPECT_EQ(function_count, 14);
}

}  // namespace
}  // namespace cudarr::sass
