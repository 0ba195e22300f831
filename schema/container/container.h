// The frames of which a trace consists. io/frame_file.h reads and writes them.
#pragma once

#include <cstdint>

namespace cudarr {

// As in trace.capnp. Sorted by kind, each frame still refers only to earlier frames.
enum class FrameKind : uint16_t {
  kRun,
  kKernels,
  kStacks,
  kEvents,
  kSource,
  kCode,
  kWarps,
  kLosses,
  kSteps,
  kStop,
  kKeyframe,
  kSummaries,
  kIndex,
};

struct FrameLabel {
  FrameKind kind = FrameKind::kRun;
  uint16_t count = 0;
  uint32_t subject = 0;

  bool operator==(const FrameLabel&) const = default;
};

struct FrameEntry {
  FrameLabel label;
  uint32_t size = 0;    // Without its header.
  uint64_t offset = 0;  // Of its header.
};

}  // namespace cudarr
