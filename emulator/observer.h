// Lets a caller watch and steer a run, one warp instruction at a time.
#pragma once

#include <cstdint>

#include "emulator/run_result.h"
#include "sass/semantics/register_file.h"

namespace cudarr::emulator {

using sass::RegisterFile;

// One instruction of one warp. The same object goes to all the callbacks of that instruction.
struct WarpEvent {
  Dim3 block_index;
  unsigned block_rank = 0;  // In the cluster.
  unsigned warp_index = 0;
  InstructionIndex instruction;
  LaneMask active;
  // These two are set after `before_instruction`.
  LaneMask executed;        // The active lanes whose guard is true.
  LaneMask unknown_guard;   // The active lanes whose guard is unknown.
  RegisterFile& registers;  // The observer may change values and known masks.

  // Set by `before_instruction`: lanes of the warp, active or not, that never execute again. They have not exited, so
  // barriers keep waiting for them. If no active lane remains, `after_instruction` is not called.
  LaneMask lanes_to_park;
  bool ends_run = false;  // Set by any callback. In `before_instruction`, it leaves the instruction unexecuted.
};

// An access of `size` bytes by each of `lanes`. A bulk copy is one access of one lane for each contiguous range.
struct LaneAccess {
  Space space = Space::kGlobal;
  AccessKind kind = AccessKind::kRead;
  uint32_t size = 0;
  LaneMask lanes;
  LaneAddresses addresses;    // Only those of `lanes` and `faulting_lanes` are set.
  LaneMask faulting_lanes;    // Not in `lanes`: these move no data.
  LaneMask unknown_lanes;     // Not in `lanes`: the address or the guard is unknown.
  bool is_strong = false;     // Volatile or atomic: it may see a concurrent store.
  bool is_invariant = false;  // No store of the launch changes the bytes (LDG.CONSTANT).
};

class Observer {
 public:
  virtual ~Observer() = default;
  virtual void before_instruction(WarpEvent& /*event*/) {}
  // Called before the data moves. A generic access is reported once for each space that its lanes select, and its
  // `unknown_lanes` with kGeneric. A shared address has the block's rank from bit kClusterRankShift. Reads of constant
  // banks are not reported.
  virtual void before_access(WarpEvent& /*event*/, const LaneAccess& /*access*/) {}
  // Also called for an instruction that faults or starts to wait. One that waits is not reported again.
  virtual void after_instruction(WarpEvent& /*event*/) {}
};

}  // namespace cudarr::emulator
