#include "analysis/fault.h"

#include <array>
#include <utility>

namespace cudarr {

std::string_view to_string(FaultKind kind) {
  constexpr std::array<std::string_view, 16> kNames = {"illegal address",
                                                       "misaligned address",
                                                       "out of range",
                                                       "invalid address space",
                                                       "stack overflow",
                                                       "assert",
                                                       "trap",
                                                       "illegal instruction",
                                                       "invalid pc",
                                                       "exception",
                                                       "hang",
                                                       "interrupted",
                                                       "out of bounds",
                                                       "uninitialised read",
                                                       "nan",
                                                       "race"};
  return kNames[std::to_underlying(kind)];
}

std::string format_unknown_thread(const UnknownThread& unknown) {
  switch (unknown.reason) {
    case UnknownThreadReason::kInstructionNotReported:
      return "The GPU did not say which instruction or thread it was.";
    case UnknownThreadReason::kInstructionNotDecoded:
      return "The thread and the address are unknown, because the instruction was not decoded.";
    case UnknownThreadReason::kRegistersMayHaveChanged:
      return "The thread and the address are unknown: the GPU reports a fault late, and by then the registers that "
             "held the address may have changed.";
    case UnknownThreadReason::kNoInvalidAddress:
      return "The thread and the address are unknown: no recorded address of this instruction is provably bad.";
    case UnknownThreadReason::kWarpNotCaptured:
      return "The block, thread and address are unknown: the warp had exited, or ran code that cudarr never saw.";
    case UnknownThreadReason::kFaultStateUnknown:
      return unknown.loss->detail;
  }
  std::unreachable();
}

}  // namespace cudarr
