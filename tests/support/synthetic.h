// Synthetic code and steps, for exercising the codec and the replayer's rules. None of it is a recording.
#pragma once

#include <algorithm>
#include <functional>
#include <random>

#include "schema/steps.h"

namespace cudarr::test {

constexpr Register general(uint8_t number) { return {RegisterKind::kGeneral, number}; }
constexpr Register uniform(uint8_t number) { return {RegisterKind::kUniform, number}; }
constexpr Register predicate(uint8_t number) { return {RegisterKind::kPredicate, number}; }

// Gives the instructions addresses and puts them in one function.
inline Code make_synthetic_code(std::vector<Instruction> instructions) {
  Code code{.architecture = "sm_90", .instructions = std::move(instructions)};
  code.functions = {{"synthetic", InstructionIndex(0), static_cast<uint32_t>(code.instructions.size())}};
  for (size_t i = 0; i < code.instructions.size(); ++i) {
    code.instructions[i].address = DeviceAddress(0x1000 + (16 * i));
    code.instructions[i].decoded = true;
  }
  return code;
}

using LaneFunction = std::function<uint32_t(Register reg, unsigned lane)>;

inline void add_step(StepChunk& chunk, const Code& code, Step step, const LaneFunction& value) {
  step.first_word = chunk.words.size();
  chunk.steps.push_back(step);
  if (!has_words(step)) return;
  for (const Register reg : code[step.instruction].writes) {
    const size_t first = chunk.words.size();
    chunk.words.resize(first + count_step_words(reg));
    uint32_t* words = &chunk.words[first];
    if (reg.kind == RegisterKind::kUniform) *words = value(reg, 0);
    if (reg.kind == RegisterKind::kUniformPredicate) *words = value(reg, 0) & 1;
    for (const unsigned lane : step.executed) {
      if (reg.kind == RegisterKind::kGeneral) words[lane] = value(reg, lane);
      if (reg.kind == RegisterKind::kPredicate) *words |= (value(reg, lane) & 1) << lane;
    }
  }
}

// Code and steps of every kind that the codec distinguishes.
class RandomSteps {
 public:
  explicit RandomSteps(uint32_t seed) : random_(seed) {}

  uint32_t random_below(uint64_t limit) { return random_() % limit; }

  Register any_register() {
    const auto kind = random_below(3) != 0 ? RegisterKind::kGeneral : static_cast<RegisterKind>(random_below(4));
    return Register{kind} + random_below(7);
  }

  LaneMask mask() {
    const std::array<uint32_t, 6> choices = {
        ~0U, ~0U, 0, 1U << random_below(32), ~0U >> random_below(32), random_below(1ULL << 32)};
    return {choices[random_below(choices.size())]};
  }

  Row row() {
    const uint32_t first = random_() >> random_below(32), stride = random_() >> random_below(32),
                   shape = random_below(8);
    const uint32_t period = 1U << random_below(5), shift = 8 * random_below(4);
    Row row;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const std::array<uint32_t, 8> choices = {0,
                                               first,
                                               first - (lane * stride),
                                               first + (lane % period * 4) + (lane / period * stride),
                                               lane < period ? random_below(1ULL << 32) : row[lane - period],
                                               first + (random_below(1ULL << 32) >> shift),
                                               random_below(2),
                                               last_row_[lane] + stride};
      row[lane] = choices[shape];
    }
    return last_row_ = row;
  }

  LaneValues values() {
    LaneValues values{mask(), row()};
    for (const unsigned lane : ~values.known) values.lanes[lane] = 0;
    return values;
  }

  Code code(size_t size) {
    std::vector<Instruction> instructions(size);
    for (Instruction& instruction : instructions) {
      for (unsigned i = random_below(3); i > 0; --i)
        if (const Register reg = any_register(); !std::ranges::count(instruction.writes, reg))
          instruction.writes.push_back(reg);
      for (unsigned i = random_below(4); i > 0; --i)
        instruction.operands.push_back(
            {.kind = OperandKind::kRegister, .negated = random_below(4) == 0, .reg = any_register()});
    }
    return make_synthetic_code(std::move(instructions));
  }

  StepChunk chunk(const Code& code, size_t steps) {
    StepChunk chunk;
    Step step{InstructionIndex(0), LaneMask::all()};
    for (uint32_t i = 0; i < steps; ++i) {
      step.instruction.value =
          (random_below(12) == 0 ? random_below(1 << 20) : step.instruction.value + 1) % code.instructions.size();
      if (random_below(12) == 0) step.active = mask() | LaneMask::only(random_below(32));
      step.executed = random_below(8) == 0 ? step.active & mask() : step.active;
      step.values_known = random_below(40) != 0;
      const Row result = row();
      add_step(chunk, code, step, [&](Register reg, unsigned lane) { return result[lane] + reg.number; });
      if (random_below(30) == 0)
        chunk.patches.push_back({i, static_cast<PatchReason>(random_below(3)), any_register(), mask(), values()});
    }
    return chunk;
  }

 private:
  std::mt19937 random_;
  Row last_row_{};
};

}  // namespace cudarr::test
