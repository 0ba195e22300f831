// What must hold of every real recording. CUDARR_MORE_TRACES names a directory of further ones to check.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <random>

#include "common/byte_reader.h"
#include "replayer/expression/frames.h"
#include "replayer/memory/access_index.h"
#include "replayer/memory/memory.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

std::vector<std::filesystem::path> list_recordings() {
  std::vector<std::filesystem::path> paths;
  const char* extra_directory = std::getenv("CUDARR_MORE_TRACES");  // NOLINT(concurrency-mt-unsafe)
  for (const auto& directory :
       {get_source_path("tests/traces"), std::filesystem::path(extra_directory != nullptr ? extra_directory : "")})
    if (!directory.empty())
      for (const auto& entry : std::filesystem::recursive_directory_iterator(directory))
        if (entry.path().extension() == ".cdr") paths.push_back(entry.path());
  std::ranges::sort(paths);
  return paths;
}

std::optional<uint32_t> read_operand_bits(const Cursor& cursor, const Operand& operand, unsigned lane) {
  if (operand.width != 1 || operand.text.contains(".H") || operand.text.contains(".B")) return std::nullopt;
  if (operand.kind == OperandKind::kImmediate) return operand.value;
  if (operand.kind == OperandKind::kRegister) return cursor.registers().read(operand.reg, lane);
  if (operand.kind != OperandKind::kMemory) return std::nullopt;
  const Access& access = cursor.instruction().accesses[operand.value];
  const auto location = locate_access(access, cursor.registers(), lane, std::nullopt);
  if (!location) return std::nullopt;
  const MemoryValue word =
      value_or_throw(read_memory(cursor.trace(), cursor.position(), lane, *location, 4, access.bank));
  return word.bytes.empty() ? std::nullopt : std::optional(ByteReader(word.bytes).read<uint32_t>());
}

// What the commonest instructions give for the operands that replay knows; nothing for any other instruction.
std::optional<uint32_t> emulate_instruction(const Cursor& cursor, unsigned lane) {
  const Instruction& instruction = cursor.instruction();
  const std::string name = instruction.opcode + instruction.modifiers;
  static const std::map<std::string, size_t> kOperands = {
      {"MOV", 1},          {"UMOV", 1},     {"IADD3", 3},     {"UIADD3", 3}, {"VIADD", 2}, {"IMAD", 3}, {"IMAD.U32", 3},
      {"IMAD.MOV.U32", 3}, {"IMAD.MOV", 3}, {"IMAD.IADD", 3}, {"FADD", 2},   {"FMUL", 2},  {"FFMA", 3}};
  const auto form = kOperands.find(name);
  if (form == kOperands.end() || instruction.operands.size() != form->second + 1) return std::nullopt;
  const bool floating = name.starts_with('F');
  std::array<uint32_t, 3> in{};
  for (size_t i = 0; i < form->second; ++i) {
    const Operand& operand = instruction.operands[i + 1];
    const auto bits = read_operand_bits(cursor, operand, lane);
    if (!bits || operand.inverted) return std::nullopt;
    in[i] = operand.absolute ? *bits & INT32_MAX : *bits;
    if (operand.negated) in[i] = floating ? in[i] ^ (1U << 31) : -in[i];
  }
  if (!floating) return name.starts_with("IMAD") ? (in[0] * in[1]) + in[2] : in[0] + in[1] + in[2];
  const auto [a, b, c] = std::bit_cast<std::array<float, 3>>(in);
  const float result = name == "FADD" ? a + b : name == "FMUL" ? a * b : std::fma(a, b, c);
  return std::isnan(result) ? 0x7fffffff : std::bit_cast<uint32_t>(result);
}

class EveryRecording : public testing::TestWithParam<std::filesystem::path> {
 protected:
  // Calls `visit` before each step of some warps: all that faulted, and others up to about `steps` steps.
  template <class Visit>
  void visit_sampled_steps(uint64_t steps, Visit visit) {
    std::vector<WarpId> warps(trace.get_ordered_warps().begin(), trace.get_ordered_warps().end());
    std::ranges::shuffle(warps, random);
    std::ranges::stable_partition(warps, [&](WarpId warp) {
      const StoppedWarp* stopped = value_or_throw(trace.find_stopped_warp(warp));
      return stopped != nullptr && stopped->exception;
    });
    uint64_t visited_count = 0;
    for (const WarpId warp : warps)
      for (Cursor cursor = value_or_throw(Cursor::open(trace, {warp})); !cursor.at_end();
           value_or_throw(cursor.advance())) {
        if (++visited_count > steps * scale || HasFailure()) return;
        SCOPED_TRACE(
            format_text("warp {}, step {}: {}", warp.value, cursor.position().step.value, cursor.instruction().text));
        visit(cursor);
      }
  }

  unsigned pick_random_lane(LaneMask lanes) {
    const LaneMask upper = lanes & ~LaneMask::first(random() % kLanes);
    return (upper.empty() ? lanes : upper).lowest();
  }

  Trace trace = value_or_throw(Trace::open(GetParam()));
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): the same sample in every run.
  uint64_t scale = std::getenv("CUDARR_MORE_TRACES") != nullptr ? 20 : 1;  // NOLINT(concurrency-mt-unsafe)
};

TEST_P(EveryRecording, StepsBackAndThenForwardRestoreEveryRegister) {
  constexpr size_t kSteps = 100;
  for (const WarpId warp : trace.get_ordered_warps().first(std::min<size_t>(trace.warps().size(), 4))) {
    std::deque<Registers> latest;  // As they were on the way from the start.
    Cursor cursor = value_or_throw(Cursor::open(trace, {warp}));
    for (;; value_or_throw(cursor.advance())) {
      if (cursor.position().step.value + kSteps >= trace.step_count(warp)) latest.push_back(cursor.registers());
      if (cursor.at_end()) break;
    }
    for (size_t index = latest.size() - 1; index-- > 0;) {
      value_or_throw(cursor.seek(cursor.position().step - 1));
      ASSERT_TRUE(cursor.registers() == latest[index]) << "back at step " << cursor.position().step.value;
    }
    for (size_t index = 1; index < latest.size(); ++index) {
      value_or_throw(cursor.advance());
      ASSERT_TRUE(cursor.registers() == latest[index]) << "forward at step " << cursor.position().step.value;
    }
  }
}

TEST_P(EveryRecording, TheStepsProduceTheRegistersThatWereReadAtTheStop) {
  for (const Stop& stop : value_or_throw(trace.get_stops())) {
    for (const StoppedWarp& stopped : stop.warps) {
      EXPECT_TRUE(stopped.mismatched.empty()) << to_string(stopped.mismatched[0]) << " of warp " << stopped.warp.value;
      const Cursor end = value_or_throw(Cursor::open(trace, {stopped.warp, WarpStep(trace.step_count(stopped.warp))}));
      for (const Register reg : stopped.registers.get_known_registers())
        for (const unsigned lane : stopped.registers[reg].known & stopped.active)
          ASSERT_EQ(end.registers().read(reg, lane), stopped.registers.read(reg, lane))
              << to_string(reg) << " of warp " << stopped.warp.value << ", lane " << lane;
    }
  }
}

TEST_P(EveryRecording, ResultsFollowFromTheOperandsThatReplayShows) {
  size_t checked_count = 0;
  visit_sampled_steps(2000, [&](const Cursor& cursor) {
    if (!has_words(cursor.step())) return;
    const unsigned lane = pick_random_lane(cursor.step().executed);
    const auto expected = emulate_instruction(cursor, lane);
    if (!expected || cursor.instruction().writes.empty()) return;
    EXPECT_EQ(cursor.get_written(cursor.instruction().writes[0], lane), expected) << "lane " << lane;
    ++checked_count;
  });
  EXPECT_TRUE(checked_count > 0 || trace.step_count() < 200);
}

// A step before a load, memory is reconstructed from the rest of the recording as well, and the two must agree.
TEST_P(EveryRecording, LoadsMatchReconstructedMemory) {
  bool previous_was_read_only = false;  // The previous step changed no memory and waited for nothing.
  visit_sampled_steps(1500, [&](const Cursor& cursor) {
    const Instruction& instruction = cursor.instruction();
    const bool is_read_only =
        instruction.flow == Flow::kNext &&
        std::ranges::all_of(instruction.accesses, [](const Access& one) { return one.kind == AccessKind::kRead; });
    if (!std::exchange(previous_was_read_only, is_read_only) || cursor.position().step.value == 0 ||
        cursor.step().executed.empty())
      return;
    const unsigned lane = pick_random_lane(cursor.step().executed);
    for (const Access& access : instruction.accesses) {
      const auto lane_access = cursor.get_lane_access(access, lane);
      if (!lane_access || !lane_access->loaded || access.kind != AccessKind::kRead) continue;
      const StepPosition before{cursor.position().warp, cursor.position().step - 1};
      const MemoryValue found =
          value_or_throw(read_memory(trace, before, lane, lane_access->location, access.size, access.bank));
      EXPECT_FALSE(found.unknown_reason.contains("changes it around this step"));
      if (found.bytes.empty()) continue;
      EXPECT_EQ(found.bytes, Bytes(lane_access->loaded->begin(), lane_access->loaded->begin() + access.size))
          << "lane " << lane;
    }
  });
}

TEST_P(EveryRecording, ACacheChangesNothingThatIsReadFromMemory) {
  AccessCache cache;
  visit_sampled_steps(300, [&](const Cursor& cursor) {
    if (cursor.step().executed.empty()) return;
    const unsigned lane = pick_random_lane(cursor.step().executed);
    for (const Access& access : cursor.instruction().accesses) {
      const auto lane_access = cursor.get_lane_access(access, lane);
      for (const unsigned later : {0, 1}) {
        const auto read = [&](AccessCache* access_cache) {
          const StepPosition position{cursor.position().warp, cursor.position().step + later};
          const MemoryLocation location = lane_access.value_or(LaneAccess{}).location;
          MemoryValue found =
              value_or_throw(read_memory(trace, position, lane, location, 8, access.bank, access_cache));
          return std::tuple(found.bytes, found.unknown_reason, found.assumed, found.partial, found.known);
        };
        EXPECT_EQ(read(&cache), read(nullptr));
      }
    }
  });
}

TEST_P(EveryRecording, EveryBacktraceReachesTheKernel) {
  visit_sampled_steps(1500, [&](const Cursor& cursor) {
    if (random() % 8 != 0) return;
    const Backtrace stack = value_or_throw(compute_backtrace(cursor, pick_random_lane(cursor.step().active)));
    ASSERT_EQ(stack.incomplete_reason, "");
    const Code& code = cursor.code();
    EXPECT_EQ(stack.frames.front().instruction, cursor.step().instruction);
    EXPECT_EQ(code[stack.frames.back().instruction].function, code[code.entry].function);
  });
}

INSTANTIATE_TEST_SUITE_P(Real, EveryRecording, testing::ValuesIn(list_recordings()), [](const auto& test) {
  const std::filesystem::path& path = test.param;
  std::string name = path.stem();
  if (path.parent_path().filename() != "traces") name += "_in_" + path.parent_path().filename().string();
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
});

}  // namespace
}  // namespace cudarr::test
