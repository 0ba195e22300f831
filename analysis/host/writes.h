// The recorded stores and atomics that changed a few bytes of memory.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

struct RecordedWrite {
  StepPosition position;  // Just before the step.
  unsigned lane = 0;
  bool atomic = false;
  bool contended = false;          // Atomic or volatile: other threads are meant to race with it.
  bool ordered = false;            // It is proved to come before the reader.
  bool last_of_warp = false;       // Its warp did not change the bytes again, unless after the reader.
  std::optional<uint64_t> value;   // What it left in the bytes; nothing if it wrote only some, or that is not known.
  std::optional<Register> source;  // The register that held the value; nothing for a literal, or an atomic's result.
  bool literal = false;
};

struct WriteQuery {
  MemoryLocation location;
  unsigned size = 4;  // At most 8.
  // Writes that are proved to follow this position are omitted, as are those of a warp before its last ordered one.
  std::optional<StepPosition> reader;
  unsigned lane = 0;  // Of local memory.
};

// Returns the last few writes of each warp, the latest first. An atomic that left the bytes as they were is no write.
Result<std::vector<RecordedWrite>> find_writes(const Trace& trace, std::span<const WarpId> warps,
                                               const WriteQuery& query);

// What a recorded load of all the bytes found: the latest of the first warp that has one. With `query.reader`, only
// the steps before it count, so `warps` must be just its warp.
Result<std::optional<uint64_t>> find_loaded_value(const Trace& trace, std::span<const WarpId> warps,
                                                  const WriteQuery& query);

// The recorded warps that can reach the same memory of this space as `warp`, in its launch.
std::span<const WarpId> get_warps_sharing_memory(const Trace& trace, const WarpId& warp, Space space);

}  // namespace cudarr
