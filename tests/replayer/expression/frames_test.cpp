#include "replayer/expression/frames.h"

#include <gtest/gtest.h>

#include "common/system.h"
#include "tests/support/inspect.h"
#include "tests/support/repeated_trace.h"

namespace cudarr {
namespace {

using test::Inspection;

std::string format_names_and_lines(const std::vector<Frame>& frames) {
  std::string text;
  for (const Frame& frame : frames) text += format_text("{}{}:{}", text.empty() ? "" : " ", frame.function, frame.line);
  return text;
}

// The position at which the first warp with an exception was stopped, and a lane of it.
std::pair<Cursor, unsigned> open_stopped_thread(const Trace& trace) {
  const auto& warps = trace.get_stops()->front().warps;
  const StoppedWarp& warp =
      *std::ranges::find_if(warps, [](const StoppedWarp& one) { return one.exception.has_value(); });
  const LaneMask lanes = warp.in_driver.empty() ? warp.active : warp.in_driver;
  return {Cursor::open(trace, {warp.warp, WarpStep(trace.step_count(warp.warp))}).value(), lanes.lowest()};
}

TEST(Frames, IncludeRecursionAndInlinedCalls) {
  Inspection inspection("debug_calls");
  inspection.focus(3);
  inspection.run_to("// BOTTOM");
  EXPECT_EQ(format_names_and_lines(inspection.frames),
            "factorial:13 factorial:15 factorial:15 factorial:15 twice:21 blend<int>:27 calls:39");
  EXPECT_EQ(inspection.frames[4].inline_depth, 2);
  EXPECT_EQ(inspection.frames[6].call_depth, 4);
  EXPECT_EQ(
      find_call(inspection.trace, inspection.cursor->position(), inspection.lane, inspection.frames[0].instruction)
          .value(),
      inspection.frames[1].call);
  for (size_t frame = 0; frame < 4; ++frame)
    EXPECT_LT(inspection.frames[frame].base.value(), inspection.frames[frame + 1].base.value());
}

// Compares with a stack that is pushed and popped on the way forwards, for a lane that often waits for others.
void expect_frames_match_calls(std::string_view fixture, unsigned thread) {
  Inspection inspection(fixture);
  inspection.focus(thread);
  const Code& code = inspection.cursor->code();
  std::vector<StepPosition> calls;
  size_t max_depth = 0;
  for (; !inspection.cursor->at_end() && inspection.cursor->position().step.value < 6000;
       inspection.cursor->advance().value()) {
    const Backtrace stack = compute_backtrace(*inspection.cursor, inspection.lane).value();
    if (stack.frames.empty()) break;
    std::vector<StepPosition> found;
    for (const Frame& frame : stack.frames)
      if (frame.call && frame.inline_depth == 0) found.insert(found.begin(), *frame.call);
    ASSERT_EQ(found, calls) << inspection.cursor->position().step.value;
    ASSERT_EQ(stack.incomplete_reason, "");
    max_depth = std::max(max_depth, calls.size());
    if (!inspection.cursor->step().executed.has(inspection.lane)) continue;
    const Instruction& instruction = inspection.cursor->instruction();
    if (instruction.flow == Flow::kReturn) calls.pop_back();
    if (instruction.flow == Flow::kCall &&
        code.functions[code[instruction.targets.at(0)].function].first == instruction.targets[0])
      calls.push_back(inspection.cursor->position());
  }
  EXPECT_GE(max_depth, 2);
}

TEST(Frames, AreTheCallsThatTheLaneMadeAtEveryStep) {
  expect_frames_match_calls("debug_calls", 1);
  expect_frames_match_calls("ok_divergent_recursion", 2);
}

TEST(Frames, OlderThanTheHistoryAreUnwoundFromTheStack) {
  const Trace full_trace = Trace::open(test::get_fixture_path("recursion_stack_overflow")).value();
  const TemporaryDirectory directory = TemporaryDirectory::create().value();
  TraceWriter writer = TraceWriter::create(directory.path() / "stop_only.cdr").value();
  test::copy_static_data(full_trace, writer).value();
  for (Warp warp : full_trace.warps()) {
    warp.from_entry = false;
    writer.add_warp(warp).value();
  }
  writer.add_stop(full_trace.get_stops()->front()).value();
  writer.close().value();

  const Trace trace = Trace::open(directory.path() / "stop_only.cdr").value();
  const auto [cursor, lane] = open_stopped_thread(trace);
  const Backtrace stack = compute_backtrace(cursor, lane).value();
  EXPECT_EQ(stack.incomplete_reason, "");
  ASSERT_GT(stack.frames.size(), 10);
  EXPECT_EQ(format_names_and_lines({stack.frames.end() - 3, stack.frames.end()}),
            "find_root:10 find_root:10 label_queries:17");
  EXPECT_FALSE(stack.frames[1].call);
  EXPECT_EQ(format_names_and_lines(stack.frames),
            format_names_and_lines(compute_backtrace(open_stopped_thread(full_trace).first, lane)->frames));
  const uint32_t size = *stack.frames[2].base - *stack.frames[1].base;
  for (size_t frame = 2; frame + 1 < stack.frames.size(); ++frame)
    EXPECT_EQ(*stack.frames[frame].base - *stack.frames[frame - 1].base, size);
}

TEST(Frames, InADriverRoutineBeginAtItsCall) {
  const Trace trace = Trace::open(test::get_fixture_path("device_assert")).value();
  const auto [cursor, lane] = open_stopped_thread(trace);
  EXPECT_EQ(format_names_and_lines(compute_backtrace(cursor, lane)->frames), "Checked<float>::at:12 calibrate:24");
}

TEST(Frames, AThreadThatHasExitedHasNone) {
  Inspection inspection("debug_calls");
  inspection.cursor->seek(WarpStep(inspection.trace.step_count(inspection.cursor->position().warp))).value();
  const Backtrace stack = compute_backtrace(*inspection.cursor, 0).value();
  EXPECT_TRUE(stack.frames.empty());
  EXPECT_TRUE(stack.incomplete_reason.contains("exited"));
}

}  // namespace
}  // namespace cudarr
