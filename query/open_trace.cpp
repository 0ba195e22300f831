#include "query/open_trace.h"

#include "common/text.h"
#include "replayer/source_location.h"

namespace cudarr::sql {

OpenTrace::OpenTrace(const Trace& unowned, InterruptCheck interrupted)
    : trace_(&unowned),
      interrupted_(std::move(interrupted)),
      kernel_names_(trace_->kernels().size()),
      source_lines_(trace_->code_count()) {}

OpenTrace::OpenTrace(Trace&& trace, InterruptCheck interrupted) : OpenTrace(trace, std::move(interrupted)) {
  owned_ = std::make_unique<Trace>(std::move(trace));
  trace_ = owned_.get();
}

std::string_view OpenTrace::get_readable_name(std::string_view symbol) {
  auto found = names_.find(symbol);
  if (found == names_.end()) found = names_.emplace(symbol, get_function_name(std::string(symbol))).first;
  return found->second;
}

std::string_view OpenTrace::get_kernel_name(KernelId kernel) {
  std::string_view& name = kernel_names_[kernel.value];
  if (name.empty()) name = get_readable_name(trace_->kernel(kernel).symbol);
  return name;
}

const ResolvedSourceLine& OpenTrace::get_source_line(const InstructionRef& site) {
  auto& source_lines = source_lines_[site.code_id.value];
  source_lines.resize(site.code->instructions.size());
  std::optional<ResolvedSourceLine>& cached_line = source_lines[site.index.value];
  if (!cached_line) {
    const SourceLine user_line = get_user_line(*site.code, site.index);
    cached_line = {get_readable_name(user_line.function), user_line.file, user_line.line};
  }
  return *cached_line;
}

Result<std::span<const Fault>> OpenTrace::get_faults() {
  if (!faults_) {
    CUDARR_TRY(found, find_faults(*trace_));
    faults_ = std::move(found);
  }
  return *faults_;
}

Result<std::optional<WarpStep>> OpenTrace::find_fault_step(WarpId warp) {
  CUDARR_TRY(stopped, trace_->find_stopped_warp(warp));
  if (stopped == nullptr) return std::nullopt;  // A warp may have faulted although the GPU reports only another.
  CUDARR_TRY(all, get_faults());
  for (const Fault& fault : all)
    if (fault.position && fault.position->warp == warp && !fault.is_still_running()) return fault.position->step;
  return std::nullopt;
}

Result<std::optional<AllocationPosition>> OpenTrace::find_allocation_position(size_t event, DeviceAddress address) {
  if (!allocations_) {
    CUDARR_TRY(events, trace_->get_events());
    CUDARR_TRY(lifetimes, trace_->get_allocations());
    allocations_.emplace(events, lifetimes);
  }
  return allocations_->find(event, address);
}

Result<std::optional<AllocationPosition>> OpenTrace::find_allocation_position(RunId run, std::optional<LaunchId> launch,
                                                                              DeviceAddress address) {
  if (!launch) return std::nullopt;
  if (last_launch_ != std::pair(run, launch)) {
    CUDARR_TRY(event, trace_->find_launch(run, *launch));
    last_launch_ = {run, launch};
    last_launch_event_ = event;
  }
  if (!last_launch_event_) return std::nullopt;
  return find_allocation_position(*last_launch_event_, address);
}

Result<const Cursor*> LazyCursor::seek(const Trace& trace, StepPosition position) {
  if (!cursor_ || cursor_->position().warp != position.warp) {
    CUDARR_TRY(opened, Cursor::open(trace, position));
    cursor_ = std::move(opened);
  } else if (cursor_->position().step != position.step) {
    if (const Result<> moved = cursor_->seek(position.step); !moved) {
      cursor_.reset();
      return std::unexpected(moved.error());
    }
  }
  return &*cursor_;
}

}  // namespace cudarr::sql
