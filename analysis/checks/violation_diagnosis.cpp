#include "analysis/checks/violation_diagnosis.h"

#include <algorithm>
#include <cstring>

#include "analysis/host/provenance.h"
#include "analysis/slice/numbers.h"
#include "replayer/expression/frames.h"
#include "replayer/order/host_order.h"
#include "replayer/source_location.h"
#include "sass/target/abi.h"
#include "sass/target/target.h"

namespace cudarr {
namespace {

// With -G, functions like atomicAdd are real calls, so the program's own line is further up the stack.
InstructionIndex find_user_instruction(const Cursor& cursor, unsigned lane) {
  const InstructionIndex instruction = cursor.step().instruction;
  if (!is_library_file(get_user_line(cursor.code(), instruction).file)) return instruction;
  const Backtrace stack = compute_backtrace(cursor, lane).value_or(Backtrace{});
  const auto frame = std::ranges::find_if(stack.frames, [](const Frame& each) { return !is_library_file(each.file); });
  return frame == stack.frames.end() ? instruction : frame->instruction;
}

chain::UninitializedUse classify_uninitialized_use(const Instruction& instruction) {
  if (instruction.accesses.empty()) return chain::UninitializedUse::kBranch;
  const bool stores =
      std::ranges::any_of(instruction.accesses, [](const Access& each) { return each.stored.has_value(); });
  return stores ? chain::UninitializedUse::kStore : chain::UninitializedUse::kAddress;
}

class ViolationAnalyzer {
 public:
  ViolationAnalyzer(const Trace& trace, const Fault& fault, const HostView& host, const Cursor& cursor)
      : trace_(trace), fault_(fault), counterpart_(*fault.counterpart), host_(host), cursor_(cursor) {}

  Result<ViolationDiagnosis> run() && {
    const Access* access = find_overlapping_access(cursor_, *fault_.lane);
    if (access != nullptr && access->loaded) {
      Cursor after = cursor_;
      CUDARR_CHECK(after.advance());
      type_ = chain::infer_type_from_use(std::move(after), *access->loaded, *fault_.lane);
    }
    if (fault_.kind == FaultKind::kUninitialised)
      CUDARR_CHECK(diagnose_uninitialized_read());
    else if (counterpart_.event)
      CUDARR_CHECK(diagnose_stream_race());
    else
      CUDARR_CHECK(diagnose_shared_race());
    return std::move(diagnosis_);
  }

 private:
  // The access of `lane` that overlaps the bytes of the fault; null if there is none.
  const Access* find_overlapping_access(const Cursor& cursor, unsigned lane) const {
    const AddressRange bytes{fault_.location->address, fault_.size.value_or(1)};
    for (const Access& access : cursor.instruction().accesses) {
      const auto target = cursor.get_lane_access(access, lane);
      if (target && target->location.space == fault_.location->space &&
          bytes.overlaps({target->location.address, access.size}))
        return &access;
    }
    return nullptr;
  }

  chain::CheckedAccess read_access(const Cursor& cursor, unsigned lane) const {
    const Access* access = find_overlapping_access(cursor, lane);
    if (access == nullptr) return {};
    if (access->kind == AccessKind::kAtomic) return {access->kind};
    const auto bytes = access->kind == AccessKind::kRead ? cursor.get_loaded_bytes(*access, lane)
                                                         : cursor.get_stored_bytes(*access, lane);
    if (!bytes || access->size > 8 || access->size != fault_.size) return {access->kind};
    uint64_t number = 0;
    std::memcpy(&number, bytes->data(), access->size);
    const unsigned bits = access->size == 8 ? 64 : 32;
    // Few integers are this large, and few floating-point numbers are so small as to lack these bits.
    const uint64_t top_bits = number >> (bits - 5);
    const bool shows_bits = type_ == ValueType::kUnknown && top_bits != 0 && top_bits != 31;
    return {access->kind, chain::TypedValue{number, bits, shows_bits ? ValueType::kBits : type_}};
  }

  const Link& add_step_link(LinkKind kind, const Cursor& cursor, unsigned lane, const CheckStatement& statement) {
    Link& link = diagnosis_.chain.links.emplace_back(
        make_step_link(kind, cursor.warp(), cursor.code(), find_user_instruction(cursor, lane), statement));
    link.step_position = cursor.position();
    link.lane = lane;
    return link;
  }

  void add_host_link(LinkKind kind, size_t event, LinkStatement statement) {
    diagnosis_.chain.links.push_back(
        make_host_link(kind, cursor_.warp(), host_.get_call_site(event), std::move(statement)));
  }

  int64_t get_fault_offset() const {
    return get_shared_offset(fault_.location->address) - get_target(cursor_.code().architecture).reserved_shared_size;
  }

  Result<> diagnose_uninitialized_read() {
    CUDARR_TRY(use, Cursor::open(trace_, *counterpart_.position));
    diagnosis_.facts.emplace_back(UninitializedSharedAddress{get_fault_offset()});
    add_step_link(LinkKind::kFinding, cursor_, *fault_.lane,
                  chain::UninitializedSharedRead{read_access(cursor_, *fault_.lane)});
    add_step_link(LinkKind::kStep, use, counterpart_.lane, classify_uninitialized_use(use.instruction()));
    if (const Launch* launch = host_.launch(); launch != nullptr && launch->dynamic_shared != 0)
      add_host_link(LinkKind::kSidePath, host_.get_event_index(), chain::DynamicSharedRequest{launch->dynamic_shared});
    return {};
  }

  Result<> diagnose_shared_race() {
    CUDARR_TRY(other, Cursor::open(trace_, *counterpart_.position));
    add_step_link(LinkKind::kStep, cursor_, *fault_.lane, chain::SharedRaceAccess{read_access(cursor_, *fault_.lane)});
    const Link& finding = add_step_link(LinkKind::kFinding, other, counterpart_.lane,
                                        chain::SharedRaceAccess{read_access(other, counterpart_.lane), true});
    diagnosis_.facts.emplace_back(SharedRaceAddress{get_fault_offset(), finding.code, finding.instruction});
    CUDARR_TRY(summaries, trace_.get_summaries(fault_.position->warp));
    std::optional<InstructionIndex> before, after;
    for (const ChunkSummary& summary : summaries) {
      for (const ChunkSummary::Mark& mark : summary.marks) {
        if (summary.first + mark.step <= fault_.position->step) before = mark.barrier;
        if (summary.first + mark.step > fault_.position->step && !after) after = mark.barrier;
      }
    }
    if (before) add_barrier_link(*before, chain::EnclosingBarrier::kBefore);
    if (after) add_barrier_link(*after, chain::EnclosingBarrier::kAfter);
    return {};
  }

  void add_barrier_link(InstructionIndex barrier, chain::EnclosingBarrier side) {
    diagnosis_.chain.links.push_back(
        make_step_link(LinkKind::kSidePath, cursor_.warp(), cursor_.code(), barrier, CheckStatement(side)));
  }

  Result<> diagnose_stream_race() {
    const size_t own_event = host_.get_event_index(), other_event = *counterpart_.event;
    const HostEvent &own_call = host_.events()[own_event], &other_call = host_.events()[other_event];
    CUDARR_TRY(order, trace_.get_host_order());
    const bool is_ordered_after = order->happens_before(own_event, other_event);
    diagnosis_.facts.emplace_back(StreamRaceAddress{host_.resolve_address(*fault_.location)});
    diagnosis_.facts.emplace_back(RacingOperation{&other_call, is_ordered_after});
    add_step_link(LinkKind::kStep, cursor_, *fault_.lane,
                  chain::StreamRaceAccess{read_access(cursor_, *fault_.lane), &own_call});
    if (counterpart_.position) {
      CUDARR_TRY(other, Cursor::open(trace_, *counterpart_.position));
      add_step_link(LinkKind::kFinding, other, counterpart_.lane,
                    chain::StreamRaceAccess{read_access(other, counterpart_.lane), &other_call, true});
    }
    const size_t first_event = std::min(own_event, other_event);
    for (const size_t event : {first_event, std::max(own_event, other_event)})
      add_host_link(LinkKind::kOrigin, event,
                    CheckStatement(chain::StreamEnqueue{&host_.events()[event], own_call.thread != other_call.thread,
                                                        !is_ordered_after && event > first_event}));
    const AllocationLifetime* allocation = host_.find_containing_allocation(fault_.location->address);
    if (const auto wait = allocation != nullptr ? find_ineffective_wait(trace_, host_, *allocation) : std::nullopt)
      add_host_link(LinkKind::kFinding, wait->event, *wait);
    return {};
  }

  const Trace& trace_;
  const Fault& fault_;
  const Counterpart& counterpart_;
  const HostView& host_;
  const Cursor& cursor_;
  ValueType type_ = ValueType::kUnknown;  // Of the value that the fault's access loaded.
  ViolationDiagnosis diagnosis_;
};

}  // namespace

Result<ViolationDiagnosis> diagnose_violation(const Trace& trace, const Fault& fault, const HostView& host) {
  CUDARR_TRY(cursor, Cursor::open(trace, *fault.position));
  return ViolationAnalyzer(trace, fault, host, cursor).run();
}

}  // namespace cudarr
