// What matrix instructions do besides computing values: faults, unknown bytes, waits, and Blackwell's tensor memory.
#include <gtest/gtest.h>

#include "cubin/module.h"
#include "sass/decode/disassembler.h"
#include "tests/emulator/emulator_fixture.h"
#include "tests/support/must.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr::emulator {
namespace {

TEST(MatrixLoads, UnknownElementStaysOneElement) {
  // Element 0 of row 1 is unknown, and all others are zero.
  TestKernel kernel(R"(IMAD R6, R0, 0x10, RZ; STS.128 [R6+0x400], RZ; STS.U16 [0x410], R30;
                       LDSM.16.MT88 R8, [R6+0x400]; MOVM.16.MT88 R9, R8; EXIT)");
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  const RegisterFile& registers = kernel.runner->get_registers(0, 0);
  EXPECT_EQ(registers.unknown[8], LaneMask::only(0));
  EXPECT_EQ(registers.read_bits(8, 0).known, 0xffffU);
  EXPECT_EQ(registers.unknown[9], LaneMask::only(4));
  EXPECT_EQ(registers.read_bits(9, 4).known, 0xffff'0000U);
}

TEST(MatrixLoads, OnlyTheAddressesOfRowsCanFault) {
  // The addresses of lanes 16 and above are beyond the block's shared memory.
  TestKernel kernel("IMAD R6, R0, 0x100, RZ; LDSM.16.M88.2 R8, [R6]; LDSM.16.M88.4 R8, [R6]; EXIT");
  ASSERT_EQ(kernel.run(), RunStatus::kFault);
  const Fault& fault = kernel.get_result().faults.at(0);
  EXPECT_EQ(fault.group.instruction.value, TestKernel::kPrologueLength + 2);
  EXPECT_EQ(fault.group.lanes, ~LaneMask::first(16));
}

// Fills 512 bytes at 0x400 with ones, for both operands: each descriptor names a core matrix at 0x400 and one at 0x480.
constexpr std::string_view kWarpgroupPrologue = R"(
    MOV R7, 0x3c003c00; IMAD R6, R0, 0x4, RZ; STS [R6+0x400], R7; BAR.SYNC.DEFER_BLOCKING 0x0;
    UMOV UR4, 0x80040; UMOV UR5, URZ; UMOV UR6, 0x80040; UMOV UR7, URZ;)";

TEST(WarpgroupMultiply, WaitCoversTheOtherWarps) {
  TestKernel kernel(std::string(kWarpgroupPrologue) + R"(
      WARPGROUP.ARRIVE; HGMMA.64x8x16.F32 R24, gdesc[UR4], RZ, !UPT, gsb0; WARPGROUP.DEPBAR.LE gsb0, 0x0;
      STS [R6+0x400], RZ; STS [R6+0x480], RZ; STG.E [R4.64], R24; EXIT)",
                    128);
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  for (unsigned thread = 0; thread < 128; ++thread) EXPECT_EQ(kernel.read_word(thread), std::bit_cast<uint32_t>(16.0F));
}

TEST(WarpgroupWait, IsABarrierAfterAnArrival) {
  TestKernel kernel(R"(IMAD R6, R0, 0x4, RZ; STS [R6+0x400], R0; WARPGROUP.ARRIVE; WARPGROUP.WAIT;
      IMAD R6, R0, -0x4, RZ; IADD3 R6, R6, 0x5fc, RZ; LDS R7, [R6]; STG.E [R4.64], R7; EXIT)",
                    128);
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  for (unsigned thread = 0; thread < 128; ++thread) EXPECT_EQ(kernel.read_word(thread), 127 - thread);
}

TEST(WarpgroupMultiply, UnknownByteReachesOnlyItsColumn) {
  TestKernel kernel(std::string(kWarpgroupPrologue) + R"(
      STS.U8 [0x526], R30; UMOV UR6, 0x80050; HGMMA.64x8x16.F32 R24, gdesc[UR4], RZ, !UPT;
      HGMMA.64x8x16.F32 R32, gdesc[UR4].tnspB, RZ, !UPT, gsb0; WARPGROUP.DEPBAR.LE gsb0, 0x0; EXIT)",
                    128);
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  const auto& unknown = kernel.runner->get_registers(0, 3).unknown;
  EXPECT_EQ(unknown[24].bits, 0x2222'2222U);  // Column 2.
  EXPECT_EQ(unknown[25].bits, 0U);
  EXPECT_EQ(unknown[32].bits, 0U);
  EXPECT_EQ(unknown[33].bits, 0x2222'2222U);  // Column 3.
}

TEST(WarpgroupMultiply, DescriptorBeyondSharedMemoryFaults) {
  TestKernel kernel(
      std::string(kWarpgroupPrologue) + "UMOV UR6, 0x100; HGMMA.64x8x16.F32 R24, gdesc[UR4], RZ, !UPT; EXIT", 128);
  ASSERT_EQ(kernel.run(), RunStatus::kFault);
  EXPECT_EQ(kernel.get_result().faults.at(0).addresses[0], 0x1000U);
}

TEST(Textures, ResultsAreUnknownAndTheLanesContinue) {
  TestKernel kernel(R"(TLD.LZ RZ, R8, R0, UR4, 0x0, 1D, 0x1; SUST.D.BA.2D.STRONG.SM.TRAP [R2], R8, UR9, 0x0;
                       STG.E [R4.64], R0; EXIT)");
  ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
  EXPECT_EQ(kernel.get_reason(8, 0), UnknownReason::kUnmodeledValue);
  EXPECT_EQ(kernel.read_word(7), 7U);
}

class TensorMemory : public test::WithNvcc {};

TEST_F(TensorMemory, KernelAllocatesMultipliesWaitsAndReleases) {
  using test::value_or_throw;
  const auto cubin_path = compile(test::get_source_path("tests/emulator/matrix/tensor_memory.cu"), {"-arch=sm_100a"});
  const std::string cubin = value_or_throw(read_file(cubin_path));
  const Module module = value_or_throw(Module::open_cubin(Bytes(cubin.begin(), cubin.end()), kTestCodeAddress));
  for (const uint32_t block_count : {1, 2}) {
    SCOPED_TRACE(block_count);
    KernelImage image = value_or_throw(module.extract_kernel(format_text("multiply_in_{}_blocks", block_count)));
    value_or_throw(value_or_throw(Disassembler::find()).decode(image.code, image.machine_code));
    TestKernel kernel("", 64);
    kernel.program = Program(image.code);
    kernel.launch.grid_size.x = kernel.launch.cluster_size.x = block_count;
    ASSERT_EQ(kernel.run(), RunStatus::kCompleted);
    for (size_t block = 0; block < block_count; ++block) {
      EXPECT_EQ(kernel.read_word(3 * block), 0U);
      EXPECT_EQ(kernel.read_word(3 * block + 1), 64U);  // Aligned to its size.
      EXPECT_EQ(kernel.read_word(3 * block + 2), std::nullopt);
    }
  }
}

}  // namespace
}  // namespace cudarr::emulator
