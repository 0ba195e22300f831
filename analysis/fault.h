// One thread's fault, which the analyses of faults and of checks share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "replayer/trace.h"

namespace cudarr {

// What blocked a thread that was still running.
enum class WaitState : uint8_t { kNotWaiting, kForLanes, kAtBarrier };

// The other access of a race, or the step that used the value of an uninitialized read of shared memory.
struct Counterpart {
  std::optional<StepPosition> position;  // Absent for a copy or a memset.
  unsigned lane = 0;
  std::optional<size_t> event;  // Into Trace::events(), if it is on another stream.
};

enum class UnknownThreadReason : uint8_t {
  kInstructionNotReported,
  kInstructionNotDecoded,
  kRegistersMayHaveChanged,  // The warp has no recorded steps, and ran on after the faulting instruction.
  kNoInvalidAddress,         // No recorded execution of the instruction has a provably invalid address.
  kWarpNotCaptured,          // The warp had exited, or ran code that the recorder did not load.
  kFaultStateUnknown,        // The recorder could not read the GPU's state.
};

// Why the thread and the address of a fault are unknown.
struct UnknownThread {
  UnknownThreadReason reason = UnknownThreadReason::kInstructionNotReported;
  const Loss* loss = nullptr;  // Into Trace::losses(), for kFaultStateUnknown.
};

// The fault of one thread. Members that the trace does not determine are absent.
struct Fault {
  RunId run;
  FaultKind kind = FaultKind::kOther;
  std::optional<KernelId> kernel;
  std::optional<LaunchId> launch;
  std::optional<Dim3> block, thread;
  std::optional<StepPosition> position;  // Just before the step that faulted; the warp's end if it has no such step.
  std::optional<unsigned> lane;
  std::optional<CodeId> code;
  std::optional<InstructionIndex> instruction;
  std::optional<MemoryLocation> location;
  std::optional<uint32_t> size;
  std::optional<Space> space;
  std::optional<AccessKind> access;
  std::string file;  // Empty without line information.
  uint32_t line = 0;
  std::string message;      // The condition of a failed assert.
  std::string driver_name;  // The driver's name for the exception.
  std::optional<UnknownThread> unknown_thread;
  WaitState wait_state = WaitState::kNotWaiting;
  std::optional<Counterpart> counterpart;  // Only if it was found in the steps, and did not stop the GPU.

  bool is_still_running() const { return kind == FaultKind::kHang || kind == FaultKind::kInterrupted; }
};

std::string_view to_string(FaultKind kind);  // "illegal address"

// The value of `faults.unknown_reason` in SQL: a sentence, which reports also print.
std::string format_unknown_thread(const UnknownThread& unknown);

}  // namespace cudarr
