#include "tests/forms/probe_program.h"

#include <algorithm>
#include <cstddef>

namespace cudarr::test {
namespace {

using namespace sm90;

constexpr uint32_t kParameterBase = kHopperDriverConstants.parameters;
static_assert(kParameterBase + offsetof(ProbeParameters, constants) == kConstantOffset);

// No probe uses these registers.
constexpr Register kLane = {RegisterKind::kGeneral, 0}, kTrial = kLane + 1, kLaneOffset = kLane + 2;
constexpr Register kTrialOffset = kLane + 3, kScratch = kLane + 4, kCellOffset = kLane + 6;
constexpr Register kOperandBase = {RegisterKind::kUniform, 48}, kResultBase = kOperandBase + 2;
constexpr Register kCellBase = kOperandBase + 4, kUniformScratch = kOperandBase + 6;

// Encodings that the inline engine has no use for. The guard is PT.
constexpr Word kExit = {0x794d, 0x03800000}, kLoadShared = {0x7984, 0x800}, kStoreShared = {0x7388, 0x800};
constexpr Word kLoadUniformPredicates = {0x7f'0000'7884, 0x08000000},
               kSaveUniformPredicates = {0x7f'3f00'7883, 0x08000000};

class ProbeAssembler {
 public:
  explicit ProbeAssembler(const Probe& probe) : probe_(probe) {}

  // The code branches to its own end unless ProbeParameters::probe_index is `probe_index`.
  std::vector<Word> assemble(uint32_t probe_index) && {
    constexpr Register kIsOtherProbe = {RegisterKind::kPredicate, 0};
    emit(read_constant(kScratch, Constant{}, kParameterBase + offsetof(ProbeParameters, probe_index)));
    emit(compare(kIsOtherProbe, kScratch, Comparison::kNotEqual, probe_index));
    const size_t branch_index = code_.size();
    emit(branch().only_if(Guard{kIsOtherProbe}));

    emit(read_special(kLane, Special::kLane));
    emit(read_special(kTrial, Special::kBlockX));
    load_uniform_pair(kOperandBase, kParameterBase + offsetof(ProbeParameters, operands));
    load_uniform_pair(kResultBase, kParameterBase + offsetof(ProbeParameters, results));
    emit(multiply_add(kTrialOffset, kTrial, probe_.lanes_per_trial * sizeof(LaneOperands), kZero));
    emit(multiply_add(kLaneOffset, kLane, sizeof(LaneOperands), kTrialOffset));
    for (const Register input : probe_.inputs) load_input(input);
    if (probe_.access) prepare_cell(*probe_.access);

    const Instruction& instruction = probe_.instruction;
    emit(probe_.encoding, get_timing(instruction), !instruction.writes.empty() || instruction.opcode.contains("ATOM"));
    emit(nop());

    if (probe_.access) load_cell(*probe_.access);
    emit(multiply_add(kTrialOffset, kTrial, probe_.outputs.size() * kLanes * 4, kZero));
    emit(multiply_add(kLaneOffset, kLane, 4, kTrialOffset));
    for (size_t index = 0; index < probe_.outputs.size(); ++index) store_output(index);
    emit(kExit, Timing::kFixed, false);
    code_[branch_index].set_target((code_.size() - branch_index - 1) * kInstructionBytes);
    return std::move(code_);
  }

 private:
  // Every instruction completes before the next starts: it has the longest stall, twice, and the next one waits for
  // its scoreboard.
  void emit(Word word, Timing timing, bool has_results) {
    constexpr unsigned kNoScoreboard = 7;
    const bool is_variable = timing == Timing::kVariable;
    word.set_write_scoreboard(is_variable && has_results ? 0 : kNoScoreboard);
    word.set_read_scoreboard(is_variable && !has_results ? 0 : kNoScoreboard);
    word.clear_reuse();
    for (Word next : {word, nop().word}) {
      next.set_stall(kMaxStall);
      next.set_waits(1);
      code_.push_back(next);
    }
  }

  void emit(const Op& op) { emit(op.word, op.schedule.timing, !op.writes.empty()); }

  void load_uniform_pair(Register pair, uint32_t constant_offset) {
    emit(read_constant(kScratch, Constant{}, constant_offset, 2));
    emit(to_uniform(pair, kScratch));
    emit(to_uniform(pair + 1, kScratch + 1));
  }

  void load_input(Register reg) {
    const Global source = {kOperandBase, is_uniform(reg) ? kTrialOffset : kLaneOffset,
                           static_cast<int32_t>(4 * get_operand_word_index(reg))};
    emit(load_global(reg.kind == RegisterKind::kGeneral ? reg : kScratch, source));
    if (reg.kind == RegisterKind::kUniform) emit(to_uniform(reg, kScratch));
    if (reg.kind == RegisterKind::kPredicate) emit(restore_predicates(kScratch));
    if (reg.kind == RegisterKind::kUniformPredicate) {
      emit(shift_right(kScratch, kScratch, 8));
      emit(to_uniform(kUniformScratch, kScratch));
      Word word = kLoadUniformPredicates;
      word.set_field(24, 8, kUniformScratch.number);
      emit(word, Timing::kFixed, true);
    }
  }

  void store_output(size_t index) {
    const Register reg = probe_.outputs[index];
    if (reg.kind == RegisterKind::kPredicate) emit(save_predicates(kScratch));
    if (reg.kind == RegisterKind::kUniformPredicate) {
      Word word = kSaveUniformPredicates;
      word.set_field(16, 8, kUniformScratch.number);
      emit(word, Timing::kFixed, true);
    }
    if (is_uniform(reg)) emit(move(kScratch, is_predicate(reg) ? kUniformScratch : reg));
    emit(store_global({kResultBase, kLaneOffset, static_cast<int32_t>(index * kLanes * 4)},
                      reg.kind == RegisterKind::kGeneral ? reg : kScratch));
  }

  void move_shared_cell(Word word, unsigned data_field, bool is_load) {
    word.set_field(24, 8, kCellOffset.number);
    for (unsigned index = 0; index < kCellWordCount; ++index) {
      word.set_field(data_field, 8, kCell.number + index);
      word.set_field(40, 24, kFirstSharedCell + (4 * index));
      emit(word, Timing::kVariable, is_load);
    }
  }

  // Initializes the cell, and points the instruction's address at it.
  void prepare_cell(const Access& access) {
    const Register base = *access.base;
    const auto offset = static_cast<uint32_t>(access.offset);
    for (const Register reg : probe_.instruction.reads)
      if (is_uniform(reg)) emit(uniform_move(reg, 0));
    emit(multiply_add(kCellOffset, kLane, kCellBytes, kZero));
    if (access.space == Space::kShared) {
      move_shared_cell(kStoreShared, 32, false);
      emit(add(base, kCellOffset, kFirstSharedCell - offset));
      emit(shift_right(base, base, std::countr_zero(access.scale)));
      return;
    }
    load_uniform_pair(kCellBase, kParameterBase + offsetof(ProbeParameters, cells));
    emit(multiply_add(kCellOffset, kTrial, kLanes * kCellBytes, kCellOffset));
    for (int32_t index = 0; index < int32_t{kCellWordCount}; ++index)
      emit(store_global({kCellBase, kCellOffset, 4 * index}, kCell + index, 1, Scope::kGpu));
    emit(fence_gpu());
    // The cells do not cross a multiple of 4 GiB, so the lower word does not carry.
    emit(add(base, kCellOffset, -offset));
    emit(add(base, base, kCellBase));
    if (access.wide_base) {
      emit(move(base + 1, kCellBase + 1));
    } else {
      emit(move(kScratch, kCellBase + 1));
      emit(to_uniform(*access.uniform + 1, kScratch));
    }
    if (probe_.instruction.text.contains("desc["))
      load_uniform_pair(*std::ranges::find_if(probe_.instruction.reads, is_uniform),
                        kHopperDriverConstants.memory_descriptor);
  }

  void load_cell(const Access& access) {
    if (access.space == Space::kShared) return move_shared_cell(kLoadShared, 16, true);
    emit(fence_gpu());
    for (int32_t index = 0; index < int32_t{kCellWordCount}; ++index)
      emit(load_global(kCell + index, {kCellBase, kCellOffset, 4 * index}, Scope::kGpu));
  }

  const Probe& probe_;
  std::vector<Word> code_;
};

}  // namespace

std::vector<sm90::Word> assemble_probes(std::span<const Probe> probes) {
  std::vector<sm90::Word> code;
  for (uint32_t index = 0; index < probes.size(); ++index)
    std::ranges::copy(ProbeAssembler(probes[index]).assemble(index), std::back_inserter(code));
  return code;
}

TrialResult pack_trial_result(const Probe& probe, const uint32_t* stored_words) {
  TrialResult result;
  for (const Register reg : probe.outputs) {
    if (reg.kind == RegisterKind::kPredicate) {
      uint32_t mask = 0;
      for (unsigned lane = 0; lane < kLanes; ++lane) mask |= (stored_words[lane] >> reg.number & 1) << lane;
      result.push_back(mask);
    } else if (reg.kind == RegisterKind::kUniformPredicate) {
      result.push_back(stored_words[0] >> reg.number & 1);
    } else {
      result.insert(result.end(), stored_words, stored_words + get_result_word_count(reg));
    }
    stored_words += kLanes;
  }
  return result;
}

}  // namespace cudarr::test
