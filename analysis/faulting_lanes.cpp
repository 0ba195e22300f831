#include "analysis/faulting_lanes.h"

#include <algorithm>
#include <bit>
#include <map>

#include "replayer/cursor.h"
#include "sass/analysis/control_flow.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

bool changes_address(const Instruction& later, const Instruction& reported) {
  if (!later.decoded || later.flow == Flow::kCall || later.flow == Flow::kReturn) return true;
  return std::ranges::any_of(later.writes, [&](Register written) {
    const auto is_overwritten = [&](const std::optional<Register>& first, bool wide) {
      return first && (written == *first || (wide && written == *first + 1));
    };
    return (reported.guard && written == reported.guard->predicate) ||
           std::ranges::any_of(reported.accesses, [&](const Access& access) {
             return is_overwritten(access.base, access.wide_base) ||
                    is_overwritten(access.uniform, access.wide_uniform);
           });
  });
}

// Where a trailing predicate is false, a global load gives zeros and its address may be anything.
bool skips_read(const Instruction& instruction, const Access& access, const Registers& registers, unsigned lane) {
  if (access.kind != AccessKind::kRead || access.space != Space::kGlobal || instruction.operands.empty()) return false;
  const Operand& last = instruction.operands.back();
  return last.kind == OperandKind::kRegister && last.reg.kind == RegisterKind::kPredicate &&
         registers.read(last.reg, lane) == (last.inverted ? 1 : 0);
}

class FaultLocator {
 public:
  FaultLocator(const Trace& trace, const Stop& stop, const StoppedWarp& stopped, const Exception& exception,
               const Code& code)
      : trace_(trace),
        stop_(stop),
        stopped_(stopped),
        exception_(exception),
        code_(code),
        end_(trace.step_count(stopped.warp)) {}

  Result<FaultingStep> locate_reported_fault() {
    FaultingStep faulting_step{end_, exception_.instruction, {}};
    if (faulting_step.faulting_lanes = find_lanes_stopped_by_check(); !faulting_step.faulting_lanes.empty())
      return faulting_step;
    CUDARR_CHECK(search_steps(faulting_step));
    if (!faulting_step.faulting_lanes.empty()) return faulting_step;
    if (trace_.has_loss(LossKind::kRedactedValues)) {
      // Packing recorded the lanes while it still had their addresses.
      const bool accesses =
          is_memory_fault() && faulting_step.instruction && !code_[*faulting_step.instruction].accesses.empty();
      const Access* access = accesses ? code_[*faulting_step.instruction].accesses.data() : nullptr;
      for (const unsigned lane : exception_.lanes & trace_.warp(stopped_.warp).lanes())
        faulting_step.faulting_lanes.push_back({lane, exception_.kind, access});
      return faulting_step;
    }
    if (faulting_step.faulting_lanes = find_stack_overflows(); !faulting_step.faulting_lanes.empty())
      return faulting_step;
    if (!is_memory_fault()) {
      for (const unsigned lane : get_reported_lanes()) faulting_step.faulting_lanes.push_back({lane, exception_.kind});
    } else if (faulting_step.faulting_lanes = check_final_registers(); !faulting_step.faulting_lanes.empty()) {
      faulting_step.step = end_;  // An earlier step at this instruction was valid, so it did not fault.
    } else {
      CUDARR_TRY(lanes, find_zeroed_lanes(faulting_step.step));
      faulting_step.faulting_lanes = std::move(lanes);
    }
    return faulting_step;
  }

  // A warp for which the hardware reported no exception has faulted only if it used an invalid address.
  Result<FaultingStep> locate_unreported_fault() {
    FaultingStep faulting_step{end_, exception_.instruction, {}};
    if (!is_memory_fault() || !exception_.instruction) return faulting_step;
    CUDARR_CHECK(search_steps(faulting_step));
    if (end_.value == 0) faulting_step.faulting_lanes = check_final_registers();
    return faulting_step;
  }

 private:
  bool is_memory_fault() const {
    switch (exception_.kind) {
      case FaultKind::kAssert:
      case FaultKind::kTrap:
      case FaultKind::kIllegalInstruction:
      case FaultKind::kInvalidPc:
        return false;
      default:
        return !is_check(exception_.kind);
    }
  }

  // A check stops the lanes before the access, so their final registers give its address.
  std::vector<FaultingLane> find_lanes_stopped_by_check() const {
    std::vector<FaultingLane> faulting_lanes;
    if (!is_check(exception_.kind) || !exception_.instruction) return faulting_lanes;
    const Warp& warp = trace_.warp(stopped_.warp);
    const std::vector<Access>& accesses = code_[*exception_.instruction].accesses;
    const auto access = std::ranges::find_if(
        accesses, [](const Access& each) { return each.space == Space::kGlobal || each.space == Space::kGeneric; });
    for (const unsigned lane : exception_.lanes & warp.lanes())
      if (access != accesses.end() && stopped_.next[lane] == exception_.instruction)
        faulting_lanes.push_back(
            {lane, exception_.kind, &*access, locate_access(*access, stopped_.registers, lane, warp.windows)});
    return faulting_lanes;
  }

  LaneMask get_reported_lanes() const {
    const bool exact =
        exception_.kind == FaultKind::kAssert || exception_.kind == FaultKind::kTrap || is_check(exception_.kind);
    const LaneMask lanes = exact ? exception_.lanes : exception_.lanes & stopped_.active;
    return (lanes.empty() ? stopped_.active : lanes) & trace_.warp(stopped_.warp).lanes();
  }

  // Stops at the earliest step with an invalid address. Without one, selects the latest step at the reported
  // instruction.
  Result<> search_steps(FaultingStep& faulting_step) const {
    if (end_.value == 0 || (!exception_.instruction && !is_memory_fault())) return {};
    CUDARR_TRY(summaries, trace_.get_summaries(stopped_.warp));
    for (const ChunkSummary& chunk : summaries) {
      if (exception_.instruction && !std::ranges::contains(chunk.instructions, *exception_.instruction)) continue;
      CUDARR_TRY(cursor, Cursor::open(trace_, {stopped_.warp, chunk.first}));
      for (uint32_t done = 0; done < chunk.step_count; ++done) {
        if (done > 0) CUDARR_CHECK(cursor.advance());
        if (check_step(cursor, faulting_step)) return {};
      }
    }
    return {};
  }

  bool check_step(const Cursor& cursor, FaultingStep& faulting_step) const {
    const Step& step = cursor.step();
    if (exception_.instruction) {
      if (step.instruction != *exception_.instruction || step.executed.empty()) return false;
      if (is_memory_fault() || step.executed.has(get_reported_lanes().lowest() % kLanes))
        faulting_step.step = cursor.position().step;
    }
    if (!is_memory_fault()) return false;
    std::vector<FaultingLane> faulting_lanes =
        find_invalid_accesses(cursor.instruction(), cursor.registers(), step.executed);
    if (faulting_lanes.empty()) return false;
    faulting_step = {cursor.position().step, step.instruction, std::move(faulting_lanes)};
    return true;
  }

  std::vector<FaultingLane> find_invalid_accesses(const Instruction& instruction, const Registers& registers,
                                                  LaneMask lanes) const {
    const Warp& warp = trace_.warp(stopped_.warp);
    std::vector<FaultingLane> faulting_lanes;
    for (const unsigned lane : lanes& warp.lanes()) {
      for (const Access& access : instruction.accesses) {
        if (access.size == 0 || skips_read(instruction, access, registers, lane)) continue;
        const auto location = locate_access(access, registers, lane, warp.windows);
        const auto kind =
            location ? classify_access(access, *location, registers.read(kStackPointer, lane)) : std::nullopt;
        if (!kind) continue;
        faulting_lanes.push_back({lane, *kind, &access, location});
        break;
      }
    }
    // Lanes with the kind of fault that the hardware reported take precedence over lanes with other kinds.
    if (std::ranges::contains(faulting_lanes, exception_.kind, &FaultingLane::kind))
      std::erase_if(faulting_lanes,
                    [&](const FaultingLane& faulting_lane) { return faulting_lane.kind != exception_.kind; });
    return faulting_lanes;
  }

  std::optional<FaultKind> classify_access(const Access& access, MemoryLocation location,
                                           std::optional<uint32_t> stack) const {
    const bool misaligned = std::has_single_bit(access.size) && location.address.value % access.size != 0;
    if (misaligned && exception_.kind == FaultKind::kMisalignedAddress) return FaultKind::kMisalignedAddress;
    if (const auto kind = check_bounds(access, location, stack)) return kind;
    return misaligned ? std::optional(FaultKind::kMisalignedAddress) : std::nullopt;
  }

  std::optional<FaultKind> check_bounds(const Access& access, MemoryLocation location,
                                        std::optional<uint32_t> stack) const {
    const auto fault_if = [](bool is_invalid, FaultKind kind) {
      return is_invalid ? std::optional(kind) : std::nullopt;
    };
    switch (location.space) {
      case Space::kShared:
        return fault_if(get_shared_offset(location.address) + access.size > stopped_.shared_size,
                        FaultKind::kOutOfRange);
      case Space::kConstant:
        return fault_if(location.address.value >= kConstantBankBytes, FaultKind::kOutOfRange);
      case Space::kLocal:
        if (access.kind == AccessKind::kAtomic) return FaultKind::kInvalidAddressSpace;
        if (!stop_.stack) return fault_if(location.address.value >= kLocalAddressLimit, FaultKind::kOutOfRange);
        if (stop_.stack->contains(location.address)) return std::nullopt;
        // A wild index into a local array can land below the stack too, while the stack itself is not full.
        if (location.address < stop_.stack->start && (!stack || is_below_stack(*stack) || access.base == kStackPointer))
          return FaultKind::kStackOverflow;
        return FaultKind::kOutOfRange;
      default:
        return fault_if(
            std::ranges::any_of(stop_.unmapped,
                                [&](const AddressRange& range) { return range.contains(location.address); }),
            FaultKind::kIllegalAddress);
    }
  }

  bool is_below_stack(uint32_t pointer) const { return stop_.stack && pointer < stop_.stack->start.value; }

  // A core dump without local memory lacks the stack's bounds. If the exception proves an overflow, it is that of the
  // lanes with the lowest stack pointer.
  std::optional<uint32_t> infer_overflowed_pointer() const {
    const auto is_frame_access = [](const Access& access) {
      return access.space == Space::kLocal && access.base == kStackPointer && !access.uniform;
    };
    const bool is_overflow = exception_.kind == FaultKind::kStackOverflow ||
                             (exception_.kind == FaultKind::kOutOfRange && exception_.instruction &&
                              (std::ranges::any_of(code_[*exception_.instruction].accesses, is_frame_access) ||
                               std::ranges::contains(code_[*exception_.instruction].writes, kStackPointer)));
    const LaneValues& pointers = stopped_.registers[kStackPointer];
    if (stop_.stack || !is_overflow || trace_.runs()[stop_.run.value].engine != Engine::kCoreDump) return std::nullopt;
    uint32_t lowest = UINT32_MAX;
    for (const unsigned lane : pointers.known & stopped_.valid) lowest = std::min(lowest, pointers.lanes[lane]);
    return lowest;
  }

  // The hardware watches the stack pointer itself, and code built with -G checks it and traps.
  std::vector<FaultingLane> find_stack_overflows() const {
    std::vector<FaultingLane> faulting_lanes;
    if (exception_.kind == FaultKind::kAssert) return faulting_lanes;
    const std::optional<uint32_t> inferred_pointer = infer_overflowed_pointer();
    for (const unsigned lane : stopped_.valid & trace_.warp(stopped_.warp).lanes())
      if (const auto pointer = stopped_.registers.read(kStackPointer, lane);
          pointer && (is_below_stack(*pointer) || pointer == inferred_pointer))
        faulting_lanes.push_back({lane, FaultKind::kStackOverflow});
    return faulting_lanes;
  }

  // A load gives 0 in the lanes that fault. In a core dump without memory, that can be all that is known of them.
  Result<std::vector<FaultingLane>> find_zeroed_lanes(WarpStep step) const {
    std::vector<FaultingLane> faulting_lanes;
    if (step == end_ || !exception_.instruction || !trace_.has_loss(stop_.run, LossKind::kMemoryNotDumped))
      return faulting_lanes;
    const std::vector<Access>& accesses = code_[*exception_.instruction].accesses;
    if (accesses.size() != 1 || !accesses.front().loaded) return faulting_lanes;
    const Access& access = accesses.front();
    CUDARR_TRY(cursor, Cursor::open(trace_, {stopped_.warp, step}));
    LaneMask lanes = cursor.step().executed & cursor.warp().lanes();
    for (const unsigned lane : lanes)
      if (locate_access(access, cursor.registers(), lane, cursor.warp().windows)) lanes &= ~LaneMask::only(lane);
    CUDARR_CHECK(cursor.advance());
    for (const unsigned lane : lanes) {
      bool is_zero = true;
      for (unsigned word = 0; 4 * word < access.size; ++word)
        is_zero &= cursor.registers().read(*access.loaded + word, lane) == 0U;
      if (is_zero) faulting_lanes.push_back({lane, exception_.kind, &access});
    }
    return faulting_lanes;
  }

  // The registers at the stop give the address of the latest execution of the instruction.
  std::vector<FaultingLane> check_final_registers() const {
    if (!exception_.instruction || code_[*exception_.instruction].accesses.empty()) return {};
    const Instruction& reported = code_[*exception_.instruction];
    std::map<InstructionIndex, bool> is_address_preserved;
    LaneMask lanes;
    for (const unsigned lane : stopped_.valid & ~stopped_.in_driver) {
      const auto next = stopped_.next[lane];
      if (!next) continue;
      if (!is_address_preserved.contains(*next))
        is_address_preserved[*next] =
            !may_change_between(code_, *exception_.instruction, *next, !stopped_.exception,
                                [&](const Instruction& later) { return changes_address(later, reported); });
      const bool enabled = !reported.guard || stopped_.registers.read(reported.guard->predicate, lane) ==
                                                  (reported.guard->inverted ? 0 : 1);
      // A lane that is not running with the others may have arrived by another path.
      if (is_address_preserved[*next] && enabled && stopped_.active.has(lane)) lanes |= LaneMask::only(lane);
    }
    return find_invalid_accesses(reported, stopped_.registers, lanes);
  }

  const Trace& trace_;
  const Stop& stop_;
  const StoppedWarp& stopped_;
  const Exception& exception_;
  const Code& code_;
  WarpStep end_;
};

}  // namespace

Result<FaultingStep> find_faulting_step(const Trace& trace, const Stop& stop, const StoppedWarp& stopped,
                                        const Exception& exception) {
  CUDARR_TRY(code, trace.get_code(trace.warp(stopped.warp).code));
  FaultLocator locator(trace, stop, stopped, exception, *code);
  return stopped.exception ? locator.locate_reported_fault() : locator.locate_unreported_fault();
}

}  // namespace cudarr
