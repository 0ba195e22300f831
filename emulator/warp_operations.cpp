// The handlers of Family::kWarp.
#include <algorithm>

#include "emulator/constant_banks.h"
#include "emulator/convergence.h"
#include "emulator/vector_handler.h"
#include "sass/semantics/atomic_operation.h"
#include "sass/semantics/float_arithmetic.h"
#include "sass/semantics/warp_operation.h"

namespace cudarr::emulator {
namespace {

using sass::LaneRow;
using sass::Operation;
using sass::Slot;

LaneMask get_written_lanes(Slot slot, LaneMask lanes) { return sass::is_uniform_slot(slot) ? LaneMask::all() : lanes; }

void write_warp_value(RegisterFile& registers, Slot slot, uint32_t value, LaneMask lanes) {
  registers.fill_row(slot, value, get_written_lanes(slot, lanes));
}

void write_warp_predicate(RegisterFile& registers, Slot slot, bool value, LaneMask lanes) {
  registers.write_predicate(slot, value ? LaneMask::all() : LaneMask(), get_written_lanes(slot, lanes));
}

// Returns why a result that depends on `count` slots from `first` in all of `lanes` is unknown, or kNone. It also
// depends on which lanes take part.
UnknownReason find_collective_reason(const Warp& warp, const DecodedInstruction& instruction, LaneMask lanes,
                                     Slot first, unsigned count = 1) {
  const RegisterFile& registers = warp.registers;
  if (!warp.lost.empty()) return UnknownReason::kLostLane;
  if (!warp.unknown_guard.empty())
    return registers.reasons[instruction.operation.guard.slot][warp.unknown_guard.lowest()];
  for (unsigned slot = first; slot < first + count; ++slot)
    if (const LaneMask unknown = registers.unknown[slot] & lanes; !unknown.empty())
      return registers.reasons[slot][unknown.lowest()];
  return UnknownReason::kNone;
}

struct ShuffleResult {
  LaneRow source_lanes;
  LaneMask lanes_in_range;
};

// Writes the results of a shuffle in which a lane may read an unknown value or have an unknown operand.
[[gnu::noinline]] void write_partial_shuffle(Warp& warp, const Operation& operation, LaneMask lanes,
                                             const ShuffleResult& shuffle) {
  RegisterFile& registers = warp.registers;
  const Slot value_slot = operation.sources[0].slot;
  std::array<sass::KnownBits, kLanes> values;
  std::array<UnknownReason, kLanes> reasons = {};
  LaneMask unknown_operands;
  for (const unsigned lane : lanes) {
    const unsigned source = shuffle.source_lanes[lane];
    values[lane] = lanes.has(source) ? registers.read_bits(value_slot, source) : sass::KnownBits(0, 0);
    reasons[lane] = warp.lost.has(source) ? UnknownReason::kLostLane : UnknownReason::kInactiveLane;
    if (lanes.has(source)) reasons[lane] = registers.reasons[value_slot][source];
    for (const Slot slot : {operation.sources[1].slot, operation.sources[2].slot}) {
      if (!registers.unknown[slot].has(lane)) continue;
      values[lane] = {0, 0};
      reasons[lane] = registers.reasons[slot][lane];
      unknown_operands |= LaneMask::only(lane);
    }
  }
  for (const unsigned lane : lanes)
    registers.write_bits(operation.destinations[0].slot, lane, values[lane], reasons[lane]);
  registers.write_predicate(operation.predicate_destinations[0], shuffle.lanes_in_range, lanes);
  for (const unsigned lane : unknown_operands)
    registers.set_unknown(operation.predicate_destinations[0], LaneMask::only(lane), reasons[lane]);
}

template <sass::ShuffleMode kMode>
void execute_shuffle(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const Operation& operation = instruction.operation;
  RegisterFile& registers = warp.registers;
  const auto& sources = operation.sources;
  ShuffleResult shuffle;
  uint32_t bits_in_range = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const sass::ShuffleSource source = sass::get_shuffle_source(kMode, lane, sources[1].read_word(registers, lane),
                                                                sources[2].read_word(registers, lane));
    shuffle.source_lanes[lane] = source.lane;
    bits_in_range |= -static_cast<uint32_t>(source.is_in_range) & sass::kLaneBits[lane];
  }
  shuffle.lanes_in_range = {bits_in_range};
  LaneRow values;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    values[lane] = registers.rows[sources[0].slot][shuffle.source_lanes[lane]];
  const auto& unknown = registers.unknown;
  if (!(unknown[sources[0].slot] | unknown[sources[1].slot] | unknown[sources[2].slot] | ~lanes).empty())
    return write_partial_shuffle(warp, operation, lanes, shuffle);
  registers.write_row(operation.destinations[0].slot, values, lanes);
  registers.write_predicate(operation.predicate_destinations[0], shuffle.lanes_in_range, lanes);
}

Handler get_shuffle_handler(sass::ShuffleMode mode) {
  using enum sass::ShuffleMode;
  if (mode == kIndex) return get_vector_handler<execute_shuffle<kIndex>>();
  if (mode == kUp) return get_vector_handler<execute_shuffle<kUp>>();
  return mode == kDown ? get_vector_handler<execute_shuffle<kDown>>()
                       : get_vector_handler<execute_shuffle<kButterfly>>();
}

void execute_vote(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const Operation& operation = instruction.operation;
  RegisterFile& registers = warp.registers;
  const sass::PredicateSource& vote = operation.predicate_sources[0];
  const UnknownReason reason = find_collective_reason(warp, instruction, lanes, vote.slot);
  if (reason != UnknownReason::kNone) return warp.set_results_unknown(instruction, lanes, reason);
  const LaneMask ballot = vote.read(registers) & lanes;
  const sass::VoteMode mode = operation.get_attributes<sass::VoteAttributes>().mode;
  const bool result = mode == sass::VoteMode::kAny
                          ? !ballot.empty()
                          : ballot == lanes || (mode == sass::VoteMode::kEqual && ballot.empty());
  write_warp_value(registers, operation.destinations[0].slot, ballot.bits, lanes);
  write_warp_predicate(registers, operation.predicate_destinations[0], result, lanes);
}

void execute_match(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const Operation& operation = instruction.operation;
  RegisterFile& registers = warp.registers;
  const sass::Source& source = operation.sources[0];
  const UnknownReason reason = find_collective_reason(warp, instruction, lanes, source.slot, source.width);
  if (reason != UnknownReason::kNone) return warp.set_results_unknown(instruction, lanes, reason);
  const bool requires_all = operation.get_attributes<sass::MatchAttributes>().requires_all;
  const auto get_value = [&](unsigned lane) {
    return std::pair(source.read_word(registers, lane), source.read_word(registers, lane, source.width - 1));
  };
  for_each_distinct_value(lanes, get_value, [&](LaneMask subset, auto) {
    write_warp_value(registers, operation.destinations[0].slot, requires_all && subset != lanes ? 0 : subset.bits,
                     subset);
    write_warp_predicate(registers, operation.predicate_destinations[0], subset == lanes, subset);
  });
}

uint32_t reduce_values(const sass::ReductionAttributes& attributes, uint32_t a, uint32_t b) {
  using enum sass::AtomicOperation;
  constexpr sass::AtomicOperation kOperations[] = {kAnd, kOr,  kXor,
                                                   kAdd, kMin, kMax};  // In the order of WarpReduction.
  const sass::AtomicOperation operation = kOperations[static_cast<unsigned>(attributes.reduction)];
  if (attributes.is_float)
    return sass::select_float_extremum(sass::kF32, a, b, operation == kMin, attributes.propagates_nan);
  return sass::apply_atomic(operation, attributes.is_signed ? sass::AtomicType::kS32 : sass::AtomicType::kU32, a, b);
}

void execute_reduction(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const Operation& operation = instruction.operation;
  const sass::Source& source = operation.sources[0];
  const UnknownReason reason = find_collective_reason(warp, instruction, lanes, source.slot);
  if (reason != UnknownReason::kNone) return warp.set_results_unknown(instruction, lanes, reason);
  uint32_t result = source.read_word(warp.registers, lanes.lowest());
  for (const unsigned lane : lanes & ~LaneMask::only(lanes.lowest()))
    result = reduce_values(operation.get_attributes<sass::ReductionAttributes>(), result,
                           source.read_word(warp.registers, lane));
  write_warp_value(warp.registers, operation.destinations[0].slot, result, lanes);
}

void execute_election(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const Operation& operation = instruction.operation;
  const sass::PredicateSource& is_candidate = operation.predicate_sources[0];
  const LaneMask candidates = is_candidate.read(warp.registers) & lanes;
  UnknownReason reason = find_collective_reason(warp, instruction, lanes, is_candidate.slot);
  if (reason == UnknownReason::kNone && candidates.empty()) reason = UnknownReason::kUnmodeledValue;
  if (reason != UnknownReason::kNone) return warp.set_results_unknown(instruction, lanes, reason);
  write_warp_value(warp.registers, operation.destinations[0].slot, candidates.lowest(), lanes);
  warp.registers.write_predicate(operation.predicate_destinations[0], LaneMask::only(candidates.lowest()), lanes);
}

uint32_t get_coordinate(Dim3 index, unsigned axis) { return std::array{index.x, index.y, index.z}[axis]; }

// Returns the value of a special register that is the same in all lanes.
std::optional<uint64_t> get_uniform_special_register(const Warp& warp, sass::SpecialRegisterAttributes attributes) {
  using enum sass::SpecialRegister;
  constexpr uint32_t kSharedAllocationUnit = 128;
  const Launch& launch = warp.cluster->launch;
  switch (attributes.name) {
    case kBlockIndex:
      return get_coordinate(warp.block->index, attributes.axis);
    case kBlockRank:
      return warp.block->rank;
    case kClusterSizeIndex:
      return 0;
    case kSharedWindowHigh:
      return launch.shared_window->value >> 32;
    case kSharedSize:
      if (warp.cluster->program.target.reserved_shared_size == 0) return std::nullopt;
      return (warp.block->shared_memory.bytes.size() + kSharedAllocationUnit - 1) & -kSharedAllocationUnit;
    case kStackLimit:
      return launch.stack_range->first.value;
    case kSmIndex:
      return launch.sm_index;
    case kClockLow:
    case kClockHigh:
      if (!launch.start_clock) return std::nullopt;
      return (*launch.start_clock + warp.cluster->result.step_count) >> (attributes.name == kClockHigh ? 32 : 0);
    default:
      return std::nullopt;
  }
}

void read_uniform_special_register(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  const sass::Destination& destination = instruction.operation.destinations[0];
  const auto value =
      get_uniform_special_register(warp, instruction.operation.get_attributes<sass::SpecialRegisterAttributes>());
  if (!value) return warp.set_results_unknown(instruction, lanes, UnknownReason::kHardwareInput);
  for (unsigned word = 0; word < destination.width; ++word)
    write_warp_value(warp.registers, destination.slot + word, *value >> (32 * word), lanes);
}

void read_lane_special_register(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes) {
  using enum sass::SpecialRegister;
  const auto [name, axis] = instruction.operation.get_attributes<sass::SpecialRegisterAttributes>();
  const Slot slot = instruction.operation.destinations[0].slot;
  LaneRow values = warp.thread_indexes[axis];
  for (unsigned lane = 0; name != kThreadIndex && lane < kLanes; ++lane) {
    const uint32_t equal = 1U << lane, less = equal - 1;
    values[lane] = name == kLaneIndex
                       ? lane
                       : std::array{equal, less, less | equal, ~(less | equal),
                                    ~less}[static_cast<unsigned>(name) - static_cast<unsigned>(kEqualMask)];
  }
  if (sass::is_uniform_slot(slot)) return write_warp_value(warp.registers, slot, values[lanes.lowest()], lanes);
  warp.registers.write_row(slot, values, lanes);
}

}  // namespace

void bind_warp_handlers(DecodedInstruction& instruction) {
  using enum sass::SpecialRegister;
  const Operation& operation = instruction.operation;
  if (const auto* shuffle = operation.find_attributes<sass::ShuffleAttributes>())
    instruction.handler = get_shuffle_handler(shuffle->mode);
  if (operation.find_attributes<sass::VoteAttributes>() != nullptr) instruction.handler = execute_vote;
  if (operation.find_attributes<sass::MatchAttributes>() != nullptr) instruction.handler = execute_match;
  if (operation.find_attributes<sass::ReductionAttributes>() != nullptr) instruction.handler = execute_reduction;
  if (operation.find_attributes<sass::ElectionAttributes>() != nullptr) instruction.handler = execute_election;
  if (const auto* special = operation.find_attributes<sass::SpecialRegisterAttributes>();
      special && special->name != kZero) {
    const bool varies = special->name != kBlockIndex && special->name <= kGreaterEqualMask;
    instruction.handler =
        varies ? get_vector_handler<read_lane_special_register>() : get_vector_handler<read_uniform_special_register>();
  }
}

}  // namespace cudarr::emulator
