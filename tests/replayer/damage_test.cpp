// Real recordings that are old, truncated or corrupted.
#include <gtest/gtest.h>

#include <algorithm>

#include "schema/io/frame_file.h"
#include "tests/support/damage.h"
#include "tests/support/inspect.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

class DamagedRecording : public testing::Test {
 protected:
  Result<Trace> open(std::string_view bytes) const {
    std::filesystem::remove(path);  // Faster than emptying it.
    value_or_throw(write_file(path, bytes));
    return Trace::open(path);
  }

  TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  std::filesystem::path path = directory.path() / "damaged.cdr";
  std::string original_bytes = value_or_throw(read_file(get_fixture_path("format-1/use_after_free")));
  Contents expected =
      value_or_throw(read_all_contents(value_or_throw(Trace::open(get_fixture_path("format-1/use_after_free")))));
};

TEST_F(DamagedRecording, ACorruptedByteIsReportedOrHasNoEffect) {
  for (size_t at = 0; at < original_bytes.size(); ++at) {
    std::string changed = original_bytes;
    changed[at] = static_cast<char>(changed[at] ^ (1 << (at % 8)));
    const auto contents = open(changed).and_then(read_all_contents);
    if (contents)
      ASSERT_TRUE(*contents == expected) << at;
    else
      ASSERT_TRUE(contents.error().message.contains(at < 8 ? "not a cudarr trace" : "is damaged")) << at;
  }
}

TEST_F(DamagedRecording, TruncationIsReportedAndCompleteChunksSurvive) {
  size_t with_steps = 0;
  for (size_t size = 0; size < original_bytes.size(); ++size) {
    const auto trace = open(std::string_view(original_bytes).substr(0, size));
    if (!trace) {
      ASSERT_TRUE(trace.error().message.contains(path.string())) << size;
      continue;
    }
    ASSERT_TRUE(trace->is_truncated()) << size;
    const Contents contents = value_or_throw(read_all_contents(*trace));
    for (const StepChunk& chunk : contents.chunks) ASSERT_TRUE(std::ranges::contains(expected.chunks, chunk)) << size;
    with_steps += contents.chunks.empty() ? 0 : 1;
  }
  EXPECT_GT(with_steps, 0);
}

TEST_F(DamagedRecording, CorruptionWithValidChecksumsIsRejectedOrUsable) {
  size_t rejected_count = 0, accepted_count = 0;
  for (const char* name : {"debug_calls", "debug_signals", "recursion_stack_overflow", "dynamic_shared_too_small"}) {
    const FrameReader original = value_or_throw(FrameReader::open(get_fixture_path(name)));
    for (unsigned seed = 0; seed < 60; ++seed) {
      Random random(seed);
      write_corrupted_copy(original, path, random);
      const Result<> outcome = exercise_trace(path, random);
      ++(outcome ? accepted_count : rejected_count);
      ASSERT_TRUE(outcome || outcome.error().message.contains(path.string()))
          << name << ", seed " << seed << ": " << outcome.error().message;
    }
  }
  EXPECT_GT(rejected_count, 0);
  EXPECT_GT(accepted_count, 0);
}

// The files in tests/traces/format-1 are never recorded again: every later cudarr must read them as this one does.
TEST(FormatOne, ACrashOpensCompletely) {
  const Trace trace = value_or_throw(Trace::open(get_fixture_path("format-1/use_after_free")));
  const Contents contents = value_or_throw(read_all_contents(trace));
  EXPECT_EQ(trace.format_version(), 1);
  EXPECT_TRUE(trace.is_finished());
  EXPECT_EQ(trace.runs()[0].termination_reason, TerminationReason::kFault);
  EXPECT_EQ(std::tuple(trace.step_count(), contents.events, contents.stopped_warps, contents.images),
            std::tuple(184, 14, 8, 2));
  EXPECT_EQ(value_or_throw(trace.get_stops())[0].warps[0].exception.value().kind, FaultKind::kIllegalAddress);
}

TEST(FormatOne, AHistoryWithoutItsStartOpensCompletely) {
  const Trace trace = value_or_throw(Trace::open(get_fixture_path("format-1/spinlock_hang")));
  value_or_throw(read_all_contents(trace));
  EXPECT_EQ(trace.runs()[0].termination_reason, TerminationReason::kHang);
  const auto warp = std::ranges::find(trace.warps(), false, &Warp::from_entry);
  ASSERT_NE(warp, trace.warps().end());
  EXPECT_FALSE(value_or_throw(Cursor::open(trace, {WarpId(warp - trace.warps().begin())}))
                   .registers()
                   .get_known_registers()
                   .empty());
}

TEST(FormatOne, VariablesKeepTheirValues) {
  Inspection at("format-1/debug_calls");
  value_or_throw(read_all_contents(at.trace));
  at.focus(3);
  at.run_to("// END");
  EXPECT_EQ(at.print("result"), "61");
  EXPECT_EQ(at.print("ring"), "{items = {10, 20, 30}}");
}

}  // namespace
}  // namespace cudarr::test
