#include "report/slice/evidence_text.h"

#include "common/format.h"

namespace cudarr {
namespace {

// What the value depends on.
std::string_view describe_unknown_source(UnknownReason reason) {
  switch (reason) {
    case UnknownReason::kNone:
    case UnknownReason::kCount:
      return {};
    case UnknownReason::kUninitialized:
      return "a register or memory that nothing had written";
    case UnknownReason::kUnsupportedInstruction:
      return "an instruction that cudarr cannot execute";
    case UnknownReason::kUnmodeledValue:
      return "a result that cudarr has no model for, such as a texture's";
    case UnknownReason::kHardwareInput:
      return "a clock, or where the block ran";
    case UnknownReason::kUnavailableMemory:
      return "memory that the dump lacks";
    case UnknownReason::kDriverRoutine:
      return "a driver routine, such as malloc";
    case UnknownReason::kMemoryLimit:
      return "memory beyond the limit of re-execution";
    case UnknownReason::kUnmapped:
    case UnknownReason::kFaultingAccess:
      return "a load from an invalid address";
    case UnknownReason::kUnknownAddress:
      return "a load from an unknown address";
    case UnknownReason::kMissingStore:
      return "memory that an unknown store may have changed";
    case UnknownReason::kLostLane:
      return "a thread whose history is unknown";
    case UnknownReason::kInactiveLane:
      return "a lane that did not take part";
    case UnknownReason::kOverwrittenMemory:
      return "memory that the launch has since overwritten";
    case UnknownReason::kConcurrentAccess:
      return "the order of atomic or volatile accesses";
    case UnknownReason::kContradicted:
      return "memory whose present contents contradict the stopped GPU";
    case UnknownReason::kBeforeHistory:
      return "steps or memory from before the known history";
  }
  return {};
}

}  // namespace

std::string format_evidence_suffix(const ValueEvidence& evidence) {
  if (evidence.level == Evidence::kRecomputed) return " [recomputed]";
  const std::string_view source = describe_unknown_source(evidence.reason);
  return source.empty() ? std::string() : format_text(" [unknown: it depends on {}]", source);
}

}  // namespace cudarr
