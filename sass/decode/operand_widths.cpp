#include "sass/decode/operand_widths.h"

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <ranges>
#include <string_view>
#include <utility>

#include "common/strings.h"

namespace cudarr::sass {
namespace {

using Operands = std::span<const Token>;

constexpr Widths fill_widths(unsigned width) {
  Widths result;
  result.fill(width);
  return result;
}

Widths make_widths(std::initializer_list<unsigned> widths) {
  Widths result{};
  std::ranges::copy(widths, result.begin());
  return result;
}

auto split_modifiers(const Instruction& instruction) {
  return std::views::split(instruction.modifiers, '.') |
         std::views::transform([](auto part) { return std::string_view(part); });
}

bool has_any_modifier(const Instruction& instruction, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return instruction.has_modifier(name); });
}

unsigned pair_if(bool wide) { return wide ? 2 : 1; }
unsigned get_data_width(const Instruction& instruction) { return (get_data_size(instruction) + 3) / 4; }

// Reads "64x128x16", or "16816" and "884", in which n is always 8.
std::optional<MatrixShape> parse_shape(std::string_view text) {
  const auto number = [](std::string_view digits) { return parse_integer<unsigned>(digits).value_or(0); };
  MatrixShape shape;
  if (const size_t first = text.find('x'), last = text.rfind('x'); first != last) {
    shape = {number(text.substr(0, first)), number(text.substr(first + 1, last - first - 1)),
             number(text.substr(last + 1))};
  } else if (text.starts_with("168")) {
    shape = {16, 8, number(text.substr(3))};
  } else if (text.starts_with("88")) {
    shape = {8, 8, number(text.substr(2))};
  }
  if (shape.m == 0 || shape.n == 0 || shape.k == 0) return std::nullopt;
  return shape;
}

unsigned get_factor_bits(const Instruction& instruction) {
  switch (instruction.opcode.front()) {
    case 'D':
      return 64;
    case 'H':
      return instruction.has_modifier("TF32") ? 32 : 16;
    case 'B':
      return 1;
    case 'O':
      return 4;
    default:
      return has_any_modifier(instruction, {"S4", "U4"}) ? 4 : 8;
  }
}

unsigned get_accumulator_bits(const Instruction& instruction) {
  if (instruction.opcode.starts_with('D')) return 64;
  return instruction.has_modifier("F16") && !instruction.has_modifier("F32") ? 16 : 32;
}

// A texture instruction ends in a mask of the components that it returns, unless it returns all four.
unsigned count_texture_components(Operands operands) {
  const bool masked = operands.back().form == Form::kInteger && operands[operands.size() - 2].form != Form::kData;
  return masked ? std::popcount(operands.back().operand.value & 0xf) : 4;
}

}  // namespace

std::optional<MatrixShape> find_matrix_shape(const Instruction& instruction) {
  for (const std::string_view modifier : split_modifiers(instruction))
    if (const auto shape = parse_shape(modifier)) return shape;
  return std::nullopt;
}

unsigned get_data_size(const Instruction& instruction) {
  static constexpr std::pair<std::string_view, unsigned> kSizes[] = {
      {"U8", 1},     {"S8", 1},     {"U16", 2},     {"S16", 2},   {"64", 8},     {"U64", 8},
      {"S64", 8},    {"F64", 8},    {"F32x2", 8},   {"F16x4", 8}, {"BF16x4", 8}, {"128", 16},
      {"F32x4", 16}, {"F16x8", 16}, {"BF16x8", 16}, {"256", 32}};
  for (const std::string_view modifier : split_modifiers(instruction))
    for (const auto& [name, size] : kSizes)
      if (modifier == name) return size;
  return 4;
}

namespace widths {

std::optional<Widths> single(const Instruction&, Operands) { return fill_widths(1); }
std::optional<Widths> pairs(const Instruction&, Operands) { return fill_widths(2); }

std::optional<Widths> sized(const Instruction& instruction, Operands operands) {
  // The data of a 256-bit access comes as two operands. A fourth operand is a mask of the words that it moves.
  if (instruction.has_modifier("256")) return operands.size() == 3 ? std::optional(fill_widths(4)) : std::nullopt;
  return fill_widths(get_data_width(instruction));
}

std::optional<Widths> sized_source(const Instruction& instruction, Operands) {
  Widths result = fill_widths(get_data_width(instruction));
  result[0] = 1;
  return result;
}

std::optional<Widths> multiply_add(const Instruction& instruction, Operands) {
  return make_widths(
      {pair_if(instruction.has_modifier("WIDE")), 1, 1, pair_if(has_any_modifier(instruction, {"WIDE", "HI"}))});
}

std::optional<Widths> special_pair(const Instruction& instruction, Operands) {
  return fill_widths(pair_if(!instruction.has_modifier("32")));
}

// The result's type comes first.
std::optional<Widths> float_to_float(const Instruction& instruction, Operands) {
  Widths result{};
  size_t count = 0;
  for (const std::string_view modifier : split_modifiers(instruction))
    if (count < 2 && (modifier == "F64" || modifier == "F32" || modifier.ends_with("F16")))
      result[count++] = pair_if(modifier == "F64");
  if (count != 2) return std::nullopt;
  return result;
}

// A source is a pair only if it says so.
std::optional<Widths> float_pairs(const Instruction&, Operands operands) {
  Widths result = fill_widths(2);
  for (size_t index = 1; index < std::min(operands.size(), result.size()); ++index)
    result[index] = pair_if(operands[index].operand.text.contains("F32x2"));
  return result;
}

std::optional<Widths> float_to_integer(const Instruction& instruction, Operands) {
  return make_widths(
      {pair_if(has_any_modifier(instruction, {"S64", "U64"})), pair_if(instruction.has_modifier("F64"))});
}

std::optional<Widths> integer_to_float(const Instruction& instruction, Operands) {
  return make_widths(
      {pair_if(instruction.has_modifier("F64")), pair_if(has_any_modifier(instruction, {"S64", "U64"}))});
}

std::optional<Widths> matrix_move(const Instruction& instruction, Operands) {
  if (!has_any_modifier(instruction, {"M88", "MT88", "M816", "MT168", "MT1616"})) return std::nullopt;
  const unsigned matrix_count = instruction.has_modifier("4") ? 4 : pair_if(instruction.has_modifier("2"));
  return fill_widths(matrix_count * pair_if(instruction.has_modifier("MT1616")));
}

// .M832 widens 4-bit elements to bytes.
std::optional<Widths> matrix_conversion(const Instruction& instruction, Operands) {
  if (!has_any_modifier(instruction, {"MT88", "M832"})) return std::nullopt;
  return make_widths({pair_if(instruction.has_modifier("M832")), 1});
}

// D = A * B + C, each spread evenly over the lanes. A sparse A holds half of its elements.
std::optional<Widths> warp_matrix(const Instruction& instruction, Operands) {
  const auto shape = find_matrix_shape(instruction);
  if (!shape) return std::nullopt;
  if (instruction.modifiers.contains(".STEP")) return fill_widths(2);
  constexpr unsigned kRegisterBits = 32 * kLanes;
  const unsigned bits = get_factor_bits(instruction);
  const unsigned a = shape->m * shape->k * bits / kRegisterBits / pair_if(instruction.has_modifier("SP"));
  const unsigned b = shape->n * shape->k * bits / kRegisterBits;
  const unsigned c = shape->m * shape->n * get_accumulator_bits(instruction) / kRegisterBits;
  // With scale factors, a register pair holds the metadata and those of A.
  return make_widths({c, a, b, c, pair_if(instruction.has_modifier("SF") && instruction.has_modifier("SP"))});
}

// The same over four warps. B is in shared memory, and so is A unless registers come before the descriptor.
std::optional<Widths> warpgroup_matrix(const Instruction& instruction, Operands operands) {
  const auto shape = find_matrix_shape(instruction);
  if (!shape || operands.size() < 3) return std::nullopt;
  const unsigned c = shape->m * shape->n * get_accumulator_bits(instruction) / (4 * 32 * kLanes);
  return operands[1].form == Form::kDescriptor ? make_widths({c, 1, c}) : make_widths({c, 4, 1, c});
}

// A reduction over the loaded values (.STAT) has its result before them.
std::optional<Widths> tensor_memory_move(const Instruction& instruction, Operands) {
  unsigned width = instruction.has_modifier("16dp256bit") ? 4 : pair_if(instruction.has_modifier("16dp128bit"));
  for (const std::string_view modifier : split_modifiers(instruction))
    if (modifier.starts_with('x')) width *= parse_integer<uint8_t>(modifier.substr(1)).value_or(0);
  if (width == 0 || width > 128) return std::nullopt;
  return instruction.has_modifier("STAT") ? make_widths({1, width}) : fill_widths(width);
}

// The register after the descriptors starts a mask with a bit for each lane of tensor memory, or with .WS a descriptor.
std::optional<Widths> tensor_core_multiply(const Instruction& instruction, Operands) {
  return fill_widths(instruction.has_modifier("WS") ? 2 : 4 * pair_if(instruction.has_modifier("2CTA")));
}

// A barrier's state has 64 bits; counts and parities have 32.
std::optional<Widths> memory_barrier(const Instruction& instruction, Operands) {
  if (instruction.has_modifier("ARRIVE")) return make_widths({2, 1, 1});
  if (instruction.has_modifier("PHASECHK")) return fill_widths(1);
  if (has_any_modifier(instruction, {"EXCH", "CCTL", "LD"})) return fill_widths(2);
  return std::nullopt;
}

// The first operand is a run of registers: an address in shared memory, a barrier, and a coordinate for each dimension.
// The second points to global memory.
std::optional<Widths> tensor_copy(const Instruction& instruction, Operands) {
  unsigned dimensions = 0;
  for (const std::string_view modifier : split_modifiers(instruction))
    if (modifier.size() == 2 && modifier[1] == 'D') dimensions = modifier[0] - '0';
  return make_widths({2 + dimensions, 2, 1});
}

// The second operand takes the first two registers of the result, and the first operand the rest; with .F16,
// each takes one. How many registers
// the coordinates and options take depends on the mode; up to four each are assumed to be read.
std::optional<Widths> texture(const Instruction& instruction, Operands operands) {
  if (operands.size() < 4) return std::nullopt;
  const unsigned registers = instruction.has_modifier("F16") ? 2 : count_texture_components(operands);
  const unsigned first = instruction.has_modifier("F16") ? 1 : std::min(registers, 2U);
  Widths result = make_widths({registers - first, first});
  for (size_t i = 2; i < std::min(operands.size(), result.size()); ++i)
    result[i] = operands[i].operand.reg.kind == RegisterKind::kUniform ? 2 : 4;
  return result;
}

std::optional<Widths> surface(const Instruction& instruction, Operands operands) {
  // A formatted access has up to four components. Only for a store is it safe to take all as used.
  const bool formatted = instruction.has_modifier("P");
  if (formatted && instruction.opcode != "SUST") return std::nullopt;
  Widths result = fill_widths(formatted ? 4 : get_data_width(instruction));
  const unsigned coordinates = has_any_modifier(instruction, {"3D", "2D_ARRAY"})
                                   ? 3
                                   : pair_if(has_any_modifier(instruction, {"2D", "1D_ARRAY"}));
  for (size_t i = 0; i < std::min(operands.size(), result.size()); ++i) {
    if (operands[i].form == Form::kAddress) result[i] = coordinates;
    if (operands[i].operand.reg.kind == RegisterKind::kUniform) result[i] = 1;
  }
  return result;
}

}  // namespace widths
}  // namespace cudarr::sass
