#include <numeric>
#include <random>

#include "tests/emulator/emulator_fixture.h"

namespace cudarr::emulator {
namespace {

TEST(GlobalMemory, ListsAndDiscardsStoresAcrossPages) {
  const Bytes initial(3 * kPageBytes, 7);
  RegionSource source;
  source.add_region(DeviceAddress(100), initial);
  GlobalMemory memory(source);
  const AddressRange range = {DeviceAddress(kPageBytes - 2), 4};
  memory.write(range.first, Bytes(4, 9));
  EXPECT_EQ(memory.list_stores(), std::vector{range});
  EXPECT_EQ(memory.read(range).bytes, Bytes(4, 9));
  EXPECT_EQ(memory.read({DeviceAddress(99), 2}).reasons, (std::vector{UnknownReason::kUnmapped, UnknownReason::kNone}));
  memory.discard_stores();
  EXPECT_EQ(memory.read(range).bytes, Bytes(4, 7));
}

TEST(GlobalMemory, IsUnknownBeyondItsLimit) {
  const RegionSource source(UnknownReason::kNone);
  GlobalMemory memory(source, kPageBytes);
  for (const uint64_t address : {0U, kPageBytes}) memory.write(DeviceAddress(address), Bytes(1));
  EXPECT_EQ(memory.read({DeviceAddress(0), 1}).reasons[0], UnknownReason::kNone);
  EXPECT_EQ(memory.read({DeviceAddress(kPageBytes), 1}).reasons[0], UnknownReason::kMemoryLimit);
}

// An observer disables the fast paths. Each kernel copies global to shared to local to global memory.
TEST(MemoryAccess, FastAndGeneralPathsMoveTheSameBytes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  Observer observer;
  for (const auto& [suffix, size] :
       std::map<std::string, unsigned>{{".S8", 1}, {".U16", 2}, {"", 4}, {".64", 8}, {".128", 16}}) {
    for (const unsigned stride : {0U, size, 3 * size, 208U}) {
      for (const unsigned thread_count : {19, 32}) {
        const std::string body = format_text(
            "IMAD.WIDE R4, R0, {1:#x}, R2; IMAD R6, R0, {1:#x}, RZ; LDG.E{0} R8, [R4.64+0x10]; STS{0} [R6], R8;"
            "LDS{0} R12, [R6]; STL{0} [R1+-0x10], R12; LDL{0} R16, [R1+-0x10]; ST.E{0} [R4.64+0x2010], R16; EXIT;",
            suffix, stride);
        for (Observer* each : {static_cast<Observer*>(nullptr), &observer}) {
          TestKernel kernel(body, thread_count);
          kernel.launch.static_shared_size = 0x2000;
          kernel.options.observer = each;
          std::ranges::generate(kernel.buffer, std::ref(random));
          Bytes expected(kernel.buffer.size() * 4);
          std::memcpy(expected.data(), kernel.buffer.data(), expected.size());
          for (unsigned lane = 0; lane < thread_count; ++lane)
            std::copy_n(&expected[0x10 + (lane * stride)], size, &expected[0x2010 + (lane * stride)]);
          ASSERT_EQ(kernel.run(), RunStatus::kCompleted) << body;
          const MemoryImage actual = kernel.memory.read({kTestBufferAddress, expected.size()});
          EXPECT_TRUE(actual.bytes == expected) << body;
          EXPECT_EQ(find_reason(actual.reasons.data(), expected.size()), UnknownReason::kNone) << body;
          EXPECT_EQ(kernel.memory.list_stores().size(), stride <= size ? 1 : thread_count) << body;
          if (size == 1) {
            EXPECT_EQ(kernel.read_register(16, 0), static_cast<uint32_t>(static_cast<int8_t>(expected[0x10])));
          }
        }
      }
    }
  }
}

TEST(MemoryAccess, ReportsEachKindOfFaultWithItsLanes) {
  struct Case {
    std::string_view text;
    FaultKind kind;
    Space space;
    uint32_t lanes;
    uint64_t last_address;
  };
  const uint64_t buffer = kTestBufferAddress.value;
  using enum FaultKind;
  for (const Case& each : {
           Case{"LDG.E.64 R6, [R4.64];", kMisalignedAddress, Space::kGlobal, 0xaaaa'aaaa, buffer + 124},
           Case{"STG.E [R4.64+0x3f88], R0;", kInvalidAddress, Space::kGlobal, 0xc000'0000, buffer + 0x4004},
           Case{"LDS R6, [R0.X4+0xf84];", kInvalidAddress, Space::kShared, 0x8000'0000, 0x1000},
           Case{"STL [R1+-0x104], R0;", kStackOverflow, Space::kLocal, ~0U, 0xefc},
           Case{"LDL R6, [R1];", kInvalidAddress, Space::kLocal, ~0U, 0x1000},
           Case{"LDC.64 R6, c[0x0][0x20]; ATOM.E.ADD PT, RZ, [R6.64+0xf00], R0;", kInvalidAddressSpace, Space::kLocal,
                ~0U, 0xf00},
       }) {
    TestKernel kernel(std::string(each.text) + "EXIT;");
    kernel.launch.stack_top = 0x1000;
    kernel.launch.stack_range = {DeviceAddress(0xf00), 0x100};
    ASSERT_EQ(kernel.run(), RunStatus::kFault) << each.text;
    const Fault& fault = kernel.get_result().faults.at(0);
    EXPECT_EQ(std::tuple(fault.kind, fault.space, fault.group.lanes.bits, fault.addresses[31]),
              std::tuple(each.kind, each.space, each.lanes, each.last_address))
        << each.text;
    EXPECT_EQ(fault.group.instruction.value, kernel.code.instructions.size() - 2);
  }
}

TEST(MemoryAccess, ContinuesAfterAFaultWithUnknownResults) {
  TestKernel kernel("LDG.E R6, [R4.64+-0x4]; STG.E [R4.64+-0x8], R0; EXIT;");
  kernel.options.fault_policy = FaultPolicy::kContinue;
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.get_result().faults.size(), 2);
  EXPECT_EQ(kernel.get_reason(6, 0), UnknownReason::kFaultingAccess);
  EXPECT_EQ(kernel.read_register(6, 1), 0);
  EXPECT_EQ(kernel.memory.list_stores(), (std::vector<AddressRange>{{kTestBufferAddress, 120}}));
}

TEST(MemoryAccess, UnknownAddressEndsItsLaneOrOnlyItsValue) {
  for (const bool continues : {false, true}) {
    TestKernel kernel("ISETP.EQ.AND P0, PT, R0, 0x2, PT; @P0 CS2R.32 R4, SR_CLOCKLO; LDG.E R6, [R4.64]; EXIT;");
    kernel.options.continues_after_unknown_address = continues;
    EXPECT_EQ(kernel.run(), continues ? RunStatus::kCompleted : RunStatus::kIncomplete);
    EXPECT_EQ(kernel.get_reason(6, 2), UnknownReason::kUnknownAddress);
    EXPECT_EQ(kernel.read_register(6, 3), 0);
  }
}

TEST(MemoryAccess, UnknownGuardMakesTheStoredBytesUnknown) {
  TestKernel kernel(
      "CS2R.32 R6, SR_CLOCKLO; ISETP.EQ.AND P0, PT, R6, RZ, PT; @P0 STG.E [R4.64], R0; @P0 MOV R0, RZ; EXIT;");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_word(31), std::nullopt);
  EXPECT_EQ(kernel.read_word(32), 0);
  EXPECT_EQ(kernel.get_reason(0, 0), UnknownReason::kHardwareInput);
}

TEST(MemoryAccess, KeepsTheKnownBytesOfAPartlyUninitializedWord) {
  TestKernel kernel("STS.U8 [R0.X4], R0; LDS R6, [R0.X4]; STG.E.U8 [R4.64], R6; EXIT;");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.get_reason(6, 5), UnknownReason::kUninitialized);
  EXPECT_EQ(kernel.read_word(5), 5);
}

TEST(MemoryAccess, KeepsTheKnownBitsOfASpilledWordUntilItIsOverwritten) {
  TestKernel kernel(R"(LOP3.LUT R6, R30, 0x4, RZ, 0xfc, !PT; STL [R1+-0x4], R6;
      LDL R7, [R1+-0x4]; LOP3.LUT R8, R7, 0x4, RZ, 0xc0, !PT; LOP3.LUT R9, R7, 0x2, RZ, 0xc0, !PT;
      STL.U8 [R1+-0x4], R30; LDL R7, [R1+-0x4]; LOP3.LUT R10, R7, 0x4, RZ, 0xc0, !PT; EXIT)");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(8, 5), 4);
  EXPECT_EQ(kernel.get_reason(9, 5), UnknownReason::kUninitialized);
  EXPECT_EQ(kernel.get_reason(10, 5), UnknownReason::kUninitialized);
}

TEST(MemoryAccess, ReadsParametersThroughTheGenericAddressOfBankZero) {
  TestKernel kernel("LDC.64 R6, c[0x0][0xc0]; LD.E R8, [R6.64+0x214]; EXIT;");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(8, 0), kTestBufferAddress.value >> 32);
}

TEST(MemoryAccess, LoadWithAFalsePredicateGivesZerosWithoutAnAccess) {
  TestKernel kernel("ISETP.NE.AND P0, PT, R0, RZ, PT; LDG.E R6, [R4.64+-0x4], P0; EXIT;");
  kernel.buffer[0] = 5;
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(6, 0), 0);
  EXPECT_EQ(kernel.read_register(6, 1), 5);
}

TEST(MemoryAccess, AtomicsApplyInOrderOfLane) {
  TestKernel kernel(R"(
    ATOMG.E.ADD.STRONG.GPU PT, R6, [R2.64], R0; IADD3 R7, R0, -0x10, RZ; REDG.E.MIN.S32.STRONG.GPU [R2.64+0x4], R7;
    MOV R8, 0x4; ATOMG.E.INC.STRONG.GPU PT, R9, [R2.64+0x8], R8; STS [RZ], RZ; ATOMS.POPC.INC.32 RZ, [URZ]; LDS R10, [RZ]; EXIT;)");
  EXPECT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.read_register(6, 4), 6);
  EXPECT_EQ(kernel.read_word(0), 496);
  EXPECT_EQ(kernel.read_word(1), -16U);
  EXPECT_EQ(kernel.read_word(2), 32 % 5);
  EXPECT_EQ(kernel.read_register(10, 0), 32);
}

}  // namespace
}  // namespace cudarr::emulator
