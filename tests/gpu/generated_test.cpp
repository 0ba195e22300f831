// 300 random kernels give the same bits natively and traced. To run one alone, give its name to its program.
#include "tests/gpu/generator.h"
#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

constexpr unsigned kProgramCount = 15, kKernelsPerProgram = 20;

struct Batch : Named {
  Program program;
};

std::vector<Batch> list_batches() {
  std::vector<Batch> all;
  for (unsigned i = 0; i < kProgramCount; ++i) {
    const unsigned seed = i * kKernelsPerProgram;
    const Program program =
        Program::from_text(format_text("seeds_from_{}", seed), generate_program(seed, kKernelsPerProgram),
                           i % 5 == 4 ? Build::kDebug : Build::kOptimised);
    all.push_back({{program.name()}, program});
  }
  return all;
}

using Generated = EachOnGpu<Batch>;

TEST_P(Generated, GiveNativeResultsWhileTraced) {
  timeout_ = std::chrono::seconds(45);
  const Recorded recorded = record_like_native({"--max-size", "16M"}, {GetParam().program.binary()});
  EXPECT_EQ(recorded.sql("select count(*) from kernels"), std::to_string(kKernelsPerProgram));
  expect_every_kernel_traced(recorded);
  expect_full_histories(recorded);
}

TEST_P(Generated, PassAllChecks) {
  timeout_ = std::chrono::seconds(45);
  expect_no_false_positive(record_like_native({"--check", "all"}, {GetParam().program.binary()}));
}

INSTANTIATE_TEST_SUITE_P(, Generated, testing::ValuesIn(list_batches()), testing::PrintToStringParamName());

}  // namespace
}  // namespace cudarr::test
