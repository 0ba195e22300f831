// Finds the writer of a value in memory: a recorded store, in this run or a rerun, or else a call in the host log.
#pragma once

#include <optional>
#include <vector>

#include "analysis/host/follow.h"
#include "analysis/host/host_view.h"
#include "analysis/host/writer_evidence.h"
#include "analysis/host/writes.h"

namespace cudarr {

struct Provenance {
  std::optional<RecordedWrite> write;         // If its value is known, that is the one that was read.
  bool unordered = false;                     // It is of the reader's launch, and nothing proves that it came first.
  size_t same_value_write_count = 0;          // The count of other unordered writes of the same value.
  std::optional<RecordedWrite> racing_write;  // A plain store of another value that races with a plain read.
  // Without a `write`: atomics of the reader's launch that left values which are not known. All are of one run.
  std::vector<RecordedWrite> unknown_atomics;
  std::vector<HostCause> causes;
  std::vector<WriterCaveat> caveats;  // What else may have written it.
  std::optional<MemoryTarget> rerun_target;
};

struct MemoryRead {
  StepPosition position;
  unsigned lane = 0;
  MemoryLocation location;
  unsigned size = 4;  // At most 8.
  std::optional<uint64_t> value;
  bool contended = false;  // Atomic or volatile.
};

Result<Provenance> find_provenance(const Trace& trace, const MemoryRead& read);

// A wait for an event that has not been recorded yet waits for nothing. Both index the log.
struct EarlyWait {
  size_t wait = 0, record = 0;
};
std::vector<EarlyWait> find_early_waits(const Trace& trace, const HostView& host);  // In the view's entire run.

// Finds an early wait that should have ordered the view's launch after a later launch with a pointer into `lifetime`.
std::optional<HostCause> find_ineffective_wait(const Trace& trace, const HostView& host,
                                               const AllocationLifetime& lifetime);

}  // namespace cudarr
