#include "analysis/fault/diagnosis.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "analysis/faulting_lanes.h"
#include "analysis/host/reruns.h"
#include "sass/target/abi.h"
#include "sass/target/target.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

std::optional<AllocationOffset> get_diagnosed_position(const AddressDiagnosis& diagnosis) {
  if (const auto* address = std::get_if<invalid_address::FromAllocation>(&diagnosis)) return address->position;
  if (const auto* address = std::get_if<invalid_address::Unallocated>(&diagnosis)) return address->nearest;
  return std::nullopt;
}

class FaultDiagnoser {
 public:
  FaultDiagnoser(const Trace& trace, const Fault& fault, const HostView& host)
      : trace_(trace), fault_(fault), host_(host) {}

  Result<Diagnosis> diagnose(std::span<const Fault> faults) && {
    CUDARR_TRY(initial, diagnose_instruction(trace_, fault_));
    diagnosis_ = std::move(initial);
    if (host_.launch() != nullptr) {
      diagnosis_.launch_site = host_.get_launch_call_site();
      diagnosis_.host_stack = host_.get_stack(host_.get_event_index());
    }
    if (fault_.unknown_thread) diagnosis_.caveats.emplace_back(*fault_.unknown_thread);
    if (fault_.location) diagnosis_.address_position = host_.resolve_address(*fault_.location).position;
    if (fault_.position) {
      CUDARR_TRY(cursor, Cursor::open(trace_, *fault_.position));
      CUDARR_TRY(stopped, trace_.find_stopped_warp(fault_.position->warp));
      if (fault_.lane) {
        add_callers(cursor);
        CUDARR_CHECK(add_chain(cursor, faults));
      }
      if (stopped != nullptr) {
        CUDARR_CHECK(add_facts(cursor, *stopped));
        CUDARR_CHECK(add_history_caveats(cursor, *stopped));
      }
    }
    CUDARR_CHECK(add_source_caveats());
    return std::move(diagnosis_);
  }

 private:
  bool is_core_dump_run() const { return trace_.runs()[fault_.run.value].engine == Engine::kCoreDump; }
  // The thread was chosen by the result of its load, whose address is unknown.
  bool is_zeroed_load() const { return is_core_dump_run() && fault_.lane && fault_.access && !fault_.location; }

  // If the faulting step was not recorded, the thread has run past it. Its callers are then valid only if it is still
  // in the same function.
  void add_callers(const Cursor& cursor) {
    Backtrace& stack = diagnosis_.stack;
    auto unwound = compute_backtrace(cursor, *fault_.lane);
    if (!unwound) {
      stack.incomplete_reason = unwound.error().message;
      return;
    }
    const Code& code = cursor.code();
    if (!fault_.instruction || unwound->frames.empty() ||
        code[unwound->frames.front().instruction].function != code[*fault_.instruction].function)
      return;
    for (Frame& frame : unwound->frames) {
      if (frame.call_depth > 0)
        stack.frames.push_back(std::move(frame));
      else if (frame.inline_depth == 0 && !stack.frames.empty())
        stack.frames.back().base = frame.base;
    }
    stack.incomplete_reason = std::move(unwound->incomplete_reason);
    diagnosis_.has_unknown_callers = false;
  }

  // A check stops the thread before the access, so the access is in the thread's next instruction.
  Result<Chain> find_check_chain(const Cursor& cursor, const ChainStart& start) const {
    CUDARR_TRY(next, cursor.find_next_instruction(start.lane));
    if (!next) return Chain{};
    for (const Access& access : cursor.code()[*next].accesses)
      if (locate_access(access, cursor.registers(), start.lane, cursor.warp().windows) == fault_.location)
        return fault_.kind == FaultKind::kNan ? slice_stored_nan(trace_, start, access)
                                              : slice_address(trace_, start, access);
    return Chain{};
  }

  // The cause of an uninitialized read is on the host, so the links that computed the address leave the main path.
  void add_uninitialized_links(const Warp& warp, DeviceAddress address) {
    const AllocationLifetime* lifetime = host_.find_containing_allocation(address);
    if (lifetime == nullptr) return;
    // The check observed the calls that the log dropped later, but not those that were never logged.
    const bool has_unlogged_calls =
        std::ranges::any_of(host_.events().subspan(lifetime->allocation_event + 1) |
                                std::views::take(host_.get_event_index() - lifetime->allocation_event),
                            [](const HostEvent& event) { return event.gap_before && event.gap_before->unlogged; });
    std::vector<Link> causes = {make_host_link(LinkKind::kFinding, warp,
                                               host_.get_call_site(lifetime->allocation_event),
                                               chain::UninitializedAllocation{has_unlogged_calls})};
    if (const AllocationLifetime* previous = host_.find_previous_allocation(address, *lifetime))
      causes.push_back(make_host_link(LinkKind::kOrigin, warp, host_.get_call_site(*previous->free_event),
                                      chain::MemoryReuse{host_.get_info_before_free(*previous)}));
    std::vector<Link>& links = diagnosis_.chain.links;
    for (Link& link : links)
      if (link.kind != LinkKind::kSymptom) link.kind = LinkKind::kSidePath;
    links.insert(std::ranges::find(links, LinkKind::kSidePath, &Link::kind), causes.begin(), causes.end());
    diagnosis_.chain.rerun_targets.clear();
  }

  Result<Chain> find_chain(const Cursor& cursor, ChainStart start) const {
    if (fault_.kind == FaultKind::kStackOverflow) {
      // The cause is the decision to make the innermost call, not the address.
      const auto caller = std::ranges::find(diagnosis_.stack.frames, 1, &Frame::call_depth);
      if (caller == diagnosis_.stack.frames.end() || !caller->call) return Chain{};
      start.step_position = *caller->call;
      return slice_control_dependence(trace_, start);
    }
    if (fault_.kind == FaultKind::kAssert || fault_.kind == FaultKind::kTrap)
      return slice_control_dependence(trace_, start);
    if (cursor.at_end()) return is_check(fault_.kind) ? find_check_chain(cursor, start) : Chain{};
    if (is_zeroed_load() && !cursor.instruction().accesses.empty())
      return slice_address(trace_, start, cursor.instruction().accesses.front());
    for (const Access& access : cursor.instruction().accesses)
      if (const auto accessed = cursor.get_lane_access(access, start.lane);
          accessed && accessed->location == fault_.location)
        return slice_address(trace_, start, access);
    if (fault_.kind == FaultKind::kInvalidPc)
      for (const Operand& target : cursor.instruction().operands)
        if (target.kind == OperandKind::kRegister && !target.written)
          return slice_register_value(trace_, start, target.reg, target.width);
    return Chain{};
  }

  Result<> add_chain(const Cursor& cursor, std::span<const Fault> faults) {
    constexpr size_t kSecondaryLookupDivisor = 50;
    if (trace_.has_loss(LossKind::kRedactedValues)) return {};
    if (fault_.counterpart) {
      CUDARR_TRY(violation, diagnose_violation(trace_, fault_, host_));
      diagnosis_.facts.assign(violation.facts.begin(), violation.facts.end());
      diagnosis_.chain = std::move(violation.chain);
      return {};
    }
    ChainStart start{*fault_.position, *fault_.lane, cursor.warp().lanes()};
    // The other threads usually have the same cause as the primary fault, so they get fewer lookups.
    if (fault_.position != faults.front().position || fault_.lane != faults.front().lane)
      start.max_lookups /= kSecondaryLookupDivisor;
    for (const Fault& other : faults)
      if (other.lane && other.position->warp == start.step_position.warp)
        start.passing_lanes &= ~LaneMask::only(*other.lane);
    if (fault_.is_still_running()) {
      CUDARR_TRY(hang, diagnose_hang(trace_, fault_, faults, start));
      diagnosis_.facts.assign(hang.facts.begin(), hang.facts.end());
      diagnosis_.chain = std::move(hang.chain);
      return {};
    }
    const Warp& warp = cursor.warp();
    CUDARR_TRY(position, find_position_with_full_history(trace_, start.step_position, start.lane));
    if (trace_.step_count(position.warp) > 0) {
      CUDARR_TRY(found, find_chain(cursor, start));
      diagnosis_.chain = std::move(found);
    } else if (warp.launch && trace_.kernel(warp.kernel).untraced.empty()) {
      diagnosis_.chain.rerun_targets.emplace_back(WarpTarget{*warp.launch, warp.block, warp.index});
    }
    if (is_zeroed_load()) diagnosis_.caveats.emplace_back(caveat::InferredThread{});
    if (fault_.location && cursor.at_end() && !is_check(fault_.kind))
      diagnosis_.caveats.emplace_back(caveat::AddressFromFinalRegisters{});
    return {};
  }

  Result<> add_facts(const Cursor& cursor, const StoppedWarp& stopped) {
    CUDARR_TRY(stops, trace_.get_stops());
    const auto stop = std::ranges::find(stops, fault_.run, &Stop::run);
    const auto stack = stop == stops.end() ? std::nullopt : stop->stack;
    if (fault_.kind == FaultKind::kStackOverflow) add_stack_overflow_facts(stack);
    if (fault_.kind == FaultKind::kStackOverflow || !fault_.location) return {};
    const auto [space, address] = *fault_.location;
    std::vector<Fact>& facts = diagnosis_.facts;
    diagnosis_.address_argument = host_.resolve_address(*fault_.location, diagnosis_.chain.base).argument;
    if (fault_.kind == FaultKind::kIllegalAddress && stop->is_unmapped_inferred && !is_near_null(address))
      diagnosis_.caveats.emplace_back(caveat::InferredAddress{});
    if (fault_.kind == FaultKind::kUninitialised) add_uninitialized_links(cursor.warp(), address);
    if (fault_.kind == FaultKind::kNan)
      facts.emplace_back(fact::NanDestination{host_.resolve_address(*fault_.location), &cursor.code(),
                                              fault_.lane ? stopped.next[*fault_.lane] : std::nullopt});
    else if (fault_.kind == FaultKind::kMisalignedAddress)
      facts.emplace_back(fact::Misalignment{*fault_.size, address.value % *fault_.size,
                                            space == Space::kGlobal ? diagnosis_.address_position : std::nullopt,
                                            diagnosis_.address_argument});
    else if (fault_.kind == FaultKind::kInvalidAddressSpace)
      facts.emplace_back(fact::UnsupportedAtomicSpace{space});
    else if (space == Space::kShared)
      add_shared_memory_facts(cursor, stopped);
    else if (space == Space::kLocal && stack)
      facts.emplace_back(fact::OutsideStack{*stack});
    else if (space == Space::kGlobal || space == Space::kGeneric)
      add_global_memory_facts(address);
    return {};
  }

  void add_global_memory_facts(DeviceAddress address) {
    AddressDiagnosis address_diagnosis = host_.diagnose_address(address, diagnosis_.chain.base);
    diagnosis_.address_position = get_diagnosed_position(address_diagnosis);
    diagnosis_.facts.emplace_back(std::move(address_diagnosis));
    const AllocationLifetime* lifetime = host_.find_containing_allocation(address);
    if (diagnosis_.chain.links.empty() && lifetime != nullptr && host_.launch() != nullptr &&
        find_pointer_argument(*host_.launch(), lifetime->allocation))
      diagnosis_.facts.emplace_back(fact::PointerArgument{});
  }

  void add_shared_memory_facts(const Cursor& cursor, const StoppedWarp& stopped) {
    constexpr unsigned kRankBitCount = 32 - kClusterRankShift;
    const uint32_t reserved = get_target(cursor.code().architecture).reserved_shared_size;
    // A negative index borrows from the bits that hold the rank in the cluster, so the offset is sign-extended.
    const int32_t offset = static_cast<int32_t>(fault_.location->address.value << kRankBitCount) >> kRankBitCount;
    diagnosis_.facts.emplace_back(
        fact::SharedMemoryOffset{offset - int64_t{reserved}, std::max(stopped.shared_size, reserved) - reserved});
    if (const Launch* launch = host_.launch())
      diagnosis_.chain.links.push_back(make_host_link(LinkKind::kOrigin, cursor.warp(), host_.get_launch_call_site(),
                                                      chain::DynamicSharedRequest{launch->dynamic_shared}));
  }

  void add_stack_overflow_facts(const std::optional<AddressRange>& stack) {
    diagnosis_.facts.emplace_back(fact::StackOverflow{stack.transform([](AddressRange range) { return range.size; }),
                                                      find_recursion(diagnosis_.stack.frames),
                                                      diagnosis_.is_stack_complete()});
    diagnosis_.facts.emplace_back(fact::AdjustableStackLimit{});
    if (!stack && is_core_dump_run()) diagnosis_.caveats.emplace_back(caveat::InferredStackOverflow{});
  }

  Result<> add_history_caveats(const Cursor& cursor, const StoppedWarp& stopped) {
    std::set<WarpId> chain_warps = {stopped.warp};
    for (const Link& link : diagnosis_.chain.links)
      if (link.step_position) chain_warps.insert(link.step_position->warp);
    std::set<Register> mismatched;
    for (const WarpId warp : chain_warps) {
      CUDARR_TRY(state, trace_.find_stopped_warp(warp));
      if (state != nullptr) mismatched.insert(state->mismatched.begin(), state->mismatched.end());
    }
    if (!mismatched.empty())
      diagnosis_.caveats.emplace_back(caveat::MismatchedRegisters{{mismatched.begin(), mismatched.end()}});
    if (trace_.step_count(stopped.warp) > 0 || chain_warps.size() > 1) return {};
    const KernelId kernel = cursor.warp().kernel;
    if (trace_.kernel(kernel).untraced.empty())
      diagnosis_.caveats.emplace_back(caveat::NoRecordedSteps{});
    else
      diagnosis_.caveats.emplace_back(caveat::UntracedKernel{kernel});
    return {};
  }

  Result<> add_source_caveats() {
    if (fault_.instruction && fault_.file.empty()) diagnosis_.caveats.emplace_back(caveat::NoDeviceLineInfo{});
    if (host_.launch() != nullptr && diagnosis_.launch_site.line == 0)
      diagnosis_.caveats.emplace_back(caveat::NoHostLineInfo{});
    CUDARR_TRY(sources, trace_.get_sources());
    const auto source = std::ranges::find(sources, fault_.file, &SourceFile::path);
    if (source == sources.end() && !fault_.file.empty() && is_core_dump_run() &&
        !trace_.has_loss(LossKind::kRedactedSource))
      diagnosis_.caveats.emplace_back(caveat::NoDumpSource{});
    if (source != sources.end() && source->edited) diagnosis_.caveats.emplace_back(caveat::EditedSource{fault_.file});
    return {};
  }

  const Trace& trace_;
  const Fault& fault_;
  const HostView& host_;
  Diagnosis diagnosis_;
};

}  // namespace

Result<Diagnosis> diagnose_instruction(const Trace& trace, const Fault& fault) {
  Diagnosis diagnosis;
  if (!fault.code || !fault.instruction) return diagnosis;
  CUDARR_TRY(code, trace.get_code(*fault.code));
  diagnosis.stack.frames = get_frames_at(*code, *fault.instruction);
  diagnosis.has_unknown_callers = (*code)[*fault.instruction].function != (*code)[code->entry].function;
  return diagnosis;
}

Result<Diagnosis> diagnose_fault(const Trace& trace, const Fault& fault, std::span<const Fault> faults) {
  CUDARR_TRY(host, HostView::create(trace, fault.run, fault.launch));
  return FaultDiagnoser(trace, fault, host).diagnose(faults);
}

}  // namespace cudarr
