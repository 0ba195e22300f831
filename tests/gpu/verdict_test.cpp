// A run in which a fault or a mistake could have gone unseen is not called clean.
#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

const Program kCheckGaps = Program::from_file("programs/check_gaps");
const Program kDeviceLaunches = Program::from_file("programs/device_launches");
const Program kMissedFault = Program::from_file("programs/missed_fault");

using Verdicts = OnGpu;

TEST_F(Verdicts, AreCleanWhenTheChecksCoverEverything) {
  const Recorded recorded = record_correct({"--check", "bounds,nan"}, {kCheckGaps.binary(), "covered"});
  EXPECT_TRUE(recorded.err.contains("cudarr: no GPU fault\n"));
  EXPECT_TRUE(recorded.err.contains("These checks found nothing"));
  EXPECT_TRUE(recorded.err.contains("checked in 1 of 1 launch."));
}

TEST_F(Verdicts, NameATmaStoreAndTheNansThatFollowIt) {
  const Recorded recorded = record_correct({"--check", "nan"}, {kCheckGaps.binary(), "tma"});
  EXPECT_EQ(recorded.out, "cudaSuccess NaN\n");
  EXPECT_FALSE(recorded.err.contains("These checks found nothing"));
  EXPECT_TRUE(recorded.err.contains("(divide_with_tma_store), accesses by TMA"));
  EXPECT_TRUE(recorded.err.contains("NaNs were computed and stored, first by scale"));
}

TEST_F(Verdicts, NameTheOtherGapsOfTheChecks) {
  for (const auto& [name, phrase] : {std::pair("pinned", "1 pinned allocation"),
                                     {"atomic", "(add_atomically), some stores were not checked for NaNs"},
                                     {"heap", "(use_heap), accesses to memory from the device's malloc"}}) {
    const Recorded recorded = record_correct({"--check", "bounds,nan"}, {kCheckGaps.binary(), name});
    EXPECT_TRUE(recorded.err.contains("the checks were incomplete")) << name;
    EXPECT_TRUE(recorded.err.contains(phrase)) << name;
    EXPECT_FALSE(recorded.has_loss("nan_checks_suppressed")) << name;
  }
}

TEST_F(Verdicts, DoNotCallDeviceLaunchesClean) {
  const Recorded recorded = record({}, {kDeviceLaunches.binary(), "fault"});
  EXPECT_TRUE(recorded.status == 1 || recorded.err.contains("one could have been missed"));
  EXPECT_TRUE(recorded.err.contains("parent can launch kernels from the GPU"));
}

TEST_F(Verdicts, CountDeviceLaunchesAsWriters) {
  const Recorded recorded = record_correct({"--check", "uninit"}, {kDeviceLaunches.binary()});
  EXPECT_EQ(recorded.out, "cudaSuccess 512\n");
  EXPECT_FALSE(recorded.err.contains("These checks found nothing"));
}

TEST_F(Verdicts, CallAStickyErrorAFault) {
  for (const char* mode : {"synchronize", "unhooked"}) {
    const Recorded recorded = record({}, {kMissedFault.binary(), mode});
    EXPECT_EQ(recorded.out, "cudaErrorIllegalAddress\n") << mode;
    EXPECT_EQ(recorded.status, 1) << mode;
    EXPECT_EQ(recorded.sql("select kind from faults where unknown_reason like '%CUDA_ERROR_ILLEGAL_ADDRESS%'"),
              "illegal address")
        << mode;
  }
}

}  // namespace
}  // namespace cudarr::test
