// A probe is one sm_90 instruction under test. A trial executes it once in one warp, on operands of an OperandPool.
//
// enumerate_forms.py numbers the instruction's registers so that each has a role: the destination starts at R8, and
// the operands A, B and C at R32, R16 and R24. Uniform registers have the same numbers. An instruction that accesses
// memory addresses a cell of 16 bytes for each lane, which starts as operand A.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sass/instruction.h"
#include "sass/target/sm90_encoder.h"
#include "tests/forms/operands.h"

namespace cudarr::test {

inline constexpr size_t kLaneOperandCount = 3584 * kLanes;             // For each probe. Over 100,000 are distinct.
inline constexpr size_t kPoolSize = kLaneOperandCount + (9 * kLanes);  // Wide operands read further elements.
inline constexpr uint32_t kConstantOffset = 0x240, kConstantWordCount = 256;  // The operands in constant bank 0.
inline constexpr Register kCell = {RegisterKind::kGeneral, 56};  // These registers stand for the cell's words.
inline constexpr unsigned kCellWordCount = 4, kCellBytes = 4 * kCellWordCount;
inline constexpr uint32_t kFirstSharedCell = 0x800;

struct Probe {
  sm90::Word encoding;
  Instruction instruction;
  OperandFormat format = OperandFormat::kInteger;
  std::optional<Access> access;       // Of any space but constant memory.
  std::vector<Register> inputs;       // All that a trial initializes, in order: also the outputs and the guard.
  std::vector<Register> outputs;      // In order.
  unsigned lanes_per_trial = kLanes;  // 1 if every register is uniform.

  size_t get_trial_count() const { return kLaneOperandCount / lanes_per_trial; }
};

// Returns nothing if cudarr does not decode `text`, or if its address cannot select a cell for each lane.
std::optional<Probe> make_probe(sm90::Word encoding, std::string_view text);

// Returns the index of the 32-bit word that initializes `reg` in lane 0 of the first trial, in an array of
// LaneOperands. Each further lane reads the next element, and each trial starts `lanes_per_trial` elements later. A
// uniform register has lane 0's value. Predicate N is bit N of the word, and uniform predicate N is bit 8 + N.
unsigned get_operand_word_index(Register reg);

// Returns the word at `kConstantOffset + 4 * index`.
uint32_t get_constant_word(std::span<const LaneOperands> operands, unsigned index);

// The outputs of one trial, in order: 32 words for a general register, a lane mask for a predicate, and one word for a
// uniform register or predicate.
using TrialResult = std::vector<uint32_t>;

constexpr unsigned get_result_word_count(Register reg) { return reg.kind == RegisterKind::kGeneral ? kLanes : 1; }

}  // namespace cudarr::test
