#include "sass/semantics/lower.h"

#include <random>

#include "tests/sass/semantics/semantics_fixture.h"

namespace cudarr::sass {
namespace {

TEST(Lower, RefusesWhatNoRuleConsumes) {
  EXPECT_TRUE(is_supported("IADD3 R0, R1.reuse, -R2, RZ"));
  for (const char* text : {"IADD3.NEW R0, R1, R2, RZ",
                           "IADD3.X.X R0, R1, R2, RZ, P0, !PT",
                           "IADD3. R0, R1, R2, RZ",
                           "IADD3 R0, R1.B1, R2, RZ",
                           "IADD3 R0, |R1|, R2, RZ",
                           "IADD3 R0, ~R1, R2, RZ",
                           "IADD3 R0, R1, R2",
                           "IADD3 R0, R1, R2, RZ, RZ",
                           "IADD3 -R0, R1, R2, RZ",
                           "IADD3 R0, R1, 1.5, RZ",
                           "IADD3 R0, !P0, R1, R2, RZ",
                           "IADD3 R0, R1, c[0x0][R2], RZ",
                           "IADD3 R0, R1, cx[UR4][0x0], RZ",
                           "IADD3 R0, R1, c[0x0][0x10].H1, RZ",
                           "IADD3 R0, R1, c[0x0][0x10000], RZ",
                           "MOV R0, R1, 0x3",
                           "IMAD R0, R1, c[0x0][0x0], c[0x0][0x4]",
                           "MOV.64 R254, R2",
                           "MOV UR200, RZ",
                           "NEWOP R0",
                           ""})
    EXPECT_FALSE(is_supported(text)) << text;
}

TEST(Lower, NamesAnUnsupportedFormAndKeepsItsGuard) {
  const Operation operation = lower_text("@!P2 IADD3.NEW R0, P1, -R1.reuse, -0x10, UR4");
  EXPECT_EQ(operation.unsupported_form, "IADD3.NEW R, P, -R, imm, UR");
  EXPECT_EQ(operation.guard.slot, kFirstPredicate + 2);
  EXPECT_TRUE(operation.guard.inverted);
}

TEST(Lower, NormalizesForms) {
  EXPECT_EQ(get_form({.text = "LDG.E R2, desc[UR4][R2.64+-0x10]"}), "LDG.E R, desc[UR][R.64+imm]");
  EXPECT_EQ(get_form({.text = "@P0 I2F.U8 R4, R6.B1"}), "I2F.U8 R, R.B1");
  EXPECT_EQ(get_form({.text = "FFMA R0, |R1|.reuse, -0.5, c[0x0][0x10]"}), "FFMA R, |R|, fimm, c[imm][imm]");
  EXPECT_EQ(get_form({.text = "BSYNC B1"}), "BSYNC B");
}

TEST(Lower, AnInstructionThatNeverRunsHasNoEffect) {
  EXPECT_EQ(lower_text("@!PT LDS RZ, [RZ]").family, Family::kNoOperation);
}

TEST(Lower, IgnoresTheStoredOperandsOfAMalformedTrace) {
  const Instruction instruction = {.text = "MOV R0, R1", .opcode = "EXIT", .operands = {{.width = 200}}};
  const Operation operation = lower(instruction, kHopperTarget);
  EXPECT_EQ(operation.family, Family::kInteger);
  EXPECT_EQ(operation.destinations[0].width, 1);
}

// The text of an instruction may come from a malformed trace.
TEST(Lower, ResolvesAnyOperandsToValidSlots) {
  constexpr std::string_view kMnemonics[] = {"MOV.64", "IADD.64", "IMAD.WIDE", "SEL.64",  "R2UR", "R2P",    "P2R",
                                             "POPC",   "DADD",    "FADD",      "F2I.F64", "BMSK", "LDS.128"};
  constexpr std::string_view kOperands[] = {"R0",  "R254", "R253", "RZ", "UR126",          "UR254", "P0",     "PR",
                                            "-R2", "0x7f", "!PT",  "P9", "c[0x0][0xfffc]", "R1.B3", "[R254]", "|"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  TestWarp warp = {{"R0", 1}, {"R1", 2}, {"R253", 3}, {"R254", 4}};
  unsigned evaluated_count = 0;
  for (unsigned round = 0; round < 5000; ++round) {
    std::string text(kMnemonics[random() % std::size(kMnemonics)]);
    for (unsigned count = 2 + (random() % 3); count > 0; --count)
      text.append(" ").append(kOperands[random() % std::size(kOperands)]);
    const Operation operation = lower_text(text);
    if (operation.evaluator == nullptr) continue;
    ++evaluated_count;
    for (const Slot slot : operation.outputs)
      ASSERT_TRUE(has_slots(get_register(slot)) && slot == get_slot(get_register(slot))) << text;
    evaluate(operation, *warp.registers, LaneMask::all());
    ASSERT_EQ(warp.registers->rows[kZeroRow], LaneRow()) << text;
    ASSERT_TRUE(warp.registers->unknown[kZeroRow].empty()) << text;
  }
  EXPECT_GT(evaluated_count, 50U);
}

TEST(Evaluate, WritesOnlyTheGivenLanesUnlessUniform) {
  TestWarp warp = {{"R0", 1}, {"P0", 0}};
  warp.run("MOV R0, 0x7", 0, {0x6}).run("ISETP.EQ.AND P0, PT, RZ, RZ, PT", 0, {0x6}).run("UMOV UR4, 0x9", 0, {0x6});
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    EXPECT_EQ(warp.get("R0", lane), lane == 1 || lane == 2 ? 7U : 1U);
    EXPECT_EQ(warp.get("P0", lane), lane == 1 || lane == 2 ? 1U : 0U);
    EXPECT_EQ(warp.get("UR4", lane), 9U);
  }
}

TEST(Evaluate, ReadsAConstantFromItsRowsOrAsAnImmediate) {
  Operation operation = lower_text("IMAD.WIDE R2, R0, R0, -c[0x3][0x18]");
  ASSERT_TRUE(operation.constant);
  EXPECT_EQ(std::tuple(operation.constant->bank, operation.constant->offset, operation.constant->width),
            std::tuple(3, 0x18, 2));
  TestWarp warp = {{"R0", 3}};
  warp.registers->fill_row(kConstantRow, 10, LaneMask::all());
  warp.registers->fill_row(kConstantRow + 1, 1, LaneMask::all());
  evaluate(operation, *warp.registers, LaneMask::all());
  EXPECT_EQ(std::pair(warp.get("R2"), warp.get("R3")), std::pair(0xffff'ffffU, 0xffff'fffeU));

  warp.registers->set_unknown(kConstantRow, LaneMask::all(), UnknownReason::kUnavailableMemory);
  bind_constant(operation, 0x2'0000'0004);
  evaluate(operation, *warp.registers, LaneMask::all());
  EXPECT_EQ(std::pair(warp.get("R2"), warp.get("R3")), std::pair(5U, 0xffff'fffeU));
}

TEST(Evaluate, PropagatesAnUnknownLaneWithItsReason) {
  TestWarp warp = {{"R1", 5}};
  warp.set("R1", {}, LaneMask::only(3));
  warp.run("IADD3 R1, R1, 0x1, RZ").run("IADD3 R2, R9, R1, RZ");
  EXPECT_EQ(warp.registers->unknown[1], LaneMask::only(3));
  EXPECT_EQ(warp.get("R1", 4), 6U);
  EXPECT_EQ(warp.registers->reasons[2][3], UnknownReason::kHardwareInput);
  EXPECT_EQ(warp.registers->reasons[2][4], UnknownReason::kUninitialized);
}

TEST(Evaluate, IgnoresAnUnknownSourceThatCannotMatter) {
  TestWarp warp = {{"R1", 5}, {"P0", 1}};
  EXPECT_EQ(warp.run("SEL R0, R1, R9, P0").get("R0"), 5U);
  EXPECT_EQ(warp.run("SEL R0, R1, R9, !P0").get_bits("R0"), KnownBits());
  EXPECT_EQ(warp.run("LOP3.LUT R0, R1, R9, R1, 0xa0, !PT").get("R0"), 5U);
  EXPECT_EQ(warp.run("IMAD R0, RZ, R9, R1").get("R0"), 5U);
  EXPECT_EQ(warp.run("PRMT R0, R9, 0x5454, R1").get("R0"), 0x5'0005U);
  EXPECT_EQ(warp.run("SHF.R.U32.HI R0, R9, 0x2, R1").get("R0"), 1U);
  EXPECT_EQ(warp.run("ISETP.LT.AND P1, PT, R9, R1, !P0").get("P1"), 0U);
  EXPECT_EQ(warp.run("PLOP3.LUT P1, PT, P0, P5, PT, 0xa8, 0x0").get("P1"), 1U);
}

TEST(Evaluate, KeepsTheKnownBitsOfAPartlyInitializedRegister) {
  TestWarp warp = {{"R1", 0x1234}, {"P1", 1}};
  warp.run("PRMT R9, R1, 0x7610, R9").run("MOV R2, R9");
  EXPECT_EQ(warp.get_bits("R2"), KnownBits(0x1234, 0xffff));
  EXPECT_EQ(warp.run("IMAD.U32 R0, R2, 0x10000, RZ").get("R0"), 0x1234'0000U);
  EXPECT_EQ(warp.run("P2R R8, PR, R8, 0x2").run("LOP3.LUT P0, RZ, R8, 0x2, RZ, 0xc0, !PT").get("P0"), 1U);
  EXPECT_EQ(warp.run("MOV R2, R20").get_bits("R2"), KnownBits());
}

TEST(Evaluate, BroadcastsTheFirstActiveLane) {
  TestWarp warp;
  warp.set("R1", 7, LaneMask::only(4));
  EXPECT_EQ(warp.run("R2UR UR4, R1", 0, {0xf0}).get("UR4", 31), 7U);
  EXPECT_EQ(warp.run("R2UR UR4, R1", 0, {0x18}).get_bits("UR4", 31), KnownBits());
  warp.set("R1", 8, LaneMask::only(5));
  warp.run("R2UR P0, UR4, R1", 0, {0x70});
  EXPECT_EQ(std::pair(warp.get("P0", 4), warp.get("P0", 5)), std::pair(0U, 1U));
  EXPECT_FALSE(warp.get_bits("P0", 6).is_known());
}

}  // namespace
}  // namespace cudarr::sass
