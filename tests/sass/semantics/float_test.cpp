#include <cfenv>
#include <cmath>
#include <random>

#include "common/format.h"
#include "sass/semantics/float_definitions.h"
#include "tests/sass/semantics/semantics_fixture.h"

namespace cudarr::sass {
namespace {

// The sources are R2, R4 and R6, each with the register after it, and P2, which is true. The result is R0 and R1, or
// P0 in bit 0 and P1 in bit 1.
struct FloatCase {
  const char* text;
  std::array<uint64_t, 3> inputs;
  uint64_t expected;
  const char* architecture = "sm_90";
  uint32_t immediate = 0;
};

constexpr uint64_t kTestOne = 0x3f80'0000, kTestTwo = 0x4000'0000, kTestNan = 0xffc0'0005, kTestInfinity = 0x7f80'0000;
constexpr uint64_t kTestSign = 0x8000'0000, kTestDoubleOne = 0x3ff0'0000'0000'0000;

const FloatCase kFloatCases[] = {
    {"FADD R0, R2, R4", {kTestNan, kTestOne}, 0x7fff'ffff},
    {"FADD R0, R2, R4", {1, 1}, 2},
    {"FADD.FTZ R0, -R2, -R4", {1, 1}, kTestSign},
    {"FADD.RM R0, R2, -R4", {kTestOne, kTestOne}, kTestSign},
    {"FADD.RP R0, R2, R4", {kTestOne, 1}, kTestOne + 1},
    {"FADD.RZ R0, R2, R4", {0x7f7f'ffff, 0x7f7f'ffff}, 0x7f7f'ffff},
    {"FADD.SAT R0, R2, R4", {kTestNan, kTestOne}, 0},
    {"FMUL R0, R2, R4", {0x0080'0000, 0x3f7f'ffff}, 0x0080'0000},
    {"FMUL.FTZ R0, R2, R4", {0x0080'0000, 0x3f7f'ffff}, 0},
    {"FMUL.FTZ R0, R2, R4", {0x0080'0001, 0x3f7f'fffe}, 0x0080'0000},
    {"FMUL.FMZ R0, R2, R4", {kTestSign, kTestNan}, 0},
    {"FMUL.D2 R0, R2, R4", {0x7f00'0000, kTestTwo}, 0x7f00'0000},
    {"FFMA R0, R2, R4, -R6", {kTestOne + 1, kTestOne + 1, kTestOne + 2}, 0x2880'0000},
    {"FSWZADD.NDV R0, R2, R4, NPPPPPPP", {kTestOne, kTestTwo}, kTestOne},
    {"FSEL R0, R2, -R4, !P2", {kTestOne, kTestNan}, 0x7fc0'0005},
    {"FMNMX R0, R2, R4, PT", {0, kTestSign}, kTestSign},
    {"FMNMX R0, R2, R4, !PT", {kTestNan, kTestOne}, kTestOne},
    {"FMNMX.NAN R0, R2, R4, !PT", {kTestNan, kTestOne}, 0x7fff'ffff},
    {"FMNMX.XORSIGN R0, |R2|, |R4|, PT", {kTestOne, kTestSign | kTestTwo}, kTestSign | kTestOne},
    {"FSET.BF.GEU.AND R0, R2, R4, PT", {kTestNan, kTestOne}, kTestOne},
    {"FSETP.EQ.AND P0, P1, R2, R4, PT", {0, kTestSign}, 0b01},
    {"FSETP.GT.FTZ.XOR P0, P1, R2, R4, P2", {2, 1}, 0b01},
    {"FCHK P0, R2, R4", {24 << 23, kTestOne}, 1},
    {"FCHK P0, R2, R4", {25 << 23, kTestOne}, 0},
    {"DADD R0, -R2, R4", {0x7ff0'0000'0000'0003, kTestDoubleOne}, 0x7ff8'0000'0000'0003},
    {"DMUL R0, R2, R4", {0, 0x7ff0'0000'0000'0000}, 0xfff8'0000'0000'0000},
    {"DFMA.RM R0, R2, R4, -R6", {kTestDoubleOne, kTestDoubleOne, 1}, kTestDoubleOne - 1},
    {"DSETP.MAX.AND P0, P1, R2, R4, PT", {kTestDoubleOne, kTestDoubleOne}, 0b00},
    {"DSETP.MIN.AND P0, P1, R2, R4, !P2", {~uint64_t{0}, ~uint64_t{0}}, 0b10},
    {"HFMA2.MMA R0, -RZ, RZ, 0, 1.1920928955078125e-07", {}, 2, "sm_90", 2},
    {"HFMA2 R0, R2, R4.H0_NH1, R6.H1_H1", {0x3c00'3c00, 0x4000'4400, 0x3c00'0000}, 0x4500'bc00},
    {"HFMA2.BF16_V2.RELU R0, R2, R4, R6", {0xbf80'ffc1, 0x3f80'3f80, 0}, 0x0000'7fff},
    {"HFMA2.OOB R0, R2, R4, R6", {0x7ff7'3c00, 0x3c00'3c00, 0x3c00'3c00}, 0x0000'4000},
    {"HADD2.FTZ.SAT R0, R2, R4", {0x0001'4000, 0x0001'3c00}, 0x0000'3c00},
    {"HMUL2.FMZ.SAT R0, R2, R4", {0x7e00'4000, 0x3c00'3c00}, 0x0000'3c00},
    {"HADD2.F32 R0, -RZ, R2.H1_H1", {0x8001'0000}, 0xb380'0000},
    {"HSET2.BF.LT.AND R0, R2, R4, PT", {0x3c00'4000, 0x4000'3c00}, 0x3c00'0000},
    {"HSETP2.LT.AND P0, P1, R2, R4, PT", {0x3c00'4000, 0x4000'3c00}, 0b10},
    {"VHMNMX R0, R2, R4, R6, !PT", {0x3c00'7fff, 0x4000'bc00, 0x3800'c000}, 0x4000'bc00},
    {"FRND R0, R2", {0xbf00'0000}, kTestSign},
    {"FRND.F64.CEIL R0, R2", {1}, kTestDoubleOne},
    {"F2F.F64.F32 R0, -R2", {kTestNan}, 0xfff8'0000'a000'0000},
    {"F2F.FTZ.F16.F32 R0, R2", {0xb3c5'7851}, 0x8000},
    {"F2I.NTZ R0, R2", {kTestNan}, 0},
    {"F2I.U64.TRUNC R0, R2", {kTestNan}, 0x8000'0000'0000'0000},
    {"F2I.S8.FLOOR R0, -R2", {kTestInfinity}, 0xffff'ff80},
    {"F2IP.U8.F32.NTZ R0, R2, R4, R6.H1", {kTestInfinity, 0x4020'0000, 0x1234'5678}, 0x1234'ff02},
    {"I2F.U32.RP R0, R2", {0x100'0001}, 0x4b80'0001},
    {"I2F.S64 R0, 0x21", {}, 0x5204'0000},
    {"I2F.S16 R0, R2.H1", {0xfffe'0001}, kTestSign | kTestTwo},
    {"F2FP.BF16.F32.PACK_AB R0, R2, R4", {0x3f80'8000, 0x3f81'8000}, 0x3f80'3f82},
    {"F2FP.SATFINITE.E4M3.F32.PACK_AB_MERGE_C R0, R2, R4, R6", {kTestInfinity, kTestNan, 0x1234}, 0x1234'7e7f},
    {"F2FP.F16.E5M2.UNPACK_B R0, R2.H1", {0xfc3c'0000}, 0xfc00'3c00},
    {"F2FP.TF32.F32.PACK_B R0, R2", {0x3f80'3000}, 0x3f80'4000},
    {"MUFU.SIN R0, -R2", {0x3e80'0000}, kTestSign | kTestOne},

    // The expected values of these follow from the PTX instruction for which ptxas emits the form.
    {"HADD2 R0, -R2.F32, -RZ.H0_H0", {0x3f80'3fff}, 0xbc01'bc01, "sm_75"},
    {"HADD2.F32 R0, R2.H0_H0, -RZ.H0_H0", {0x3c00}, kTestOne, "sm_75"},
    {"F2FP.PACK_AB R0, R2, R4", {kTestOne, kTestTwo}, 0x3c00'4000, "sm_80"},
    {"FMNMX3 R0, R2, R4, R6, !PT", {kTestOne, kTestNan, kTestTwo}, kTestTwo, "sm_100"},
    {"FMUL2 R0, R2.F32x2.HI_LO, 2", {kTestOne << 32}, kTestTwo << 32, "sm_100", kTestTwo},
    {"FFMA2 R0, R2.F32x2.LO_HI.NP, R4.F32, R6.F32x2.HI_LO",
     {kTestTwo << 32 | kTestOne, kTestOne, 0},
     (kTestSign | kTestOne) << 32 | kTestTwo,
     "sm_100"},
    {"FHFMA.BF16 R0, R2, R2.H1, R4", {0x3f80'4000, kTestOne}, 0x4040'0000, "sm_100"},
    {"F2FP.SATFINITE.E2M1.F32.PACK_AB_MERGE_C R0, R2, R4, R6",
     {kTestInfinity, kTestSign | kTestOne, 0x12},
     0x127a,
     "sm_100"},
    {"F2FP.F16.E2M1.UNPACK_B R0, R2.B1", {0x7a00}, 0x4600'bc00, "sm_100"},
    {"F2FP.SATFINITE.E3M2.F32.PACK_AB_MERGE_C R0, R2, R4, RZ", {kTestNan, kTestOne}, 0x1f0c, "sm_100"},
    {"F2FP.SATFINITE.E8.F32.PACK_AB_MERGE_C.RP R0, R2, R4, RZ", {kTestInfinity, kTestOne + 1}, 0xfe80, "sm_100"},
    {"F2FP.BF16.E8.UNPACK_B R0, R2", {0xff00}, 0x7fff'0040, "sm_100"},
};

void set_float_input(TestWarp& warp, unsigned source, uint64_t value, LaneMask lanes = LaneMask::all()) {
  warp.registers->fill_row(2 + 2 * source, static_cast<uint32_t>(value), lanes);
  warp.registers->fill_row(3 + 2 * source, static_cast<uint32_t>(value >> 32), lanes);
}

void expect_float_cases() {
  for (const FloatCase& each : kFloatCases) {
    const Operation operation = lower_text(each.text, each.immediate, each.architecture);
    ASSERT_EQ(operation.family, Family::kFloat) << each.text;
    TestWarp warp({{"R0", 0}, {"R1", 0}, {"P0", 0}, {"P1", 0}, {"P2", 1}});
    for (unsigned source = 0; source < each.inputs.size(); ++source) set_float_input(warp, source, each.inputs[source]);
    evaluate(operation, *warp.registers, LaneMask::all());
    const uint64_t result = uint64_t{warp.get("R1")} << 32 | warp.get("R0") | warp.get("P1") << 1 | warp.get("P0");
    EXPECT_EQ(format_text("{:#x}", result), format_text("{:#x}", each.expected)) << each.text;
  }
}

TEST(Float, ComputesEachForm) { expect_float_cases(); }

TEST(Float, IgnoresTheHostEnvironment) {
  std::fenv_t original;
  std::fegetenv(&original);
  for (const int rounding : {FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO}) {
    std::fesetround(rounding);
    expect_float_cases();
  }
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(0x9fc0);  // Flushes denormal operands and results.
  expect_float_cases();
#endif
  std::fesetenv(&original);
}

// Favors the ends of the exponent's range, numbers near 1, and fractions that end in a run of equal bits.
uint64_t make_random_float(FloatFormat format, std::mt19937_64& random) {
  const uint64_t top = format.exponent_mask() >> format.fraction_bits;
  const uint64_t near_one = format.bias() + random() % 5 - 2;
  const uint64_t exponents[] = {random(), random() % 2, top - random() % 2,
                                near_one, near_one,     near_one + random() % 66};
  const uint64_t run = ~uint64_t{0} << random() % (format.fraction_bits + 1);
  const uint64_t fractions[] = {random(), random() & run, random() | ~run, 0};
  return (random() & format.sign_mask()) | (exponents[random() % std::size(exponents)] & top) << format.fraction_bits |
         (fractions[random() % std::size(fractions)] & format.fraction_mask());
}

TEST(Float, HostArithmeticEqualsTheDefinition) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  for (const char* text : {"FADD R0, R2, R4",
                           "FMUL R0, R2, R4",
                           "FFMA R0, R2, R4, R6",
                           "FADD.FTZ R0, R2, -R4",
                           "FMUL.FTZ R0, R2, R4",
                           "FFMA.FTZ R0, R2, R4, R6",
                           "FADD.RM R0, R2, R4",
                           "FMUL.FTZ.D8.RP R0, R2, R4",
                           "FMUL.M4.RM R0, R2, R4",
                           "FFMA.RZ R0, R2, R4, R6",
                           "FFMA.SAT R0, R2, R4, R6",
                           "FADD2.FTZ R0, R2.F32x2.LO_HI, R4.F32",
                           "FMUL2 R0, R2.F32x2.HI_LO, R4.F32x2.HI_LO",
                           "DADD R0, R2, R4",
                           "DMUL R0, R2, R4",
                           "DFMA R0, R2, |R4|, R6",
                           "HADD2 R0, R2, R4",
                           "HMUL2 R0, R2.H1_H1, R4",
                           "HFMA2.RELU R0, R2, R4, R6",
                           "HFMA2 R0, R2, R4, R6",
                           "HMUL2.BF16_V2 R0, R2, R4",
                           "HFMA2.BF16_V2 R0, R2, R4, R6",
                           "HADD2.F32 R0, -RZ, R4.H1_H1",
                           "F2FP.F16.F32.PACK_AB R0, R2, R4",
                           "F2FP.BF16.F32.PACK_AB R0, R2, R4",
                           "F2F.F16.F32 R0, R2",
                           "F2F.BF16.F32 R0, R2",
                           "F2F.FTZ.F64.F32 R0, R2",
                           "F2F.F32.F64 R0, R2",
                           "F2F.FTZ.F32.F64.RP R0, R2",
                           "FRND R0, R2",
                           "FRND.FTZ.FLOOR R0, R2",
                           "F2I.CEIL R0, R2",
                           "F2I.FTZ.U32.TRUNC.NTZ R0, R2",
                           "F2I.S64 R0, R2",
                           "F2I.U64.TRUNC R0, R2",
                           "I2F.RM R0, R2",
                           "I2FP.F32.U32 R0, R2",
                           "I2F.S8 R0, R2.B2",
                           "I2F.F64.S16 R0, R2",
                           "I2F.S64 R0, R2",
                           "I2F.U64.RP R0, R2"}) {
    const Operation operation = lower_text(text);
    ASSERT_EQ(operation.family, Family::kFloat) << text;
    const FloatFormat format = operation.get_attributes<FloatAttributes>().source_formats[0];
    TestWarp warp;
    auto& rows = warp.registers->rows;
    for (unsigned round = 0; round < 40; ++round) {
      for (unsigned index = 0; index < 3 * kLanes; ++index) {
        uint64_t value = 0;
        for (unsigned shift = 0; shift < 64; shift += format.bit_count())
          value |= make_random_float(format, random) << shift;
        rows[2 + index / kLanes * 2][index % kLanes] = static_cast<uint32_t>(value);
        rows[3 + index / kLanes * 2][index % kLanes] = static_cast<uint32_t>(value >> 32);
      }
      evaluate_rounding_operation(operation, *warp.registers, LaneMask::all());
      const std::array expected = {rows[0], rows[1]};
      rows[0].fill(0xdead);
      operation.evaluator(operation, *warp.registers, LaneMask::all());
      ASSERT_EQ(rows[0], expected[0]) << text;
      ASSERT_EQ(rows[1], expected[1]) << text;
    }
  }
}

TEST(Float, DefinitionEqualsIeeeMultiplyAdd) {
  std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  for (unsigned round = 0; round < 20'000; ++round) {
    const auto a = std::bit_cast<double>(make_random_float(kF64, random));
    const auto b = std::bit_cast<double>(make_random_float(kF64, random));
    const double c = round % 4 == 0 ? -(a * b) : std::bit_cast<double>(make_random_float(kF64, random));
    const double expected = std::fma(a, b, c);
    if (std::isnan(expected)) continue;
    const auto to_bits = [](double value) { return std::bit_cast<uint64_t>(value); };
    ASSERT_EQ(multiply_add_floats(kF64, to_bits(a), to_bits(b), to_bits(c)), to_bits(expected)) << round;
  }
}

TEST(Float, NarrowFormatsRoundTripThroughFloat) {
  for (const FloatFormat format : {kF16, kBF16, kE5M2, kE4M3, kE3M2, kE2M3, kE2M1})
    for (uint64_t bits = 0; bits < 2 * format.sign_mask(); ++bits) {
      const bool is_nan_encoding = unpack_float(format, bits).kind == FloatClass::kNan;
      ASSERT_EQ(convert_float(format, kF32, convert_float(kF32, format, bits)),
                is_nan_encoding ? format.magnitude_mask() : bits);
    }
}

TEST(Float, CornerLanesReadSourcesThatAreAlsoTheDestination) {
  TestWarp warp({{"R2", 0x4000'0000}, {"R4", 0x3f7f'ffff}});
  warp.set("R2", 0x0080'0000, LaneMask::only(3));
  warp.run("FMUL.FTZ R2, R2, R4", 0, ~LaneMask::only(5));
  EXPECT_EQ(warp.get("R2", 0), 0x3fff'ffff);
  EXPECT_EQ(warp.get("R2", 3), 0);
  EXPECT_EQ(warp.get("R2", 5), 0x4000'0000);
}

TEST(Float, BoundConstantsKeepTheirSigns) {
  Operation operation = lower_text("FMNMX.XORSIGN R0, |R2|, |c[0x0][0x210]|, PT");
  bind_constant(operation, kTestSign | kTestTwo);
  TestWarp warp({{"R2", kTestOne}});
  evaluate(operation, *warp.registers, LaneMask::all());
  EXPECT_EQ(warp.get("R0"), kTestSign | kTestOne);
}

TEST(Float, NeedsOnlyTheBitsThatItReads) {
  TestWarp warp;
  warp.set("R2", KnownBits(0x3c00, 0xffff));
  EXPECT_EQ(warp.run("F2F.F32.F16 R0, R2").get("R0"), kTestOne);
  EXPECT_EQ(warp.run("I2F.S16 R0, R2").get("R0"), 0x4670'0000);
  EXPECT_FALSE(warp.run("I2F R0, R2").get_bits("R0").is_known());
}

TEST(Float, ComputesOnUniformRegisters) {
  TestWarp warp({{"UR4", kTestTwo}});
  EXPECT_EQ(warp.run("UFFMA UR5, UR4, UR4, -UR4", 0, LaneMask::only(7)).get("UR5"), kTestTwo);
}

TEST(Float, RefusesFormsWithoutADefinition) {
  for (const char* text : {"FADD.RS R0, R2, R4", "FADD R0, ~R2, R4", "FADD R0, R2.H1, R4",
                           "HADD2.BF16_V2.SAT R0, R2, R4", "HADD2.F32 R0, R2.H0_H0, R4.H0_H0", "HADD2 R0, R2.F32, R4",
                           "MUFU.RCP.F16 R0, R2", "VHMNMX.XORSIGN R0, R2, R4, R6, PT", "HFMA2.RELU R0, R2, R4, R6, P0",
                           "FSWZADD R0, R2, R4, PPPPPPPP", "F2FP.F16.F32.PACK_AB.RS R0, R2, R4, R6"})
    EXPECT_FALSE(is_supported(text)) << text;
}

}  // namespace
}  // namespace cudarr::sass
