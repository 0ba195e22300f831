// Five kernels whose dumps and recordings are in sample/. On a GPU, this makes them again:
// for seed in 0 1 99 100 105; do tests/planted/collect.sh build tests/planted/sample $seed; done
#include "tests/planted/comparison.h"

#include <gtest/gtest.h>

#include "sass/decode/disassembler.h"
#include "tests/support/paths.h"

namespace cudarr::test::planted {
namespace {

class PlantedFaults : public testing::TestWithParam<DumpVariant> {};

TEST_P(PlantedFaults, ConfirmOnlyRecordedValues) {
  if (!Disassembler::find()) GTEST_SKIP() << "there is no nvdisasm";
  const Comparison comparison =
      compare_dumps(get_source_path("tests/planted/sample"), GetParam(), get_build_path("tests/planted_listings"));
  SCOPED_TRACE(testing::PrintToString(comparison.differences));
  const auto& [unknown, recomputed, confirmed, observed] = comparison.values;
  EXPECT_EQ(comparison.dump_count, 5);
  EXPECT_GT(confirmed.total, 0);
  EXPECT_TRUE(confirmed.is_correct());
  EXPECT_TRUE(observed.is_correct());
  EXPECT_EQ(comparison.wrong_fault_count, 0);
}

INSTANTIATE_TEST_SUITE_P(, PlantedFaults,
                         testing::Values(DumpVariant::kWhole, DumpVariant::kMemoryRemoved, DumpVariant::kInputChanged));

}  // namespace
}  // namespace cudarr::test::planted
