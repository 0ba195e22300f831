// Makes the traced copy of a kernel.
//
// The copy computes what the original does, in the same registers. Even code addresses in registers stay the
// original's: returns and indirect branches land in a mirror, a table with the original's layout whose slots jump to
// the copy. Only the return address of a call into the driver is the copy's, since the driver's code has no mirror.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "common/result.h"
#include "common/selection.h"
#include "recorder/inline/rewrite/log_format.h"
#include "recorder/inline/rewrite/plan.h"
#include "recorder/inline/rewrite/relocation.h"
#include "schema/stop.h"

namespace cudarr {

struct CopyOptions {
  LogMemory memory;
  uint32_t number = 0;    // Of this copy.
  uint32_t first_id = 1;  // Of its segments: no two copies share an id.
  // The blocks that may be streamed to the pool, while DeviceControl::streamed_launch is set.
  const Selection* streamed_blocks = nullptr;
  bool trace_all = true;  // Other blocks log into rings. If not, they run the original.

  DeviceAddress tables;  // The tables that probes read.
  Checks checks;
  bool watching = false;  // Then no block is streamed, and DeviceControl::streamed_launch selects the watched launches.
};

// A range of a probe's code.
struct ProbeRange {
  Position begin, end;
  InstructionIndex next;               // The program's instruction that follows.
  std::vector<Register> in_use;        // These may not hold the program's values.
  std::optional<FaultKind> violation;  // A warp that gets here has failed this check,
  Register violation_predicate;        // in the lanes where this predicate is set.
};

struct TracedCopy {
  Plan plan;
  uint32_t number = 0, first_id = 0;
  DeviceAddress address, entry;
  uint64_t size = 0;
  std::vector<MirroredRange> mirrored;
  Position mirror_end, routine_begin, snapshot_begin;
  std::vector<ProbeRange> probes;  // In order.
  // In these ranges the cursor's registers hold other values, and PageHeader::saved_cursor has the cursor.
  std::vector<std::pair<Position, Position>> saved_cursor_ranges;

  bool contains(DeviceAddress pc) const { return pc >= address && pc - address < size; }
};

struct RewrittenKernel {
  TracedCopy copy;
  Bytes code;
};

using CodeAllocator = std::function<Result<DeviceAddress>(uint64_t size)>;

Result<RewrittenKernel> rewrite(const KernelImage& kernel, const CopyOptions& options,
                                const CodeAllocator& allocate_code);

}  // namespace cudarr
