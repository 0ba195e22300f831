// The syntax of one instruction as nvdisasm prints it. Nothing here knows what any opcode means.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sass/instruction.h"

namespace cudarr::sass {

// "@!P0 LDG.E R2, desc[UR4][R2.64]" in parts, which point into that text.
struct Statement {
  std::string_view guard;      // "!P0"
  std::string_view opcode;     // "LDG"
  std::string_view modifiers;  // ".E"
  std::vector<std::string_view> operands;
};

Statement split_statement(std::string_view text);

enum class Form : uint8_t {
  kData,        // R0, UR0, RZ, URZ
  kPredicate,   // P0, UP0, PT, UPT
  kPredicates,  // PR, UPR: all predicates of one kind
  kInteger,     // 0x10
  kFloat,       // 1.5, -QNAN. The text loses a NaN's payload, so the value is left to the encoding.
  kAddress,     // [R0+0x10], desc[UR4][R2.64]
  kConstant,    // c[0x0][R0+0x10], cx[UR4][0x10]
  kDescriptor,  // desc[UR4], gdesc[UR4], idesc[UR4], tmem[UR4+0x10]
  kSpecial,     // SR_TID.X
  kName,        // B0, SB0, gsb0, 2D, {2,1}
};

// The expression between brackets: base * scale + uniform + offset.
struct Address {
  std::optional<Register> base;
  std::optional<Register> uniform;
  int64_t offset = 0;
  uint8_t scale = 1;
  uint8_t base_width = 0;  // 2 for R0.64, 1 for R0.U32, and 0 where the text leaves it to the opcode.
  uint8_t bank = 0;
};

struct Token {
  Form form = Form::kName;
  Operand operand;  // The fields that follow from its text: not `width` or `written`.
  Address address;
  std::optional<Register> descriptor;  // The first of `descriptor_width` registers.
  uint8_t descriptor_width = 2;
};

// Empty for syntax that is not known.
std::optional<Token> parse_operand(std::string_view text);

}  // namespace cudarr::sass
