// The decoder on text alone, so these run where there is no CUDA.
#include "sass/decode/decoder.h"

#include <gtest/gtest.h>

#include <string>

#include "sass/decode/opcodes.h"
#include "sass/target/sm90_encoder.h"

namespace cudarr {
namespace {

constexpr DeviceAddress kAddress(0x7f00'0000'1100);
constexpr uint64_t kOffset = 0x100;

struct Decoded : Instruction {
  explicit Decoded(std::string_view line, uint32_t immediate = 0) {
    address = kAddress;
    target = sass::decode_instruction({line, kOffset, immediate}, *this);
  }

  std::optional<DeviceAddress> target;
};

std::string join_register_names(const std::vector<Register>& registers) {
  std::string text;
  for (const Register reg : registers) text += (text.empty() ? "" : " ") + to_string(reg);
  return text;
}

std::optional<Register> reg(std::string_view name) { return parse_register(name); }

TEST(SassDecoder, ListsTheRegistersWrittenAndRead) {
  const std::array<std::string_view, 3> cases[] = {
      {"IMAD.WIDE R2, R0.reuse, 0x4, R6", "R2 R3", "R0 R6 R7"},
      {"IMAD.HI.U32 R2, P0, R3, UR4, R8", "R2 P0", "R3 UR4 R8 R9"},
      {"IADD3 R0, P0, P1, R0, -R0, RZ", "R0 P0 P1", "R0"},
      {"IADD3.X R1, RZ, ~UR5, RZ, P0, !PT", "R1", "UR5 P0"},
      {"LOP3.LUT P0, RZ, R2, UR8, RZ, 0xfc, !PT", "P0", "R2 UR8"},
      {"SHF.R.U64 R4, R3, R6, R5", "R4", "R3 R6 R5"},
      {"DSETP.GTU.AND P1, PT, |R20|, +INF , P2", "P1", "R20 R21 P2"},
      {"HSET2.LE.AND R1, R2, -|c[0x0] [0x220].H0_H0|, P1", "R1", "R2 P1"},
      {"F2F.F32.F64 R0, R2", "R0", "R2 R3"},
      {"I2F.F64 R2, R0", "R2 R3", "R0"},
      {"CS2R R4, SRZ", "R4 R5", ""},
      {"CS2R.32 R4, SR_CLOCKLO", "R4", ""},
      {"R2P PR, R5.B1, 0x86", "P1 P2", "R5"},
      {"P2R R0, PR, RZ, 0x21", "R0", "P0 P5"},
      {"UP2UR UR4, UPR, URZ, 0x2", "UR4", "UP1"},
      {"MOV R1, R2, 0x3", "R1", "R2 R1"},
      {"VOTE.ANY P0, !P1", "P0", "P1"},
      {"BMOV.32 B6, R18", "", "R18"},
      {"LDGSTS.E.BYPASS.128 [R9+UR4], desc[UR6][R12.64], P0", "", "R9 UR4 UR6 UR7 R12 R13 P0"},
      {"HGMMA.64x8x16.F16 R28, gdesc[UR4].tnspB, RZ, !UPT, gsb0", "R28 R29", "UR4 UR5 UR6 UR7"},
      {"TEX.LL R5, R2, R252, RZ, UR4, 0x0, ARRAY_2D, 0xb", "R5 R2 R3", "R252 R253 R254 UR4 UR5"},
      {"RET.REL.NODEC R20 0x0", "", "R20 R21"},
      {"DEPBAR {2,1}", "", ""},
  };
  for (const auto& [text, writes, reads] : cases) {
    const Decoded instruction(text);
    EXPECT_TRUE(instruction.decoded) << text;
    EXPECT_EQ(join_register_names(instruction.writes), writes) << text;
    EXPECT_EQ(join_register_names(instruction.reads), reads) << text;
  }
}

TEST(SassDecoder, WhatIsNotKnownKeepsItsTextAndGuardButNoEffects) {
  for (const std::string_view text : {"@!P2 FROB.X R0, R1", "@!P2 ISETP.EQ R0, R1", "@!P2 LDG.E R0, xmem[UR4]",
                                      "@!P2 HMMA.F32 R0, R4, R6, R0", "@!P2 LDS.U R0, [R1.Q]", "@!P2 TEX.LL R0, R1"}) {
    const Decoded instruction(text);
    EXPECT_FALSE(instruction.decoded) << text;
    EXPECT_EQ(instruction.text, text);
    EXPECT_TRUE(text.contains(" " + instruction.opcode + instruction.modifiers + " "));
    EXPECT_EQ(instruction.guard, (Guard{*reg("P2"), true}));
    EXPECT_TRUE(instruction.operands.empty() && instruction.writes.empty() && instruction.reads.empty()) << text;
  }
  EXPECT_FALSE(Decoded("").decoded);
}

TEST(SassDecoder, AnInstructionThatNeverRunsHasNoEffects) {
  const Decoded instruction("@!PT LDS R0, [R1]");
  EXPECT_TRUE(instruction.decoded);
  EXPECT_TRUE(!instruction.guard && instruction.writes.empty() && instruction.accesses.empty());
}

TEST(SassDecoder, OperandsCarrySignsAndTheBitsOfImmediates) {
  const Decoded fused("DFMA R2, -|R4|, 2.5, RZ", 0x4004'0000);
  ASSERT_EQ(fused.operands.size(), 4);
  EXPECT_TRUE(fused.operands[0].written && !fused.operands[1].written);
  EXPECT_TRUE(fused.operands[1].negated && fused.operands[1].absolute);
  EXPECT_EQ(fused.operands[1].width, 2);
  EXPECT_EQ(std::bit_cast<double>(fused.operands[2].value), 2.5);
  EXPECT_EQ(fused.operands[3].kind, OperandKind::kImmediate);

  const Decoded halves("HFMA2.MMA R8, -RZ, RZ, 1, 7.152557373046875e-07", 0x3c00'000c);
  ASSERT_EQ(halves.operands.size(), 4);
  EXPECT_EQ(halves.operands[3].value, 0x3c00'000c);
  EXPECT_EQ(halves.operands[3].text, "1, 7.152557373046875e-07");

  const Decoded compare("ISETP.GT.AND P1, PT, R19, -0x1, !PT");
  EXPECT_EQ(compare.operands[3].value, 0xffff'ffff);
  EXPECT_TRUE(compare.operands[4].value == 1 && compare.operands[4].inverted);
  EXPECT_EQ(Decoded("S2R R0, SR_TID.X").operands[1].kind, OperandKind::kSpecial);
}

TEST(SassDecoder, DescribesAccesses) {
  using enum Space;
  using enum AccessKind;
  const std::pair<std::string_view, std::vector<Access>> cases[] = {
      {"LDG.E.U16 R3, desc[UR4][R2.64+-0x10]",
       {{.size = 2, .wide_base = true, .base = reg("R2"), .offset = -16, .loaded = reg("R3")}}},
      {"STG.E.128 [R2.U32+UR6], RZ",
       {{.kind = kWrite,
         .size = 16,
         .wide_uniform = true,
         .base = reg("R2"),
         .uniform = reg("UR6"),
         .stores_zero = true}}},
      {"LDS R0, [R1.X4+0x8]",
       {{.space = kShared, .size = 4, .scale = 4, .base = reg("R1"), .offset = 8, .loaded = reg("R0")}}},
      {"STL.64 [0xfffdd0], R8",
       {{.space = kLocal, .kind = kWrite, .size = 8, .offset = 0xfffdd0, .stored = reg("R8")}}},
      {"ATOM.E.CAS.STRONG.GPU PT, R8, [R4], R11, R9",
       {{.space = kGeneric,
         .kind = kAtomic,
         .size = 4,
         .wide_base = true,
         .base = reg("R4"),
         .loaded = reg("R8"),
         .stored = reg("R9")}}},
      {"LDC.64 R2, c[0x4][R6+0x8]",
       {{.space = kConstant, .size = 8, .bank = 4, .base = reg("R6"), .offset = 8, .loaded = reg("R2")}}},
      {"DMUL R2, R2, -c[0x0][0x160]", {{.space = kConstant, .size = 8, .offset = 0x160}}},
      {"LDGSTS.E.64 [R1], [R4.64]",
       {{.space = kShared, .kind = kWrite, .size = 8, .base = reg("R1")},
        {.size = 8, .wide_base = true, .base = reg("R4")}}},
      {"UBLKCP.G.S [UR4], [UR8], UR11",
       {{.kind = kWrite, .uniform = reg("UR4")}, {.space = kShared, .uniform = reg("UR8")}}},
      {"CCTL.E.PF2 [R2]", {}},
  };
  for (const auto& [text, accesses] : cases) EXPECT_TRUE(Decoded(text).accesses == accesses) << text;
}

TEST(SassDecoder, LabelsBecomeRealAddresses) {
  const Decoded branch("@P0 BRA.DIV UR7, 0x40");
  EXPECT_EQ(branch.text, "@P0 BRA.DIV UR7, 0x7f0000001040");
  EXPECT_EQ(branch.target, kAddress - 0xc0);
  EXPECT_EQ(Decoded("BSSY B0, 0x120").target, kAddress + 0x20);
  EXPECT_EQ(Decoded("CALL.REL.NOINC -0x100").target, kAddress - 0x200);
  EXPECT_EQ(Decoded("WARPSYNC.COLLECTIVE R20, 0x130").target, kAddress + 0x30);
  EXPECT_EQ(Decoded("CALL.ABS.NOINC 0x7f0000009000").target, DeviceAddress(0x7f00'0000'9000));
  EXPECT_EQ(Decoded("LEPC R20, 0x120").operands[1].value, kAddress.value + 0x20);
  for (const std::string_view text : {"CALL.REL.NOINC R14 0x0", "CALL.ABS.NOINC R2", "RET.REL.NODEC R20 0x0",
                                      "BRX R2 -0x110", "WARPSYNC 0xffffffff", "LEPC R20, 0x120"})
    EXPECT_EQ(Decoded(text).target, std::nullopt) << text;
}

TEST(SassDecoder, ClassifiesControlFlow) {
  using enum Flow;
  const std::pair<std::string_view, Flow> cases[] = {
      {"BSSY B0, 0x120", kNext},
      {"BRX R2 -0x110", kBranch},
      {"CALL.ABS.NOINC R2", kCall},
      {"RET.ABS.NODEC R20 0x0", kReturn},
      {"@P0 EXIT", kExit},
      {"BPT.TRAP 0x1", kTrap},
      {"BAR.SYNC.DEFER_BLOCKING 0x0", kBarrier},
      {"BAR.ARV 0x1, 0x80", kWarpSync},
      {"BSYNC B0", kWarpSync},
      {"SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR7], R5", kWarpSync},
  };
  for (const auto& [text, flow] : cases) EXPECT_EQ(Decoded(text).flow, flow) << text;
}

TEST(SassDecoder, TheSlowestResultSetsTheLatency) {
  const auto latency = [](std::string_view text) { return sm90::get_schedule(Decoded(text)).latency; };
  EXPECT_GT(latency("IADD3 R0, P0, R1, R2, RZ"), latency("IADD3 R0, R1, R2, RZ"));
  EXPECT_EQ(latency("NOP"), 0);
  EXPECT_EQ(sm90::get_schedule(Decoded("HGMMA.64x8x16.F32 R28, gdesc[UR4], R28")).timing, Timing::kAsynchronous);
}

}  // namespace
}  // namespace cudarr
