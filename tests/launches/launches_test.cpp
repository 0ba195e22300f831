// The emulator gives the results that an sm_90 GPU stored, with the code of every target.
#include <gtest/gtest.h>

#include <algorithm>

#include "sass/decode/disassembler.h"
#include "tests/launches/comparison_text.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

std::vector<std::string> list_capture_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(get_source_path("tests/launches/data")))
    if (entry.path().extension() == ".capture") names.push_back(entry.path().stem());
  std::ranges::sort(names);
  return names;
}

Comparison compare_launch(const LoadedKernel& kernel, CapturedLaunch launch, EmulationOptions options = {}) {
  EmulatedLaunch emulated(kernel, launch, std::move(options));
  value_or_throw(emulated.run());
  return emulated.compare_stores();
}

class CapturedLaunches : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!Disassembler::find()) GTEST_SKIP() << "nvdisasm is not installed";
  }

  static void visit_launches(const std::string& name,
                             const std::function<void(const LoadedKernel&, CapturedLaunch&)>& visit) {
    Capture capture = value_or_throw(read_capture(get_source_path("tests/launches/data/" + name + ".capture")));
    ASSERT_FALSE(capture.launches.empty());
    value_or_throw(for_each_launch(capture, visit));
  }
};

TEST_P(CapturedLaunches, GiveTheResultsOfTheGpuUnderTwoSchedules) {
  visit_launches(GetParam(), [](const LoadedKernel& kernel, const CapturedLaunch& launch) {
    EXPECT_TRUE(GetParam().ends_with(kernel.image.code.architecture));
    for (const EmulationOptions& options : {EmulationOptions(), {.grid = {.run = {.quantum = 7}, .thread_count = 2}}}) {
      const Comparison comparison = compare_launch(kernel, launch, options);
      EXPECT_TRUE(comparison.is_exact() && comparison.changed_count != 0)
          << describe_comparison(comparison, launch.symbol, kernel.image.code);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, CapturedLaunches, testing::ValuesIn(list_capture_names()), [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace(name, '.', '_');
  return name;
});

TEST_F(CapturedLaunches, AreNotExactWithAlteredMemory) {
  visit_launches("feature_steps.sm_90", [](const LoadedKernel& kernel, const CapturedLaunch& launch) {
    SCOPED_TRACE(launch.symbol);
    CapturedLaunch altered = launch;
    for (CapturedRegion& region : altered.regions) region.after.front() ^= 1;
    const Comparison comparison = compare_launch(kernel, altered);
    EXPECT_TRUE(comparison.is_wrong());
    EXPECT_EQ(comparison.differing_count, altered.regions.size());  // Whether the kernel stores the byte or not.
  });
}

}  // namespace
}  // namespace cudarr::test
