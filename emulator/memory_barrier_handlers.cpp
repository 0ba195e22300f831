#include <algorithm>
#include <bit>

#include "emulator/async_handlers.h"
#include "emulator/convergence.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

struct BarrierWord {
  uint64_t bits = 0;
  UnknownReason reason = UnknownReason::kNone;
};

BarrierWord load_barrier_word(Warp& warp, const LaneAccess& access, unsigned lane) {
  std::array<uint8_t, kMemoryBarrierBytes> bytes;
  std::array<UnknownReason, kMemoryBarrierBytes> reasons;
  load_bytes(warp, access, lane, bytes, reasons);
  return {std::bit_cast<uint64_t>(bytes), find_reason(reasons.data(), reasons.size())};
}

// Stores `word` over `old_word`, and wakes the waiting lanes unless the parity is known to be the same.
void store_barrier_word(Warp& warp, const LaneAccess& access, unsigned lane, BarrierWord old_word, BarrierWord word) {
  std::array<UnknownReason, kMemoryBarrierBytes> reasons;
  reasons.fill(word.reason);
  store_bytes(warp, access, lane, std::bit_cast<std::array<uint8_t, kMemoryBarrierBytes>>(word.bits), reasons);
  const uint64_t address = access.addresses[lane];
  if (word.reason == old_word.reason && (word.bits ^ old_word.bits) >> 63 == 0) return;
  warp.cluster->timeout_count = 0;  // A new phase is progress, also if no lane waits for it.
  warp.cluster->blocks[address >> kClusterRankShift].wake(WaitKind::kMemoryBarrier, address);
}

// Applies `change` to the mbarrier that all of `lanes` address, and returns its word before.
BarrierWord change_barrier_word(Warp& warp, const LaneAccess& access, LaneMask lanes, const MemoryBarrierChange& change,
                                UnknownReason reason) {
  const Target& target = warp.cluster->program.target;
  const BarrierWord old_word = load_barrier_word(warp, access, lanes.lowest());
  BarrierWord word = {.reason = old_word.reason != UnknownReason::kNone ? old_word.reason : reason};
  if (word.reason == UnknownReason::kNone) {
    const std::optional<MemoryBarrier> barrier = apply_change(decode_memory_barrier(old_word.bits, target), change);
    if (!barrier) {
      warp.raise_fault(FaultKind::kInvalidBarrierUpdate, lanes, Space::kShared, access.addresses);
      return {.reason = UnknownReason::kFaultingAccess};
    }
    word.bits = encode_memory_barrier(*barrier, target);
  }
  store_barrier_word(warp, access, lanes.lowest(), old_word, word);
  return old_word;
}

// Checks the access of `lanes` to the mbarriers at addresses[0]. The results are unknown in the lanes that it drops.
LaneAccess access_barriers(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes, AccessKind kind,
                           bool is_cluster_wide = false) {
  LaneAccess access = {
      .space = Space::kShared, .kind = kind, .size = kMemoryBarrierBytes, .lanes = lanes, .is_strong = true};
  compute_addresses(warp, instruction.operation.addresses[0], access);
  check_access(warp, access, kMemoryBarrierBytes, is_cluster_wide);
  if (!access.unknown_lanes.empty())
    warp.set_results_unknown(instruction, access.unknown_lanes, UnknownReason::kUnknownAddress);
  if (!access.faulting_lanes.empty())
    warp.set_results_unknown(instruction, access.faulting_lanes, UnknownReason::kFaultingAccess);
  return access;
}

// Calls `visit` with the lanes of `access` that have each address.
void for_each_barrier(const LaneAccess& access, const auto& visit) {
  for_each_distinct_value(
      access.lanes, [&](unsigned lane) { return access.addresses[lane]; },
      [&](LaneMask lanes, uint64_t) { visit(lanes); });
}

UnknownReason get_source_reason(const RegisterFile& registers, sass::Slot slot, LaneMask lanes) {
  const LaneMask unknown = registers.unknown[slot] & lanes;
  return unknown.empty() ? UnknownReason::kNone : registers.reasons[slot][unknown.lowest()];
}

void write_barrier_result(RegisterFile& registers, sass::Slot slot, LaneMask lanes, BarrierWord word) {
  if (word.reason != UnknownReason::kNone) return registers.set_unknown(slot, lanes, word.reason);
  registers.fill_row(slot, word.bits, lanes);
}

int64_t sum_barrier_counts(sass::BarrierCount count, const sass::LaneRow& source, LaneMask lanes) {
  using enum sass::BarrierCount;
  int64_t sum = count == kOne || count == kMinusOne ? lanes.count() : 0;
  if (count == kSource || count == kNegatedSource)
    for (const unsigned lane : lanes) sum += source[lane];
  return count == kMinusOne || count == kNegatedSource ? -sum : sum;
}

}  // namespace

// The hardware adds up the lanes that address one mbarrier, and applies the sum in one step.
void execute_barrier_update(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  using enum sass::BarrierUpdate::Result;
  const sass::Operation& operation = instruction.operation;
  const auto& update = operation.get_attributes<sass::BarrierUpdate>();
  RegisterFile& registers = warp.registers;
  const sass::Slot source = operation.sources[0].slot, result = operation.destinations[0].slot;
  const LaneAccess access = access_barriers(warp, instruction, lanes, AccessKind::kAtomic, update.result == kNone);
  for_each_barrier(access, [&](LaneMask group) {
    const MemoryBarrierChange change = {
        .arrival_count = static_cast<uint64_t>(sum_barrier_counts(update.arrivals, registers.rows[source], group)),
        .byte_count = sum_barrier_counts(update.transactions, registers.rows[source], group),
        .drops_arrivals = update.drops_arrivals};
    const UnknownReason reason = get_source_reason(registers, source, group);
    const BarrierWord word = change_barrier_word(warp, access, group, change, reason);
    if (result == sass::kDiscardRow) return;
    if (update.result == kOldWord) write_barrier_result(registers, result, group, word);
    if (update.result == kHighWordAndLanes) registers.fill_row(result, group.bits, group);
    write_barrier_result(registers, result + 1, group, {word.bits >> 32, word.reason});
  });
}

// The test does not make a warp diverge, so its lanes wait only if all of them fail on one mbarrier.
void execute_barrier_test(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  RegisterFile& registers = warp.registers;
  const sass::Slot source = operation.sources[0].slot, result = operation.predicate_destinations[0];
  const LaneAccess access = access_barriers(warp, instruction, lanes, AccessKind::kRead);
  bool is_polling = false;
  for_each_barrier(access, [&](LaneMask group) {
    const BarrierWord word = load_barrier_word(warp, access, group.lowest());
    LaneMask pending, unknown = word.reason != UnknownReason::kNone ? group : group & registers.unknown[source];
    for (const unsigned lane : group & ~unknown)
      if (registers.rows[source][lane] >> 31 == word.bits >> 63) pending |= LaneMask::only(lane);
    registers.write_predicate(result, ~pending, group);
    if (!unknown.empty())
      registers.set_unknown(
          result, unknown,
          word.reason != UnknownReason::kNone ? word.reason : get_source_reason(registers, source, group));
    if (pending != group) warp.acquire();
    if (pending == lanes && operation.get_attributes<sass::BarrierTest>().may_suspend) {
      const auto address = static_cast<uint32_t>(access.addresses[lanes.lowest()]);
      warp.suspend(warp.active, {.kind = WaitKind::kMemoryBarrier, .id = address, .has_timeout = true});
    } else {
      is_polling = is_polling || !pending.empty();
    }
  });
  if (is_polling) warp.yield();
}

void execute_barrier_exchange(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  RegisterFile& registers = warp.registers;
  const sass::Slot source = operation.sources[0].slot, result = operation.destinations[0].slot;
  const unsigned lane = lanes.lowest();
  const LaneAccess access = access_barriers(warp, instruction, LaneMask::only(lane), AccessKind::kWrite);
  if (access.lanes.empty()) return;
  const BarrierWord word = {registers.rows[source][lane] | uint64_t{registers.rows[source + 1][lane]} << 32,
                            std::max(get_source_reason(registers, source, access.lanes),
                                     get_source_reason(registers, source + 1, access.lanes))};
  const BarrierWord old_word = load_barrier_word(warp, access, lane);
  store_barrier_word(warp, access, lane, old_word, word);
  write_barrier_result(registers, result, LaneMask::all(), old_word);
  write_barrier_result(registers, result + 1, LaneMask::all(), {old_word.bits >> 32, old_word.reason});
}

void signal_memory_barrier(Warp& warp, unsigned lane, uint32_t address, const MemoryBarrierChange& change,
                           UnknownReason reason) {
  LaneAccess access = {.space = Space::kShared,
                       .kind = AccessKind::kAtomic,
                       .size = kMemoryBarrierBytes,
                       .lanes = LaneMask::only(lane),
                       .is_strong = true};
  access.addresses[lane] = address;
  check_access(warp, access, kMemoryBarrierBytes, true);
  if (!access.lanes.empty()) change_barrier_word(warp, access, access.lanes, change, reason);
}

}  // namespace cudarr::emulator
