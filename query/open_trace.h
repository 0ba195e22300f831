// A trace, with the results that the tables have cached for it.
#pragma once

#include <any>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analysis/fault/faults.h"
#include "query/live_allocations.h"
#include "query/trace_set.h"
#include "replayer/cursor.h"

namespace cudarr::sql {

// An instruction of a trace.
struct InstructionRef {
  CodeId code_id;
  const Code* code = nullptr;
  InstructionIndex index;

  const Instruction& instruction() const { return (*code)[index]; }
};

struct ResolvedSourceLine {
  std::string_view function, file;
  uint32_t line = 0;
};

class OpenTrace {
 public:
  OpenTrace(Trace&& trace, InterruptCheck interrupted);
  OpenTrace(const Trace& unowned, InterruptCheck interrupted);

  const Trace& trace() const { return *trace_; }
  bool is_interrupted() const { return interrupted_(); }
  // No table retains summaries between calls, but an external owner of the trace may.
  void trim_caches() const {
    if (owned_) owned_->trim_caches();
  }

  std::string_view get_readable_name(std::string_view symbol);  // Without its result and parameters.
  std::string_view get_kernel_name(KernelId kernel);
  const ResolvedSourceLine& get_source_line(const InstructionRef& site);

  Result<std::span<const Fault>> get_faults();
  // The step at which a warp faulted. The hardware reports late, so more may follow, whose values are invalid.
  Result<std::optional<WarpStep>> find_fault_step(WarpId warp);

  // The allocation that held a global address when a host event, or a launch, was issued.
  Result<std::optional<AllocationPosition>> find_allocation_position(size_t event, DeviceAddress address);
  Result<std::optional<AllocationPosition>> find_allocation_position(RunId run, std::optional<LaunchId> launch,
                                                                     DeviceAddress address);

  // Returns storage for `owner` that lasts while the trace is open. It is initially empty.
  std::any& get_cache_entry(const void* owner) { return cache_[owner]; }

 private:
  std::unique_ptr<const Trace> owned_;
  const Trace* trace_;
  InterruptCheck interrupted_;
  std::map<std::string, std::string, std::less<>> names_;  // By symbol.
  std::vector<std::string_view> kernel_names_;
  std::vector<std::vector<std::optional<ResolvedSourceLine>>> source_lines_;  // By code and instruction.
  std::optional<std::vector<Fault>> faults_;
  std::optional<LiveAllocations> allocations_;
  std::pair<RunId, std::optional<LaunchId>> last_launch_;
  std::optional<size_t> last_launch_event_;
  std::map<const void*, std::any> cache_;
};

// A cursor that is opened when it is first needed, and moved rather than opened again. For one trace only.
class LazyCursor {
 public:
  Result<const Cursor*> seek(const Trace& trace, StepPosition position);

 private:
  std::optional<Cursor> cursor_;
};

}  // namespace cudarr::sql
