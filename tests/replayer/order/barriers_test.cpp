// Warps with so many barriers that the index counts them, on synthetic traces.
#include "schema/io/barriers.h"

#include <gtest/gtest.h>

#include "schema/io/frame_file.h"
#include "tests/replayer/scripted_trace.h"

namespace cudarr::test {
namespace {

constexpr uint32_t kWarps = 3;
constexpr size_t kBarriers = (2 * kBarriersPerFrame) + 100;

// One block, whose warps take different times to reach each barrier. The last has lost its first phases.
class ManyBarriers : public testing::Test {
 protected:
  static constexpr size_t kLostPhases = 700;

  ManyBarriers() {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    ScriptedTrace script{.warps_in_block = kWarps};
    for (uint32_t warp = 0; warp < kWarps; ++warp)
      script.scripts.push_back({1, 0, warp, {}, warp + 1 < kWarps, kRunning});
    for (size_t phase = 0; phase <= kBarriers; ++phase) {
      for (uint32_t warp = 0; warp < (phase < kLostPhases ? kWarps - 1 : kWarps); ++warp) {
        std::vector<ScriptStep>& steps = script.scripts[warp].steps;
        const size_t first = steps.size();
        // One long phase leaves entire frames without a barrier.
        steps.resize(first + (phase == 1500 && warp == 1 ? 6000 : 1 + (random() % 2)));
        if (phase != kBarriers) steps.back().opcode = kBarrierA;
        for (size_t step = first; step < steps.size(); ++step) expected.emplace_back(make_position(warp, step), phase);
      }
    }
    script.write(path);
  }

  // Gives each counted frame another subject.
  template <class Change>
  Trace open_with_subjects(Change change) const {
    const FrameReader original = value_or_throw(FrameReader::open(path));
    const std::filesystem::path copy = directory.path() / "copy.cdr";
    FrameWriter frames = value_or_throw(FrameWriter::create(copy));
    for (FrameEntry frame : original.frames()) {
      const Bytes bytes = value_or_throw(original.read(frame));
      if (frame.label.kind == FrameKind::kSummaries) frame.label.subject = change(frame.label.subject);
      value_or_throw(frames.add(frame.label, bytes));
    }
    value_or_throw(frames.close());
    return value_or_throw(Trace::open(copy));
  }

  TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  std::filesystem::path path = directory.path() / "barriers.cdr";
  std::vector<std::pair<StepPosition, size_t>> expected;  // By number, with its phase.
};

TEST_F(ManyBarriers, TheIndexCountsThem) {
  TraceReader reader = value_or_throw(TraceReader::open(path));
  BarrierIndex index(reader);
  EXPECT_EQ(index.find(WarpId(1)).value().count(), kBarriers);
  EXPECT_EQ(index.find(WarpId(2)).value().count(), kBarriers - kLostPhases);
}

TEST_F(ManyBarriers, StepsHaveTheSameOrderCountedOrNot) {
  for (const bool is_indexed : {true, false}) {
    const Trace trace = open_with_subjects([&](uint32_t subject) { return is_indexed ? subject : 0; });
    ASSERT_EQ(trace.step_count(), expected.size());
    // A stride that is prime, so that frames are first read in no order.
    for (size_t i = 0, number = 0; i < expected.size(); ++i, number = (number + 7919) % expected.size()) {
      const auto [position, phase] = expected[number];
      const auto [later, later_phase] = expected[std::min(number + 3, expected.size() - 1)];
      ASSERT_EQ(value_or_throw(trace.get_step_position(StepIndex(number))), position) << number;
      ASSERT_EQ(value_or_throw(trace.get_step_number(later)), StepIndex(std::min(number + 3, expected.size() - 1)));
      ASSERT_EQ(value_or_throw(trace.is_same_phase(position, later)), phase == later_phase) << number;
      if (later.warp == position.warp) continue;
      ASSERT_EQ(value_or_throw(trace.happens_before(position, later)), phase < later_phase) << number;
    }
  }
}

TEST_F(ManyBarriers, AWrongCountIsReportedAsCorruption) {
  for (const uint32_t wrong_subject : {2U, UINT32_MAX}) {
    const Result<StepPosition> found =
        open_with_subjects([&](uint32_t) { return wrong_subject; }).get_step_position(StepIndex(100));
    ASSERT_FALSE(found);
    EXPECT_TRUE(found.error().message.contains("its count of barriers is wrong")) << found.error().message;
  }
}

}  // namespace
}  // namespace cudarr::test
