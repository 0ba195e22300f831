#include "schema/steps.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace cudarr {
namespace {

constexpr LaneValues kUnknown;
constexpr uint64_t kSharedWindowSize = uint64_t{1} << 32;
constexpr uint64_t kLocalWindowSize = uint64_t{1} << 24;

size_t get_first_evidence_word(const Instruction& instruction, const Step& step, size_t write_index) {
  return step.first_word + count_step_words(instruction) + (kEvidenceWords * write_index);
}

struct RegisterWords {
  const uint32_t* words = nullptr;
  LaneMask known;  // Empty if the step has no words for the register.
};

RegisterWords find_register_words(const Instruction& instruction, const Step& step,
                                  std::span<const uint32_t> chunk_words, Register reg) {
  if (!has_words(step)) return {};
  size_t word = step.first_word;
  for (size_t index = 0; index < instruction.writes.size(); ++index) {
    if (instruction.writes[index] == reg)
      return {&chunk_words[word], get_result_evidence(instruction, step, chunk_words, index).known};
    word += count_step_words(instruction.writes[index]);
  }
  return {};
}

// A step's words for one register, spread over the lanes.
LaneValues expand_to_lanes(Register reg, LaneMask lanes, const uint32_t* words) {
  LaneValues values{lanes};
  switch (reg.kind) {
    case RegisterKind::kGeneral:
      for (unsigned lane = 0; lane < kLanes; ++lane) values.lanes[lane] = words[lane] & broadcast_lane_bit(lanes, lane);
      break;
    case RegisterKind::kPredicate:
      for (unsigned lane = 0; lane < kLanes; ++lane)
        values.lanes[lane] = broadcast_lane_bit({*words & lanes.bits}, lane) & 1;
      break;
    case RegisterKind::kUniform:
      values.lanes.fill(*words);
      break;
    case RegisterKind::kUniformPredicate:
      values.lanes.fill(*words != 0 ? 1 : 0);
      break;
  }
  return values;
}

// The sum that Access describes, over the lanes [first, last).
[[gnu::always_inline]] inline LaneAddresses compute_addresses(const Access& access, const Registers& registers,
                                                              unsigned first, unsigned last) {
  LaneAddresses sum;
  sum.known = access.size == 0 ? LaneMask{} : LaneMask::all();
  std::fill(sum.lanes.begin() + first, sum.lanes.begin() + last, access.offset);
  bool wide = false;
  const auto add = [&] [[gnu::always_inline]] (Register reg, uint64_t scale) {
    const LaneValues& term = registers[reg];
    sum.known &= term.known;
    for (unsigned lane = first; lane < last; ++lane) sum.lanes[lane] += term.lanes[lane] * scale;
  };
  const auto add_term = [&](const std::optional<Register>& reg, bool pair, uint64_t scale) {
    if (!reg) return;
    if (scale == 1)  // The common case. A constant scale avoids the multiplications.
      add(*reg, 1);
    else
      add(*reg, scale);
    if (pair && scale == 1)
      add(*reg + 1, uint64_t{1} << 32);
    else if (pair)
      add(*reg + 1, scale << 32);
    wide |= pair;
  };
  add_term(access.base, access.wide_base, access.scale);
  add_term(access.uniform, access.wide_uniform, 1);
  if (!wide)
    for (unsigned lane = first; lane < last; ++lane) sum.lanes[lane] &= UINT32_MAX;
  return sum;
}

}  // namespace

LaneMask get_changed_lanes(const Step& step, Register reg) {
  return step.executed.empty() ? LaneMask() : get_affected_lanes(reg, step.executed);
}

LaneValues get_written_values(const Instruction& instruction, const Step& step, std::span<const uint32_t> chunk_words,
                              Register reg) {
  const auto [words, known] = find_register_words(instruction, step, chunk_words, reg);
  return known.empty() ? LaneValues{} : expand_to_lanes(reg, known, words);
}

std::optional<uint32_t> get_written_value(const Instruction& instruction, const Step& step,
                                          std::span<const uint32_t> chunk_words, Register reg, unsigned lane) {
  const auto [words, known] = find_register_words(instruction, step, chunk_words, reg);
  if (!known.has(lane)) return std::nullopt;
  if (reg.kind == RegisterKind::kGeneral) return words[lane];
  return reg.kind == RegisterKind::kPredicate ? *words >> lane & 1 : *words;
}

ResultEvidence get_result_evidence(const Instruction& instruction, const Step& step,
                                   std::span<const uint32_t> chunk_words, size_t write_index) {
  if (!has_words(step)) return {};
  if (!step.is_reexecuted) {
    const LaneMask lanes = get_affected_lanes(instruction.writes[write_index], step.executed);
    return {lanes, lanes, lanes};
  }
  const uint32_t* words = &chunk_words[get_first_evidence_word(instruction, step, write_index)];
  return {{words[0]}, {words[1]}, {words[2]}, static_cast<UnknownReason>(words[3])};
}

void set_result_evidence(const Instruction& instruction, const Step& step, std::span<uint32_t> chunk_words,
                         size_t write_index, const ResultEvidence& evidence) {
  const std::array<uint32_t, kEvidenceWords> words = {evidence.known.bits, evidence.confirmed.bits,
                                                      evidence.observed.bits, std::to_underlying(evidence.reason)};
  std::ranges::copy(words, &chunk_words[get_first_evidence_word(instruction, step, write_index)]);
}

const LaneValues& Registers::operator[](Register reg) const {
  const auto& file = by_kind_[std::to_underlying(reg.kind)];
  return reg.number < file.size() ? file[reg.number] : kUnknown;
}

LaneValues& Registers::get_or_create_slot(Register reg) {
  auto& file = by_kind_[std::to_underlying(reg.kind)];
  if (reg.number >= file.size()) file.resize(reg.number + 1);
  return file[reg.number];
}

std::optional<uint32_t> Registers::read(Register reg, unsigned lane) const {
  const LaneValues& values = (*this)[reg];
  if (!values.known.has(lane)) return std::nullopt;
  return values.lanes[lane];
}

std::optional<uint64_t> Registers::read_pair(Register low, unsigned lane) const {
  const auto lower = read(low, lane), upper = read(low + 1, lane);
  if (!lower || !upper) return std::nullopt;
  return uint64_t{*upper} << 32 | *lower;
}

std::vector<Register> Registers::get_known_registers() const {
  std::vector<Register> all;
  for (size_t kind = 0; kind < by_kind_.size(); ++kind)
    for (size_t number = 0; number < by_kind_[kind].size(); ++number)
      if (!by_kind_[kind][number].known.empty())
        all.push_back({static_cast<RegisterKind>(kind), static_cast<uint8_t>(number)});
  return all;
}

void Registers::set(Register reg, LaneMask lanes, const LaneValues& values) {
  const LaneValues values_copy = values;  // It may be one of these registers, which get_or_create_slot() moves.
  const LaneMask known_lanes = lanes & values_copy.known;
  LaneValues& target = get_or_create_slot(reg);
  target.known = (target.known & ~lanes) | known_lanes;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    target.lanes[lane] = (target.lanes[lane] & ~broadcast_lane_bit(lanes, lane)) |
                         (values_copy.lanes[lane] & broadcast_lane_bit(known_lanes, lane));
}

void Registers::apply(const Instruction& instruction, const Step& step, std::span<const uint32_t> chunk_words) {
  if (step.executed.empty()) return;
  size_t word = step.first_word;
  for (const Register reg : instruction.writes) {
    const LaneMask lanes = get_changed_lanes(step, reg);
    if (!step.values_known) {
      set(reg, lanes, kUnknown);
    } else if (step.is_reexecuted) {
      set(reg, lanes, get_written_values(instruction, step, chunk_words, reg));
    } else if (lanes != LaneMask::all() && reg.kind == RegisterKind::kGeneral) {
      Row row;  // A copy cannot overlap the register, so the loop takes vector instructions.
      std::memcpy(row.data(), &chunk_words[word], sizeof row);
      LaneValues& target = get_or_create_slot(reg);
      target.known |= lanes;
      for (unsigned lane = 0; lane < kLanes; ++lane)
        target.lanes[lane] ^= (target.lanes[lane] ^ row[lane]) & broadcast_lane_bit(lanes, lane);
    } else if (lanes != LaneMask::all()) {
      set(reg, lanes, expand_to_lanes(reg, lanes, &chunk_words[word]));
    } else if (reg.kind != RegisterKind::kGeneral) {
      get_or_create_slot(reg) = expand_to_lanes(reg, lanes, &chunk_words[word]);
    } else {
      LaneValues& target = get_or_create_slot(reg);
      target.known = lanes;
      std::memcpy(target.lanes.data(), &chunk_words[word], sizeof(Row));
    }
    word += count_step_words(reg);
  }
}

void Registers::fill_from(const Registers& other) {
  for (const Register reg : other.get_known_registers()) set(reg, ~(*this)[reg].known, other[reg]);
}

bool Registers::operator==(const Registers& other) const {
  const std::vector<Register> all = get_known_registers();
  return all == other.get_known_registers() &&
         std::ranges::all_of(all, [&](Register reg) { return (*this)[reg] == other[reg]; });
}

Registers derive_registers_before(const Code& code, std::span<const StepChunk> chunks, Registers after) {
  const auto invalidate = [&](Register reg, LaneMask lanes) {
    if (!(after[reg].known & lanes).empty()) after.set(reg, lanes, kUnknown);
  };
  for (const StepChunk& chunk : chunks) {
    if (chunk.after_gap && &chunk != &chunks.front()) return {};
    for (const Patch& patch : chunk.patches) invalidate(patch.reg, patch.lanes);
    for (const Step& step : chunk.steps)
      for (const Register reg : code[step.instruction].writes) invalidate(reg, get_changed_lanes(step, reg));
  }
  return after;
}

MemoryLocation resolve_generic_address(DeviceAddress address, const std::optional<AddressWindows>& windows) {
  if (!windows) return {Space::kGeneric, address};
  // The smaller window first, since it may lie inside the larger.
  if (address - windows->local < kLocalWindowSize) return {Space::kLocal, DeviceAddress(address - windows->local)};
  if (address - windows->shared < kSharedWindowSize) return {Space::kShared, DeviceAddress(address - windows->shared)};
  return {Space::kGlobal, address};
}

LaneAddresses compute_lane_addresses(const Access& access, const Registers& registers) {
  return compute_addresses(access, registers, 0, kLanes);
}

std::optional<MemoryLocation> locate_access(const Access& access, const Registers& registers, unsigned lane,
                                            const std::optional<AddressWindows>& windows) {
  const LaneAddresses found = compute_addresses(access, registers, lane, lane + 1);
  if (!found.known.has(lane)) return std::nullopt;
  return make_memory_location(access.space, found.lanes[lane], windows);
}

}  // namespace cudarr
