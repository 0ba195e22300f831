// Elimination on a synthetic warp, which has stopped just after a load from [R2.64] into R0.
#include "postmortem/conversion/unmapped_pages.h"

#include <gtest/gtest.h>

#include "analysis/host/arguments.h"
#include "sass/decode/disassembler.h"
#include "tests/support/must.h"

namespace cudarr {
namespace {

class UnmappedPagesTest : public testing::Test {
 protected:
  static constexpr uint64_t kArgument = 0x7f0000000000, kFar = kArgument + (uint64_t{512} << 30);
  using Addresses = std::vector<uint64_t>;

  UnmappedPagesTest() {
    std::vector<std::string> lines = {"LDG.E R0, desc[UR4][R2.64]", "EXIT"};
    kernel_.code = {.architecture = "sm_90",
                    .instructions = {{}, {.address = DeviceAddress(kInstructionBytes)}},
                    .functions = {{"kernel", {}, 2}}};
    kernel_.machine_code.resize(2 * kInstructionBytes);
    const Disassembler::Job job{kernel_.code, kernel_.machine_code};
    test::value_or_throw(Disassembler::decode({&job, 1}, [&](auto, auto) { return lines; }));
  }

  // The first warp has the exception. `loaded_lanes` hold a value other than 0.
  void add_warp(const Addresses& addresses, LaneMask loaded_lanes = {}) {
    const LaneMask lanes = LaneMask::first(addresses.size());
    StoppedWarp stopped{.valid = lanes, .active = lanes};
    LaneValues loaded{lanes}, low{lanes}, high{lanes};
    for (const unsigned lane : lanes) {
      stopped.next[lane] = InstructionIndex(1);
      loaded.lanes[lane] = loaded_lanes.has(lane) ? 7 : 0;
      low.lanes[lane] = addresses[lane];
      high.lanes[lane] = addresses[lane] >> 32;
    }
    stopped.registers.set(Register(), lanes, loaded);
    stopped.registers.set(Register() + 2, lanes, low);
    stopped.registers.set(Register() + 3, lanes, high);
    if (block_.warps.empty())
      stopped.exception = {.kind = FaultKind::kIllegalAddress, .instruction = InstructionIndex(0)};
    block_.warps.push_back({.stopped = stopped});
  }

  Addresses infer_pages() const {
    Addresses starts;
    for (const AddressRange& page : infer_unmapped_pages(block_, Addresses{kArgument}))
      starts.push_back(page.start.value);
    return starts;
  }

  KernelImage kernel_;
  CapturedBlock block_{.kernel = &kernel_};
};

TEST_F(UnmappedPagesTest, PrefersANullPointer) {
  add_warp({kArgument, kFar, 8});
  EXPECT_EQ(infer_pages(), Addresses{0});
}

TEST_F(UnmappedPagesTest, ChoosesOnlyTheFarthestOfNearbyPages) {
  add_warp({kArgument, kArgument + (9 * kMappingBytes) - 4, kArgument + (9 * kMappingBytes)});
  add_warp({kArgument + (20 * kMappingBytes)});
  EXPECT_EQ(infer_pages(), Addresses{kArgument + (9 * kMappingBytes)});
}

TEST_F(UnmappedPagesTest, ChoosesEveryFarPageOfTheBlock) {
  add_warp({kArgument, kFar + kMappingBytes});
  add_warp({kFar, kArgument + kMappingBytes});
  EXPECT_EQ(infer_pages(), (Addresses{kFar, kFar + kMappingBytes}));
}

TEST_F(UnmappedPagesTest, APageThatGaveDataIsMapped) {
  add_warp({kFar, kFar + 4, kArgument + kMappingBytes}, LaneMask::only(1));
  EXPECT_EQ(infer_pages(), Addresses{kArgument + kMappingBytes});
}

TEST_F(UnmappedPagesTest, AnArgumentIsUnmappedIfNothingElseCanBe) {
  add_warp({kArgument, kArgument + 4});
  EXPECT_EQ(infer_pages(), Addresses{kArgument});
}

}  // namespace
}  // namespace cudarr
