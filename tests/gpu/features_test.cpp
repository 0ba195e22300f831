// Every feature of the GPU gives its native result while it is traced.
#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

struct Feature : Named {
  Program program;
  Words cases;  // None for all.
};

std::vector<Feature> list_features() {
  std::vector<Feature> all;
  const auto add = [&](const std::string& name, const Words& debug_cases = {}) {
    for (const Build build : {Build::kOptimised, Build::kDebug})
      all.push_back({{name + get_build_suffix(build)},
                     Program::from_file("programs/feature_" + name, build),
                     build == Build::kDebug ? debug_cases : Words()});
  };
  add("calls");
  add("separate");
  add("lazy");
  add("warps", {"global_atomics", "shared_atomics", "shuffles", "votes", "tiles"});
  add("resources", {"textures", "maxnreg"});
  add("hopper", {"cp_async", "mma", "bulk_copy"});
  return all;
}

using Features = EachOnGpu<Feature>;

TEST_P(Features, GiveNativeResultsWhileTraced) {
  const Recorded recorded =
      record_like_native({"--max-size", "16M"}, Words{GetParam().program.binary()} + GetParam().cases);
  expect_every_kernel_traced(recorded);
  expect_full_histories(recorded);
}

TEST_P(Features, PassAllChecks) {
  expect_no_false_positive(record_correct({"--check", "all"}, Words{GetParam().program.binary()} + GetParam().cases));
}

INSTANTIATE_TEST_SUITE_P(, Features, testing::ValuesIn(list_features()), testing::PrintToStringParamName());

using ComputedResults = OnGpu;

const Program kArithmetic = Program::from_file("programs/feature_arithmetic");

TEST_F(ComputedResults, AreThoseOfTheGpuForEdgeCaseOperands) {
  const Recorded recorded = record_like_native({"--launch", "1"}, {kArithmetic.binary()});
  const std::string address_query =
      "select address, min(value) low, max(value) high from accesses where space = 'global' "
      "group by address having count(distinct access) = 2";
  EXPECT_EQ(recorded.sql("select count(*) from (" + address_query + ")"), std::to_string(16 * 16 * 16 * 27));
  EXPECT_EQ(
      recorded.sql("select address / 4 % 32, low, high from (" + address_query + ") where low != high group by 1"), "");
}

}  // namespace
}  // namespace cudarr::test
