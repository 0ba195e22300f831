#include "recorder/inline/rewrite/assembler.h"

#include <algorithm>
#include <cstring>

namespace cudarr {
namespace {

unsigned to_scoreboard_mask(const std::optional<unsigned>& scoreboard) { return scoreboard ? 1U << *scoreboard : 0; }

}  // namespace

Assembler::Hazard& Assembler::get_hazard(Register reg) {
  if (!is_tracked_.has(reg)) tracked_.push_back(reg);
  is_tracked_.add(reg);
  return hazards_[RegisterSet::get_bit_index(reg)];
}

void Assembler::append(const sm90::Word& word, bool is_instrumentation) {
  unsigned done = 0;
  for (unsigned scoreboard = 0; scoreboard < sm90::kScoreboardCount; ++scoreboard)
    if (cycle_ >= set_at_[scoreboard] + sm90::kScoreboardDelay) done |= word.waits() & 1U << scoreboard;
  if (done != 0) {
    for (const Register reg : tracked_) {
      Hazard& hazard = get_hazard(reg);
      hazard.writing &= ~done;
      hazard.reading &= ~done;
      hazard.read_by_recorder &= hazard.reading != 0;
    }
  }
  for (const auto scoreboard : {word.write_scoreboard(), word.read_scoreboard()})
    if (scoreboard) set_at_[*scoreboard] = cycle_;
  cycle_ += std::max(word.stall(), 1U);
  words_.push_back(word);
  may_stall_last_ = is_instrumentation;
}

void Assembler::delay_until(unsigned scoreboards, uint64_t cycle) {
  for (unsigned scoreboard = 0; scoreboard < sm90::kScoreboardCount; ++scoreboard)
    if ((scoreboards >> scoreboard & 1) != 0) cycle = std::max(cycle, set_at_[scoreboard] + sm90::kScoreboardDelay);
  while (cycle_ < cycle) {
    if (!may_stall_last_ || words_.back().stall() == sm90::kMaxStall) append(sm90::nop().word, true);
    const unsigned stall = words_.back().stall();
    const auto more = std::min<uint64_t>(cycle - cycle_, sm90::kMaxStall - stall);
    words_.back().set_stall(stall + more);
    cycle_ += more;
  }
}

void Assembler::wait(unsigned scoreboards, uint64_t cycle) {
  delay_until(scoreboards, cycle);
  if (scoreboards == 0) return;
  sm90::Word word = sm90::nop().word;
  word.set_waits(scoreboards);
  append(word, true);
}

void Assembler::track_results(const sm90::Word& word, std::span<const Register> writes, sm90::Schedule schedule) {
  const uint64_t issued = cycle_ - std::max(word.stall(), 1U);
  for (const Register reg : writes) {
    Hazard& hazard = get_hazard(reg);
    hazard.ready_at = std::max(hazard.ready_at, issued + schedule.latency);
    hazard.writing |= to_scoreboard_mask(word.write_scoreboard());
  }
}

void Assembler::emit(const sm90::Op& op) {
  unsigned scoreboards = 0;
  uint64_t cycle = 0;
  for (const auto* registers : {&op.reads, &op.writes}) {
    for (const Register reg : *registers) {
      const Hazard& hazard = get_hazard(reg);
      scoreboards |= hazard.writing | (registers == &op.writes ? hazard.reading : 0);
      cycle = std::max(cycle, hazard.ready_at);
    }
  }
  delay_until(scoreboards, cycle);

  sm90::Word word = op.word;
  word.set_waits(word.waits() | scoreboards);
  const bool variable = op.schedule.timing == Timing::kVariable;
  if (variable && op.writes.empty()) word.set_read_scoreboard(read_scoreboard_);
  if (variable && !op.writes.empty()) word.set_write_scoreboard(write_scoreboard_);
  append(word, true);
  track_results(word, op.writes, op.schedule);
  for (const Register reg : op.reads) {
    if (!variable || is_predicate(reg)) continue;
    get_hazard(reg).reading |= to_scoreboard_mask(word.read_scoreboard()) | to_scoreboard_mask(word.write_scoreboard());
    get_hazard(reg).read_by_recorder = true;
  }
  // The uniform unit can write a register before an earlier instruction of another unit has read it.
  if (!variable && std::ranges::contains(op.reads, RegisterKind::kUniform, &Register::kind)) delay_until(0, cycle_ + 3);
}

Position Assembler::emit(const Instruction& instruction, sm90::Word word) {
  const sm90::Schedule schedule = sm90::get_schedule(instruction);
  unsigned scoreboards = 0;
  for (const Register reg : instruction.writes)
    if (get_hazard(reg).read_by_recorder) scoreboards |= get_hazard(reg).reading;
  wait(scoreboards, 0);  // On an instruction of its own, since some of the program's take no wait mask.

  // The compiler leaves a scoreboard out where a later instruction's covers it, or where nothing needs one.
  const bool variable = schedule.timing == Timing::kVariable;
  const bool reads = std::ranges::any_of(instruction.reads, [](Register reg) { return !is_predicate(reg); });
  if (variable && !word.write_scoreboard()) {
    if (!instruction.writes.empty())
      word.set_write_scoreboard(write_scoreboard_);
    else if (reads && !word.read_scoreboard() && instruction.flow == Flow::kNext)
      word.set_read_scoreboard(read_scoreboard_);
  }
  word.clear_reuse();
  append(word, false);

  if (schedule.timing != Timing::kAsynchronous) {
    track_results(word, instruction.writes, schedule);
    const unsigned reading =
        to_scoreboard_mask(word.read_scoreboard() ? word.read_scoreboard() : word.write_scoreboard());
    for (const Register reg : instruction.reads)
      if (reading != 0 && !is_predicate(reg)) get_hazard(reg).reading |= reading;
  }
  return position() - 1;
}

bool Assembler::is_ready(Register reg) const {
  const Hazard& hazard = hazards_[RegisterSet::get_bit_index(reg)];
  return hazard.writing == 0 && hazard.ready_at <= cycle_;
}

void Assembler::wait_until_idle() {
  unsigned scoreboards = 0;
  uint64_t cycle = 0;
  for (const Register reg : tracked_) {
    scoreboards |= get_hazard(reg).writing | get_hazard(reg).reading;
    cycle = std::max(cycle, get_hazard(reg).ready_at);
  }
  wait(scoreboards, cycle);
  tracked_.clear();
  is_tracked_ = {};
}

void Assembler::add_fixup(Field field, BranchTarget target) { fixups_.push_back({position() - 1, field, target}); }

Label Assembler::new_label() {
  labels_.emplace_back();
  return Label(labels_.size() - 1);
}

void Assembler::bind(Label label) {
  wait_until_idle();
  mark(label);
  may_stall_last_ = false;
}

void Assembler::branch(Label label, const std::optional<Guard>& guard) {
  wait_until_idle();
  emit(sm90::branch().only_if(guard));
  add_fixup(Field::kRelative, {label});
  may_stall_last_ = false;
}

void Assembler::pad() {
  // The instruction cache reads ahead, and must not load the addresses where later code will be written.
  constexpr unsigned kReadAhead = 256, kAlignment = 64;
  words_.resize((words_.size() + kReadAhead) / kAlignment * kAlignment, sm90::nop().word);
}

Bytes Assembler::link(DeviceAddress address) const {
  std::vector<sm90::Word> words = words_;
  const auto address_of = [&](Position at) { return address.value + (at.value * sizeof(sm90::Word)); };
  for (const auto& [position, field, target] : fixups_) {
    sm90::Word& word = words[position.value];
    const uint64_t absolute = (target.label ? address_of(labels_[target.label->value]) : 0) + target.addend;
    const auto relative = static_cast<int64_t>(absolute - address_of(position + 1));
    switch (field) {
      case Field::kRelative:
        word.set_target(relative);
        break;
      case Field::kAbsolute:
        word.set_target(static_cast<int64_t>(absolute));
        break;
      case Field::kConvergence:
        word.set_convergence_point(relative);
        break;
      case Field::kLoadedPc:
        word.set_loaded_pc(relative);
        break;
      case Field::kLowHalf:
        word.set_immediate(absolute);
        break;
      case Field::kHighHalf:
        word.set_immediate(absolute >> 32);
        break;
      case Field::kFromStart:
        word.set_immediate(absolute - address.value);
        break;
    }
  }
  Bytes code(bytes());
  std::memcpy(code.data(), words.data(), code.size());
  return code;
}

}  // namespace cudarr
