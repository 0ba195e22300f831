// A walk through a block's steps, from barrier to barrier and within that warp by warp, for the checks of its shared
// memory. Private to this directory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "analysis/checks/violations.h"
#include "replayer/cursor.h"

namespace cudarr {

// A load that may learn of another thread's progress: volatile, or an atomic whose result is taken.
bool may_observe_other_threads(const Instruction& instruction, const Access& access);

// What the code alone says of the use of shared memory.
struct SharedMemoryUsage {
  explicit SharedMemoryUsage(const Code& code);

  struct InstructionRole {
    const Access* access = nullptr;  // It may be of shared memory.
    bool may_synchronize = false;    // What follows may have waited for another warp.
    bool is_polling_load = false;    // It is meant to race with a store.
  };
  std::vector<InstructionRole> roles;  // For each instruction.
  unsigned cell_size = 4;              // No access is of fewer bytes.
  bool uses_cluster = false;           // Other blocks may write the memory.
  // A barrier that waits for all may be met by one that counts, so that warps do not pass the same number of them.
  bool has_mixed_barriers = false;
  // Its operands do not say which bytes some access covers, as with TMA and wgmma.
  bool has_access_without_address = false;
};

// What a step does to the block's own shared memory, which is seen as cells of SharedMemoryUsage::cell_size bytes.
struct SharedStep {
  const Cursor& cursor;
  unsigned warp = 0;                   // In its block.
  bool may_have_synchronized = false;  // Since the last barrier, the warp may have waited for another.
  bool has_unknown_address = false;    // It may write at an unknown address.
  const Access* access = nullptr;
  LaneMask lanes;           // Those that access it; none if `access` is null.
  Row first_cell{};         // Of each of `lanes`.
  unsigned cell_count = 0;  // That each lane accesses.
  size_t end_cell = 0;
};

class BlockCheck {
 public:
  virtual ~BlockCheck() = default;
  virtual void check_step(const SharedStep& step) = 0;
  // `is_complete` is true if every step of the block up to here has been seen.
  virtual void end_phase(bool is_complete) = 0;
  virtual std::vector<CheckViolation> take_violations() = 0;
};

std::unique_ptr<BlockCheck> make_race_check(const SharedMemoryUsage& code);           // shared_races.cpp
std::unique_ptr<BlockCheck> make_uninitialized_check(const SharedMemoryUsage& code);  // uninitialized_reads.cpp

struct BlockWalkResult {
  bool is_complete = false;  // Every warp, from its entry to its exit.
  bool may_have_synchronized =
      false;  // Some access to shared memory came after another kind of wait than a barrier of the block.
  bool has_unknown_address = false;  // Some step may have written at an address that is not known.
};

// Only warps that were recorded from their entry are seen, each up to its first gap.
Result<BlockWalkResult> walk_block(const Trace& trace, std::span<const WarpId> warps, const SharedMemoryUsage& code,
                                   std::span<const std::unique_ptr<BlockCheck>> checks);

}  // namespace cudarr
