// The kinds of data that a trace can lack. Each has one row in the table of data_loss.cpp, so a reader asks for a
// severity or an effect, and does not list kinds.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/ids.h"

namespace cudarr {

enum class LossKind : uint8_t {
  // The run.
  kCutShort,
  kDebuggerNotAttached,
  kOtherToolPresent,
  kUnguardedKernels,
  kDeviceLaunches,
  kFaultStateUnknown,
  kProfilerRefused,
  kNoDisassembler,
  kSelectionUnmatched,
  kRepeated,
  kMemoryNotDumped,
  // The host log.
  kNoHostLog,
  kHostEventsDropped,
  kHostEventsDamaged,
  kHostCallsNotLogged,
  kHostOrderNotLogged,
  kLaunchesNotLogged,
  kGraphNodesNotLogged,
  kLaunchArgumentsUnknown,
  kLaunchStartsNotMarked,
  kLaunchesNotTimed,
  kStreamWritesFailed,
  kHostStacksNotKept,
  kHostLinesNotRead,
  kPythonStacksUnknown,
  kNoHostLines,
  // History.
  kHistoryLost,
  kStepsNotKept,
  kBlocksNotKept,
  kWarpsNotKept,
  kWritersNotKept,
  kWarpsExited,
  kUntracedKernel,
  kHistoryWrapped,
  kNoHistory,
  kRegistersMismatched,
  kLaunchesWithoutSteps,
  kBlocksWithoutSteps,
  kWarpsWithoutSteps,
  kReexecutionStopped,
  kHistoryContradicted,
  kHistoryInferred,
  kHistoryShortened,
  kFaultingWarpInferred,
  // Code and sources.
  kNoLineInformation,
  kUndecodedInstructions,
  kInstructionsWithoutAddresses,
  kSourceEdited,
  kSourceMissing,
  // Checks and watches.
  kLaunchesUnchecked,
  kAllocationsUnchecked,
  kAccessesUnchecked,
  kNanChecksSuppressed,
  kLaunchOverlapNotRecorded,
  kWatchUnmatched,
  // What a copy for sharing leaves out.
  kPackedUnwanted,
  kPackedWarps,
  kPackedSteps,
  kPackedMemory,
  kPackedVariables,
  kPackedSources,
  kPackedSourceLines,
  kPackedArguments,
  kRedactedSource,
  kRedactedValues,
  kRedactedPaths,
  kRedactedNames,
  kRedactedFinding,
  // A name that a later release wrote. It is assumed to have every effect.
  kUnrecognized,
};

enum class LossSeverity : uint8_t {
  kInfo,     // Listed by `info` and in `stats`.
  kWarning,  // It can change a report's conclusions, so the report states it too.
};

// What can no longer be concluded from the absence of evidence. The values are bits.
enum LossEffect : uint8_t {
  kHidesWrites = 1,          // The host log may lack a write to GPU memory.
  kHidesOrder = 2,           // The host log may lack something that orders streams.
  kHidesLaunches = 4,        // The host log may lack a launch.
  kHidesFaults = 8,          // A GPU fault may have gone unseen.
  kHidesCheckFindings = 16,  // --check did not examine everything that ran.
};

// Something that was not recorded, was lost, or was removed for sharing.
struct Loss {
  RunId run;
  LossKind kind = LossKind::kUnrecognized;
  uint64_t count = 0;
  std::string detail;             // A sentence that says what is missing, why, and how to record it.
  std::string unrecognized_name;  // Only for kUnrecognized.

  static Loss from_name(RunId run, std::string name, uint64_t count, std::string detail);

  std::string_view name() const;  // As traces, SQL and JSON have it: "blocks_not_kept".
  LossSeverity severity() const;
  bool has_effect(LossEffect effect) const;
};

}  // namespace cudarr
