// The accepted forms of the floating-point instructions.
#include <algorithm>
#include <utility>

#include "sass/semantics/families.h"
#include "sass/semantics/float_definitions.h"
#include "sass/semantics/float_host.h"

namespace cudarr::sass {
namespace {

std::optional<FloatFormat> parse_float_format(std::string_view name) {
  static constexpr std::pair<std::string_view, FloatFormat> kFormats[] = {
      {"F64", kF64},   {"F32", kF32},   {"TF32", kTF32}, {"F16", kF16},   {"BF16", kBF16}, {"E5M2", kE5M2},
      {"E4M3", kE4M3}, {"E3M2", kE3M2}, {"E2M3", kE2M3}, {"E2M1", kE2M1}, {"E8", kUE8M0}};
  for (const auto& [format_name, format] : kFormats)
    if (name == format_name) return format;
  return std::nullopt;
}

// Returns the format that the `index`th of the format modifiers names, or `absent`.
FloatFormat find_float_format(const Match& match, unsigned index, FloatFormat absent) {
  for (std::string_view group : match.groups)
    while (!group.empty())
      if (const auto format = parse_float_format(take_field(group, '.')); format && index-- == 0) return *format;
  return absent;
}

IntegerFormat find_integer_format(const Match& match) {
  const unsigned index = match.find({"U8", "S8", "U16", "S16", "U32", "S32", "U64", "S64"}).value_or(5);
  return {static_cast<uint8_t>(8 << (index / 2)), index % 2 == 1};
}

FloatAttributes make_float_attributes(const Match& match, FloatOperation kind, FloatFormat format,
                                      uint8_t element_count = 1) {
  const Rounding integral_rounding = match.choose<Rounding>({"", "FLOOR", "CEIL", "TRUNC"});
  return {.kind = kind,
          .source_formats = {format, format, format},
          .result_format = format,
          .mode = {.rounding = match.choose({"", "RM", "RP", "RZ"}, integral_rounding),
                   .flush_denormals = match.has("FTZ") || match.has("FMZ"),
                   .zero_product = match.has("FMZ"),
                   .saturate = match.has("SAT"),
                   .saturate_finite = match.has("SATFINITE"),
                   .relu = match.has("RELU")},
          .element_count = element_count};
}

// The opcode's first letter says what it computes on: a double, two 16-bit values, or a float.
FloatAttributes make_attributes_from_opcode(const Match& match, FloatOperation kind) {
  const char letter = match.get_opcode().front();
  if (letter == 'H' || letter == 'V') return make_float_attributes(match, kind, match.has("BF16_V2") ? kBF16 : kF16, 2);
  return make_float_attributes(match, kind, letter == 'D' ? kF64 : kF32);
}

// A suffix such as .H0_H1 names the operand of element 1 first. `stride` is the distance between adjacent elements.
std::array<uint8_t, 2> get_element_offsets(Selector selector, unsigned stride) {
  const auto get_adjacent = [&](unsigned first) {
    return std::array{static_cast<uint8_t>(first), static_cast<uint8_t>(first + stride)};
  };
  switch (selector) {
    case Selector::kB1:
      return get_adjacent(8);
    case Selector::kB2:
    case Selector::kH1:
      return get_adjacent(16);
    case Selector::kB3:
      return get_adjacent(24);
    case Selector::kH0H0:
    case Selector::kF32:
      return {0, 0};
    case Selector::kH1H1:
      return {16, 16};
    case Selector::kH0H1:
    case Selector::kH0NegatedH1:
      return {static_cast<uint8_t>(stride), 0};
    default:
      return get_adjacent(0);
  }
}

// Returns how many low bits of `source`, which has no selector, affect the result.
unsigned count_used_bits(const FloatAttributes& attributes, unsigned source) {
  if (attributes.kind == FloatOperation::kFromInteger) return attributes.integer_format.bit_count;
  if (attributes.merges && source == attributes.get_merged_source())
    return 32 - attributes.get_result_stride() * attributes.element_count;
  return attributes.source_formats[source].storage_bit_count() *
         (attributes.packs_two_sources ? 1 : attributes.element_count);
}

bool finish_float_operation(FloatAttributes attributes, Operation& operation) {
  for (unsigned index = 0; index < attributes.element_offsets.size(); ++index) {
    Source& source = operation.sources[index];
    const unsigned stride = attributes.packs_two_sources ? 0 : attributes.source_formats[index].storage_bit_count();
    attributes.element_offsets[index] = get_element_offsets(source.selector, stride);
    if (source.selector == Selector::kH0NegatedH1 && !source.absolute) source.xor_mask ^= kF32.sign_mask();
    // With this, an immediate that has an absolute value is always Operation::bound_constant.
    if (source.is_immediate()) source.absolute = false;
    // The bits that the operation does not read need not be known.
    if (source.selector == Selector::kNone && !source.is_immediate())
      source.and_mask &= ~uint64_t{0} >> (64 - count_used_bits(attributes, index));
  }
  operation.set_attributes(attributes);
  operation.evaluator = get_float_definition(operation);
  use_host_arithmetic(operation);
  return true;
}

FloatOperation get_arithmetic_kind(const Match& match) {
  if (match.get_opcode().contains("ADD")) return FloatOperation::kAdd;
  return match.get_opcode().contains("MUL") ? FloatOperation::kMultiply : FloatOperation::kMultiplyAdd;
}

bool lower_float_arithmetic(const Match& match, Operation& operation) {
  FloatAttributes attributes = make_attributes_from_opcode(match, get_arithmetic_kind(match));
  const unsigned scale_index = match.find({"D8", "D4", "D2", "", "M2", "M4", "M8"}).value_or(3);
  attributes.scale = static_cast<int8_t>(static_cast<int>(scale_index) - 3);
  attributes.zeroes_out_of_bounds = match.has("OOB");
  return finish_float_operation(attributes, operation);
}

// On sm_75 a source of a 16-bit operation may be one float, which is truncated and serves for both elements.
bool lower_arithmetic_with_float_source(const Match& match, Operation& operation) {
  if (match.target.last_sm != 75) return false;
  FloatAttributes attributes = make_attributes_from_opcode(match, get_arithmetic_kind(match));
  for (unsigned index = 0; index < attributes.source_formats.size(); ++index) {
    Source& source = operation.sources[index];
    if (source.selector != Selector::kF32) continue;
    attributes.source_formats[index] = kF32;
    source.and_mask |= kF16.sign_mask();
    source.xor_mask &= ~kF16.sign_mask();
  }
  return finish_float_operation(attributes, operation);
}

// FADD2, FMUL2 and FFMA2. A source is a pair of floats, or one float for both elements.
bool lower_float_pair_arithmetic(const Match& match, Operation& operation) {
  for (unsigned item = 1; item < match.tokens.size(); ++item) {
    Source& source = operation.sources[item - 1];
    if (match.has_suffix(item, "F32x2")) {
      source.selector = match.has_suffix(item, "LO_HI") ? Selector::kH0H1 : Selector::kH1H0;
    } else if (match.has_suffix(item, "F32") || match.tokens[item]->form == Form::kFloat) {
      source.selector = Selector::kF32;
    } else {
      return false;
    }
    // .NP negates the operand of element 1.
    if (!match.has_suffix(item, "NP")) continue;
    if (source.absolute || source.selector == Selector::kF32) return false;
    source.xor_mask ^= source.selector == Selector::kH0H1 ? kF32.sign_mask() : kF64.sign_mask();
  }
  return finish_float_operation(make_float_attributes(match, get_arithmetic_kind(match), kF32, 2), operation);
}

// FHADD and FHFMA. The result and the addend are floats, and the other sources have 16 bits.
bool lower_mixed_arithmetic(const Match& match, Operation& operation) {
  FloatAttributes attributes = make_float_attributes(match, get_arithmetic_kind(match), kF32);
  std::fill_n(attributes.source_formats.begin(), attributes.kind == FloatOperation::kAdd ? 1 : 2,
              find_float_format(match, 0, kF16));
  return finish_float_operation(attributes, operation);
}

// HADD2.F32 adds the low elements. The rules require one to be zero, so the precision of the sum does not matter.
bool lower_widening_add(const Match& match, Operation& operation) {
  FloatAttributes attributes = make_float_attributes(match, FloatOperation::kAdd, kF16);
  attributes.result_format = kF32;
  return finish_float_operation(attributes, operation);
}

bool lower_swizzled_add(const Match& match, Operation& operation) {
  static constexpr std::string_view kSigns[] = {"PP", "PN", "NP", "ZP"};
  FloatAttributes attributes = make_attributes_from_opcode(match, FloatOperation::kSwizzledAdd);
  const std::string_view pattern = match.get_text(3);
  if (pattern.size() != 8 || operation.is_uniform) return false;
  for (unsigned offset = 0; offset < pattern.size(); offset += 2) {
    const auto* signs = std::ranges::find(kSigns, pattern.substr(offset, 2));
    if (signs == std::end(kSigns)) return false;
    attributes.quad_signs |= (signs - kSigns) << offset;
  }
  return finish_float_operation(attributes, operation);
}

bool lower_float_selection(const Match& match, Operation& operation) {
  operation.unknown_filter = filter_unknown_selection;
  return finish_float_operation(make_attributes_from_opcode(match, FloatOperation::kSelect), operation);
}

bool lower_float_extremum(const Match& match, Operation& operation) {
  FloatAttributes attributes = make_attributes_from_opcode(match, FloatOperation::kExtremum);
  attributes.propagates_nan = match.has("NAN");
  attributes.xors_signs = match.has("XORSIGN");
  return finish_float_operation(attributes, operation);
}

bool lower_float_comparison(const Match& match, Operation& operation) {
  FloatAttributes attributes = make_attributes_from_opcode(
      match, match.get_opcode().contains("SETP") ? FloatOperation::kSetPredicates : FloatOperation::kSetValue);
  // The index of each name is its set of relations.
  const std::optional<unsigned> relations = match.find(
      {"F", "LT", "EQ", "LE", "GT", "NE", "GE", "NUM", "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU", "T"});
  if (!relations) attributes.kind = FloatOperation::kTestExtremum;
  attributes.relations = relations.value_or(match.has("MIN") ? kFloatLess : kFloatGreater);
  if (match.has("OR")) attributes.combine = FloatCombine::kOr;
  if (match.has("XOR")) attributes.combine = FloatCombine::kXor;
  if (match.has("BF16_V2") && match.has("FTZ")) return false;  // The GPU rejects it.
  attributes.true_is_one = match.has("BF");
  attributes.ands_elements = match.has("H_AND");
  return finish_float_operation(attributes, operation);
}

bool lower_division_check(const Match& match, Operation& operation) {
  return finish_float_operation(make_attributes_from_opcode(match, FloatOperation::kCheckDivision), operation);
}

bool lower_round_to_integral(const Match& match, Operation& operation) {
  const FloatFormat format = find_float_format(match, 0, kF32);
  return finish_float_operation(make_float_attributes(match, FloatOperation::kRoundToIntegral, format), operation);
}

// F2F and F2FP. Before sm_89, F2FP names neither a source of kF32 nor a result of kF16.
bool lower_float_conversion(const Match& match, Operation& operation) {
  FloatAttributes attributes =
      make_float_attributes(match, FloatOperation::kConvert, find_float_format(match, 1, kF32));
  attributes.result_format = find_float_format(match, 0, kF16);
  attributes.packs_two_sources = match.has("PACK_AB") || match.has("PACK_AB_MERGE_C");
  attributes.merges = match.instruction.modifiers.contains("MERGE_C");
  if (attributes.packs_two_sources || match.instruction.modifiers.contains("UNPACK_B")) attributes.element_count = 2;
  return finish_float_operation(attributes, operation);
}

bool lower_float_to_integer(const Match& match, Operation& operation) {
  FloatAttributes attributes =
      make_float_attributes(match, FloatOperation::kToInteger, find_float_format(match, 0, kF32));
  attributes.integer_format = find_integer_format(match);
  attributes.nan_to_zero = match.has("NTZ") || attributes.mode.relu;
  if (match.get_opcode().ends_with("F2IP")) {
    attributes.element_count = 2;
    attributes.packs_two_sources = attributes.merges = true;
  }
  return finish_float_operation(attributes, operation);
}

bool lower_integer_to_float(const Match& match, Operation& operation) {
  FloatAttributes attributes =
      make_float_attributes(match, FloatOperation::kFromInteger, find_float_format(match, 0, kF32));
  attributes.integer_format = find_integer_format(match);
  // The immediate of a 64-bit source is its upper word, although nvdisasm prints it without the lower one.
  if (Source& source = operation.sources[0]; source.is_immediate() && source.width == 2) source.xor_mask <<= 32;
  return finish_float_operation(attributes, operation);
}

bool lower_special_function(const Match& match, Operation& operation) {
  FloatAttributes attributes =
      make_float_attributes(match, FloatOperation::kSpecialFunction, find_float_format(match, 0, kF32));
  attributes.function =
      match.choose<SpecialFunction>({"RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "COS", "TANH", "RCP64H", "RSQ64H"});
  return finish_float_operation(attributes, operation);
}

// Macros, so that the rules can concatenate them with other literals.
#define ROUNDING " RM|RP|RZ?"
#define INTEGRAL_ROUNDING " FLOOR|CEIL|TRUNC?"
#define RELATION "LT|EQ|LE|GT|NE|GE|NUM|NAN|LTU|EQU|LEU|GTU|NEU|GEU"
#define INTEGER "U8|S8|U16|S16|U32|U64|S64?"
#define SCALAR " x:float"
#define HALF " rc:half2:halves"
#define HALF2 " x:half2:swizzle"
#define FLOAT2 " rf:float2:F32:F32x2:HI_LO:LO_HI:NP"

constexpr Rule kFloatRules[] = {
    {"FADD FADD32I UFADD", "FTZ?" ROUNDING " SAT?", "R" SCALAR SCALAR, lower_float_arithmetic},
    {"FMUL FMUL32I UFMUL", "FTZ|FMZ? D8|D4|D2|M2|M4|M8?" ROUNDING " SAT?", "R" SCALAR SCALAR, lower_float_arithmetic},
    {"FFMA FFMA32I UFFMA", "FTZ|FMZ?" ROUNDING " SAT?", "R" SCALAR SCALAR SCALAR, lower_float_arithmetic},
    {"FADD2 FMUL2", "FTZ?" ROUNDING, "R" FLOAT2 FLOAT2, lower_float_pair_arithmetic},
    {"FFMA2", "FTZ?" ROUNDING, "R" FLOAT2 FLOAT2 FLOAT2, lower_float_pair_arithmetic},
    {"FHADD UFHADD", "BF16?" ROUNDING " SAT?", "R" HALF SCALAR, lower_mixed_arithmetic},
    {"FHFMA UFHFMA", "BF16?" ROUNDING " SAT?", "R" HALF HALF SCALAR, lower_mixed_arithmetic},
    {"FSWZADD", "FTZ?" ROUNDING " NDV", "R r r n", lower_swizzled_add},
    {"FSEL UFSEL", "FTZ?", "R" SCALAR SCALAR " p", lower_float_selection},
    {"FMNMX UFMNMX", "FTZ? NAN? XORSIGN?", "R" SCALAR SCALAR " p", lower_float_extremum},
    {"FMNMX3", "FTZ? NAN?", "R" SCALAR SCALAR SCALAR " p", lower_float_extremum},
    {"FSET UFSET", "BF F|T|" RELATION " FTZ? AND|OR|XOR", "R" SCALAR SCALAR " p", lower_float_comparison},
    {"FSETP UFSETP", "F|T|" RELATION " FTZ? AND|OR|XOR", "P P" SCALAR SCALAR " p", lower_float_comparison},
    {"FCHK", "DIVIDE?", "P" SCALAR SCALAR, lower_division_check},

    {"DADD DMUL", "RM|RP|RZ?", "R" SCALAR SCALAR, lower_float_arithmetic},
    {"DFMA", "RM|RP|RZ?", "R" SCALAR SCALAR SCALAR, lower_float_arithmetic},
    {"DSETP", "MIN|MAX|" RELATION " AND|OR|XOR", "P P" SCALAR SCALAR " p", lower_float_comparison},

    {"HADD2 HADD2_32I", "FTZ? SAT?", "R" HALF2 HALF2, lower_float_arithmetic},
    {"HADD2", "F32 SAT?", "R z:half2:swizzle" HALF2, lower_widening_add},
    {"HADD2", "F32 SAT?", "R" HALF2 " z:half2:swizzle", lower_widening_add},
    {"HADD2 HADD2_32I HMUL2 HMUL2_32I", "BF16_V2", "R" HALF2 HALF2, lower_float_arithmetic},
    {"HMUL2 HMUL2_32I", "FTZ|FMZ? SAT?", "R" HALF2 HALF2, lower_float_arithmetic},
    {"HFMA2 HFMA2_32I", "MMA? FTZ|FMZ|OOB? SAT|RELU?", "R" HALF2 HALF2 ":H0_NH1" HALF2, lower_float_arithmetic},
    {"HFMA2 HFMA2_32I", "MMA? BF16_V2 OOB? RELU?", "R" HALF2 HALF2 ":H0_NH1" HALF2, lower_float_arithmetic},
    {"HADD2 HMUL2", "", "R" HALF2 ":F32" HALF2 ":F32", lower_arithmetic_with_float_source},
    {"HFMA2", "", "R" HALF2 ":F32" HALF2 ":F32" HALF2 ":F32", lower_arithmetic_with_float_source},
    {"HMNMX2", "BF16_V2|FTZ? NAN? XORSIGN?", "R" HALF2 HALF2 " p", lower_float_extremum},
    {"VHMNMX", "BF16_V2|FTZ? NAN?", "R" HALF2 HALF2 HALF2 " p", lower_float_extremum},
    {"HSET2", "BF16_V2? BF? F|T|" RELATION " FTZ? AND|OR|XOR", "R" HALF2 HALF2 " p", lower_float_comparison},
    {"HSETP2", "BF16_V2? F|T|" RELATION " H_AND? FTZ? AND|OR|XOR", "P P" HALF2 HALF2 " p", lower_float_comparison},

    {"FRND UFRND", "FTZ|F64?" INTEGRAL_ROUNDING, "R" SCALAR, lower_round_to_integral},
    {"FRND UFRND", "F16|BF16" INTEGRAL_ROUNDING, "R" HALF, lower_round_to_integral},
    {"F2F UF2F", "FTZ? F16.F32|BF16.F32|F64.F32|F32.F64" ROUNDING, "R" SCALAR, lower_float_conversion},
    {"F2F UF2F", "F16.F64|BF16.F64" ROUNDING, "R" SCALAR, lower_float_conversion},
    {"F2F UF2F", "F32.F16|F64.F16|BF16.F16|F32.BF16|F64.BF16|F16.BF16" ROUNDING, "R" HALF, lower_float_conversion},
    {"F2I UF2I", "FTZ? " INTEGER INTEGRAL_ROUNDING " NTZ?", "R" SCALAR, lower_float_to_integer},
    {"F2I UF2I", INTEGER " F64" INTEGRAL_ROUNDING " NTZ?", "R" SCALAR, lower_float_to_integer},
    {"F2I UF2I", INTEGER " F16|BF16" INTEGRAL_ROUNDING " NTZ?", "R" HALF, lower_float_to_integer},
    {"F2IP UF2IP", "U8 F32 TRUNC? NTZ?", "R x x v:halves", lower_float_to_integer},
    {"F2IP UF2IP", "S8 F32 TRUNC? NTZ? RELU?", "R x x v:halves", lower_float_to_integer},
    {"I2F UI2F", "F16|BF16|F64? U32|U64|S64?" ROUNDING, "R v", lower_integer_to_float},
    {"I2F UI2F", "F16|BF16|F64? U16|S16" ROUNDING, "R v:halves", lower_integer_to_float},
    {"I2F UI2F", "F16|BF16|F64? U8|S8" ROUNDING, "R v:bytes", lower_integer_to_float},
    {"I2FP UI2FP", "F32 U32|S32 RZ?", "R v", lower_integer_to_float},

    {"F2FP UF2FP", "SATFINITE? RELU? BF16|F16.F32|BF16.F32? PACK_AB RZ?", "R x x", lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE? RELU? BF16|F16.F32|BF16.F32? MERGE_C RZ?", "R x v:halves", lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE? RELU? TF32 F32 PACK_B RZ?", "R x", lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE RELU? E5M2|E4M3|E3M2|E2M3 F32 PACK_AB_MERGE_C", "R x x v:halves", lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE RELU? E2M1 F32 PACK_AB_MERGE_C", "R x x v", lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE? E8 F32 PACK_AB_MERGE_C RP|RZ", "R x x v:halves", lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE RELU? E5M2|E4M3|E3M2|E2M3 F16|BF16 UNPACK_B_MERGE_C", "R rc v:halves",
     lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE RELU? E2M1 F16|BF16 UNPACK_B_MERGE_C", "R rc v", lower_float_conversion},
    {"F2FP UF2FP", "SATFINITE? E8 BF16 UNPACK_B_MERGE_C RP|RZ", "R rc v:halves", lower_float_conversion},
    {"F2FP UF2FP", "RELU? F16.E5M2|F16.E4M3|F16.E3M2|F16.E2M3|BF16.E8 UNPACK_B", "R rc:halves", lower_float_conversion},
    {"F2FP UF2FP", "RELU? F16.E2M1 UNPACK_B", "R rc:bytes", lower_float_conversion},

    {"MUFU", "RCP|RSQ|SQRT|EX2|LG2|SIN|COS|TANH|RCP64H|RSQ64H", "R" SCALAR, lower_special_function},
    {"MUFU", "EX2|TANH F16|BF16", "R" HALF, lower_special_function},
};

#undef ROUNDING
#undef INTEGRAL_ROUNDING
#undef RELATION
#undef INTEGER
#undef SCALAR
#undef HALF
#undef HALF2
#undef FLOAT2

}  // namespace

std::span<const Rule> get_float_rules() { return kFloatRules; }

}  // namespace cudarr::sass
