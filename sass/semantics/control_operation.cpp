#include "sass/semantics/control_operation.h"

#include "common/strings.h"
#include "sass/semantics/families.h"

namespace cudarr::sass {
namespace {

constexpr Source kAllLanesSource = {.xor_mask = 0xffff'ffff, .kind = SourceKind::kImmediate};

// Returns the integer of the rule's last item, which is a code address or an offset, or 0 if it is absent.
uint64_t get_label(const Match& match) { return match.get_integer(match.tokens.size() - 1); }

template <ControlKind kKind>
bool lower_control(const Match&, Operation& operation) {
  operation.set_attributes(ControlAttributes{.kind = kKind});
  return true;
}

template <ControlKind kKind>
bool lower_with_label(const Match& match, Operation& operation) {
  operation.set_attributes(ControlAttributes{.address = get_label(match), .kind = kKind});
  return true;
}

bool lower_branch(const Match& match, Operation& operation) {
  if (operation.sources[0].kind == SourceKind::kAbsent) operation.sources[0] = kAllLanesSource;
  if (match.find({"DIV", "CONV"})) operation.predicate_sources[1] = std::exchange(operation.guard, {});
  operation.set_attributes(ControlAttributes{
      .address = get_label(match), .branch_mode = match.choose<BranchMode>({"", "U", "U.ANY", "DIV", "CONV"})});
  return true;
}

// The offset of BRX is from the next instruction.
bool lower_relative_jump(const Match& match, Operation& operation) {
  operation.set_attributes(
      ControlAttributes{.address = match.instruction.address.value + kInstructionBytes + get_label(match),
                        .kind = ControlKind::kJumpIndirect});
  return true;
}

bool lower_load_address(const Match& match, Operation& operation) {
  operation.set_attributes(
      ControlAttributes{.address = match.has_operand(1) ? get_label(match) : match.instruction.address.value,
                        .kind = ControlKind::kLoadAddress});
  return true;
}

// Item `kItem` of the rule names the barrier.
template <ControlKind kKind, unsigned kItem>
bool lower_convergence_barrier(const Match& match, Operation& operation) {
  const std::string_view name = match.get_text(kItem);
  const auto index = name.starts_with('B') ? parse_integer<uint8_t>(name.substr(1)) : std::nullopt;
  if (!index || *index >= kConvergenceBarrierCount) return false;
  operation.set_attributes(
      ControlAttributes{.kind = kKind, .barrier_index = *index, .clears_barrier = match.has("CLEAR")});
  return true;
}

template <ControlKind kKind, unsigned kItem>
bool lower_scratch_move(const Match& match, Operation& operation) {
  operation.set_attributes(ControlAttributes{.kind = kKind, .is_high_word = match.has_suffix(kItem, "HI")});
  return match.get_text(kItem) == "Rpc.LO" || match.get_text(kItem) == "Rpc.HI";
}

bool lower_warp_sync(const Match& match, Operation& operation) {
  if (match.has("ALL")) operation.sources[0] = kAllLanesSource;
  if (match.has("COLLECTIVE")) return lower_with_label<ControlKind::kBeginCollective>(match, operation);
  operation.set_attributes(ControlAttributes{.kind = ControlKind::kWarpSync, .is_exclusive = match.has("EXCLUSIVE")});
  return true;
}

bool lower_block_barrier(const Match& match, Operation& operation) {
  operation.predicate_sources[1] = std::exchange(operation.predicate_sources[0], {});
  operation.set_attributes(ControlAttributes{
      .kind = ControlKind::kBlockBarrier,
      .barrier_mode = match.choose<BlockBarrierMode>({"SYNC", "ARV", "RED.POPC", "RED.AND", "RED.OR"})});
  return true;
}

constexpr Rule kControlRules[] = {
    {"BRA JMP", "U|U.ANY?", "p? l", lower_branch},
    {"BRA JMP", "DIV|CONV", "p? u:not? l", lower_branch},
    {"BRX BRXU", "", "p? r2 l?", lower_relative_jump},
    {"JMX JMXU", "", "p? r2 l?", lower_with_label<ControlKind::kJumpIndirect>},
    {"CALL", "REL|ABS NOINC?", "p? l", lower_with_label<ControlKind::kCall>},
    {"CALL", "REL|ABS NOINC?", "p? r2 l?", lower_with_label<ControlKind::kCallIndirect>},
    {"RET", "REL|ABS NODEC?", "p? r2 l?", lower_with_label<ControlKind::kJumpIndirect>},
    {"LEPC ULEPC", "", "R2 l?", lower_load_address},
    {"EXIT", "KEEPREFCOUNT? NO_ATEXIT?", "p?", lower_control<ControlKind::kExit>},
    {"BPT", "TRAP|INT", "l?", lower_control<ControlKind::kTrap>},
    {"YIELD", "", "p?", lower_control<ControlKind::kYield>},
    {"NANOSLEEP", "RAND? WARP? SYNCS?", "p? v", lower_control<ControlKind::kYield>},
    {"BSSY", "RECONVERGENT|RELIABLE?", "p? n l", lower_convergence_barrier<ControlKind::kSetBarrier, 1>},
    {"BSYNC", "RECONVERGENT|RELIABLE?", "p? n", lower_convergence_barrier<ControlKind::kWaitBarrier, 1>},
    {"BREAK", "RELIABLE?", "p? n", lower_convergence_barrier<ControlKind::kLeaveBarrier, 1>},
    {"BMOV", "32 CLEAR?", "R n", lower_convergence_barrier<ControlKind::kSaveBarrier, 1>},
    {"BMOV", "32", "n ri", lower_convergence_barrier<ControlKind::kRestoreBarrier, 0>},
    {"WARPSYNC", "ALL", "p?", lower_warp_sync},
    {"WARPSYNC", "EXCLUSIVE?", "p? ri", lower_warp_sync},
    {"WARPSYNC", "COLLECTIVE ALL", "p? l", lower_warp_sync},
    {"WARPSYNC", "COLLECTIVE", "p? r l", lower_warp_sync},
    {"ENDCOLLECTIVE", "", "", lower_control<ControlKind::kEndCollective>},
    {"BAR", "SYNC|ARV DEFER_BLOCKING?", "ri ri?", lower_block_barrier},
    {"BAR", "RED.POPC|RED.AND|RED.OR DEFER_BLOCKING?", "ri ri? p", lower_block_barrier},
    {"B2R", "RESULT", "R P?", lower_control<ControlKind::kReadBarrierResult>},
    {"RPCMOV", "32", "R n:LO:HI", lower_scratch_move<ControlKind::kReadResumePc, 1>},
    {"RPCMOV", "32", "n:LO:HI r", lower_scratch_move<ControlKind::kWriteResumePc, 0>},
    {"NOP", "", ""},
    {"PMTRIG", "", "l"},
};

}  // namespace

std::span<const Rule> get_control_rules() { return kControlRules; }

}  // namespace cudarr::sass
