#include "common/data_loss.h"

#include <algorithm>
#include <array>
#include <utility>

namespace cudarr {
namespace {

struct LossType {
  LossKind kind;
  std::string_view name;  // Released: scripts and old traces rely on it.
  LossSeverity severity;
  unsigned effects = 0;
};

constexpr auto kLossTypes = [] {
  using enum LossKind;
  using enum LossSeverity;
  return std::to_array<LossType>({
      {kCutShort, "cut_short", kWarning,
       kHidesWrites | kHidesOrder | kHidesLaunches | kHidesFaults | kHidesCheckFindings},
      {kDebuggerNotAttached, "debugger_not_attached", kWarning, kHidesFaults | kHidesCheckFindings},
      {kOtherToolPresent, "other_tool_present", kWarning, kHidesFaults},
      {kUnguardedKernels, "unguarded_kernels", kWarning, kHidesFaults},
      {kDeviceLaunches, "device_launches", kWarning,
       kHidesWrites | kHidesLaunches | kHidesFaults | kHidesCheckFindings},
      {kFaultStateUnknown, "fault_state_unknown", kWarning},
      {kProfilerRefused, "profiler_refused", kWarning},
      {kNoDisassembler, "no_disassembler", kWarning},
      {kSelectionUnmatched, "selection_unmatched", kWarning},
      {kRepeated, "repeated", kInfo},
      {kMemoryNotDumped, "memory_not_dumped", kWarning},
      {kNoHostLog, "no_host_log", kInfo, kHidesWrites | kHidesOrder | kHidesLaunches},
      {kHostEventsDropped, "host_events_dropped", kInfo, kHidesWrites | kHidesOrder | kHidesLaunches},
      {kHostEventsDamaged, "host_events_damaged", kWarning,
       kHidesWrites | kHidesOrder | kHidesLaunches | kHidesFaults | kHidesCheckFindings},
      {kHostCallsNotLogged, "host_calls_not_logged", kInfo, kHidesWrites | kHidesOrder | kHidesCheckFindings},
      {kHostOrderNotLogged, "host_order_not_logged", kInfo, kHidesOrder},
      {kLaunchesNotLogged, "launches_not_logged", kWarning,
       kHidesWrites | kHidesLaunches | kHidesFaults | kHidesCheckFindings},
      {kGraphNodesNotLogged, "graph_nodes_not_logged", kWarning,
       kHidesWrites | kHidesLaunches | kHidesFaults | kHidesCheckFindings},
      {kLaunchArgumentsUnknown, "launch_arguments_unknown", kInfo},
      {kLaunchStartsNotMarked, "launch_starts_not_marked", kInfo},
      {kLaunchesNotTimed, "launches_not_timed", kInfo},
      {kStreamWritesFailed, "stream_writes_failed", kInfo},
      {kHostStacksNotKept, "host_stacks_not_kept", kInfo},
      {kHostLinesNotRead, "host_lines_not_read", kInfo},
      {kPythonStacksUnknown, "python_stacks_unknown", kInfo},
      {kNoHostLines, "no_host_lines", kInfo},
      {kHistoryLost, "history_lost", kWarning},
      {kStepsNotKept, "steps_not_kept", kWarning},
      {kBlocksNotKept, "blocks_not_kept", kInfo},
      {kWarpsNotKept, "warps_not_kept", kInfo},
      {kWritersNotKept, "writers_not_kept", kInfo},
      {kWarpsExited, "warps_exited", kInfo},
      {kUntracedKernel, "untraced_kernel", kInfo},
      {kHistoryWrapped, "history_wrapped", kInfo},
      {kNoHistory, "no_history", kInfo},
      {kRegistersMismatched, "registers_mismatched", kWarning},
      {kLaunchesWithoutSteps, "launches_without_steps", kInfo},
      {kBlocksWithoutSteps, "blocks_without_steps", kInfo},
      {kWarpsWithoutSteps, "warps_without_steps", kInfo},
      {kReexecutionStopped, "reexecution_stopped", kWarning},
      {kHistoryContradicted, "history_contradicted", kWarning},
      {kHistoryInferred, "history_inferred", kWarning},
      {kHistoryShortened, "history_shortened", kWarning},
      {kFaultingWarpInferred, "faulting_warp_inferred", kWarning},
      {kNoLineInformation, "no_line_information", kInfo},
      {kUndecodedInstructions, "undecoded_instructions", kInfo},
      {kInstructionsWithoutAddresses, "instructions_without_addresses", kInfo},
      {kSourceEdited, "source_edited", kInfo},
      {kSourceMissing, "source_missing", kInfo},
      {kLaunchesUnchecked, "launches_unchecked", kInfo, kHidesCheckFindings},
      {kAllocationsUnchecked, "allocations_unchecked", kInfo, kHidesCheckFindings},
      {kAccessesUnchecked, "accesses_unchecked", kInfo, kHidesCheckFindings},
      {kNanChecksSuppressed, "nan_checks_suppressed", kInfo, kHidesCheckFindings},
      {kLaunchOverlapNotRecorded, "launch_overlap_not_recorded", kInfo, kHidesCheckFindings},
      {kWatchUnmatched, "watch_unmatched", kWarning},
      {kPackedUnwanted, "packed_unwanted", kInfo},
      {kPackedWarps, "packed_warps", kInfo},
      {kPackedSteps, "packed_steps", kInfo},
      {kPackedMemory, "packed_memory", kInfo},
      {kPackedVariables, "packed_variables", kInfo},
      {kPackedSources, "packed_sources", kInfo},
      {kPackedSourceLines, "packed_source_lines", kInfo},
      {kPackedArguments, "packed_arguments", kInfo},
      {kRedactedSource, "redacted_source", kWarning},
      {kRedactedValues, "redacted_values", kWarning},
      {kRedactedPaths, "redacted_paths", kWarning},
      {kRedactedNames, "redacted_names", kWarning},
      {kRedactedFinding, "redacted_finding", kWarning},
      {kUnrecognized, "", kWarning, ~0U},
  });
}();

constexpr bool has_one_row_per_kind() {
  for (size_t index = 0; index < kLossTypes.size(); ++index)
    if (std::to_underlying(kLossTypes[index].kind) != index) return false;
  return kLossTypes.back().kind == LossKind::kUnrecognized;
}
static_assert(has_one_row_per_kind(), "kLossTypes must list every LossKind, in the order of the enum");

const LossType& get_loss_type(LossKind kind) { return kLossTypes[std::to_underlying(kind)]; }

}  // namespace

Loss Loss::from_name(RunId run, std::string name, uint64_t count, std::string detail) {
  const auto* type = std::ranges::find(kLossTypes, name, &LossType::name);
  if (type == kLossTypes.end()) return {run, LossKind::kUnrecognized, count, std::move(detail), std::move(name)};
  return {run, type->kind, count, std::move(detail)};
}

std::string_view Loss::name() const {
  return kind == LossKind::kUnrecognized ? unrecognized_name : get_loss_type(kind).name;
}

LossSeverity Loss::severity() const { return get_loss_type(kind).severity; }

bool Loss::has_effect(LossEffect effect) const { return (get_loss_type(kind).effects & effect) != 0; }

}  // namespace cudarr
