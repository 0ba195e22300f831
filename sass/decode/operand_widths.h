// Rules that compute how many registers each operand of an instruction covers. The text names only the first of them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "sass/decode/syntax.h"
#include "sass/instruction.h"

namespace cudarr::sass {

// By position among the operands that are not predicates. 0 means 1, so a rule may leave out the rest.
using Widths = std::array<uint8_t, 8>;

// `instruction` has its opcode and modifiers; `operands` lacks the predicates. Empty for a form that is not known.
using WidthRule = std::optional<Widths>(const Instruction& instruction, std::span<const Token> operands);

// The size in bytes that the modifiers give the data: 1 for .U8, 16 for .128 or .F32x4, and 4 if they name none.
unsigned get_data_size(const Instruction& instruction);

struct MatrixShape {
  unsigned m = 0, n = 0, k = 0;
};

// The shape that a modifier such as .16816 or .64x128x16 gives.
std::optional<MatrixShape> find_matrix_shape(const Instruction& instruction);

namespace widths {

WidthRule single;        // Whatever the modifiers say: the 64 bits of SHF.U64 come as two operands.
WidthRule pairs;         // Doubles and code addresses.
WidthRule sized;         // All as wide as get_data_size.
WidthRule sized_source;  // Like `sized`, with a result of one register.
WidthRule multiply_add;
WidthRule special_pair;
WidthRule float_pairs;
WidthRule float_to_float;
WidthRule float_to_integer;
WidthRule integer_to_float;
WidthRule matrix_move;
WidthRule matrix_conversion;
WidthRule warp_matrix;
WidthRule warpgroup_matrix;
WidthRule tensor_memory_move;
WidthRule tensor_core_multiply;
WidthRule memory_barrier;
WidthRule tensor_copy;
WidthRule texture;
WidthRule surface;

}  // namespace widths
}  // namespace cudarr::sass
