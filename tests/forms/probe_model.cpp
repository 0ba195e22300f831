#include "tests/forms/probe_model.h"

#include <cstring>

#include "common/format.h"
#include "common/strings.h"
#include "emulator/block_runner.h"
#include "sass/decode/decoder.h"
#include "sass/semantics/lower.h"

namespace cudarr::test {

// Runs the instruction as a kernel of its own, from given registers.
class ProbeModel::Emulation {
 public:
  explicit Emulation(const Probe& probe)
      : probe_(probe),
        code_(make_code(probe.instruction)),
        runner_(emulator::BlockRunner::create(program_, make_launch(), memory_).value()) {
    state_.warps.resize(1);
    state_.warps[0].live_lanes = LaneMask::all();
    state_.shared_memory.bytes.resize(kFirstSharedCell + kCellAreaBytes);
  }

  bool is_supported() const { return program_.is_supported(InstructionIndex(0)); }

  void run(sass::RegisterFile& registers) {
    sass::RegisterFile& initial = state_.warps[0].registers;
    for (const Register reg : probe_.inputs) copy_register(reg, registers, initial);
    if (probe_.access) store_cells(*probe_.access, initial);
    runner_.start({}, std::array{static_cast<const emulator::BlockState*>(&state_)});
    runner_.run(1);
    for (const Register reg : probe_.outputs) copy_register(reg, runner_.get_registers(0, 0), registers);
    if (probe_.access) load_cells(*probe_.access, registers);
  }

 private:
  static constexpr DeviceAddress kFirstGlobalCell{0x7f00'0020'0000};
  static constexpr uint32_t kCellAreaBytes = kLanes * kCellBytes;

  static Code make_code(const Instruction& instruction) {
    Code code{.architecture = "sm_90", .instructions = {instruction, {.address = DeviceAddress(kInstructionBytes)}}};
    sass::decode_instruction({.text = "EXIT"}, code.instructions.back());
    code.functions.push_back({.count = 2});
    return code;
  }

  static emulator::Launch make_launch() {
    return {.block_size = {kLanes, 1, 1}, .static_shared_size = kFirstSharedCell + kCellAreaBytes};
  }

  static void copy_register(Register reg, const sass::RegisterFile& from, sass::RegisterFile& to) {
    const sass::Slot slot = sass::get_slot(reg);
    if (is_predicate(reg))
      to.write_predicate(slot, from.get_predicate(slot), LaneMask::all());
    else
      to.write_row(slot, from.rows[slot], LaneMask::all());
    if (!from.unknown[slot].empty()) to.set_unknown(slot, from.unknown[slot], UnknownReason::kUnmodeledValue);
  }

  // Initializes the cells, and points the instruction's address at them.
  void store_cells(const Access& access, sass::RegisterFile& registers) {
    const bool is_shared = access.space == Space::kShared;
    const uint64_t first = is_shared ? kFirstSharedCell : kFirstGlobalCell.value;
    const auto high_word = static_cast<uint32_t>(first >> 32);
    for (const Register reg : probe_.instruction.reads)
      if (is_uniform(reg)) registers.fill_row(sass::get_slot(reg), 0, LaneMask::all());
    if (!is_shared)
      registers.fill_row(sass::get_slot(access.wide_base ? *access.base : *access.uniform) + 1, high_word,
                         LaneMask::all());
    uint8_t* cells = &state_.shared_memory.bytes[kFirstSharedCell];
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      registers.rows[sass::get_slot(*access.base)][lane] =
          static_cast<uint32_t>(first + (lane * kCellBytes) - access.offset) / access.scale;
      for (unsigned word = 0; word < kCellWordCount; ++word)
        std::memcpy(cells + (lane * kCellBytes) + (4 * word), &registers.rows[sass::get_slot(kCell + word)][lane], 4);
    }
    if (!is_shared) memory_.write(kFirstGlobalCell, {cells, kCellAreaBytes});
  }

  void load_cells(const Access& access, sass::RegisterFile& registers) {
    const emulator::MemoryImage cells =
        access.space == Space::kShared
            ? runner_.read_shared_memory(0, {DeviceAddress(kFirstSharedCell), kCellAreaBytes})
            : memory_.read({kFirstGlobalCell, kCellAreaBytes});
    for (unsigned word = 0; word < kCellWordCount; ++word) {
      const sass::Slot slot = sass::get_slot(kCell + word);
      registers.unknown[slot] = {};
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        const unsigned offset = (lane * kCellBytes) + (4 * word);
        std::memcpy(&registers.rows[slot][lane], &cells.bytes[offset], 4);
        if (!cells.reasons.empty() && cells.reasons[offset] != UnknownReason::kNone)
          registers.set_unknown(slot, LaneMask::only(lane), cells.reasons[offset]);
      }
    }
  }

  const Probe& probe_;
  Code code_;
  emulator::Program program_{code_};
  emulator::RegionSource source_;
  emulator::GlobalMemory memory_{source_};
  emulator::BlockRunner runner_;
  emulator::BlockState state_;
};

ProbeModel::ProbeModel(const Probe& probe, OperandPool& pool)
    : probe_(probe), pool_(pool), operation_(sass::lower(probe.instruction, kHopperTarget)) {
  if (operation_.constant) {
    const auto operands = pool.get_operands(probe.format, kConstantWordCount);
    const unsigned index = (operation_.constant->offset - kConstantOffset) / 4;
    const uint64_t high = operation_.constant->width == 2 ? get_constant_word(operands, index + 1) : 0;
    sass::bind_constant(operation_, high << 32 | get_constant_word(operands, index));
  }
  if (operation_.evaluator == nullptr && operation_.family != sass::Family::kUnsupported)
    emulation_ = std::make_unique<Emulation>(probe);
}

ProbeModel::~ProbeModel() = default;

bool ProbeModel::is_supported() const {
  return emulation_ ? emulation_->is_supported() : operation_.evaluator != nullptr;
}

void ProbeModel::load_inputs(size_t trial_index) {
  const size_t first = trial_index * probe_.lanes_per_trial;
  const auto operands = pool_.get_operands(probe_.format, first + (kPoolSize - kLaneOperandCount));
  for (const Register reg : probe_.inputs) {
    const unsigned word_index = get_operand_word_index(reg);
    const LaneOperands* lanes = &operands[first + (word_index / 8)];
    const sass::Slot slot = sass::get_slot(reg);
    registers_->unknown[slot] = {};
    if (reg.kind == RegisterKind::kGeneral) {
      for (unsigned lane = 0; lane < kLanes; ++lane) registers_->rows[slot][lane] = lanes[lane].words[word_index % 8];
    } else if (reg.kind == RegisterKind::kUniform) {
      registers_->rows[slot].fill(lanes->words[word_index % 8]);
    } else if (reg.kind == RegisterKind::kUniformPredicate) {
      registers_->write_predicate(slot, {-(lanes->words[word_index] >> (8 + reg.number) & 1)}, LaneMask::all());
    } else {
      LaneMask values;
      for (unsigned lane = 0; lane < kLanes; ++lane)
        values.bits |= (lanes[lane].words[word_index] >> reg.number & 1) << lane;
      registers_->write_predicate(slot, values, LaneMask::all());
    }
  }
}

void ProbeModel::run_trial(size_t trial_index, TrialResult& result, TrialResult& known_bits) {
  load_inputs(trial_index);
  if (emulation_)
    emulation_->run(*registers_);
  else if (const LaneMask lanes = operation_.guard.read(*registers_); !lanes.empty())
    sass::evaluate(operation_, *registers_, lanes);
  result.clear();
  known_bits.clear();
  for (const Register reg : probe_.outputs) {
    const sass::Slot slot = sass::get_slot(reg);
    const LaneMask known_lanes = ~registers_->unknown[slot];
    if (is_predicate(reg)) {
      result.push_back(registers_->get_predicate(slot).bits & (is_uniform(reg) ? 1 : ~0U));
      known_bits.push_back(known_lanes.bits);
      continue;
    }
    for (unsigned lane = 0; lane < get_result_word_count(reg); ++lane) {
      result.push_back(registers_->rows[slot][lane]);
      known_bits.push_back(known_lanes.has(lane) ? ~0U : 0);
    }
  }
}

std::string ProbeModel::describe_inputs(size_t trial_index, unsigned lane) {
  load_inputs(trial_index);
  std::string text = join_strings(probe_.inputs, " ", [&](Register reg) {
    const sass::Slot slot = sass::get_slot(reg);
    if (is_predicate(reg)) return format_text("{}={:d}", to_string(reg), registers_->get_predicate(slot).has(lane));
    return format_text("{}={:#010x}", to_string(reg), registers_->rows[slot][lane]);
  });
  for (const Access& access : probe_.instruction.accesses) {
    if (access.space != Space::kConstant) continue;
    const auto operands = pool_.get_operands(probe_.format, kConstantWordCount);
    for (unsigned word = 0; word * 4 < access.size; ++word) {
      const unsigned index = ((access.offset - kConstantOffset) / 4) + word;
      text += format_text(" c[{:#x}]={:#010x}", access.offset + (4 * word), get_constant_word(operands, index));
    }
  }
  return text;
}

}  // namespace cudarr::test
