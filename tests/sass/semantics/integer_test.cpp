#include <algorithm>
#include <random>

#include "sass/semantics/lane_evaluator.h"
#include "tests/sass/semantics/semantics_fixture.h"

namespace cudarr::sass {
namespace {

struct IntegerCase {
  const char* text;
  std::vector<uint32_t> inputs;    // For each register that the text reads: first the data, then the predicates.
  std::vector<uint32_t> expected;  // Likewise for those that it writes.
};

const IntegerCase kIntegerCases[] = {
    {"MOV.64 R0, -0x2", {}, {0xffff'fffe, ~0U}},
    {"IMAD.MOV R0, RZ, RZ, -R2", {5}, {0xffff'fffb}},
    {"SEL.64 R0, R2, 0x7, !P0", {1, 2, 1}, {7, 0}},
    {"IADD3 R0, P0, P1, R2, R3, R4", {~0U, ~0U, ~0U}, {0xffff'fffd, 1, 1}},
    {"IADD3 R0, P0, P1, R2, R3, R4", {1, 1, ~0U}, {1, 1, 0}},
    {"IADD3 R0, P0, PT, R2, -R3, RZ", {5, 0}, {5, 1}},
    {"IADD3 R0, P0, R2, -R3, RZ", {5, 6}, {~0U, 0}},
    {"IADD3 R0, -R2, 0x9, -R3", {2, 3}, {4}},
    {"IADD3.X R0, P2, R2, ~R3, RZ, P0, P1", {5, 5, 1, 1}, {1, 1}},
    {"UIADD3.64 UR0, UPT, UPT, UR2, -UR4, URZ", {0, 1, 1, 0}, {~0U, 0}},
    {"IADD.64 R0, P0, R2, R4", {~0U, ~0U, 1, 0}, {0, 0, 1}},
    {"IADD.64.X R0, R2, ~R4, P0", {7, 7, 2, 3, 1}, {5, 4}},
    {"VIADD.16x2 R0, R2, -R3", {0x5'0000, 0x1'0001}, {0x4'ffff}},
    {"VIADD.S32.ISAT R0, R2, -R3", {1, 0x8000'0000}, {0x7fff'ffff}},
    {"IMAD R0, R2, -0x3, R3", {4, 20}, {8}},
    {"IMAD.X R0, R2, 0x1, ~R3, P0", {9, 4, 0}, {4}},
    {"IMAD.WIDE R0, R2, 0x4, R4", {~0U, 0, 1}, {0xffff'fffc, 0}},
    {"IMAD.WIDE.U32 R0, R2, 0x4, R4", {~0U, 4, 1}, {0, 5}},
    {"IMAD.WIDE R0, R2, 0x1, R4", {~0U, 0, 0}, {~0U, ~0U}},
    {"IMAD.WIDE R0, R2, -0x80000000, RZ", {2}, {0, ~0U}},
    {"IMAD.WIDE R0, R2, R3, R4", {~0U, 6, 0, 1}, {0xffff'fffa, 0}},
    {"IMAD.SHL.U32 R0, R2, 0x10, RZ", {0x1234'5678}, {0x2345'6780}},
    {"IMAD.WIDE.U32 R0, P0, R2, R3, R4", {~0U, ~0U, ~0U, 1}, {0, 0, 1}},
    {"IMAD.WIDE.U32.X R0, R2, R3, R4, P0", {2, 3, 4, 5, 1}, {11, 5}},
    {"IMAD.HI.U32 R0, R2, R3, R4", {0x8000'0000, 3, 0x8000'0000, 10}, {12}},
    {"IMAD.HI R0, R2, R3, RZ", {0x8000'0000, 0x8000'0000}, {0x4000'0000}},
    {"LEA R0, P0, R2, R3, 0x2", {0x7fff'ffff, 5}, {1, 1}},
    {"LEA R0, P0, -R2, R3, 0x3", {2, 20}, {4, 1}},
    {"LEA.HI R0, R2, R3, RZ, 0x1", {0x8000'0000, 5}, {6}},
    {"LEA.HI.X R0, R2, R3, R4, 0x4, P0", {0x3000'0000, 0x100, 1, 1}, {0x114}},
    {"LEA.HI.X.SX32 R0, R2, R3, 0x2, P0", {0x8000'0000, 10, 0}, {8}},
    {"SHF.L.U32 R0, R2, R3, RZ", {1, 32}, {0}},
    {"SHF.L.W.U32.HI R0, R2, R3, R4", {0x8000'0000, 33, 1}, {3}},
    {"SHF.L.U64.HI R0, R2, 0x24, R3", {5, 9}, {0x50}},
    {"SHF.R.U32.HI R0, RZ, 0x4, R2", {0x8000'0000}, {0x0800'0000}},
    {"SHF.R.S32.HI R0, RZ, R2, R3", {100, 0x8000'0000}, {~0U}},
    {"SHF.R.S64 R0, R2, R3, R4", {0, 36, 0x8000'0000}, {0xf800'0000}},
    {"SHF.R.U64 R0, R2, R3, R4", {~0U, 64, ~0U}, {0}},
    {"LOP3.LUT R0, R2, R3, R4, 0x96, !PT", {0xf0, 0xcc, 0xaa}, {0x96}},
    {"LOP3.LUT P0, R0, R2, 0x3, RZ, 0xc0, !PT", {6}, {2, 1}},
    {"LOP3.LUT.PAND P0, RZ, R2, 0x3, RZ, 0xc0, P1", {6, 0}, {0}},
    {"PLOP3.LUT P0, P1, P2, !P3, PT, 0x80, 0x8", {1, 0}, {1, 0}},
    {"PLOP3.LUT P0, PT, R2.SIGN, R3.SIGN, R4.SIGN, 0x2, 0x0", {1, 1, ~0U}, {1}},
    {"ISETP.LT.AND P0, PT, R2, R3, PT", {~0U, 0}, {1}},
    {"ISETP.LT.U32.AND P0, P1, R2, R3, PT", {~0U, 0}, {0, 1}},
    {"ISETP.GE.OR P0, PT, R2, 0x5, P1", {4, 1}, {1}},
    {"ISETP.NE.XOR P0, PT, R2, 0x5, P1", {4, 1}, {0}},
    {"ISETP.GT.AND.EX P0, PT, R2, R3, PT, P1", {3, 3, 1}, {1}},
    {"ISETP.GT.AND.EX P0, PT, R2, R3, PT, P1", {2, 3, 1}, {0}},
    {"ISETP.F.AND.EX P0, PT, R2, R3, PT, P1", {3, 3, 1}, {0}},
    {"ISETP.LT.S64.AND P0, PT, R2, R4, PT", {1, ~0U, 0x8000'0000, ~0U}, {1}},
    {"P2R.B1 R0, PR, R2, 0x5", {~0U, 0, 1}, {0xffff'feff}},
    {"R2P PR, R2.B1, 0x6", {0x400}, {0, 1}},
    {"IMNMX R0, R2, R3, PT", {~0U, 1}, {~0U}},
    {"IMNMX.U64 PT, PT, R0, R2, R4, !PT, !PT", {9, 1, 0, 2}, {0, 2}},
    {"VIMNMX.U32 R0, PT, PT, R2, R3, PT", {~0U, 1}, {1}},
    {"VIMNMX.S16x2 R0, P0, P1, R2, R3, !PT", {0xffff'0005, 0x0001'0005}, {0x1'0005, 1, 0}},
    {"VIMNMX3.RELU R0, R2, R3, R4, PT", {4, ~0U, 9}, {0}},
    {"VIADDMNMX R0, R2, -R3, 0x4, !PT", {10, 3}, {7}},
    {"VIADDMNMX.U16x2 R0, R2, R3, R4, PT", {0xffff'0003, 0x0002'0004, 0x0005'0005}, {0x1'0005}},
    {"IABS R0, R2", {0xffff'fff9}, {7}},
    {"VABSDIFF R0, R2, R3, R4", {~0U, 3, 10}, {14}},
    {"VABSDIFF4.U8 R0, R2, R3, RZ", {0x01ff, 0x0301}, {0x02fe}},
    {"VABSDIFF4.U8.ACC R0, R2, R3, R4", {0x01ff, 0x0301, 1}, {0x101}},
    {"IDP.4A.U8.S8 R0, R2, R3, R4", {0xff00'0002, 0xff00'0003, 300}, {51}},
    {"IDP.2A.HI.S16.U8 R0, R2, R3, R4", {0xffff'0002, 0xff03'0000, 300}, {51}},
    {"PRMT R0, R2, 0x4b10, R3", {0x8000'1234, 0x56}, {0x56ff'1234}},
    {"PRMT.F4E R0, R2, 0x1, R3", {0x3322'1100, 0x44}, {0x4433'2211}},
    {"SGXT R0, R2, 0x4", {0x18}, {0xffff'fff8}},
    {"SGXT.U32 R0, R2, R3", {~0U, 40}, {~0U}},
    {"SGXT.W R0, R2, R3", {~0U, 32}, {0}},
    {"BMSK R0, R2, R3", {28, 8}, {0xf000'0000}},
    {"BMSK.W R0, R2, R3", {36, 34}, {0x30}},
    {"FLO.U32 R0, R2", {0}, {~0U}},
    {"FLO.U32.SH R0, R2", {0x10}, {27}},
    {"FLO R0, R2", {0xffff'ff00}, {7}},
    {"POPC R0, ~R2", {0xff}, {24}},
    {"BREV R0, R2", {0x1234'5678}, {0x1e6a'2c48}},
    {"I2I.U8.S32.SAT R0, R2", {300}, {255}},
    {"I2I.S16.S32.SAT R0, R2", {0x8001'0000}, {0xffff'8000}},
    {"I2IP.S8.S32.SAT R0, R2, R3, R4", {0xffff'0000, 200, 0xabcd'1234}, {0x1234'807f}},
    {"I2IP.U4.S32.SAT R0, R2, R3, R4.24", {3, 200, 0xabcd'1234}, {0xcd12'343f}},
};

TEST(Integer, ComputesEachForm) {
  for (const auto& [text, inputs, expected] : kIntegerCases) {
    SCOPED_TRACE(text);
    const Operation operation = lower_text(text);
    ASSERT_EQ(operation.family, Family::kInteger);
    ASSERT_EQ(operation.inputs.count, inputs.size());
    std::vector<Slot> input_slots(operation.inputs.begin(), operation.inputs.end());
    std::ranges::sort(input_slots);
    TestWarp warp;
    for (size_t index = 0; index < inputs.size(); ++index)
      warp.set(to_string(get_register(input_slots[index])), inputs[index]);
    warp.run(text);
    std::vector<uint32_t> outputs;
    for (const Slot slot : operation.outputs) outputs.push_back(warp.get(to_string(get_register(slot)), kLanes - 1));
    EXPECT_EQ(outputs, expected);
  }
}

// Hiding input bits may hide output bits, but never changes one.
TEST(Integer, KnownBitsAgreeWithTheConcreteEvaluator) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  const auto make_word = [&]() -> uint32_t {
    const uint32_t word = random();
    const uint32_t choices[] = {word, word % 70, ~(word % 4), word << 24, 1U << word % 32};
    return choices[random() % std::size(choices)];
  };
  LaneEvaluator evaluator;
  TestWarp warp;
  for (const IntegerCase& each : kIntegerCases) {
    const Operation operation = lower_text(each.text);
    for (unsigned round = 0; round < 100; ++round) {
      const unsigned lane = round % kLanes;
      SlotValues full, partial;
      for (unsigned index = 0; index < operation.inputs.count; ++index) {
        const Slot slot = operation.inputs.slots[index];
        full[index] = make_word() & (slot >= kRowCount ? 1 : ~0U);
        partial[index] = {full[index].value, random() % 2 == 0 ? ~0U : ~make_word()};
        warp.registers->write_bits(slot, lane, full[index], UnknownReason::kNone);
      }
      operation.evaluator(operation, *warp.registers, LaneMask::only(lane));
      const SlotValues from_full = evaluator.evaluate(operation, full),
                       from_partial = evaluator.evaluate(operation, partial);
      for (unsigned index = 0; index < operation.outputs.count; ++index) {
        const KnownBits expected = warp.registers->read_bits(operation.outputs.slots[index], lane);
        ASSERT_EQ(from_full[index], expected) << each.text;
        ASSERT_EQ(from_partial[index].value, expected.value & from_partial[index].known) << each.text;
      }
    }
  }
}

TEST(KnownBits, SumsAndProductsKeepTheirLowBits) {
  const KnownBits low_byte(0x85, 0xff);
  EXPECT_EQ(low_byte + 0x83, KnownBits(0x08, 0xff));
  EXPECT_EQ(low_byte * 12, KnownBits(0x85 * 12, 0x3ff));
  EXPECT_EQ(add_with_carry(KnownBits(0, 0x8000'0000), KnownBits(5), KnownBits(0)).carry, KnownBits(0));
}

}  // namespace
}  // namespace cudarr::sass
