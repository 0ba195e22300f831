// The attributes of Family::kControl. A lane takes part if its guard and predicate_sources[0] are true.
#pragma once

#include <cstdint>

namespace cudarr::sass {

enum class ControlKind : uint8_t {
  kBranch,
  kJumpIndirect,  // To sources[0], a pair, plus `address`. Also a return.
  kCall,
  kCallIndirect,
  kExit,
  kTrap,
  kYield,
  kLoadAddress,  // destinations[0] gets `address`.

  // RPCMOV. The register holds the PC of a lane that is suspended, so compiled code uses it only as a temporary.
  kReadResumePc,
  kWriteResumePc,

  // Convergence barriers.
  kSetBarrier,      // BSSY: the lanes become its members.
  kWaitBarrier,     // BSYNC
  kLeaveBarrier,    // BREAK
  kSaveBarrier,     // BMOV into destinations[0].
  kRestoreBarrier,  // BMOV from sources[0].

  kWarpSync,         // With the lanes in sources[0].
  kBeginCollective,  // Likewise. They run together up to kEndCollective, and then each goes to its own `address`.
  kEndCollective,

  // Block barriers: sources[0] is the number, and sources[1] the thread count. predicate_sources[1] is a lane's vote.
  kBlockBarrier,
  kReadBarrierResult,  // B2R
};

enum class BranchMode : uint8_t {
  kEachLane,
  kIfAll,        // All active lanes branch if all take part, and otherwise none.
  kIfAny,        // All active lanes branch if any takes part.
  kIfDivergent,  // All active lanes branch, unless they are those of sources[0] that have not exited, and both
                 // predicate sources are true in all of them. The second is the instruction's guard.
  kIfConverged,
};

enum class BlockBarrierMode : uint8_t { kWait, kArrive, kCount, kAll, kAny };

struct ControlAttributes {
  uint64_t address = 0;
  ControlKind kind = ControlKind::kBranch;
  BranchMode branch_mode = BranchMode::kEachLane;
  BlockBarrierMode barrier_mode = BlockBarrierMode::kWait;
  uint8_t barrier_index = 0;    // Of a convergence barrier.
  bool clears_barrier = false;  // For kSaveBarrier.
  bool is_high_word = false;    // For RPCMOV.
  bool is_exclusive = false;    // For kWarpSync: lanes with different masks continue separately.
};

inline constexpr unsigned kConvergenceBarrierCount = 16;

}  // namespace cudarr::sass
