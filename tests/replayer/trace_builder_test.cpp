#include "replayer/trace_builder.h"

#include <gtest/gtest.h>

#include "common/system.h"
#include "replayer/cursor.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr {
namespace {

using test::value_or_throw;

class TraceBuilding : public testing::Test {
 protected:
  Trace write_and_open() {
    value_or_throw(builder.write(path));
    return value_or_throw(Trace::open(path));
  }

  TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  std::filesystem::path path = directory.path() / "new.cdr";
  Trace crash = value_or_throw(Trace::open(test::get_fixture_path("bad_index_earlier_kernel")));
  Trace clean = value_or_throw(Trace::open(test::get_fixture_path("ok_divergent_recursion")));
  TraceBuilder builder;
};

void expect_same_steps(const Trace& old_trace, const WarpSlice& slice, const Trace& copy, WarpId warp) {
  ASSERT_EQ(copy.step_count(warp), slice.end - slice.first);
  Cursor before = value_or_throw(Cursor::open(old_trace, {slice.warp, slice.first})),
         after = value_or_throw(Cursor::open(copy, {warp}));
  for (; !after.at_end(); value_or_throw(before.advance()), value_or_throw(after.advance())) {
    ASSERT_EQ(after.instruction(), before.instruction());
    ASSERT_EQ(after.step().executed, before.step().executed);
    ASSERT_EQ(after.registers(), before.registers());
  }
}

TEST_F(TraceBuilding, ASecondTraceBecomesAFurtherRunWithOnlyTheChosenWarps) {
  const std::vector selected = make_full_slices(crash, crash.get_ordered_warps().last(1));
  value_or_throw(builder.add(clean, make_full_slices(clean, clean.get_ordered_warps().first(1))));
  value_or_throw(builder.add(crash, selected));
  const Trace merged = write_and_open();

  ASSERT_EQ(merged.runs().size(), 2U);
  ASSERT_EQ(merged.warps().size(), 2U);
  EXPECT_TRUE(merged.is_finished());
  const Warp &warp = merged.warp(WarpId(1)), &original = crash.warp(selected[0].warp);
  EXPECT_EQ(warp.run, RunId(1));
  EXPECT_EQ(merged.kernel(warp.kernel).symbol, crash.kernel(original.kernel).symbol);
  expect_same_steps(crash, selected[0], merged, WarpId(1));
  EXPECT_NE(value_or_throw(merged.find_stopped_warp(WarpId(1))), nullptr);

  const HostEvent launch =
      value_or_throw(merged.get_events())[*value_or_throw(merged.find_launch(RunId(1), *warp.launch))];
  const HostEvent old_launch =
      value_or_throw(crash.get_events())[*value_or_throw(crash.find_launch(RunId(0), *warp.launch))];
  EXPECT_EQ(std::get<Launch>(launch.payload).kernel, warp.kernel);
  EXPECT_EQ(value_or_throw(merged.get_stacks())[launch.stack.value].back().offset,
            value_or_throw(crash.get_stacks())[old_launch.stack.value].back().offset);
}

TEST_F(TraceBuilding, ASliceKeepsTheRegistersThatEarlierStepsSet) {
  const WarpId warp = clean.get_ordered_warps().front();
  const uint64_t steps = clean.step_count(warp);
  const WarpSlice slice{warp, WarpStep(steps / 3), WarpStep(steps - 5)};
  value_or_throw(builder.add(clean, {&slice, 1}));
  const Trace sliced = write_and_open();
  EXPECT_FALSE(sliced.warp(WarpId()).from_entry);
  expect_same_steps(clean, slice, sliced, WarpId());
}

TEST_F(TraceBuilding, MayReplaceTheFileThatItWasMadeFrom) {
  copy_file(crash.path(), path);
  const Trace first = value_or_throw(Trace::open(path));
  value_or_throw(builder.add(first, make_full_slices(first, first.get_ordered_warps())));
  value_or_throw(builder.add(clean, {}));
  EXPECT_EQ(write_and_open().step_count(), crash.step_count());
}

}  // namespace
}  // namespace cudarr
