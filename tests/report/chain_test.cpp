// Shapes of code that the real recordings lack, on synthetic traces. Lane 0 is followed, and lane 1 did not fail.
#include "analysis/slice/chain.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/format.h"
#include "replayer/cursor.h"
#include "report/slice/chain_formatter.h"
#include "report/slice/link_json.h"
#include "tests/support/synthetic_stop.h"

namespace cudarr {
namespace {

using Lines = std::vector<std::string>;

class SyntheticChain : public testing::Test, protected test::SyntheticStop {
 protected:
  static constexpr uint32_t kHigh = kBuffer >> 32;

  SyntheticChain() {
    add_host_event(Allocation{DeviceAddress(kBuffer), 4096});
    launch(1, kBuffer, 50000);
  }

  // Each link as "LINE: TEXT", for a register at the end.
  Lines explain_register(std::string_view reg, unsigned width = 1) {
    const Trace& trace = SyntheticStop::trace();
    return format_lines(trace, slice_register(trace, reg, width));
  }

  // The keys that add_link_fields() gives each link, for a register at the end.
  nlohmann::ordered_json get_link_fields(std::string_view reg) {
    const Trace& trace = SyntheticStop::trace();
    auto links = nlohmann::ordered_json::array();
    const Chain chain = slice_register(trace, reg);
    for (const Link& link : chain.links) add_link_fields(trace, link, links.emplace_back());
    return links;
  }

  static Chain slice_register(const Trace& trace, std::string_view reg, unsigned width = 1) {
    const ChainStart start{{WarpId(0), WarpStep(trace.step_count())}, 0, LaneMask::only(1)};
    return slice_register_value(trace, start, parse_register(reg).value(), width).value();
  }

  // For the address of the last step.
  Lines explain_address() {
    const Trace& trace = SyntheticStop::trace();
    const ChainStart start{{WarpId(0), WarpStep(trace.step_count() - 1)}, 0, LaneMask::only(1)};
    return format_lines(
        trace,
        slice_address(trace, start, Cursor::open(trace, start.step_position)->instruction().accesses.at(0)).value());
  }

 private:
  static Lines format_lines(const Trace& trace, const Chain& complete_chain) {
    const FormattedChain chain = format_chain(trace, complete_chain);
    Lines lines;
    for (const FormattedLink& link : chain.links) lines.push_back(format_text("{}: {}", link.line, link.text));
    if (chain.omitted_count > 0) lines.emplace_back("...");
    return lines;
  }
};

TEST_F(SyntheticChain, AnExpressionThatDiffersFromTheRecordedResultIsNotPrinted) {
  step(1, "S2R R0, SR_TID.X", {5});
  step(2, "IADD3 R2, R0, 0x1, RZ", {99});
  EXPECT_EQ(explain_register("R2"), Lines{"2: 99 was computed by IADD3 from threadIdx.x (5)"});
}

uint32_t get_float_bits(float number) { return std::bit_cast<uint32_t>(number); }

TEST_F(SyntheticChain, AnEquationIsPrintedOnlyIfItEvaluatesToTheResult) {
  struct Case {
    uint32_t operand;
    std::string instruction;
    uint32_t result;
    std::string expected;
  };
  constexpr auto kBits = get_float_bits;
  const std::vector<Case> cases = {
      {65534, "I2FP.F32.S32 R2, R0", kBits(65534), "65534 = float(65534)"},
      {65534, "I2F.S16 R2, R0", kBits(-2), "-2 was computed by I2F from 65534"},
      {0x0705, "I2F.U8 R2, R0.B1", kBits(7), "7 was computed by I2F from 1797"},
      {0x70005, "I2F.U16 R2, R0.H1", kBits(7), "7 was computed by I2F from 458757"},
      {0x1000001, "I2F.U32.RP R2, R0", kBits(16777218.0F), "16777218 = float(16777217)"},
      {kBits(-2.5), "F2I.TRUNC.NTZ R2, R0", -2U, "-2 = integer(-2.5)"},
      {kBits(-2.5), "F2I.FLOOR.NTZ R2, R0", -3U, "-3 = floor(-2.5)"},
      {kBits(2.75), "F2I.NTZ R2, R0", 3, "3 = rint(2.75)"},
      {kBits(-1), "F2I.U32.TRUNC.NTZ R2, R0", 0, "0 = integer(-1)"},
      {kBits(3), "FADD R2, R0, R0", kBits(6), "6 = 3 + 3"},
      {kBits(3), "FADD.FTZ R2, R0, R0", kBits(4), "4 was computed by FADD from 3"},
      {kBits(3), "FMUL.D2 R2, R0, R0", kBits(4.5), "4.5 was computed by FMUL from 3"},
      {kBits(3), "FMUL.FUTURE R2, R0, R0", kBits(9), "1091567616 was computed by FMUL from 1077936128"},
      {1, "FADD.FTZ R2, R0, R0", 0, "0 was computed by FADD from 1e-45"},
      {1, "MUFU.SQRT R2, R0", 0, "0 was computed by MUFU from 1e-45"},
      {kBits(3), "MUFU.EX2 R2, R0", kBits(8) + 2, "8.000002 = exp2(3)"},
      {kBits(4), "MUFU.SQRT R2, R0", kBits(3), "3 was computed by MUFU from 4"},
      {7, "POPC R2, R0", 3, "3 = popc(7)"},
      {-7U, "IABS R2, R0", 8, "8 was computed by IABS from -7"},
      {4, "SHF.L.U32 R2, R0, R0, RZ", 64, "64 = 4 << 4"},
      {33, "SHF.L.W.U32 R2, R0, R0, RZ", 66, "66 was computed by SHF from 33"},
      {33, "SHF.R.W.U32.HI R2, RZ, R0, R0", 16, "16 was computed by SHF.HI from 33"},
  };
  for (const Case& each : cases) {
    step(1, "LDS R0, [RZ]", {each.operand});
    step(2, each.instruction, {each.result});
    EXPECT_EQ(explain_register("R2").at(0), "2: " + each.expected) << each.instruction;
  }
}

// (float)(short)(w >> 16), as nvcc compiles it.
TEST_F(SyntheticChain, ANarrowingConversionIsNotPrintedAsAPlainOne) {
  step(1, "LDS R0, [RZ]", {0xfffe0000});
  step(2, "SHF.R.U32.HI R7, RZ, 0x10, R0", {0xfffe});
  step(3, "I2F.S16 R7, R7", {get_float_bits(-2)});
  const Lines chain = explain_register("R7");
  EXPECT_EQ(chain.at(0), "3: -2 was computed by I2F from 65534");
  EXPECT_EQ(chain.at(1), "2: 65534 = 4294836224 >> 16");
}

TEST_F(SyntheticChain, EachGenerationsSpellingOfAnOperationGivesTheSameEquation) {
  const auto explain = [&](const std::string& instruction, const std::vector<Written>& results, unsigned width) {
    step(1, "LDS.128 R4, [RZ]", {0xffffffff, 1, 7, 0});
    step(2, instruction, results);
    return explain_register("R0", width).at(0);
  };
  for (const char* sum : {"IADD3 R0, R6, 0x2, RZ", "IADD3 R0, PT, PT, R6, 0x2, RZ", "VIADD R0, R6, 0x2",
                          "IADD R0, R6, 0x2", "IMAD.IADD R0, R6, 0x1, 0x2"})
    EXPECT_EQ(explain(sum, {9}, 1), "2: 9 = 7 + 2") << sum;
  EXPECT_EQ(explain("IADD.64 R0, R4, R6", {6, 2}, 2), "2: 8589934598 = 8589934591 + 7");
  EXPECT_EQ(explain("IADD.64 R0, R4, -R6", {0xfffffff8, 1}, 2), "2: 8589934584 = 8589934591 - 7");
  // A selection, a move and an extremum are elided, so the load is the first link.
  for (const char* copy : {"SEL.64 R0, R6, R4, !PT", "MOV.64 R0, R4", "IMNMX.U64 PT, PT, R0, R6, R4, !PT, !PT"})
    EXPECT_THAT(explain(copy, {0xffffffff, 1}, 2), testing::StartsWith("1: 8589934591 ")) << copy;
}

TEST_F(SyntheticChain, AConstantOperandIsALaunchConstantOrAnArgument) {
  code.architecture = "sm_80";
  step(1, "S2R R0, SR_CTAID.X", {3});
  step(2, "IMAD R2, R0, c[0x0][0x218], RZ", {150000});
  EXPECT_THAT(explain_register("R2").at(0), testing::StartsWith("2: 150000 = blockIdx.x (3) * 50000"));
}

TEST_F(SyntheticChain, AnEquationWithAnUnknownOperandIsNotPrinted) {
  step(1, "LDS R0, [RZ]");
  step(2, "IADD3 R2, R0, 0x1, RZ", {42});
  EXPECT_EQ(explain_register("R2").at(0), "2: 42 was computed from ?");
}

TEST_F(SyntheticChain, IntegerArithmeticOnTheBitsOfAFloatIsNoEquationOfFloats) {
  step(1, "LDS R0, [RZ]", {get_float_bits(1)});
  step(2, "FADD R2, R0, R0", {get_float_bits(2)});
  step(3, "IADD3 R3, R2, 0x800000, RZ", {get_float_bits(4)});
  step(4, "FMUL R4, R3, R3", {get_float_bits(16)});
  const Lines chain = explain_register("R4");
  EXPECT_EQ(chain.at(0), "4: 16 = 4 * 4");
  EXPECT_EQ(chain.at(1), "3: 4 was computed from 2");
}

TEST_F(SyntheticChain, AnInstructionThatRanOnceHasNoRepeats) {
  step(1, "LDS.64 R2, [RZ]", {get_float_bits(2), get_float_bits(3)});
  step(2, "FFMA R4, -R2, R3, |R2|", {get_float_bits(-4)});
  const Lines chain = explain_register("R4");
  EXPECT_EQ(chain.at(0), "2: -4 = (-2) * 3 + abs(2)");
  for (const std::string& line : chain) EXPECT_FALSE(line.contains("likewise")) << line;
}

TEST_F(SyntheticChain, OtherLanesOfOneStepAreNoRepeats) {
  step(1, "S2R R0, SR_TID.X", {{2, 3}});
  step(2, "IMAD R2, R0, R0, RZ", {{4, 9}});
  step(3, "SHFL.BFLY PT, R4, R2, 0x1, 0x1f", {{9, 4}});
  step(4, "IADD3 R5, R2, R4, RZ", {13});
  EXPECT_EQ(
      explain_register("R5"),
      (Lines{"4: 13 = 4 + 9", "2: 4 = threadIdx.x (2) * threadIdx.x (2); the chain also meets it in 1 other thread",
             "3: 9 came by a shuffle from lane 1", "1: 3 is threadIdx.x"}));
}

TEST_F(SyntheticChain, RepeatsAreCountedByExecution) {
  step(1, "LDS R0, [RZ]", {get_float_bits(2)});
  for (const float product : {-4.0F, -16.0F, -256.0F}) step(2, "FMUL R0, -R0, R0", {get_float_bits(product)});
  EXPECT_TRUE(explain_register("R0").at(0).ends_with("; likewise 2 times before, the first giving -4"))
      << explain_register("R0").at(0);
}

TEST_F(SyntheticChain, AnUnsignedSubtractionThatWrapsIsAFinding) {
  step(1, "S2R R0, SR_TID.X", {{1, 9}});
  step(2, "VIADD R2, R0, 0xfffffffc", {{0xfffffffd, 5}});
  step(3, "LDC.64 R4, c[0x0][0x210]", {0, kHigh});
  step(3, "IMAD.WIDE.U32 R4, R2, 0x4, R4", {{0xfffffff4, 20}, {kHigh + 3, kHigh}});
  step(3, "LDG.E R6, desc[UR4][R4.64]");
  EXPECT_EQ(explain_address(),
            (Lines{"3: the address is 0x7f03fffffff4", "3: offset 17179869172 = 4294967293 * 4",
                   "2: 4294967293 = threadIdx.x (1) - 4, which is -3 and wraps around as unsigned"}));
}

TEST_F(SyntheticChain, TheOperandThatIsTheSameInPassingLanesIsNotFollowed) {
  step(1, "LDC R0, c[0x0][0x218]", {50000});
  step(2, "S2R R3, SR_TID.X", {{7, 1}});
  step(2, "IADD3 R2, R3, R3, RZ", {{14, 2}});
  step(3, "IMAD R2, R2, R0, RZ", {{700000, 100000}});
  EXPECT_EQ(explain_register("R2"), (Lines{"3: 700000 = 14 * 50000", "2: 14 = threadIdx.x (7) + threadIdx.x (7)"}));
}

TEST_F(SyntheticChain, SpillsAreElidedAndShufflesAndStoresLeadToTheOtherLane) {
  step(1, "LDC R1, c[0x0][0x28]", {0xfff000});
  step(1, "S2R R0, SR_TID.X", {{0, 1}});
  step(2, "IMAD R2, R0, 0x4, RZ", {{0, 4}});
  step(2, "STS [R2+0x400], R2");
  step(3, "LDS R3, [R2+0x400]", {{0, 4}});
  step(4, "SHFL.BFLY PT, R4, R3, 0x1, 0x1f", {{4, 0}});
  step(5, "STL [R1], R4");
  step(6, "LDL R5, [R1]", {{4, 0}});
  EXPECT_EQ(explain_register("R5"), (Lines{"4: 4 came by a shuffle from lane 1",
                                           "3: 4 was read in shared memory at 0x404", "2: 4 = threadIdx.x (1) * 4"}));
}

TEST_F(SyntheticChain, ASentinelIsFollowedToTheConditionThatChoseIt) {
  step(1, "S2R R0, SR_TID.X", {{3, 9}});
  step(2, "ISETP.GT.AND P0, PT, R0, 0x5, PT", {{0, 1}});
  step(3, "SEL R2, R0, 0x7fffffff, P0", {{0x7fffffff, 9}});
  EXPECT_EQ(explain_register("R2"), (Lines{"3: 2147483647 (INT_MAX) is a constant in the code",
                                           "2: it was chosen because threadIdx.x (3) <= 5"}));
}

TEST_F(SyntheticChain, ALoopIsFolded) {
  step(1, "LDC R0, c[0x0][0x218]", {50000});
  for (uint32_t iteration = 1; iteration <= 100; ++iteration)
    step(2, "IADD3 R0, R0, 0x2, RZ", {50000 + (2 * iteration)});
  EXPECT_EQ(explain_register("R0"), (Lines{"2: 50200 = 50000 + 100 times 2, added up on this line",
                                           "101: 50000 was passed as bytes 0 to 3 of argument 2"}));
}

TEST_F(SyntheticChain, ALongChainRetainsItsEndsAndCountsOmittedLinks) {
  step(1, "LDC R0, c[0x0][0x218]", {50000});
  for (uint32_t line = 2; line < 50; ++line) step(line, "IADD3 R0, R0, 0x1, RZ", {49999 + line});
  const Lines chain = explain_register("R0");
  ASSERT_EQ(chain.size(), kChainLines + 1);
  EXPECT_EQ(chain.front(), "49: 50048 = 50047 + 1");
  EXPECT_TRUE(chain.end()[-2].contains("argument 2"));
  const Chain complete_chain = slice_register(trace(), "R0");
  EXPECT_EQ(complete_chain.links.size(), 49);
  EXPECT_EQ(complete_chain.omitted_count, 0);
}

TEST_F(SyntheticChain, A64BitSubtractionIsJoined) {
  step(1, "LDC.64 R2, c[0x0][0x218]", {50000, 0});
  step(1, "S2R R0, SR_TID.X", {{50001, 1}});
  step(2, "IADD3 R4, P0, R2, -R0, RZ", {0xffffffff, 0});
  step(2, "IADD3.X R5, R3, ~RZ, RZ, P0, !PT", {0xffffffff});
  EXPECT_EQ(explain_register("R4", 2), Lines{"2: -1 = 50000 - threadIdx.x (50001)"});
}

TEST_F(SyntheticChain, ADivisionByAConstantIsRecognised) {
  step(1, "S2R R0, SR_TID.X", {1000});
  step(2, "IMAD.WIDE.U32 R2, R0, -0x55555555, RZ", {static_cast<uint32_t>(1000 * 0xaaaaaaabULL), 666});
  step(2, "SHF.R.U32.HI R4, RZ, 0x1, R3", {333});
  EXPECT_EQ(explain_register("R4"), Lines{"2: 333 = threadIdx.x (1000) / 3"});
}

TEST_F(SyntheticChain, TheStartOfTheRecordedHistoryIsAnOrigin) {
  warp.from_entry = false;
  set(parse_register("R7").value(), 41);
  step(1, "IADD3 R0, R7, 0x1, RZ", {42});
  raise_exception(FaultKind::kTrap, std::nullopt);
  EXPECT_EQ(explain_register("R0"), (Lines{"1: 42 = 41 + 1", "0: 41 was set before the recorded history begins"}));
}

TEST_F(SyntheticChain, NamesTheLaunchConstantsOfEachGpuGeneration) {
  using testing::AllOf, testing::Contains, testing::HasSubstr;
  kernel.layout.parameter_base = 0x380;
  warp.grid_size = {7, 1, 1};
  step(1, "LDC R0, c[0x0][0x360]", {2});
  step(1, "LDCU UR4, c[0x0][0x370]", {7});
  step(2, "IMAD R2, R0, UR4, RZ", {14});
  for (const char* architecture : {"sm_100", "sm_120"}) {
    code.architecture = architecture;
    EXPECT_THAT(explain_register("R2"), Contains(AllOf(HasSubstr("blockDim.x"), HasSubstr("gridDim.x"))))
        << architecture;
  }
  code.architecture = "sm_90";
  EXPECT_THAT(explain_register("R2"), Contains(HasSubstr("c[0x0][0x360]")));
}

TEST_F(SyntheticChain, JsonNamesTheKindOfAFinding) {
  step(1, "LDC R0, c[0x0][0x218]", {50000});
  step(2, "IMAD R2, R0, 0x186a0, RZ", {static_cast<uint32_t>(5'000'000'000)});
  const auto links = get_link_fields("R2");
  EXPECT_EQ(links.at(0).dump(),
            R"({"finding":"overflow","memory":null,"writer":null,"evidence":"observed","unknown_reason":null})");
  EXPECT_TRUE(links.at(1).at("finding").is_null());
}

TEST_F(SyntheticChain, JsonGivesTheAllocationOffsetAndWriterOfALoad) {
  step(1, "LDC.64 R4, c[0x0][0x210]", {0, kHigh});
  step(1, "MOV R0, 0x7", {7});
  step(2, "STG.E desc[UR4][R4.64+0x10], R0");
  step(3, "LDG.E R6, desc[UR4][R4.64+0x10]", {7});
  const auto load = get_link_fields("R6").at(0);
  EXPECT_EQ(load.at("memory").at("allocation").at("size"), 4096);
  EXPECT_EQ(load.at("memory").at("offset"), 16);
  EXPECT_EQ(load.at("writer").at("kind"), "store");
  EXPECT_EQ(load.at("writer").at("line"), 2);
}

}  // namespace
}  // namespace cudarr
