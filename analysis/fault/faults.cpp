#include "analysis/fault/faults.h"

#include <algorithm>
#include <tuple>

#include "analysis/checks/violations.h"
#include "analysis/faulting_lanes.h"
#include "analysis/host/reruns.h"
#include "analysis/slice/chain.h"
#include "common/format.h"
#include "common/text.h"
#include "replayer/expression/frames.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

void set_instruction(Fault& fault, const Code& code, std::optional<InstructionIndex> instruction) {
  fault.instruction = instruction;
  if (!instruction) return;
  const SourceLine source = get_user_line(code, *instruction);
  fault.file = source.file;
  fault.line = source.line;
}

// With -G, functions like atomicAdd and __assert_fail (which has no lines) are real calls, so the program's own line is
// further up the stack.
Result<> use_caller_location(const Trace& trace, Fault& fault) {
  if (!fault.lane) return {};
  CUDARR_TRY(code, trace.get_code(trace.warp(fault.position->warp).code));
  if (fault.file.empty() ? code->locations.empty() : !is_library_file(fault.file)) return {};
  CUDARR_TRY(cursor, Cursor::open(trace, *fault.position));
  const auto stack = compute_backtrace(cursor, *fault.lane);
  if (!stack) return {};  // The library's line is still correct.
  const auto user_frame = std::ranges::find_if(
      stack->frames, [](const Frame& frame) { return !frame.file.empty() && !is_library_file(frame.file); });
  if (user_frame != stack->frames.end())
    std::tie(fault.file, fault.line) = std::tie(user_frame->file, user_frame->line);
  return {};
}

void set_access(Fault& fault, const Access& access, std::optional<MemoryLocation> location) {
  fault.location = location;
  fault.space = location ? location->space : access.space;
  fault.access = access.kind;
  if (access.size != 0) fault.size = access.size;
}

// Without an address, the instruction still determines the kind of access.
void set_sole_access(Fault& fault, const Code& code) {
  if (fault.instruction && code[*fault.instruction].accesses.size() == 1)
    set_access(fault, code[*fault.instruction].accesses.front(), std::nullopt);
}

Fault make_fault(RunId run, const Exception& exception) {
  return {.run = run, .kind = exception.kind, .message = exception.message, .driver_name = exception.driver_name};
}

UnknownThreadReason find_unknown_thread_reason(const Trace& trace, const Fault& fault, const Code& code) {
  if (!fault.instruction) return UnknownThreadReason::kInstructionNotReported;
  if (!code[*fault.instruction].decoded) return UnknownThreadReason::kInstructionNotDecoded;
  return trace.step_count(fault.position->warp) == 0 ? UnknownThreadReason::kRegistersMayHaveChanged
                                                     : UnknownThreadReason::kNoInvalidAddress;
}

class FaultFinder {
 public:
  explicit FaultFinder(const Trace& trace) : trace_(trace) {}

  Result<FaultSearchResult> search() && {
    CUDARR_TRY(stops, trace_.get_stops());
    for (const Stop& stop : stops) {
      if (is_rerun(trace_, stop.run)) continue;
      for (const StoppedWarp& stopped : stop.warps)
        if (const Exception* exception = find_exception(stop, stopped))
          CUDARR_CHECK(add_warp(stop, stopped, *exception));
      if (stop.orphan) CUDARR_CHECK(add_orphan(stop));
    }
    std::ranges::stable_sort(faults_, {}, [&](const Fault& fault) {
      const Dim3 block = fault.block.value_or(Dim3{}), thread = fault.thread.value_or(Dim3{});
      // A thread whose history shows the fault gives a better diagnosis than one that has only its final registers.
      const bool has_no_steps = fault.position && trace_.step_count(fault.position->warp) == 0;
      return std::tuple(fault.run, fault.is_still_running(), fault.wait_state, !fault.thread, !fault.block,
                        has_no_steps, fault.launch, block.z, block.y, block.x, thread.z, thread.y, thread.x);
    });
    std::vector<std::vector<CoverageNote>> coverage(trace_.runs().size());
    std::vector<bool> is_fully_covered(coverage.size());
    for (RunId run; run.value < coverage.size(); run = run + 1) {
      // The steps of a run that faulted are not checked, because those after the fault are invalid.
      if (is_rerun(trace_, run) || std::ranges::contains(stops, run, &Stop::run)) continue;
      CUDARR_TRY(results, find_violations(trace_, run));
      for (const CheckViolation& violation : results.violations) CUDARR_CHECK(add_violation(violation));
      is_fully_covered[run.value] = results.is_complete;
      coverage[run.value] = std::move(results.coverage);
    }
    std::ranges::stable_sort(faults_, {}, &Fault::run);
    return FaultSearchResult{std::move(faults_), std::move(coverage), std::move(is_fully_covered)};
  }

 private:
  Result<> add_violation(const CheckViolation& violation) {
    CUDARR_TRY(cursor, Cursor::open(trace_, violation.step_position));
    const Warp& warp = cursor.warp();
    Fault fault{.run = warp.run,
                .kind = violation.kind,
                .kernel = warp.kernel,
                .launch = warp.launch,
                .block = warp.block,
                .position = violation.step_position,
                .code = warp.code,
                .counterpart = violation.counterpart};
    set_instruction(fault, cursor.code(), cursor.step().instruction);
    set_access(fault, *violation.access,
               locate_access(*violation.access, cursor.registers(), violation.lane, warp.windows));
    return fault.location ? add_thread(std::move(fault), violation.lane) : Result<>();
  }

  const Exception* find_exception(const Stop& stop, const StoppedWarp& stopped) const {
    if (stopped.exception) return &*stopped.exception;
    const Warp& warp = trace_.warp(stopped.warp);
    const auto reported = std::ranges::find_if(stop.warps, [&](const StoppedWarp& other) {
      const Warp& other_warp = trace_.warp(other.warp);
      return other.exception && other_warp.code == warp.code && other_warp.launch == warp.launch;
    });
    return reported == stop.warps.end() ? nullptr : &*reported->exception;
  }

  Result<> add_warp(const Stop& stop, const StoppedWarp& stopped, const Exception& exception) {
    const Warp& warp = trace_.warp(stopped.warp);
    CUDARR_TRY(code, trace_.get_code(warp.code));
    Fault warp_fault = make_fault(stop.run, exception);
    warp_fault.kernel = warp.kernel;
    warp_fault.launch = warp.launch;
    warp_fault.block = warp.block;
    warp_fault.code = warp.code;
    warp_fault.position = StepPosition{stopped.warp, WarpStep(trace_.step_count(stopped.warp))};
    if (warp_fault.is_still_running())
      return stopped.exception ? add_running_threads(warp_fault, stopped, *code) : Result<>();

    CUDARR_TRY(faulting_step, find_faulting_step(trace_, stop, stopped, exception));
    warp_fault.position->step = faulting_step.step;
    set_instruction(warp_fault, *code, faulting_step.instruction);
    for (const FaultingLane& faulting_lane : faulting_step.faulting_lanes) {
      Fault fault = warp_fault;
      fault.kind = faulting_lane.kind;
      if (faulting_lane.access != nullptr) set_access(fault, *faulting_lane.access, faulting_lane.location);
      if (fault.kind == FaultKind::kNan && faulting_lane.access != nullptr)
        CUDARR_CHECK(move_to_first_nan(fault, *code, faulting_lane));
      CUDARR_CHECK(add_thread(std::move(fault), faulting_lane.lane));
    }
    if (faulting_step.faulting_lanes.empty() && stopped.exception) {
      set_sole_access(warp_fault, *code);
      warp_fault.unknown_thread = UnknownThread{find_unknown_thread_reason(trace_, warp_fault, *code)};
      faults_.push_back(std::move(warp_fault));
    }
    return {};
  }

  // The check detects a NaN when it is stored, but the fault's location is the instruction that computed it.
  Result<> move_to_first_nan(Fault& fault, const Code& code, const FaultingLane& faulting_lane) const {
    constexpr size_t kMaxLookups = 2000;
    CUDARR_TRY(chain,
               slice_stored_nan(
                   trace_, {.step_position = *fault.position, .lane = faulting_lane.lane, .max_lookups = kMaxLookups},
                   *faulting_lane.access));
    if (!chain.first_nan || !chain.first_nan->step_position || chain.first_nan->launch != fault.launch) return {};
    CUDARR_TRY(cursor, Cursor::open(trace_, *chain.first_nan->step_position));
    if (cursor.step().instruction.value < code.instructions.size())
      set_instruction(fault, code, cursor.step().instruction);
    return {};
  }

  Result<> add_running_threads(const Fault& warp_fault, const StoppedWarp& stopped, const Code& code) {
    for (const unsigned lane : stopped.valid & trace_.warp(stopped.warp).lanes()) {
      Fault fault = warp_fault;
      auto pc = stopped.next[lane];
      // A thread that waits at a barrier has already issued it.
      if (pc && pc->value > 0 && code[*pc - 1].flow == Flow::kBarrier) pc = *pc - 1;
      if (pc && code[*pc].flow == Flow::kBarrier)
        fault.wait_state = WaitState::kAtBarrier;
      else if (!stopped.active.has(lane))
        fault.wait_state = WaitState::kForLanes;
      set_instruction(fault, code, pc);
      CUDARR_CHECK(add_thread(std::move(fault), lane));
    }
    return {};
  }

  Result<> add_thread(Fault fault, unsigned lane) {
    fault.lane = lane;
    fault.thread = trace_.warp(fault.position->warp).get_thread_coordinates(lane);
    CUDARR_CHECK(use_caller_location(trace_, fault));
    faults_.push_back(std::move(fault));
    return {};
  }

  Result<> add_orphan(const Stop& stop) {
    Fault fault = make_fault(stop.run, *stop.orphan);
    fault.kernel = stop.orphan_kernel;
    fault.launch = stop.orphan_launch;
    fault.code = stop.orphan_code;
    fault.unknown_thread = UnknownThread{UnknownThreadReason::kWarpNotCaptured};
    for (const Loss& loss : trace_.losses())
      if (!fault.code && loss.run == stop.run && loss.kind == LossKind::kFaultStateUnknown)
        fault.unknown_thread = UnknownThread{UnknownThreadReason::kFaultStateUnknown, &loss};
    if (fault.code) {
      CUDARR_TRY(code, trace_.get_code(*fault.code));
      set_instruction(fault, *code, stop.orphan->instruction);
      set_sole_access(fault, *code);
    }
    faults_.push_back(std::move(fault));
    return {};
  }

  const Trace& trace_;
  std::vector<Fault> faults_;
};

}  // namespace

Result<FaultSearchResult> search_for_faults(const Trace& trace) { return FaultFinder(trace).search(); }

Result<std::vector<Fault>> find_faults(const Trace& trace) {
  return search_for_faults(trace).transform([](FaultSearchResult found) { return std::move(found.faults); });
}

Result<std::string> compute_signature(const Trace& trace, const Fault& fault) {
  std::string text(to_string(fault.kind));
  if (fault.kernel) text += " in " + get_function_name(trace.kernel(*fault.kernel).symbol);
  if (!fault.file.empty()) return format_text("{} at {}:{}", text, get_base_name(fault.file), fault.line);
  if (!fault.code || !fault.instruction) return text;
  CUDARR_TRY(code, trace.get_code(*fault.code));
  return text + " at " + describe_location(*code, *fault.instruction);
}

}  // namespace cudarr
