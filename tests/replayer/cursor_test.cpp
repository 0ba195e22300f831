// Seeking, finishing and the lookups of Trace, on synthetic traces.
#include "replayer/cursor.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>

#include "tests/replayer/scripted_trace.h"

namespace cudarr::test {
namespace {

// One warp of random steps, which is then stopped, and the registers that it had at each of them.
class RandomWarp : public testing::Test {
 protected:
  void write(uint32_t seed, bool from_entry, bool with_gap) {
    RandomSteps random(seed);
    code = random.code(30);
    chunks.clear();
    for (unsigned i = 1 + random.random_below(5); i > 0; --i)
      chunks.push_back(random.chunk(code, 1 + random.random_below(60)));
    if (with_gap && chunks.size() > 1) chunks[1 + random.random_below(chunks.size() - 1)].after_gap = true;
    compute_expected_registers(from_entry);

    std::filesystem::remove(path);
    TraceWriter writer = value_or_throw(TraceWriter::create(path));
    value_or_throw(writer.set_run({}, {}));
    value_or_throw(writer.add_kernels(std::vector<Kernel>(1)));
    value_or_throw(writer.add_code(code));
    value_or_throw(writer.add_warp({.grid_size = {1, 1, 1}, .block_size = {32, 1, 1}, .from_entry = from_entry}));
    for (const StepChunk& chunk : chunks) value_or_throw(writer.add_chunk({}, pack_chunk(code, chunk)));
    value_or_throw(writer.add_stop({.warps = {{.registers = expected.back()}}}));
    value_or_throw(writer.close());
  }

  // Only R100, which no step writes, is known from the stop alone.
  void compute_expected_registers(bool from_entry) {
    Registers from_stop;
    from_stop.set(general(100), LaneMask::all(), {LaneMask::all(), kLaneBit});
    const bool has_gap = std::ranges::any_of(chunks, &StepChunk::after_gap);
    Registers registers = from_entry || has_gap ? Registers() : from_stop;
    expected.clear();
    for (const StepChunk& chunk : chunks) {
      if (chunk.after_gap) registers = from_stop;
      for (uint32_t i = 0; i < chunk.steps.size(); ++i) {
        for (const Patch& patch : chunk.patches)
          if (patch.before == i) registers.apply(patch);
        expected.push_back(registers);
        registers.apply(code[chunk.steps[i].instruction], chunk.steps[i], chunk.words);
      }
    }
    registers.fill_from(from_stop);
    expected.push_back(registers);
  }

  void expect_same_registers_on_any_path(uint32_t seed) const {
    const Trace trace = value_or_throw(Trace::open(path));
    Cursor cursor = value_or_throw(Cursor::open(trace, {}));
    std::mt19937 random(seed);
    for (size_t step = 0; !cursor.at_end(); ++step, value_or_throw(cursor.advance()))
      ASSERT_TRUE(cursor.registers() == expected[step]) << "seed " << seed << ", step " << step;
    ASSERT_TRUE(cursor.registers() == expected.back());
    for (unsigned move = 0; move < 60; ++move) {
      value_or_throw(move % 3 == 0 && !cursor.at_end() ? cursor.advance()
                                                       : cursor.seek(WarpStep(random() % expected.size())));
      ASSERT_TRUE(cursor.registers() == expected[cursor.position().step.value]) << "seed " << seed;
    }
    EXPECT_FALSE(cursor.seek(WarpStep(expected.size())));
  }

  TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  std::filesystem::path path = directory.path() / "synthetic.cdr";
  Code code;
  std::vector<StepChunk> chunks;
  std::vector<Registers> expected;
};

TEST_F(RandomWarp, AnyPathToAStepGivesTheSameRegistersFinishedOrNot) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    write(seed, seed % 2 == 0, seed % 4 >= 2);
    EXPECT_FALSE(value_or_throw(Trace::open(path)).is_finished());
    expect_same_registers_on_any_path(seed);
    value_or_throw(finish_trace(path));
    EXPECT_TRUE(value_or_throw(Trace::open(path)).is_finished());
    expect_same_registers_on_any_path(seed);
  }
}

TEST_F(RandomWarp, ARegisterHoldsWhatItsLastDefinitionGaveIt) {
  for (uint32_t seed = 0; seed < 10; ++seed) {
    write(seed, true, seed % 2 == 0);
    const Trace trace = value_or_throw(Trace::open(path));
    RandomSteps random(seed);
    for (size_t step = 0; step < expected.size(); ++step) {
      const Register reg = random.any_register();
      const unsigned lane = random.random_below(kLanes);
      const auto definition = value_or_throw(find_last_definition(trace, make_position(0, step), reg, lane));
      std::optional<uint32_t> defined_value;
      if (definition) {
        const Cursor cursor = value_or_throw(Cursor::open(trace, {{}, definition->step}));
        defined_value = definition->patch ? cursor.registers().read(reg, lane) : cursor.get_written(reg, lane);
      }
      ASSERT_EQ(defined_value, expected[step].read(reg, lane)) << "seed " << seed << ", step " << step;
    }
  }
}

TEST_F(RandomWarp, AFailureToFinishLeavesTheUnfinishedTrace) {
  write(1, true, false);
  const std::string before = value_or_throw(read_file(path));
  rlimit original_limit{};
  getrlimit(RLIMIT_FSIZE, &original_limit);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  for (size_t size_limit = 0; size_limit < before.size(); size_limit += before.size() / 20) {
    const rlimit reduced_limit{size_limit, original_limit.rlim_max};
    setrlimit(RLIMIT_FSIZE, &reduced_limit);
    const Result<> finished = finish_trace(path);
    setrlimit(RLIMIT_FSIZE, &original_limit);
    EXPECT_TRUE(!finished && finished.error().message.contains("File too large")) << size_limit;
    EXPECT_EQ(value_or_throw(read_file(path)), before);
    EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(directory.path())), 1);
  }
  std::signal(SIGXFSZ, handler);
}

TEST_F(RandomWarp, FinishingATruncatedTraceRecordsTheTruncation) {
  write(1, true, false);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  value_or_throw(finish_trace(path));
  const Trace trace = value_or_throw(Trace::open(path));
  EXPECT_TRUE(trace.is_finished());
  ASSERT_EQ(trace.losses().size(), 1);
  EXPECT_EQ(trace.losses()[0].name(), "cut_short");
}

TEST(Cursor, ALanesNextInstructionIsWhereItWaits) {
  std::vector<ScriptStep> steps(12, {.opcode = kIdle, .lanes = {2}});
  steps[0] = {.opcode = kExit, .lanes = {8}};
  steps[11] = {.opcode = kAfterCall, .lanes = {4}};
  const Trace trace = ScriptedTrace{.scripts = {{1, 0, 0, steps, true, kRunning}}}.open();
  const Cursor cursor = value_or_throw(Cursor::open(trace, make_position(0, 1)));
  EXPECT_EQ(value_or_throw(cursor.find_next_instruction(0)), InstructionIndex(kRunning));
  EXPECT_EQ(value_or_throw(cursor.find_next_instruction(1)), InstructionIndex(kIdle));
  EXPECT_EQ(value_or_throw(cursor.find_next_instruction(2)), InstructionIndex(kAfterCall));
  EXPECT_EQ(value_or_throw(cursor.find_next_instruction(3)), std::nullopt);
}

TEST(Cursor, AnAccessHasItsLocationAndItsBytes) {
  const Trace trace = ScriptedTrace{.scripts = {{.steps = store(9, 0x1234, kStoreByte)}}}.open();
  const Cursor cursor = value_or_throw(Cursor::open(trace, make_position(0, 1)));
  const Access& access = cursor.instruction().accesses[0];
  EXPECT_EQ(cursor.get_lane_access(access, 0)->location.address, DeviceAddress(9));
  EXPECT_EQ(cursor.get_lane_access(access, 0)->stored, (std::array<uint8_t, 16>{0x34}));
  EXPECT_EQ(cursor.get_lane_access(access, 0)->loaded, std::nullopt);
  EXPECT_FALSE(cursor.get_lane_access(access, 1));
}

TEST(Trace, AnAllocationLivesUntilItOrItsParentIsFreed) {
  const DeviceAddress base(4096);
  const Trace trace = ScriptedTrace{.events = {{.payload = Allocation{base, 512}},
                                               {.payload = Allocation{.address = base, .size = 8, .parent = base}},
                                               {.payload = Allocation{.address = base + 8, .size = 8, .parent = base}},
                                               {.payload = Free{base, true}},
                                               {.payload = Free{base}},
                                               {.payload = Allocation{base, 16}}}}
                          .open();
  std::vector<std::optional<size_t>> freed;
  for (const AllocationLifetime& lifetime : value_or_throw(trace.get_allocations()))
    freed.push_back(lifetime.free_event);
  EXPECT_EQ(freed, (std::vector<std::optional<size_t>>{4, 3, 4, std::nullopt}));
}

TEST_F(RandomWarp, SourceLinesComeWithoutABomOrALineEnd) {
  TraceWriter writer = value_or_throw(TraceWriter::create(path));
  value_or_throw(writer.set_run({}, {}));
  value_or_throw(writer.add_source({"a.cu", "\ufeffone\r\n\nthree"}));
  const Trace trace = value_or_throw(Trace::open(path));
  EXPECT_EQ(trace.get_source_line("a.cu", 1), "one");
  EXPECT_EQ(trace.get_source_line("a.cu", 2), "");
  EXPECT_EQ(trace.get_source_line("a.cu", 3), "three");
  for (const uint32_t line : {0, 4}) EXPECT_EQ(trace.get_source_line("a.cu", line), std::nullopt);
  EXPECT_EQ(trace.get_source_line("b.cu", 1), std::nullopt);
}

}  // namespace
}  // namespace cudarr::test
