// Memory at a position, as far as recorded loads and stores and the images taken at a stop prove it.
#pragma once

#include <string>
#include <string_view>

#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

class AccessCache;

struct MemoryValue {
  Bytes bytes;                 // All requested bytes, or none.
  std::string unknown_reason;  // Why `bytes` is empty.
  bool assumed = false;        // They hold unless code that was not recorded raced with this thread.
  // When `bytes` is empty, an entry for each requested byte: its value, and whether it is known.
  Bytes partial;
  std::vector<bool> known;
};

// The condition under which an assumed value holds, for messages.
inline constexpr std::string_view kMemoryAssumption = "unless unrecorded code wrote the memory in a data race";

// Shared memory is that of the position's block, local memory that of `lane`, constant memory that of `bank`. A cache
// makes it faster to read the same bytes again at another position.
Result<MemoryValue> read_memory(const Trace& trace, StepPosition position, unsigned lane, MemoryLocation location,
                                size_t size, unsigned bank = 0, AccessCache* cache = nullptr);

// Where a block's own shared memory begins: not at 0 in a cluster, whose blocks see each other's. Nullopt if the
// recording does not determine it.
Result<std::optional<DeviceAddress>> find_shared_base(const Trace& trace, WarpId warp);

struct Writer {
  StepPosition position;  // Just before the step that wrote.
  unsigned lane = 0;
};

// The latest recorded store or atomic to that byte that is proved to come before `position`.
Result<std::optional<Writer>> find_last_writer(const Trace& trace, StepPosition position, unsigned lane,
                                               MemoryLocation location);

}  // namespace cudarr
