// The forms of matrix instructions, and their unknown elements. tests/emulator/matrix/ compares values with the GPU's.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <random>

#include "sass/semantics/matrix_fragments.h"
#include "tests/sass/semantics/semantics_fixture.h"

namespace cudarr::sass {
namespace {

constexpr uint32_t kHalfOnes = 0x3c00'3c00;

// A is at R0 and B at R4, all ones. C is at R8 and zero. R12 is metadata that selects elements 0 and 1 of each 4.
class MatrixWarp : public TestWarp {
 public:
  MatrixWarp() {
    for (Slot slot = 0; slot < 12; ++slot) registers->fill_row(slot, slot < 8 ? kHalfOnes : 0, LaneMask::all());
    set("R12", 0x4444'4444);
  }

  // Returns the unknown lanes of R16 to R19.
  std::array<uint32_t, 4> multiply(std::string_view text) {
    evaluate_warp_multiply(lower_text(text), *registers);
    const auto& unknown = registers->unknown;
    return {unknown[16].bits, unknown[17].bits, unknown[18].bits, unknown[19].bits};
  }
};

using UnknownLanes = std::array<uint32_t, 4>;

TEST(MatrixUnknowns, ElementOfAReachesOnlyItsRow) {
  MatrixWarp warp;
  warp.set("R1", {}, LaneMask::only(5));  // Row 9.
  EXPECT_EQ(warp.multiply("HMMA.16816.F32 R16, R0, R4, R8"), (UnknownLanes{0, 0, 0xf0, 0xf0}));
  EXPECT_EQ(warp.registers->reasons[18][4], UnknownReason::kHardwareInput);
  EXPECT_EQ(warp.get("R18"), std::bit_cast<uint32_t>(16.0F));
}

TEST(MatrixUnknowns, ElementOfBReachesOnlyItsColumn) {
  MatrixWarp warp;
  warp.set("R5", {}, LaneMask::only(13));  // Column 3.
  EXPECT_EQ(warp.multiply("HMMA.16816.F32 R16, R0, R4, R8"), (UnknownLanes{0, 0x2222'2222, 0, 0x2222'2222}));
  warp.multiply("HMMA.16816.F16 R16, R0, R4, R8");
  EXPECT_EQ(warp.get_bits("R16", 1), KnownBits(0x4c00, 0xffff));
}

TEST(MatrixUnknowns, ElementOfCReachesOnlyItself) {
  MatrixWarp warp;
  warp.set("R9", {}, LaneMask::only(2));
  EXPECT_EQ(warp.multiply("HMMA.16816.F32 R16, R0, R4, R8"), (UnknownLanes{0, 4, 0, 0}));
  EXPECT_EQ(warp.multiply("DMMA.8x8x4 R16, R0, R4, R8"), (UnknownLanes{4, 4, 0, 0}));
  EXPECT_EQ(warp.multiply("HMMA.16816.F32 R16, R0, R4, R8, !UPT"), UnknownLanes{});
  EXPECT_EQ(warp.multiply("HMMA.16816.F32 R16, R0, R4, R8, UP0"), (UnknownLanes{~0U, ~0U, ~0U, ~0U}));
}

TEST(MatrixUnknowns, SparseRowsDependOnlyOnSelectedElements) {
  MatrixWarp warp;
  warp.set("R4", {}, LaneMask::only(1));            // Elements 2 and 3 of column 0.
  warp.set("R12", 0x4444'444e, LaneMask::only(4));  // Only row 1 selects them.
  warp.set("R12", 0x4440'4444, LaneMask::only(8));  // Row 10 has an index twice.
  warp.set("R12", {}, LaneMask::only(1));           // The selector does not name this lane.
  EXPECT_EQ(warp.multiply("HMMA.SP.16816.F32 R16, R0, R4, R8, R12, 0x0"), (UnknownLanes{0x10, 0, 0xf00, 0xf00}));
}

TEST(MatrixArithmetic, GenerationsKeepDifferentBits) {
  // 1 - 1 + 2^-13 * 2^-12: the last product is the 25th fraction bit.
  for (const auto& [architecture, expected] : {std::pair{"sm_80", 0.0F}, {"sm_90", 0x1p-25F}, {"sm_120", 0x1p-25F}}) {
    const Operation operation = lower_text("HMMA.1688.F32 R0, R0, R4, R8", 0, architecture);
    const uint32_t a[] = {0x0800'bc00}, b[] = {0x0c00'3c00};
    EXPECT_EQ(add_float_products(operation.get_attributes<MatrixMultiply>().arithmetic, a, b, 0x3f80'0000),
              std::bit_cast<uint32_t>(expected))
        << architecture;
  }
}

// The GPU's results cover sm_90. This covers the parameters of the other generations.
TEST(MatrixArithmetic, TilesEqualTheDefinition) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  for (const char* architecture : {"sm_89", "sm_120"}) {
    for (const char* form : {"HMMA.16816.F32.BF16", "HMMA.16816.F16", "HMMA.1688.F32.TF32", "QMMA.16832.F32.E4M3.E5M2",
                             "QMMA.16832.F16.E4M3.E4M3"}) {
      const Operation operation = lower_text(std::string(form) + " R0, R0, R4, R8", 0, architecture);
      const MatrixArithmetic arithmetic = operation.get_attributes<MatrixMultiply>().arithmetic;
      // The masks narrow the range of exponents. The last makes the sums overflow 32 bits.
      for (const auto& [and_mask, or_mask] :
           {std::pair{~0U, 0U}, {0xbfbf'bfbf, 0x3030'3030}, {0x8383'8383, 0}, {0, 0x3fff'3fff}, {0, 0x3f3f'3f3f}}) {
        const auto draw = [&] { return static_cast<uint32_t>((random() & and_mask) | or_mask); };
        RowTile a;
        ColumnTile b;
        AccumulatorTile c{};
        a.used_bytes.fill(~uint64_t{0});
        for (auto& words : a.words) std::ranges::generate(words, draw);
        for (auto& words : b.words) std::ranges::generate(words, draw);
        for (auto& words : c.words) std::ranges::generate(words, draw);
        AccumulatorTile d = c;
        multiply_tiles(arithmetic, a, {&b, 1}, {&d, 1});
        for (unsigned index = 0; index < kTileRows * kTileColumns; ++index) {
          const unsigned row = index % kTileRows, column = index / kTileRows;
          uint32_t expected = c.words[column][row];
          std::vector<uint32_t> a_words, b_words;
          for (unsigned word = 0; word < arithmetic.depth_words; ++word) {
            a_words.push_back(a.words[word][row]);
            b_words.push_back(b.words[word][column]);
            if (a_words.size() == arithmetic.fused_words)
              expected =
                  add_float_products(arithmetic, std::exchange(a_words, {}), std::exchange(b_words, {}), expected);
          }
          ASSERT_EQ(d.words[column][row], expected) << form << " on " << architecture << ", mask " << and_mask;
        }
      }
    }
  }
}

TEST(MatrixForms, ListedOnesAreAccepted) {
  for (const char* text : {
           "HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ, !UPT, gsb0",
           "OMMA.SF.SP.168128.F32.E2M1.E2M1.E8 R4, R8, R12, R4, R28, R0, UR6, 0x0",
           "QMMA.SF.16832.F32.E2M3.E4M3.E8 R4, R4, R24, R8, R0, R27, UR6",
           "LDSM.U6x16P32TO8.MT1616.2 R24, [UR12]",
           "MOVM.U4TO8.M832 R14, R19",
           "STSM.8.MT168.4 [R23+0x40], R24",
           "LDTM.STAT.x4.MAXABS.F32.NAN R6, R16, tmem[UR4]",
           "STTM.16dp256bit.x2.EXPAND16BIT tmem[UR12+0x40], R4",
           "UTCHMMA tmem[UR10], gdesc[UR18], tmem[UR12], tmem[UR4], idesc[UR5], UR8, UP0, 0x3",
           "UTCOMMA.2CTA.BLOCK16 gdesc[UR6], gdesc[UR8], tmem[UR15], tmem[UR32], idesc[UR33], tmem[UR70], !UPT",
           "UTCCP.T.S.2CTA.4x32dp128bit tmem[UR29+0x104], gdesc[UR48]",
           "TLD.SCR.LZ RZ, R14, R26, 0x0, 0x8a, 1D, 0x3",
           "TEX.SCR.F16.RN.LL R34, R33, R44, R35, 0x0, 0x58, 2D",
           "TEX.LL P0, RZ, R0, R20, R24, UR4, 0x0, 2D, 0x1",
           "TXQ RZ, R3, R3, TEX_HEADER_DIMENSION, UR4, 0x0, 0x1",
           "SULD.D.BA.2D.128.STRONG.SM.TRAP R8, [R24], UR10",
           "SUST.D.BA.3D.U8.STRONG.SM [R12], R29, UR9, 0x0",
           "SURED.D.BA.1D.ADD.STRONG.SYS.TRAP [R2], R2, 0x0, 0x5a",
       }) {
    EXPECT_TRUE(is_supported(text)) << text;
  }
}

TEST(MatrixForms, OthersAreRefused) {
  for (const char* text : {
           "HMMA.16816.F32.E6M9 R0, R0, R4, R8",
           "HMMA.16816.F32 R0, |R0|, R4, R8",
           "HMMA.16816.F32 R254, R0, R4, R8",
           "HMMA.SP.16832.F32 R0, R0, R4, R8, R12, 0x2",
           "HGMMA.64x264x16.F32 R24, gdesc[UR4], R24",
           "HGMMA.64x8x32.F32 R24, gdesc[UR4], R24",
           "HGMMA.64x256x16.F32 R200, gdesc[UR4], R24",
           "HGMMA.SP.64x8x32.F32 R24, gdesc[UR4], R24",
           "HGMMA.64x8x8.F32.TF32 R24, gdesc[UR4].tnspB, R24",
           "LDTM.x255 R4, tmem[UR4]",
       }) {
    EXPECT_FALSE(is_supported(text)) << text;
  }
}

}  // namespace
}  // namespace cudarr::sass
