// Detects recursion in a device call stack.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "replayer/expression/frames.h"

namespace cudarr {

// A sequence of `frame_count` frames that occurs `repeat_count` times consecutively.
struct FrameCycle {
  size_t frame_count = 1;
  size_t repeat_count = 1;
};

// The shortest cycle that starts at frames[0]. Without one, that frame alone, once.
FrameCycle find_frame_cycle(std::span<const Frame> frames);

struct Recursion {
  std::string function;                // As Frame::function.
  size_t depth = 0;                    // The number of its calls on the stack.
  std::optional<uint32_t> frame_size;  // In bytes. Known only for direct recursion.
};

// Absent unless the innermost function that is not inlined has several frames.
std::optional<Recursion> find_recursion(std::span<const Frame> frames);

}  // namespace cudarr
