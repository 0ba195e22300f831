// What the host log shows about the writer of a value in memory, and what limits that conclusion.
// Every `event` indexes Trace::events().
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "analysis/host/address_info.h"

namespace cudarr {

// The logged launches between the latest evidence of the value and the read.
struct InterveningLaunches {
  std::vector<size_t> candidate_events;  // Those that may have written the value, the latest first.
  bool candidates_have_pointer = false;  // Each candidate is known to have the buffer among its arguments.
  uint64_t other_count = 0;              // Those that could reach it only through a pointer in memory.
  bool log_lacks_launches = false;

  bool empty() const { return candidate_events.empty() && other_count == 0; }
};

// The alternatives of HostCause::Detail. Each comment says what HostCause::event is.
namespace host_cause {

// The last logged copy or memset to the bytes.
struct LastHostWrite {
  bool partial = false;  // It wrote only some of the bytes.
  bool certain = false;  // No unlogged call, unrecorded store or external writer can have followed it.
  InterveningLaunches launches;
};

// The last copy or memset to the bytes, after which a rerun observed no store to them.
struct ConfirmedHostWrite {};

// A device-to-device copy that wrote the bytes.
struct CopySource {
  ResolvedAddress source;
};

// The allocation, which no copy or memset has written.
struct UninitializedAllocation {
  InterveningLaunches launches;
};

// The free of the allocation that previously contained the address.
struct ReusedMemory {
  AllocationInfo previous;
};

// A launch, copy or memset that may write the bytes and is not ordered with the reader's launch.
struct UnorderedWork {};

// A stream wait that had no effect, because its CUDA event was first recorded later.
struct IneffectiveWait {
  size_t launch_event = 0;  // The launch for which it should have waited.
  HostCallSite recorded_at;
};

}  // namespace host_cause

// A host call that is relevant to the value.
struct HostCause {
  using Detail = std::variant<host_cause::LastHostWrite, host_cause::ConfirmedHostWrite, host_cause::CopySource,
                              host_cause::UninitializedAllocation, host_cause::ReusedMemory, host_cause::UnorderedWork,
                              host_cause::IneffectiveWait>;

  size_t event = 0;
  Detail detail;
  bool is_bug = false;  // The log proves that the program has a bug here.
};

// The alternatives of WriterCaveat.
namespace writer_caveat {

// The complete history of the block (shared memory) or thread (local memory) has no write to the bytes.
struct NeverWritten {
  Space space = Space::kShared;
};

// The incomplete history of the block or thread has no store of the value.
struct NoRecordedStore {};

// The bytes are known to have changed after the last recorded write.
struct UnrecordedWrite {};

// What can write the allocation without a driver call or a kernel of this process.
enum class ExternalWriter : uint8_t { kHost, kImporter, kOtherMapping };

struct NoStoreInRerun {};

// Unrecorded steps of the reader's launch can have written the allocation.
struct UnrecordedOwnStores {
  std::optional<size_t> argument_number;  // From 1: an argument through which the kernel stores to it.
};

// Atomics of the reader's launch, such as the given instruction, left unknown values in the bytes.
struct UnknownAtomicResults {
  const Code* code = nullptr;  // Owned by the trace.
  InstructionIndex instruction;
  bool in_rerun = false;
};

struct DroppedLaunches {
  uint64_t count = 0;
  bool is_lower_bound = false;
};

// The log lacks a call that may have written the bytes.
struct IncompleteLog {};

// Launches followed the recorded store.
struct LaunchesAfterStore {
  InterveningLaunches launches;
};

// Launches followed the copy or memset `event`.
struct LaunchesAfterHostWrite {
  size_t event = 0;
  HostCallSite call_site;
  InterveningLaunches launches;
};

// The launch, copy or memset `event` read or wrote a different value.
struct ConflictingValue {
  size_t event = 0;
  std::optional<HostCallSite> host_write_site;  // Absent for a launch.
  InterveningLaunches launches;
};

// The log has no copy or memset to the bytes, but it is incomplete.
struct NoLoggedHostWrite {
  InterveningLaunches launches;
};

// The log is complete and has no copy or memset to the bytes, but a launch may have written them.
struct NoHostWrite {
  InterveningLaunches launches;
  bool has_external_writer = false;
};

// A __device__ variable still has its initial value.
struct InitialValue {};

}  // namespace writer_caveat

using WriterCaveat =
    std::variant<writer_caveat::NeverWritten, writer_caveat::NoRecordedStore, writer_caveat::UnrecordedWrite,
                 writer_caveat::ExternalWriter, writer_caveat::NoStoreInRerun, writer_caveat::UnrecordedOwnStores,
                 writer_caveat::UnknownAtomicResults, writer_caveat::DroppedLaunches, writer_caveat::IncompleteLog,
                 writer_caveat::LaunchesAfterStore, writer_caveat::LaunchesAfterHostWrite,
                 writer_caveat::ConflictingValue, writer_caveat::NoLoggedHostWrite, writer_caveat::NoHostWrite,
                 writer_caveat::InitialValue>;

}  // namespace cudarr
