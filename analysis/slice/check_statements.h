// What the links of a hang, a race or an uninitialized read state. The link itself gives the thread and the location.
#pragma once

#include <optional>
#include <variant>

#include "analysis/slice/value.h"
#include "replayer/trace.h"

namespace cudarr {
namespace chain {

// In a rerun, the thread exited without updating the counter that the hung thread polls.
struct ExitWithoutUpdate {};

// What the writer of a polled value did after that write.
enum class WriterState : uint8_t { kUnknown, kStopped, kExited };

// The last write of the value that the hung thread polls.
struct PolledValueWrite {
  uint64_t value = 0;
  WarpId reader;
  WriterState state = WriterState::kUnknown;
  InstructionIndex stopped_at;  // For kStopped.
};

// A thread's access to the bytes that a check reports.
struct CheckedAccess {
  std::optional<AccessKind> kind;   // Absent if no access of the step is known to overlap the bytes.
  std::optional<TypedValue> value;  // What it loaded or stored, if it accessed exactly those bytes.
};

struct UninitializedSharedRead {
  CheckedAccess access;
};

// How a value that was computed from uninitialized shared memory took effect.
enum class UninitializedUse : uint8_t { kBranch, kStore, kAddress };

// One of two racing accesses to shared memory.
struct SharedRaceAccess {
  CheckedAccess access;
  bool is_counterpart = false;  // Otherwise it is the access of the fault.
};

// The nearest barrier on either side of a race on shared memory.
enum class EnclosingBarrier : uint8_t { kBefore, kAfter };

// One of two racing accesses on different streams.
struct StreamRaceAccess {
  CheckedAccess access;
  const HostEvent* launch = nullptr;
  bool is_counterpart = false;
};

// The host call that enqueued one of two racing operations.
struct StreamEnqueue {
  const HostEvent* call = nullptr;
  bool has_different_host_threads = false;  // The two operations were enqueued by different threads.
  bool lacks_wait = false;                  // It is the later call, and does not wait for the earlier operation.
};

}  // namespace chain

using CheckStatement = std::variant<chain::ExitWithoutUpdate, chain::PolledValueWrite, chain::UninitializedSharedRead,
                                    chain::UninitializedUse, chain::SharedRaceAccess, chain::EnclosingBarrier,
                                    chain::StreamRaceAccess, chain::StreamEnqueue>;

}  // namespace cudarr
