// The handlers of Family::kMemory.
#include <algorithm>

#include "emulator/atomics.h"
#include "emulator/constant_banks.h"
#include "emulator/convergence.h"
#include "emulator/fast_access.h"
#include "emulator/vector_handler.h"
#include "sass/semantics/memory_operation.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

using sass::MemoryAttributes;
using sass::MemoryKind;

constexpr unsigned kHalfAccessWords = kMaxAccessWords / 2;

const MemoryAttributes& get_memory(const DecodedInstruction& instruction) {
  return instruction.operation.get_attributes<MemoryAttributes>();
}

LaneAccess make_access(const MemoryAttributes& attributes, LaneMask lanes) {
  AccessKind kind = attributes.kind == MemoryKind::kLoad ? AccessKind::kRead : AccessKind::kAtomic;
  if (attributes.kind == MemoryKind::kStore) kind = AccessKind::kWrite;
  return {.space = attributes.space,
          .kind = kind,
          .size = attributes.size,
          .lanes = lanes,
          .is_strong = attributes.is_strong,
          .is_invariant = attributes.is_invariant};
}

// Calls `visit(part, is_cluster_wide)` for the lanes of `access` in each space, with their addresses in that space.
void for_each_space(Warp& warp, LaneAccess& access, const auto& visit) {
  if (access.space != Space::kGeneric) return visit(access, false);
  std::array<LaneMask, 3> lanes_by_space = {};
  for (const unsigned lane : access.lanes) {
    const auto [space, address] = resolve_generic_address(*warp.cluster, access.addresses[lane]);
    access.addresses[lane] = address;
    lanes_by_space[static_cast<unsigned>(space)] |= LaneMask::only(lane);
  }
  access.lanes = {};
  if (!access.unknown_lanes.empty()) visit(access, true);
  for (const Space space : {Space::kGlobal, Space::kShared, Space::kLocal}) {
    access.space = space;
    access.lanes = lanes_by_space[static_cast<unsigned>(space)];
    access.faulting_lanes = access.unknown_lanes = {};
    if (!access.lanes.empty()) visit(access, true);
  }
}

void copy_rows(RowSpan destination, RowSpan source, unsigned count, LaneMask lanes) {
  for (const unsigned lane : lanes) {
    LaneValue value;
    value.read_rows(source, lane, count * 4);
    value.write_rows(destination, lane, count * 4);
  }
}

void extend_sign(RegisterFile& registers, sass::Slot slot, unsigned size, LaneMask lanes) {
  const auto extend = [shift = 32 - (8 * size)](uint32_t& word) {
    word = static_cast<int32_t>(word << shift) >> shift;
  };
  for (const unsigned lane : lanes) extend(registers.rows[slot][lane]);
  for (const unsigned lane : lanes& registers.unknown[slot] & registers.partially_known[slot])
    extend(registers.known_bits[slot][lane]);
}

void load_to_registers(Warp& warp, const sass::Operation& operation, const LaneAccess& access) {
  RegisterFile& registers = warp.registers;
  const sass::Slot slot = operation.destinations[0].slot;
  if (access.size == kMaxAccessWords * 4) {
    RowBuffer buffer;
    load_rows(warp, access, buffer.get_rows());
    const LaneMask lanes = access.lanes | access.faulting_lanes | access.unknown_lanes;
    copy_rows(get_rows(registers, operation.destinations[1].slot), buffer.get_rows(), kHalfAccessWords, lanes);
    copy_rows(get_rows(registers, slot), buffer.get_rows(kHalfAccessWords), kHalfAccessWords, lanes);
    return;
  }
  load_rows(warp, access, get_rows(registers, slot));
  if (operation.get_attributes<MemoryAttributes>().is_signed) extend_sign(registers, slot, access.size, access.lanes);
}

void store_from_registers(Warp& warp, const sass::Operation& operation, const LaneAccess& access) {
  const RowSpan source = get_rows(warp.registers, operation.sources[0].slot);
  if (access.size < kMaxAccessWords * 4) return store_rows(warp, access, source);
  RowBuffer buffer;
  copy_rows(buffer.get_rows(), source, kHalfAccessWords, access.lanes);
  copy_rows(buffer.get_rows(kHalfAccessWords), get_rows(warp.registers, operation.sources[1].slot), kHalfAccessWords,
            access.lanes);
  store_rows(warp, access, buffer.get_rows());
}

// Removes from a generic atomic `access` the lanes whose space does not support the operation. Their predicate becomes
// false, and compiled code then emulates the operation.
void reject_unsupported_atomics(Warp& warp, const sass::Operation& operation, LaneAccess& access) {
  const auto& attributes = operation.get_attributes<MemoryAttributes>();
  const sass::Slot predicate = operation.predicate_destinations[0];
  const bool has_fallback = predicate != sass::kDiscardPredicate;
  LaneMask rejected;
  if (access.space == Space::kLocal) {
    rejected = access.lanes;
    if (!has_fallback) warp.raise_fault(FaultKind::kInvalidAddressSpace, rejected, access.space, access.addresses);
  } else if (access.space == Space::kShared && has_fallback && attributes.kind == MemoryKind::kAtomic &&
             attributes.type > sass::AtomicType::kS32 && attributes.operation != sass::AtomicOperation::kExchange) {
    for (const unsigned lane : access.lanes)
      if (access.addresses[lane] >> kClusterRankShift == warp.block->rank) rejected |= LaneMask::only(lane);
  }
  access.lanes &= ~rejected;
  if (!has_fallback) access.faulting_lanes |= rejected;
  warp.registers.write_predicate(predicate, {}, rejected);
  for (unsigned word = 0; word * 4 < access.size; ++word)
    warp.registers.set_unknown(operation.destinations[0].slot + word, rejected, UnknownReason::kUnmodeledValue);
}

Handler get_access_handler(const sass::MemoryAttributes& attributes);

[[gnu::noinline]] void execute_access(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  LaneAccess access = make_access(get_memory(instruction), lanes);
  compute_addresses(warp, operation.addresses[0], access);
  for_each_space(warp, access, [&](LaneAccess& part, bool is_generic) {
    if (is_generic && part.kind == AccessKind::kAtomic) reject_unsupported_atomics(warp, operation, part);
    check_access(warp, part, part.size, is_generic);
    if (Cluster& cluster = *warp.cluster; cluster.event != nullptr && part.lanes == lanes) {
      // The observer has been notified, and no lane faults, so a fast path can move the data.
      WarpEvent* const event = std::exchange(cluster.event, nullptr);
      get_access_handler(get_memory(instruction))(warp, instruction, lanes);
      cluster.event = event;
      return;
    }
    if (part.kind == AccessKind::kWrite) return store_from_registers(warp, operation, part);
    if (part.kind == AccessKind::kRead)
      load_to_registers(warp, operation, part);
    else
      update_rows(warp, operation, part);
    if (part.is_strong && !part.lanes.empty() && get_memory(instruction).kind != MemoryKind::kCompareAndStore)
      detect_polling(warp, part.space, part.addresses[part.lanes.lowest()], operation.destinations[0].slot, part.lanes);
  });
}

// The bytes that the lanes might store become unknown. No fault is raised, because the access may not happen.
void execute_access_with_unknown_guard(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const UnknownReason reason = warp.registers.reasons[operation.guard.slot][lanes.lowest()];
  LaneAccess access = make_access(get_memory(instruction), {});
  access.unknown_lanes = lanes;
  report_access(warp, access);
  if (access.kind != AccessKind::kRead) {
    const LaneMask unknown_lanes = lanes & get_unknown_address_lanes(warp.registers, operation.addresses[0]);
    if (!unknown_lanes.empty()) warp.cluster->add_missing_stores(warp, get_space_bits(access.space));
    access.lanes = lanes & ~unknown_lanes;
    access.unknown_lanes = {};
    compute_lane_addresses(warp.registers, operation.addresses[0], access.addresses);
    for_each_space(warp, access,
                   [&](LaneAccess& part, bool is_generic) { store_unknown(warp, part, is_generic, reason); });
  }
  warp.set_results_unknown(instruction, lanes, reason);
}

template <Space kSpace, unsigned kSize>
void execute_load(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const sass::Slot slot = operation.destinations[0].slot;
  if (warp.cluster->event != nullptr ||
      !try_load<kSpace, kSize>(warp, operation.addresses[0], slot, lanes,
                               kSpace == Space::kGlobal && get_memory(instruction).is_strong))
    return execute_access(warp, instruction, lanes);
  if (kSize < 4 && get_memory(instruction).is_signed) extend_sign(warp.registers, slot, kSize, lanes);
}

template <Space kSpace, unsigned kSize>
void execute_store(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  if (warp.cluster->event != nullptr ||
      !try_store<kSpace, kSize>(warp, operation.addresses[0], operation.sources[0].slot, lanes))
    execute_access(warp, instruction, lanes);
}

template <Space kSpace>
void execute_word_atomic(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  if (warp.cluster->event == nullptr) lanes = try_update<kSpace>(warp, instruction.operation, lanes);
  if (!lanes.empty()) execute_access(warp, instruction, lanes);
}

template <Space kSpace, unsigned kSize = kSpace == Space::kLocal ? 4 : 1>
Handler get_fast_handler(const MemoryAttributes& attributes) {
  if (attributes.size == kSize) {
    return attributes.kind == MemoryKind::kLoad ? get_vector_handler<execute_load<kSpace, kSize>>()
                                                : get_vector_handler<execute_store<kSpace, kSize>>();
  }
  if constexpr (kSize < 16) return get_fast_handler<kSpace, kSize * 2>(attributes);
  return execute_access;
}

Handler get_access_handler(const MemoryAttributes& attributes) {
  if (attributes.kind >= MemoryKind::kAtomic && attributes.size == 4) {
    return attributes.space == Space::kShared ? get_vector_handler<execute_word_atomic<Space::kShared>>()
                                              : get_vector_handler<execute_word_atomic<Space::kGlobal>>();
  }
  if (attributes.is_strong && attributes.kind != MemoryKind::kLoad) return execute_access;
  if (attributes.space == Space::kShared) return get_fast_handler<Space::kShared>(attributes);
  return attributes.space == Space::kLocal ? get_fast_handler<Space::kLocal>(attributes)
                                           : get_fast_handler<Space::kGlobal>(attributes);
}

void execute_zero_filling_load(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  RegisterFile& registers = warp.registers;
  const sass::PredicateSource& condition = instruction.operation.predicate_sources[0];
  const sass::Destination& destination = instruction.operation.destinations[0];
  const LaneMask unknown_lanes = lanes & registers.unknown[condition.slot];
  const LaneMask loading_lanes = lanes & ~unknown_lanes & condition.read(registers);
  if (!loading_lanes.empty()) get_access_handler(get_memory(instruction))(warp, instruction, loading_lanes);
  for (unsigned word = 0; word < destination.width; ++word)
    registers.fill_row(destination.slot + word, 0, lanes & ~loading_lanes);
  if (!unknown_lanes.empty())
    warp.set_results_unknown(instruction, unknown_lanes, registers.reasons[condition.slot][unknown_lanes.lowest()]);
}

void load_constant_words(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes, uint32_t offset) {
  const sass::Operation& operation = instruction.operation;
  const MemoryAttributes& attributes = get_memory(instruction);
  const Launch& launch = warp.cluster->launch;
  const unsigned bank = operation.addresses[0].bank;
  const sass::Slot slot = operation.destinations[0].slot;
  for (unsigned word = 0; word < attributes.size / 4U; ++word)
    write_constant(warp.registers, slot + word, read_constant(launch, bank, uint64_t{offset} + (4 * word), 4), lanes);
  if (attributes.size >= 4) return;
  write_constant(warp.registers, slot, read_constant(launch, bank, offset, attributes.size), lanes);
  if (attributes.is_signed) extend_sign(warp.registers, slot, attributes.size, lanes);
}

void load_fixed_constant(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  load_constant_words(warp, instruction, operation.is_uniform ? LaneMask::all() : lanes, operation.addresses[0].offset);
}

// An unknown index gives an unknown value, since the load has no other effect.
void load_indexed_constant(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const sass::AddressOperand& operand = operation.addresses[0];
  if (operation.is_uniform) lanes = LaneMask::all();
  LaneAddresses addresses;
  compute_lane_addresses(warp.registers, operand, addresses);
  const LaneMask unknown_lanes = lanes & get_unknown_address_lanes(warp.registers, operand);
  for_each_distinct_value(
      lanes & ~unknown_lanes, [&](unsigned lane) { return addresses[lane]; },
      [&](LaneMask subset, uint64_t offset) {
        if (offset % get_memory(instruction).size == 0) return load_constant_words(warp, instruction, subset, offset);
        warp.raise_fault(FaultKind::kMisalignedAddress, subset & warp.active, Space::kConstant, addresses);
        warp.set_results_unknown(instruction, subset, UnknownReason::kFaultingAccess);
      });
  if (!unknown_lanes.empty()) warp.set_results_unknown(instruction, unknown_lanes, UnknownReason::kUnknownAddress);
}

void query_space(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Operation& operation = instruction.operation;
  const MemoryAttributes& attributes = get_memory(instruction);
  LaneAddresses addresses;
  compute_lane_addresses(warp.registers, operation.addresses[0], addresses);
  LaneMask matches;
  for (const unsigned lane : lanes) {
    const auto [space, address] = resolve_generic_address(*warp.cluster, addresses[lane]);
    const bool is_remote = space == Space::kShared && address >> kClusterRankShift != warp.block->rank;
    if (space == attributes.space && (!is_remote || attributes.is_cluster_wide)) matches |= LaneMask::only(lane);
  }
  const sass::Slot slot = operation.predicate_destinations[0];
  warp.registers.write_predicate(slot, matches, lanes);
  warp.registers.set_unknown(slot, lanes & get_unknown_address_lanes(warp.registers, operation.addresses[0]),
                             UnknownReason::kUnknownAddress);
}

}  // namespace

void bind_memory_handlers(DecodedInstruction& instruction) {
  const MemoryAttributes& attributes = get_memory(instruction);
  const sass::AddressOperand& address = instruction.operation.addresses[0];
  if (attributes.kind == MemoryKind::kQuerySpace) {
    instruction.handler = query_space;
    return;
  }
  if (attributes.kind == MemoryKind::kMulticastLoad) {
    instruction.handler = [](Warp& warp, const DecodedInstruction& load, LaneMask lanes) {
      warp.set_results_unknown(load, lanes, UnknownReason::kUnmodeledValue);
    };
    return;
  }
  if (attributes.space == Space::kConstant) {
    const bool is_fixed = address.base == sass::kZeroRow && address.uniform == sass::kZeroRow;
    instruction.handler = is_fixed ? get_vector_handler<load_fixed_constant>() : load_indexed_constant;
    return;
  }
  if (instruction.operation.is_uniform) return;
  instruction.unknown_guard_handler = execute_access_with_unknown_guard;
  const bool may_fill_zeros = !instruction.operation.predicate_sources[0].is_true();
  instruction.handler = may_fill_zeros ? execute_zero_filling_load : get_access_handler(attributes);
}

}  // namespace cudarr::emulator
