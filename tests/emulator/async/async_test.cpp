// What the probe cannot measure: unknown values, waits that never end, and instructions that only Blackwell has.
#include <gtest/gtest.h>

#include "emulator/device_printf.h"
#include "emulator/memory_barrier.h"
#include "emulator/tensor_map.h"
#include "tests/emulator/emulator_fixture.h"

namespace cudarr::emulator {
namespace {

// UR4 is a tile of the block's own, UR5 an mbarrier that expects one arrival, and UR12:UR13 the buffer.
constexpr std::string_view kBarrierSetup =
    "S2UR UR20, SR_CgaCtaId; UMOV UR4, 0x400; ULEA UR4, UR20, UR4, 0x18; UIADD3 UR5, UR4, 0x800, URZ;"
    "UMOV UR16, 0x1ffffe; UMOV UR17, 0x7ffff800; SYNCS.EXCH.64 URZ, [UR5], UR16; ULDC.64 UR12, c[0x0][0x210];";
constexpr std::string_view kBarrierWait = "wait: SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR5], RZ; @!P0 BRA $wait;";

std::string create_copy_source(uint32_t expected_size, std::string_view copy, std::string_view epilogue = "EXIT;") {
  return format_text("{} MOV R6, {:#x}; SYNCS.ARRIVE.TRANS64 RZ, [UR5], R6; {} {} {}", kBarrierSetup, expected_size,
                     copy, kBarrierWait, epilogue);
}

MemoryBarrier read_test_barrier(const TestKernel& kernel, unsigned rank = 0) {
  uint64_t word = 0;
  std::memcpy(&word, kernel.runner->read_shared_memory(rank, {DeviceAddress(0xc00), 8}).bytes.data(), sizeof word);
  return decode_memory_barrier(word, kHopperTarget);
}

// The buffer starts with the map of a matrix of 8 by 8 words at its word 64, whose box is one row of 4. Each element
// is its own index.
void create_test_tensor(TestKernel& kernel) {
  constexpr uint64_t kAddress = kTestBufferAddress.value + 256;
  constexpr uint32_t kMap[] = {kAddress & 0xffffffff, kAddress >> 32, 0x110, 2, 0, 0, 0, 0, 7, 7, 0, 0, 0, 0x3000000};
  std::ranges::copy(kMap, kernel.buffer.begin());
  for (uint32_t index = 0; index < 64; ++index) kernel.buffer[64 + index] = index;
}

constexpr std::string_view kLoadTileWords = "LDS R8, [UR4]; LDS R9, [UR4+0x14]; LDS R10, [UR4+0x3c]; EXIT;";

TEST(MemoryBarrierWord, DecodesTheWordOfACoreDump) {
  EXPECT_EQ(decode_memory_barrier(0x7fffe3fe001ffff6, kHopperTarget), (MemoryBarrier{5, 4, 4096, false}));
  EXPECT_EQ(decode_memory_barrier(0x00000000041ffffe, kHopperTarget), (MemoryBarrier{1, 0, -32, false}));
  EXPECT_EQ(decode_memory_barrier(0xfffffffd3ffffffb, get_target("sm_86")), (MemoryBarrier{5, 3, 0, true}));
}

TEST(AsyncCopy, MissingBytesAreADeadlockThatNamesTheBarrier) {
  TestKernel kernel(create_copy_source(48, "UMOV UR6, 0x2; UBLKCP.S.G [UR4], [UR12], UR6;"), 1);
  ASSERT_EQ(kernel.run(), RunStatus::kDeadlock);
  EXPECT_EQ(kernel.get_result().pending.at(0).wait.kind, WaitKind::kMemoryBarrier);
  EXPECT_EQ(kernel.get_result().pending.at(0).wait.id, 0xc00);
  EXPECT_EQ(read_test_barrier(kernel), (MemoryBarrier{1, 0, 16, false}));
}

TEST(AsyncCopy, FailedAttemptsBetweenPhasesAreNoDeadlock) {
  TestKernel kernel(std::string(kBarrierSetup) +
                        "MOV R6, RZ; loop: SHF.L.U32 R7, R6, 0x1f, RZ; SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR5], R7;"
                        "SYNCS.ARRIVE.TRANS64.A1T0 RZ, [UR5], RZ; IADD3 R6, R6, 0x1, RZ;"
                        "ISETP.NE.AND P1, PT, R6, 0x1001, PT; @P1 BRA $loop; EXIT;",
                    1);
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_TRUE(read_test_barrier(kernel).parity);
}

TEST(AsyncCopy, AWaitOnAnUninitializedBarrierEndsTheHistory) {
  TestKernel kernel("UMOV UR5, 0x400;" + std::string(kBarrierWait) + "EXIT;");
  ASSERT_EQ(kernel.run(), RunStatus::kIncomplete);
  EXPECT_EQ(kernel.get_result().lost.at(0).reason, UnknownReason::kUninitialized);
}

TEST(AsyncCopy, AnUnknownCoordinateLosesTheLaneOrOnlyTheTile) {
  TestKernel kernel(create_copy_source(16, "UMOV UR6, URZ; UTMALDG.2D [UR4], [UR12];", kLoadTileWords), 1);
  create_test_tensor(kernel);
  ASSERT_EQ(kernel.run(), RunStatus::kIncomplete);
  EXPECT_EQ(kernel.get_result().lost.at(0).cause, LossCause::kUnknownAddress);
  kernel.options.continues_after_unknown_address = true;
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.get_reason(8, 0), UnknownReason::kUnknownAddress);
}

TEST(AsyncCopy, AMapWithUnmodeledModesEndsTheHistory) {
  TestKernel kernel(create_copy_source(16, "UMOV UR6, URZ; UMOV UR7, URZ; UTMALDG.2D [UR4], [UR12];"), 1);
  create_test_tensor(kernel);
  kernel.buffer[2] |= 1 << 19;
  ASSERT_EQ(kernel.run(), RunStatus::kIncomplete);
  EXPECT_EQ(kernel.get_result().lost.at(0).cause, LossCause::kUnsupportedInstruction);
}

TEST(AsyncCopy, GathersFourRows) {
  TestKernel kernel(create_copy_source(64,
                                       "UMOV UR6, 0x4; UMOV UR7, 0x5; UMOV UR8, 0x2; UMOV UR9, 0x9; UMOV UR10, 0x7;"
                                       "UTMALDG.2D.GATHER4 [UR4], [UR12];",
                                       kLoadTileWords),
                    1);
  create_test_tensor(kernel);
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(8, 0), 44);
  EXPECT_EQ(kernel.read_register(9, 0), 21);
  EXPECT_EQ(kernel.read_register(10, 0), 63);
}

TEST(AsyncCopy, AMulticastForPairsSignalsOneBlockOfEach) {
  TestKernel kernel(std::string(kBarrierSetup) +
                        "UCGABAR_ARV; UCGABAR_WAIT; ISETP.NE.AND P0, PT, RZ, UR20, PT; @P0 EXIT; UMOV UR6, URZ;"
                        "UMOV UR7, URZ; UMOV UR8, 0xb0000; UTMALDG.2D.MULTICAST.2CTA [UR4], [UR12], UR8; EXIT;",
                    1);
  create_test_tensor(kernel);
  kernel.launch.grid_size.x = kernel.launch.cluster_size.x = 4;
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  constexpr int32_t kPendingByteCounts[] = {-32, 0, -16, 0};
  for (unsigned rank = 0; rank < 4; ++rank)
    EXPECT_EQ(read_test_barrier(kernel, rank).pending_byte_count, kPendingByteCounts[rank]);
}

TEST(AsyncCopy, StoresTheBytesOfAMask) {
  TestKernel kernel(std::string(kBarrierSetup) +
                        "UMOV UR6, 0x4; UMEMSETS.64 [UR4], URZ, UR6; UMOV UR6, 0x160002;"
                        "UBLKCP.G.S.DST_G_BYTE_MASK [UR12], [UR4], UR6; EXIT;",
                    1);
  std::ranges::fill(kernel.buffer, ~0U);
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_word(4), 0xff0000ff);
  EXPECT_EQ(kernel.read_word(5), 0xffffff00);
  EXPECT_EQ(kernel.read_word(8), 0xffffffff);
}

// Measured on sm_90 with a patched cubin, since only NVIDIA's libraries have this form.
TEST(AsyncCopy, TheOffsetOfARemoteStoreDoesNotMoveItsBarrier) {
  TestKernel kernel(
      create_copy_source(4, "MOV R2, UR4; MOV R3, UR5; MOV R7, 0x77; STAS [R2.64+0x14], R7;", kLoadTileWords), 1);
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(9, 0), 0x77);
}

TEST(ClusterLaunchControl, TheResponseIsUnknownUnlessTheLaunchRefusesIt) {
  TestKernel kernel(create_copy_source(16, "UGETNEXTWORKID.BROADCAST [UR4], [UR5];", kLoadTileWords), 1);
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.get_reason(8, 0), UnknownReason::kHardwareInput);
  kernel.launch.refuses_cancellation = true;
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(8, 0), 0);
}

TEST(ClusterBarrier, WaitsForAWarpThatNeverArrives) {
  TestKernel kernel(
      "S2R R6, SR_CgaCtaId; LOP3.LUT P0, RZ, R6, 0x1, RZ, 0xc0, !PT; @!P0 UCGABAR_ARV; UCGABAR_WAIT; EXIT;");
  kernel.launch.grid_size.x = kernel.launch.cluster_size.x = 2;
  ASSERT_EQ(kernel.run(), RunStatus::kDeadlock);
  EXPECT_EQ(kernel.get_result().pending.at(0).wait.kind, WaitKind::kClusterBarrier);
}

// Whatever the map holds, the segments stay inside a tile of bounded size.
TEST(TensorMapWords, RandomOnesGiveBoundedLayouts) {
  uint32_t state = 1, layout_count = 0;
  const auto get_random = [&] { return state = (state ^ state >> 15) * 2654435761U + 1; };
  for (int round = 0; round < 4000; ++round) {
    std::array<uint32_t, kTensorMapWordCount> words;
    std::ranges::generate(words, [&] {
      const auto first = get_random(), second = get_random();
      return first & second & get_random();
    });
    words[2] &= 0x1fff1;
    std::array<int32_t, kMaxTensorDimensions> coordinates;
    std::ranges::generate(coordinates, [&] { return static_cast<int32_t>(get_random()) >> get_random() % 32; });
    const std::optional<TensorMap> map = decode_tensor_map(words);
    const auto layout =
        map ? compute_tile_layout(*map, {.is_load = round % 2 == 0}, coordinates, round, 8192) : std::nullopt;
    if (!layout) continue;
    layout_count += layout->segments.empty() ? 0 : 1;
    for (const TileSegment& segment : layout->segments)
      ASSERT_LE(segment.offset + segment.size, std::min(layout->row_count * layout->row_pitch, 8192U));
  }
  EXPECT_GT(layout_count, 50);
}

TEST(DevicePrintf, MarksUnknownArgumentsAndCopiesInvalidSpecifications) {
  const PrintfArguments arguments = {
      [](uint32_t offset, uint32_t) { return offset == 4 ? std::nullopt : std::optional<uint64_t>(7); },
      [](uint64_t) { return std::optional<std::string>(); }};
  const PrintfResult result = format_device_printf("%d %d %n %s %", arguments);
  EXPECT_EQ(result.text, format_text("7 {0} %n {0} %", kUnknownText));
  EXPECT_EQ(result.argument_count, 3);
  EXPECT_EQ(format_device_printf("%999999d", arguments).text.size(), 1024);
}

}  // namespace
}  // namespace cudarr::emulator
