// Most results look random but follow from rows that the chunk already holds. A formula says how, in a few bytes.
//
// This is prediction, not emulation. The encoder tries each formula on the instruction's operands, whatever its opcode,
// and the file holds both the formula and the residual. So the decoder needs to know nothing of any GPU.
#pragma once

#include <optional>

#include "schema/codec/streams.h"
#include "schema/steps.h"

namespace cudarr {

// The numbers of both enumerations are part of the format.
enum class Operation : uint8_t {
  kFloatMultiplyAdd,  // a * b + c in binary32, rounded once to nearest even. Any NaN becomes 0x7fffffff.
  kMultiplyAdd,       // a * b + c
  kAdd,               // a + b + c
  kXor,               // a ^ b ^ c
  kAndOr,             // a & b | c
  kShiftRight,        // (a >> b % 32) + c
};

struct FormulaTerm {
  enum Kind : uint8_t { kNumber, kGeneral, kUniform };
  Kind kind = kNumber;
  bool negated = false;
  uint32_t value = 0;  // The number itself, or the register's.
};

struct Formula {
  Operation operation = Operation::kAdd;
  std::array<FormulaTerm, 3> terms;
};

// The words that the latest step of the chunk to write each register has for it; null means zeros.
struct LatestWords {
  std::array<const uint32_t*, 256> general{}, uniform{};

  void record_writes(const Instruction& instruction, const uint32_t* words);
};

Row evaluate(const Formula& formula, const LatestWords& latest);

// Finds a formula that differs from `row` by the same amount in all of `lanes`.
std::optional<Formula> find_formula(const Instruction& instruction, const LatestWords& latest, const uint32_t* row,
                                    LaneMask lanes);

void put_formula(Bytes& out, const Formula& formula);
std::optional<Formula> get_formula(ByteReader& in);

}  // namespace cudarr
