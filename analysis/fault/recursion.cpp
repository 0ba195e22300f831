#include "analysis/fault/recursion.h"

#include <algorithm>
#include <vector>

namespace cudarr {

FrameCycle find_frame_cycle(std::span<const Frame> frames) {
  constexpr size_t kMaxCycleLength = 6;
  const auto is_same_frame = [](const Frame& left, const Frame& right) {
    return left.instruction == right.instruction && left.inline_depth == right.inline_depth;
  };
  for (size_t length = 1; length <= std::min(kMaxCycleLength, frames.size() / 2); ++length) {
    const auto shifted = frames.subspan(length);
    const size_t match_count = std::ranges::mismatch(shifted, frames, is_same_frame).in1 - shifted.begin();
    if (match_count >= length) return {length, (match_count / length) + 1};
  }
  return {};
}

std::optional<Recursion> find_recursion(std::span<const Frame> frames) {
  std::vector<const Frame*> calls;
  for (const Frame& frame : frames)
    if (frame.inline_depth == 0) calls.push_back(&frame);
  const size_t depth =
      std::ranges::count_if(calls, [&](const Frame* call) { return call->function == calls[0]->function; });
  if (depth < 2) return std::nullopt;
  const Frame &callee = *calls[0], &caller = *calls[1];
  Recursion recursion{callee.function, depth};
  if (callee.function == caller.function && callee.base && caller.base > callee.base)
    recursion.frame_size = *caller.base - *callee.base;
  return recursion;
}

}  // namespace cudarr
