#include "recorder/follow.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "analysis/fault/faults.h"
#include "analysis/fault/rerun_target.h"
#include "analysis/host/reruns.h"
#include "common/format.h"
#include "replayer/trace_builder.h"

namespace cudarr {
namespace {

// Discards stdout and rewinds stdin, because the first run has already printed the results and consumed the input.
class ScopedRerunRedirection {
 public:
  ScopedRerunRedirection() : saved_stdout_(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) {
    dup2(Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDOUT_FILENO);
    lseek(STDIN_FILENO, 0, SEEK_SET);
  }
  ScopedRerunRedirection(const ScopedRerunRedirection&) = delete;
  ~ScopedRerunRedirection() { dup2(saved_stdout_.get(), STDOUT_FILENO); }

 private:
  Descriptor saved_stdout_;
};

// Returns nullopt if a rerun could not identify the allocation to watch.
Result<std::optional<RecordOptions>> make_rerun_options(RecordOptions options, const Trace& trace,
                                                        const RerunTarget& target) {
  options.selection = {};
  options.watch = {};
  options.max_size = {};
  if (const auto* warp = std::get_if<WarpTarget>(&target)) {
    CUDARR_CHECK(options.selection.add_launches(std::to_string(warp->launch.value)));
    CUDARR_CHECK(options.selection.add_blocks(format_text("({},{},{})", warp->block.x, warp->block.y, warp->block.z)));
    CUDARR_CHECK(options.selection.add_warps(std::to_string(warp->warp)));
    return options;
  }
  const auto& memory = std::get<MemoryTarget>(target);
  const std::optional<uint64_t> number = get_allocation(trace, memory.allocation).number;
  if (!number) return std::nullopt;
  options.watch = {*number, memory.offset, memory.size, memory.reader - (memory.during_reader ? 0 : 1)};
  return options;
}

Result<RunOutcome> find_outcome(const Trace& trace) {
  CUDARR_TRY(faults, find_faults(trace));
  // A race is found in the recorded steps, which differ between runs.
  if (faults.empty() || faults.front().kind == FaultKind::kRace) return trace.runs().front().status;
  const Fault& fault = faults.front();
  if (fault.is_still_running()) return FaultOutcome{std::nullopt, fault.launch};
  CUDARR_TRY(fault_signature, compute_signature(trace, fault));
  return FaultOutcome{std::move(fault_signature), fault.launch};
}

Result<std::optional<FollowStopReason>> merge_rerun(const Trace& trace, const Trace& rerun,
                                                    const RerunPurpose& purpose) {
  CUDARR_TRY(expected, find_outcome(trace));
  CUDARR_TRY(actual, find_outcome(rerun));
  if (actual != expected) return OutcomeMismatch{std::move(expected), std::move(actual)};
  TraceBuilder builder;
  CUDARR_CHECK(builder.add(trace, make_full_slices(trace, trace.get_ordered_warps())));
  CUDARR_CHECK(builder.add(rerun, make_full_slices(rerun, rerun.get_ordered_warps())));
  builder.runs.back().selection.clear();
  builder.runs.back().rerun = purpose;
  CUDARR_CHECK(builder.write(trace.path()));
  return std::nullopt;
}

Result<std::optional<FollowStopReason>> record_rerun(RecordOptions options, const RecordedProcess& first,
                                                     const Trace& trace, const RerunPurpose& purpose) {
  CUDARR_TRY(directory, TemporaryDirectory::create());
  options.output = directory.path() / "rerun.cdr";
  const ScopedRerunRedirection redirection;
  CUDARR_TRY(recording, record(options));
  const auto matching = std::ranges::find_if(recording.processes, [&](const RecordedProcess& process) {
    return process.rank == first.rank && (first.rank || process.ending == recording.ending);
  });
  if (recording.was_interrupted) return FollowObstacle::kRerunInterrupted;
  if (matching == recording.processes.end()) return FollowObstacle::kRerunUsedNoGpu;
  if (!matching->error.empty()) return fail("{}", matching->error);
  CUDARR_CHECK(finish_trace(matching->trace));
  CUDARR_TRY(rerun, Trace::open(matching->trace));
  return merge_rerun(trace, rerun, purpose);
}

}  // namespace

Result<std::optional<FollowStopReason>> record_reruns(const RecordOptions& options, const RecordedProcess& first,
                                                      uint64_t max_reruns, const RerunCallback& on_rerun) {
  for (uint64_t rerun_count = 0;; ++rerun_count) {
    CUDARR_TRY(trace, Trace::open(first.trace));
    CUDARR_TRY(target, find_next_rerun_target(trace));
    if (!target) return std::nullopt;
    if (rerun_count == max_reruns) return FollowObstacle::kRerunLimit;
    const RerunPurpose purpose = make_rerun_purpose(trace, *target);
    on_rerun(rerun_count + 1, purpose);
    CUDARR_TRY(rerun_options, make_rerun_options(options, trace, *target));
    if (!rerun_options) return FollowObstacle::kAllocationNumberUnknown;
    CUDARR_TRY(stop_reason, record_rerun(std::move(*rerun_options), first, trace, purpose));
    if (stop_reason) return stop_reason;
  }
}

}  // namespace cudarr
