// Puts a cursor on a line of a real recording, and evaluates expressions there.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>

#include "replayer/expression/expression.h"
#include "tests/support/paths.h"

namespace cudarr::test {

class Inspection {
 public:
  explicit Inspection(std::string_view name) : trace(Trace::open(get_fixture_path(name)).value()), evaluator(trace) {
    focus(0);
  }

  // Moves to the start of the recorded warp that has that thread.
  void focus(unsigned thread, unsigned block = 0) {
    for (size_t id = 0; id < trace.warps().size(); ++id) {
      const Warp& warp = trace.warps()[id];
      if (id > 0 && (warp.block.x != block || warp.index != thread / kLanes)) continue;
      cursor = Cursor::open(trace, {WarpId(id), WarpStep(0)}).value();
      if (warp.block.x == block && warp.index == thread / kLanes) break;
    }
    lane = thread % kLanes;
    frames.clear();
  }

  // Advances until the lane next enters the line that contains `text`.
  void run_to(std::string_view text) {
    bool has_left_line = cursor->position().step.value == 0;
    for (; !cursor->at_end(); cursor->advance().value()) {
      if (!cursor->step().active.has(lane)) continue;
      const bool on_line = line().contains(text);
      if (on_line && has_left_line) break;
      has_left_line = has_left_line || !on_line;
    }
    ASSERT_FALSE(cursor->at_end()) << "never reached " << text;
    frames = compute_backtrace(*cursor, lane)->frames;
  }

  std::string_view line() const {
    const Frame frame = get_frames_at(cursor->code(), cursor->step().instruction).front();
    return trace.get_source_line(frame.file, frame.line).value_or("");
  }

  Scope scope(size_t frame = 0) const { return {*cursor, lane, frame == 0 ? nullptr : &frames.at(frame)}; }

  Result<Value> evaluate(std::string_view text, size_t frame = 0) {
    return Expression::parse(text).and_then(
        [&](const Expression& parsed) { return evaluator.evaluate(parsed, scope(frame)); });
  }

  // The value, or the error.
  std::string print(std::string_view text, char letter = 0, size_t frame = 0) {
    const auto value = evaluate(text, frame);
    return value ? evaluator.format(*value, scope(frame), {.letter = letter, .show_reasons = false})
                 : value.error().message;
  }

  std::string list(const Result<std::vector<NamedValue>>& variables) {
    std::string text;
    for (const auto& [name, value] : variables.value())
      text += format_text("{}{}={}", text.empty() ? "" : " ", name,
                          value.type == nullptr || format_type_name(value).contains('*')
                              ? "*"
                              : evaluator.format(value, {.show_reasons = false}));
    return text;
  }

  Trace trace;
  Evaluator evaluator;
  std::optional<Cursor> cursor;
  unsigned lane = 0;
  std::vector<Frame> frames;
};

}  // namespace cudarr::test
