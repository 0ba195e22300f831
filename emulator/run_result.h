// How a run ended.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/ids.h"
#include "emulator/global_memory.h"
#include "sass/instruction.h"

namespace cudarr::emulator {

enum class RunStatus : uint8_t {
  kRunning,     // The slice ended; `run` continues from here.
  kCompleted,   // Every lane exited.
  kIncomplete,  // Every lane exited or was lost, and some were lost.
  kFault,       // Under FaultPolicy::kStop; otherwise the run goes on, and only RunResult::faults shows them.
  kAssert,
  kTrap,
  kDeadlock,
  kStepLimit,
  kParked,   // No lane can run, and some are parked.
  kStopped,  // The observer ended the run, or a grid was cancelled.
};

enum class FaultKind : uint8_t {
  kInvalidAddress,  // Unmapped global memory, or outside the range of shared or local memory.
  kMisalignedAddress,
  kStackOverflow,        // A local address below the stack's range.
  kInvalidAddressSpace,  // An atomic operation on a generic address in local memory.
  kInvalidPc,
  kIllegalInstruction,    // An operand that the hardware rejects.
  kInvalidBarrierUpdate,  // More arrivals than an mbarrier has pending, or more bytes than it can count.
  kAssert,
  kTrap,
};

using LaneAddresses = std::array<uint64_t, kLanes>;

// Some lanes of one warp, at one instruction.
struct LaneGroup {
  Dim3 block_index;
  unsigned warp_index = 0;  // In its block: lane 0 is thread 32 * warp_index.
  LaneMask lanes;
  InstructionIndex instruction;
};

struct Fault {
  FaultKind kind = FaultKind::kInvalidAddress;
  LaneGroup group;
  Space space = Space::kGlobal;  // Never kGeneric: `addresses` are in the space that a generic address selects.
  LaneAddresses addresses = {};
  uint64_t step = 0;  // Warp instructions that the cluster had executed.
};

struct DeviceString {
  std::optional<DeviceAddress> address;  // Absent if the pointer is unknown.
  std::optional<std::string> text;       // Absent if the memory is unknown.

  bool operator==(const DeviceString&) const = default;
};

// The arguments with which the lanes of `group` called __assertfail.
struct Assertion {
  LaneGroup group;
  DeviceString message, file, function;
  std::optional<uint32_t> line;
};

// Why the history of a lane ends although the lane did not exit.
enum class LossCause : uint8_t {
  kUnknownAddress,
  kUnknownBranch,   // The condition or the target.
  kUnknownOperand,  // Of a barrier, or of another instruction whose effect is not only a value.
  kUnsupportedInstruction,
  kUnknownCallee,     // A call out of the Code, to no routine that is modelled.
  kWaitsForLostLane,  // Only a lost lane could have ended its wait.
};

struct LostLanes {
  LossCause cause = LossCause::kUnknownAddress;
  UnknownReason reason = UnknownReason::kNone;  // Of the value that was unknown in the lowest lane.
  LaneGroup group;
};

enum class WaitKind : uint8_t {
  kNone,
  kConvergenceBarrier,  // BSYNC; `id` is the barrier's number, and `lanes` those that take part.
  kWarpSync,            // `lanes` take part.
  kBlockBarrier,        // BAR; `id` is the barrier's number.
  kClusterBarrier,
  kMemoryBarrier,  // An mbarrier; `id` is its shared address.
  kWarpgroup,      // `id` is the warpgroup's index.
  kResource,       // Registers or tensor memory that another warp must release.
};

struct Wait {
  WaitKind kind = WaitKind::kNone;
  uint32_t id = 0;
  LaneMask lanes;
  // The lanes poll in a loop, so they also resume when nothing else can run. Repeated timeouts are a deadlock.
  bool has_timeout = false;

  bool operator==(const Wait&) const = default;
};

// Lanes that have neither exited nor been lost.
struct PendingLanes {
  LaneGroup group;  // Its instruction is the one that waits, or else the next to execute.
  Wait wait;        // kNone if the lanes are runnable or parked.
  bool is_parked = false;
};

struct RunResult {
  static constexpr size_t kMaxFaultCount = 1024, kMaxOutputBytes = 1 << 20;

  RunStatus status = RunStatus::kRunning;
  uint64_t step_count = 0;            // Warp instructions.
  std::vector<Fault> faults;          // The first kMaxFaultCount, with asserts and traps, in order of execution.
  std::vector<Assertion> assertions;  // At least one for each fault of kind kAssert.
  std::vector<LostLanes> lost;
  std::vector<PendingLanes> pending;  // Filled when the status is not kRunning.
  std::string output;                 // Of printf.
};

}  // namespace cudarr::emulator
