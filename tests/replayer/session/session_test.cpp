// Properties of moves, on real recordings.
#include "replayer/session/session.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr {
namespace {

constexpr Direction kForward = Direction::kForward;
constexpr Direction kBackward = Direction::kBackward;
using test::value_or_throw;
using Reason = StopEvent::Reason;

Trace open_fixture(std::string_view name) { return value_or_throw(Trace::open(test::get_fixture_path(name))); }

// All that a user can see of the thread: its stack with every variable, and the registers of its warp.
std::pair<std::string, Registers> capture_state(Session& session) {
  const Cursor& cursor = *value_or_throw(session.get_cursor());
  const unsigned lane = session.position()->lane;
  std::string text;
  for (const Frame& frame : value_or_throw(compute_backtrace(cursor, lane)).frames) {
    text += format_text("{} {}:{} {}\n", frame.function, frame.file, frame.line, frame.instruction.value);
    const Scope scope{cursor, lane, &frame};
    for (const auto& [name, value] : value_or_throw(session.evaluator().get_locals(scope)))
      text += format_text("  {} = {}\n", name, session.evaluator().format(value, scope));
  }
  return {text, cursor.registers()};
}

// Moves that fail, such as `finish` in a kernel, are part of the sequence too.
void move_at_random(Session& session, std::mt19937& random) {
  const Direction direction = random() % 2 == 0 ? kForward : kBackward;
  std::ignore = session.run_transaction([&]() -> Result<> {
    const auto moved = [&]() -> Result<StopEvent> {
      switch (random() % 12) {
        case 0:
          return session.resume(direction);
        case 1:
          return session.finish(direction);
        case 2:
          return session.set_focus({.warp = random() % 2, .lane = random() % 4});
        case 3:
          return session.seek(StepIndex(random() % session.trace().step_count()));
        case 4:
          return session.undo();
        default:
          return session.step(static_cast<StepMode>(random() % 5), direction, 1 + (random() % 40));
      }
    }();
    return moved.transform([](const StopEvent&) {});
  });
}

class Recording : public testing::TestWithParam<const char*> {
 protected:
  Trace trace_ = open_fixture(GetParam());
  Session session_{trace_, {}};
  std::mt19937 random_{7};  // NOLINT(bugprone-random-generator-seed): a failure must repeat.

  void seek_at_random() { value_or_throw(session_.seek(StepIndex(random_() % trace_.step_count()))); }
};

TEST_P(Recording, AnyMovesShowTheSameAsSeekingThere) {
  seek_at_random();
  Breakpoint breakpoint{.sites = {{value_or_throw(session_.get_cursor())->warp().code, *session_.instruction()}}};
  value_or_throw(session_.add_breakpoint(breakpoint));
  unsigned compared_count = 0;
  for (int iteration = 0; iteration < 40; ++iteration) {
    for (unsigned moves = 1 + (random_() % 8); moves > 0; --moves) move_at_random(session_, random_);
    const ThreadPosition position = *session_.position();
    const Cursor& cursor = *value_or_throw(session_.get_cursor());
    if (cursor.at_end() || !cursor.step().active.has(position.lane)) continue;

    const Trace fresh_trace = open_fixture(GetParam());
    Session fresh(fresh_trace, {});
    value_or_throw(fresh.seek(value_or_throw(trace_.get_step_number(position.step_position))));
    value_or_throw(fresh.set_focus({.lane = position.lane}));
    ASSERT_EQ(fresh.position()->step_position, position.step_position);
    const auto [moved_text, moved_registers] = capture_state(session_);
    const auto [sought_text, sought_registers] = capture_state(fresh);
    EXPECT_EQ(moved_text, sought_text);
    EXPECT_TRUE(moved_registers == sought_registers);
    ++compared_count;
  }
  EXPECT_GT(compared_count, 20U);
}

TEST_P(Recording, InstructionsBackAndThenForwardReturnToTheStart) {
  for (int iteration = 0; iteration < 40; ++iteration) {
    seek_at_random();
    const ThreadPosition start_position = *session_.position();
    const uint64_t count = 1 + (random_() % 30);
    if (value_or_throw(session_.step(StepMode::kInstruction, kBackward, count)).reason == Reason::kStart) continue;
    EXPECT_TRUE(value_or_throw(session_.get_cursor())->step().active.has(start_position.lane));
    value_or_throw(session_.step(StepMode::kInstruction, kForward, count));
    EXPECT_EQ(session_.position(), start_position);
  }
}

TEST_P(Recording, ARegisterWatchStopsAtEveryChangeInBothDirections) {
  seek_at_random();
  const ThreadPosition thread = *session_.position();
  const Register watched{RegisterKind::kGeneral, 4};
  std::vector<WarpStep> changes;
  std::optional<uint32_t> last;
  for (Cursor cursor = value_or_throw(Cursor::open(trace_, {thread.step_position.warp, WarpStep(0)}));
       !cursor.at_end();) {
    if (const auto current_value = cursor.registers().read(watched, thread.lane)) last = current_value;
    const auto written =
        cursor.step().executed.has(thread.lane) ? cursor.get_written(watched, thread.lane) : std::nullopt;
    if (written && written != last) changes.push_back(cursor.position().step);
    ASSERT_TRUE(cursor.advance());
  }
  ASSERT_FALSE(changes.empty());

  const Watch watch =
      value_or_throw(session_.make_watch(value_or_throw(Expression::parse("$R4")), WatchKind::kWrite, false));
  value_or_throw(session_.add_breakpoint({.watch = watch}));
  const size_t count = std::min<size_t>(changes.size(), 25);
  value_or_throw(session_.jump(thread.with_step(WarpStep(0))));
  for (size_t i = 0; i < count; ++i)
    EXPECT_EQ(value_or_throw(session_.resume(kForward)).watch.value().cause.step_position.step, changes[i]);
  for (size_t i = count; i-- > 0;)
    EXPECT_EQ(value_or_throw(session_.resume(kBackward)).watch.value().cause.step_position.step, changes[i]);
}

INSTANTIATE_TEST_SUITE_P(Session, Recording,
                         testing::Values("lab_add", "enum_param", "debug_calls", "debug_memory",
                                         "ok_divergent_recursion", "ok_matmul_tiled", "enum_param_stepped",
                                         "debug_calls_lineinfo", "recursion_stack_overflow"),
                         [](const auto& info) { return std::string(info.param); });

TEST(Session, ReverseNextRetracesNextAndReverseStepRetracesStep) {
  for (const char* name : {"lab_add", "enum_param", "debug_memory"})
    for (const StepMode mode : {StepMode::kOverLine, StepMode::kLine}) {
      const Trace trace = open_fixture(name);
      Session session(trace, {});
      value_or_throw(session.start());
      std::vector<StepPosition> stops = {session.position()->step_position};
      while (value_or_throw(session.step(mode, kForward)).reason == Reason::kDone)
        stops.push_back(session.position()->step_position);
      ASSERT_GT(stops.size(), 8U);
      value_or_throw(session.jump({stops.back()}));
      // Going back out of a function also stops at its prologue and at the start of the line that called it.
      std::vector<StepPosition> back = {stops.back()};
      while (back.back() > stops.front()) {
        ASSERT_EQ(value_or_throw(session.step(mode, kBackward)).reason, Reason::kDone);
        back.push_back(session.position()->step_position);
      }
      std::ranges::reverse(back);
      EXPECT_TRUE(mode == StepMode::kLine ? std::ranges::includes(back, stops) : back == stops) << name;
    }
}

TEST(Session, AnInterruptedMoveLeavesThePosition) {
  const Trace trace = open_fixture("lab_add");
  unsigned poll_count = 0, poll_limit = ~0U;
  Session session(trace, {}, [&] { return ++poll_count > poll_limit; });
  value_or_throw(session.start());
  value_or_throw(session.add_breakpoint({.sites = value_or_throw(find_line_sites(trace, "lab_add.cu", 11)),
                                         .condition = value_or_throw(Expression::parse("i < 0"))}));
  const auto before = session.position();
  poll_limit = poll_count + 50;
  const auto stop_event = session.resume(kForward);
  ASSERT_FALSE(stop_event);
  EXPECT_TRUE(stop_event.error().message.starts_with("Interrupted"));
  EXPECT_EQ(session.position(), before);
}

TEST(Sites, AFunctionMayBeNamedWithoutItsScopeArgumentsOrParameters) {
  const std::string symbol = "_ZN2ns4fillIfLi4EEEvPT_i";  // void ns::fill<float, 4>(float*, int)
  for (const char* name : {"fill", "ns::fill", "fill<float,4>", "ns::fill<float, 4>(float *, int)", symbol.c_str()})
    EXPECT_TRUE(matches_function_name(name, symbol)) << name;
  for (const char* name : {"ill", "s::fill", "fill<int, 4>", "ns", ""})
    EXPECT_FALSE(matches_function_name(name, symbol)) << name;
}

TEST(Sites, AFileMayBeNamedByItsLastParts) {
  for (const char* name : {"a.cu", "src/a.cu", "./src/a.cu", "/home/me/src/a.cu"})
    EXPECT_TRUE(matches_file_name(name, "src/a.cu")) << name;
  for (const char* name : {".cu", "rc/a.cu", "lib/a.cu"}) EXPECT_FALSE(matches_file_name(name, "src/a.cu")) << name;
}

}  // namespace
}  // namespace cudarr
