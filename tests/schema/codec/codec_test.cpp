// The step codec and the register file, on synthetic steps.
#include "schema/codec/codec.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "common/byte_writer.h"
#include "schema/codec/streams.h"
#include "schema/container/compression.h"
#include "tests/support/must.h"
#include "tests/support/synthetic.h"

namespace cudarr::test {
namespace {

constexpr LaneMask kAll = LaneMask::all();

Step make_full_step(uint32_t instruction) { return {InstructionIndex(instruction), kAll, kAll}; }
Operand make_source_operand(Register reg) { return {.kind = OperandKind::kRegister, .reg = reg}; }

double measure_bytes_per_step(const Code& code, const StepChunk& chunk) {
  const PackedChunk packed = pack_chunk(code, chunk);
  EXPECT_TRUE(value_or_throw(unpack_chunk(code, packed)) == chunk);
  return static_cast<double>(packed.bytes.size()) / packed.step_count;
}

TEST(Codec, AnyChunkRoundTrips) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    RandomSteps random(seed);
    const Code code = random.code(1 + random.random_below(seed % 50 == 0 ? 6000 : 40));
    StepChunk chunk = random.chunk(code, seed % 50 == 0 ? kMaxChunkSteps : 1 + random.random_below(200));
    chunk.after_gap = seed % 3 == 0;
    const PackedChunk packed = pack_chunk(code, chunk);
    ASSERT_TRUE(value_or_throw(unpack_chunk(code, packed)) == chunk) << "seed " << seed;

    std::vector<Step> control_flow(7);
    EXPECT_EQ(value_or_throw(unpack_control_flow(code, packed, control_flow)), chunk.after_gap);
    for (Step& step : chunk.steps) step.first_word = 0;
    ASSERT_TRUE(control_flow == chunk.steps) << "seed " << seed;
  }
}

TEST(Codec, InactiveLanesDecodeAsZero) {
  const Code code = make_synthetic_code({{.writes = {general(0), predicate(0)}}});
  const StepChunk chunk{.steps = {{InstructionIndex(0), kAll, LaneMask::only(3)}}, .words = std::vector(33, ~0U)};
  std::vector<uint32_t> expected(33);
  expected[3] = ~0U;
  expected[32] = 8;
  EXPECT_EQ(value_or_throw(unpack_chunk(code, pack_chunk(code, chunk))).words, expected);
}

TEST(Codec, CountersAndAddressesCostAlmostNothing) {
  const Code code = make_synthetic_code({{.writes = {general(0)}}, {.writes = {general(2), general(3)}}});
  StepChunk chunk;
  for (uint32_t loop_index = 0; loop_index < 1000; ++loop_index) {
    add_step(chunk, code, make_full_step(0), [&](Register, unsigned lane) { return (loop_index * 4096) + lane; });
    add_step(chunk, code, make_full_step(1), [&](Register reg, unsigned lane) {
      return reg.number == 3 ? 0x7f12 : 0xd9a00000 + (loop_index * 32768) + (lane / 16 * 288) + (lane % 16 * 4);
    });
  }
  EXPECT_LT(measure_bytes_per_step(code, chunk), 0.1);
}

TEST(Codec, FloatsThatFollowFromEarlierRowsAreNotStoredAgain) {
  const Code code = make_synthetic_code(
      {{.writes = {general(0)}},
       {.writes = {general(1)}},
       {.operands = {make_source_operand(general(0)), make_source_operand(general(1)), make_source_operand(general(2))},
        .writes = {general(2)}}});
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same in every run.
  std::array<std::array<float, kLanes>, 3> rows{};
  StepChunk chunk;
  for (uint32_t i = 0; i < 3000; ++i) {
    add_step(chunk, code, make_full_step(i % 3), [&](Register reg, unsigned lane) {
      const float random_value = std::uniform_real_distribution<float>(-1, 1)(random);
      rows[reg.number][lane] = reg.number == 2 ? std::fma(rows[0][lane], rows[1][lane], rows[2][lane]) : random_value;
      return std::bit_cast<uint32_t>(rows[reg.number][lane]);
    });
  }
  EXPECT_LT(measure_bytes_per_step(code, chunk), 2 * 120 / 3);  // Two rows of three, each a little under its 128 bytes.
}

TEST(Codec, AChangedChunkIsRejectedOrStaysInBounds) {
  RandomSteps random(7);
  const Code code = random.code(20);
  const PackedChunk original = pack_chunk(code, random.chunk(code, 40));
  size_t rejected_count = 0;
  for (size_t offset = 0; offset < original.bytes.size(); ++offset) {
    PackedChunk truncated = original, changed = original;
    truncated.bytes.resize(offset);
    EXPECT_FALSE(unpack_chunk(code, truncated)) << offset;
    changed.bytes[offset] ^= 1 << (offset % 8);
    const auto chunk = unpack_chunk(code, changed);
    rejected_count += chunk ? 0 : 1;
    if (!chunk) continue;
    for (const Step& step : chunk->steps) {
      ASSERT_LT(step.instruction.value, code.instructions.size());
      ASSERT_LE(step.first_word + (has_words(step) ? count_step_words(code[step.instruction]) : 0),
                chunk->words.size());
    }
    for (const Patch& patch : chunk->patches)
      ASSERT_TRUE(patch.before < chunk->steps.size() && is_valid_register(patch.reg));
  }
  EXPECT_GT(rejected_count, 0);
}

TEST(Codec, AStepOutsideTheCodeIsRejected) {
  StepChunk chunk{.steps = {make_full_step(1)}};
  const PackedChunk packed = pack_chunk(make_synthetic_code({{}, {}}), chunk);
  EXPECT_EQ(unpack_chunk(make_synthetic_code({{}}), packed).error().message, "a step lies outside the code");
}

TEST(Codec, AStreamThatExpandsPastTheLimitIsRejected) {
  const Bytes frame = compress(Bytes(kMaxStreamBytes + 1), CompressionLevel::kFast);
  PackedChunk packed{1};
  append_uleb(packed.bytes, (frame.size() * 2) + 1);
  append_bytes(packed.bytes, frame);
  EXPECT_TRUE(unpack_chunk(make_synthetic_code({{}}), packed).error().message.contains("limit"));
}

TEST(Codec, RegistersRoundTrip) {
  for (uint32_t seed = 0; seed < 50; ++seed) {
    RandomSteps random(seed);
    std::vector<Registers> warps(random.random_below(5));
    for (Registers& registers : warps) {
      for (unsigned i = random.random_below(30); i > 0; --i)
        registers.set(random.any_register(), kAll, random.values());
      registers.set(general(255), random.mask(), random.values());
    }
    MemoryBudget budget(kMiB);
    EXPECT_TRUE(value_or_throw(unpack_registers(pack_registers(warps), warps.size(), budget)) == warps)
        << "seed " << seed;
  }
}

TEST(Registers, AStepChangesItsLanesAndAUniformRegisterInAll) {
  const Code code = make_synthetic_code({{.writes = {general(4), predicate(1), uniform(2)}}});
  StepChunk chunk;
  add_step(chunk, code, {InstructionIndex(0), kAll, {0b110}}, [](Register, unsigned lane) { return 40 + lane; });
  Registers registers;
  registers.apply(code.instructions[0], chunk.steps[0], chunk.words);
  EXPECT_EQ(registers.read(general(4), 0), std::nullopt);
  EXPECT_EQ(registers.read(general(4), 2), 42);
  EXPECT_EQ(registers.read(predicate(1), 1), 1);
  EXPECT_EQ(registers.read(predicate(1), 2), 0);
  EXPECT_EQ(registers.read(uniform(2), 31), 40);

  registers.apply(code.instructions[0], {InstructionIndex(0), kAll, {0b100}, false}, {});
  EXPECT_EQ(registers[general(4)].known, LaneMask{0b010});
  EXPECT_TRUE(registers[uniform(2)].known.empty());
}

TEST(Registers, GoingBackKeepsOnlyWhatNothingChanged) {
  const Code code = make_synthetic_code({{.writes = {general(0)}}});
  StepChunk chunk{.patches = {{.reg = general(1), .lanes = {0b10}}}};
  add_step(chunk, code, {InstructionIndex(0), kAll, {0b1}}, [](Register, unsigned) { return 1; });
  Registers after;
  for (uint8_t number = 0; number < 3; ++number) after.set(general(number), kAll, {kAll, kLaneBit});
  const Registers before = derive_registers_before(code, {&chunk, 1}, after);
  EXPECT_EQ(before[general(0)].known, ~LaneMask{0b1});
  EXPECT_EQ(before[general(1)].known, ~LaneMask{0b10});
  EXPECT_EQ(before[general(2)], after[general(2)]);

  std::vector<StepChunk> with_gap = {chunk, chunk};
  with_gap[1].after_gap = true;
  EXPECT_TRUE(derive_registers_before(code, with_gap, after).get_known_registers().empty());
}

TEST(Addresses, FollowTheOperandsAndTheWindows) {
  Registers registers;
  const auto set = [&](Register reg, uint32_t value) { registers.set(reg, {1}, {{1}, {value}}); };
  set(general(2), 0xfffffff0);
  set(general(3), 0x7f00);
  set(uniform(4), 0x100);
  const auto locate_lane = [&](const Access& access, std::optional<AddressWindows> windows = {}) {
    return locate_access(access, registers, 0, windows);
  };
  const auto make_location = [](Space space, uint64_t address) {
    return MemoryLocation{space, DeviceAddress(address)};
  };
  EXPECT_EQ(locate_lane({.size = 4, .wide_base = true, .base = general(2), .offset = 0x20}),
            make_location(Space::kGlobal, 0x7f0100000010));
  EXPECT_EQ(locate_lane({.space = Space::kShared, .size = 4, .scale = 4, .base = general(2), .uniform = uniform(4)}),
            make_location(Space::kShared, 0xc0));
  EXPECT_EQ(locate_lane({.size = 4, .wide_base = true, .base = general(3)}), std::nullopt);
  EXPECT_EQ(locate_lane({.size = 0, .base = general(2)}), std::nullopt);

  const Access generic{.space = Space::kGeneric, .size = 4, .wide_base = true, .base = general(2)};
  const DeviceAddress containing_window(0x7f0000000000), other_window(0x100000000);
  EXPECT_EQ(locate_lane(generic)->space, Space::kGeneric);
  EXPECT_EQ(locate_lane(generic, AddressWindows{containing_window, other_window}),
            make_location(Space::kShared, 0xfffffff0));
  EXPECT_EQ(locate_lane(generic, AddressWindows{containing_window, containing_window + 0xff000000}),
            make_location(Space::kLocal, 0xfffff0));
  EXPECT_EQ(locate_lane(generic, AddressWindows{other_window, containing_window}),
            make_location(Space::kGlobal, 0x7f00fffffff0));
}

}  // namespace
}  // namespace cudarr::test
