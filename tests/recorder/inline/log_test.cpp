// What a warp would log, made from a real recording, reads back as that recording's steps.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "recorder/inline/log/log_reader.h"
#include "schema/io/reader.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

struct ReplayedStep {
  Step step;
  std::vector<uint32_t> words;
  Registers before;
};

void add_replayed_steps(const Code& code, const StepChunk& chunk, Registers& registers,
                        std::vector<ReplayedStep>& replayed) {
  replay_chunk(code, chunk, registers, [&](const Step& step) {
    const auto words = std::span(chunk.words)
                           .subspan(has_words(step) ? step.first_word : 0,
                                    has_words(step) ? count_step_words(code[step.instruction]) : 0);
    replayed.push_back({step, {words.begin(), words.end()}, registers});
  });
}

// `steps` has the segment's, and one more.
Bytes make_record(const Code& code, const Segment& segment, std::span<const ReplayedStep> steps) {
  Bytes bytes(segment.size);
  const auto put = [&](int32_t at, const auto& value) { std::memcpy(&*(bytes.end() + at), &value, sizeof value); };
  put(kLanesOffset, steps.front().step.active.bits);
  size_t next = 0;
  const auto store_until = [&](size_t end, const Registers& registers) {
    for (; next < end; ++next) {
      const Slot& slot = segment.slots[next];
      if (slot.computed) continue;
      if (slot.reg.kind == RegisterKind::kGeneral)
        put(slot.offset, registers[slot.reg].lanes);
      else
        put(slot.offset, as_word(slot.reg, registers[slot.reg]));
    }
  };
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    const PlannedStep& step = segment.steps[i];
    store_until(step.first_write, steps[i].before);
    store_until(step.first_write + (step.logged ? code[segment.first + i].writes.size() : 0), steps[i + 1].before);
  }
  return bytes;
}

class Log : public testing::TestWithParam<const char*> {};

TEST_P(Log, ReadsBackAsTheStepsThatMadeIt) {
  TraceReader reader = value_or_throw(TraceReader::open(get_fixture_path(std::string("hardware/") + GetParam())));
  const Warp& warp = reader.warps().front();
  LoadedKernel kernel{.image = KernelImage{}};
  kernel.image->code = *value_or_throw(reader.get_code(warp.code));
  kernel.image->layout = reader.kernels()[warp.kernel.value].layout;
  const Code& code = kernel.code();
  const Plan plan = value_or_throw(plan_tracing(*kernel.image));

  std::vector<ReplayedStep> expected;
  Registers registers;
  add_replayed_steps(code, value_or_throw(reader.read_chunk(WarpId(0), 0)), registers, expected);
  expected.push_back({.before = registers});
  ASSERT_TRUE(warp.from_entry);

  WarpHistory history(kernel, warp);
  size_t computed = 0;
  for (std::span<const ReplayedStep> rest = expected; rest.size() > 1;) {
    const Segment& segment =
        *(std::ranges::upper_bound(plan.segments, rest[0].step.instruction, {}, &Segment::first) - 1);
    if (segment.steps.size() >= rest.size()) break;
    add_record(history, plan, {&segment, make_record(code, segment, rest)});
    computed +=
        std::ranges::count_if(segment.steps, [](const PlannedStep& step) { return step.arithmetic != nullptr; });
    rest = rest.subspan(segment.steps.size());
  }

  std::vector<ReplayedStep> read;
  for (const StepChunk& chunk : value_or_throw(history.unpack_chunks()))
    add_replayed_steps(code, chunk, registers, read);
  EXPECT_GT(computed, read.size() / 8);
  for (size_t i = 0; i < read.size(); ++i) {
    ASSERT_EQ(read[i].step.executed, expected[i].step.executed) << code[expected[i].step.instruction].text;
    ASSERT_EQ(read[i].words, expected[i].words) << code[expected[i].step.instruction].text;
  }
}

INSTANTIATE_TEST_SUITE_P(, Log,
                         testing::Values("ok_matmul_tiled", "ok_divergent_recursion", "nan_masked_softmax",
                                         "int32_overflow", "debug_types", "memory_patterns", "enum_param_stepped"));

}  // namespace
}  // namespace cudarr::test
