#include "sass/semantics/float_definitions.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "sass/semantics/special_function_tables.h"

namespace cudarr::sass {
namespace {

// Returns a source without its negation and absolute value.
uint64_t get_unmodified_source(const Lane& lane, unsigned index) {
  const Source& source = lane.operation.sources[index];
  if (source.is_immediate() && source.absolute) return lane.operation.bound_constant;
  if (source.is_immediate()) {
    const FloatFormat format = get_float_attributes(lane).source_formats[index];
    const uint64_t signs = format.bit_count() == 16 ? 0x8000'8000 : format.sign_mask();
    return source.get_immediate() ^ (source.negated ? signs : 0);
  }
  const auto& rows = lane.registers.rows;
  return (source.width == 2 ? uint64_t{rows[source.slot + 1][lane.index]} << 32 : 0) | rows[source.slot][lane.index];
}

// Returns the operand of `element` in the low bits. The bits above it are arbitrary.
uint64_t get_float_element(const Lane& lane, unsigned source, unsigned element) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  const uint64_t bits = lane.operation.sources[source].width == 2 ? lane.get_pair(source) : lane.get_word(source);
  // Negation and absolute value leave a NaN as it is, which shows wherever its sign reaches the result.
  const FloatFormat format = attributes.source_formats[source];
  const unsigned offset = attributes.element_offsets[source][element];
  const bool keeps_nan =
      (format == kF64 || attributes.result_format == kF64) && attributes.kind != FloatOperation::kFromInteger;
  return (keeps_nan && is_nan(format, bits >> offset) ? get_unmodified_source(lane, source) : bits) >> offset;
}

// Returns an operand in the result's format.
uint64_t get_converted_element(const Lane& lane, unsigned source, unsigned element) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  const uint64_t bits = get_float_element(lane, source, element);
  const FloatFormat format = attributes.source_formats[source];
  return format == attributes.result_format
             ? bits
             : convert_float(attributes.result_format, format, bits, {Rounding::kTowardZero});
}

bool is_padding_nan(uint64_t half) { return (half & 0x7fff) == 0x7ff7; }

uint64_t add_in_quad(const Lane& lane) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  const unsigned signs = attributes.quad_signs >> (lane.index % 4 * 2) & 3;
  const uint64_t a = signs == 3 ? 0 : lane.get_word(0) ^ (signs == 2 ? kF32.sign_mask() : 0);
  return add_floats(kF32, a, lane.get_word(1) ^ (signs == 1 ? kF32.sign_mask() : 0), attributes.mode);
}

// A 16-bit result is the float result, truncated. An overflow still gives infinity.
uint64_t compute_half_special_function(SpecialFunction function, FloatFormat format, uint64_t bits) {
  const auto operand = static_cast<uint32_t>(convert_float(kF32, format, bits));
  const uint32_t result = function == SpecialFunction::kExp2 ? special::compute_exp2(kSpecialFunctionTables, operand)
                                                             : special::compute_tanh(kSpecialFunctionTables, operand);
  const bool overflows = static_cast<int>(result >> 23 & 0xff) - kF32.bias() > format.bias();
  return convert_float(format, kF32, result, {overflows ? Rounding::kNearestEven : Rounding::kTowardZero});
}

template <SpecialFunction kFunction>
uint32_t compute_word_special_function(const Lane& lane) {
  return compute_special_function<kFunction>(kSpecialFunctionTables, lane.get_word(0));
}

template <size_t... kFunctions>
Evaluator get_special_function_evaluator(SpecialFunction function, std::index_sequence<kFunctions...>) {
  const Evaluator evaluators[] = {
      get_vector_evaluator<compute_word_special_function<static_cast<SpecialFunction>(kFunctions)>>()...};
  return evaluators[std::to_underlying(function)];
}

uint64_t compute_float_element(const Lane& lane, unsigned element) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  const FloatFormat from = attributes.source_formats[0];
  const FloatFormat to = attributes.result_format;
  const FloatMode mode = attributes.mode;
  const auto get_operand = [&](unsigned source) { return get_converted_element(lane, source, element); };
  const uint64_t bits = get_float_element(lane, attributes.packs_two_sources ? 1 - element : 0, element);
  switch (attributes.kind) {
    case FloatOperation::kAdd:
      return add_floats(to, get_operand(0), get_operand(1), mode);
    case FloatOperation::kMultiply:
      return multiply_floats(to, get_operand(0), get_operand(1), mode, attributes.scale);
    case FloatOperation::kMultiplyAdd:
      if (attributes.zeroes_out_of_bounds && (is_padding_nan(get_operand(0)) || is_padding_nan(get_operand(1))))
        return 0;
      return multiply_add_floats(to, get_operand(0), get_operand(1), get_operand(2), mode);
    case FloatOperation::kSwizzledAdd:
      return add_in_quad(lane);
    case FloatOperation::kRoundToIntegral:
      return round_to_integral(to, bits, mode);
    case FloatOperation::kConvert:
      return convert_float(to, from, bits, mode) << (to == kTF32 ? kF32.fraction_bits - kTF32.fraction_bits : 0);
    case FloatOperation::kToInteger:
      return convert_float_to_integer(attributes.integer_format, from, bits, mode, attributes.nan_to_zero);
    case FloatOperation::kFromInteger:
      return convert_integer_to_float(to, attributes.integer_format, bits, mode.rounding);
    case FloatOperation::kSpecialFunction:
      return compute_half_special_function(attributes.function, to, bits);
    default:
      std::unreachable();
  }
}

uint64_t compute_rounded(const Lane& lane) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  uint64_t result = compute_float_element(lane, 0);
  const unsigned stride = attributes.get_result_stride();
  if (attributes.element_count == 2) {
    const uint64_t mask = (uint64_t{1} << stride) - 1;
    result = (result & mask) | (compute_float_element(lane, 1) & mask) << stride;
  }
  if (attributes.merges)
    result |= get_float_element(lane, attributes.get_merged_source(), 0) << (stride * attributes.element_count);
  return result;
}

// The operations below do not round, and have no branches. With one element they work on kF32, and with two on a
// 16-bit format.

template <unsigned kElementCount>
FloatFormat get_element_format(const Lane& lane) {
  return kElementCount == 1 ? kF32 : FloatFormat{get_float_attributes(lane).source_formats[0]};
}

template <unsigned kElementCount>
uint32_t get_flushed_element(const Lane& lane, unsigned source, unsigned element) {
  const uint32_t bits = kElementCount == 1 ? lane.get_word(source) : get_half_element(lane, source, element);
  const uint32_t kept_bits = static_cast<uint32_t>(get_float_attributes(lane).mode.flush_denormals) - 1;
  return flush_denormal(get_element_format<kElementCount>(lane), bits) | (bits & kept_bits);
}

uint32_t select_float(const Lane& lane) {
  const uint32_t a = get_flushed_element<1>(lane, 0, 0);
  const uint32_t b = get_flushed_element<1>(lane, 1, 0);
  return lane.get_predicate(0) ? a : b;
}

template <unsigned kElementCount, bool kHasThirdSource>
uint32_t compute_extremum_element(const Lane& lane, unsigned element) {
  const auto select = [&](uint32_t first, unsigned source) {
    return select_float_extremum(get_element_format<kElementCount>(lane), first,
                                 get_flushed_element<kElementCount>(lane, source, element), lane.get_predicate(0),
                                 get_float_attributes(lane).propagates_nan);
  };
  const uint32_t result = select(get_flushed_element<kElementCount>(lane, 0, element), 1);
  return kHasThirdSource ? select(result, 2) : result;
}

template <unsigned kElementCount, bool kHasThirdSource>
uint32_t compute_extremum(const Lane& lane) {
  const uint32_t low = compute_extremum_element<kElementCount, kHasThirdSource>(lane, 0);
  return kElementCount == 1 ? low : low | compute_extremum_element<kElementCount, kHasThirdSource>(lane, 1) << 16;
}

// `kExtremum` defines the operation without .XORSIGN.
template <auto kExtremum>
uint32_t compute_extremum_with_xor_sign(const Lane& lane) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  const FloatFormat format = attributes.result_format;
  uint32_t result = kExtremum(lane);
  for (unsigned element = 0; element < attributes.element_count; ++element) {
    if (is_nan(format, result >> (16 * element))) continue;
    uint32_t signs = 0;
    for (unsigned index = 0; index < attributes.element_offsets.size(); ++index)
      signs ^= get_unmodified_source(lane, index) >> attributes.element_offsets[index][element];
    const uint32_t sign_mask = static_cast<uint32_t>(format.sign_mask()) << (16 * element);
    result = (result & ~sign_mask) | (signs << (16 * element) & sign_mask);
  }
  return result;
}

// Returns 0 or 1, as `condition` is.
uint32_t combine_float_condition(const Lane& lane, uint32_t condition) {
  const auto table = static_cast<uint32_t>(get_float_attributes(lane).combine);
  return table >> (condition * 2 + (lane.get_predicate(0) ? 1 : 0)) & 1;
}

uint32_t test_float_relation(const Lane& lane, uint32_t relation) {
  return (relation & get_float_attributes(lane).relations) != 0 ? 1 : 0;
}

template <unsigned kElementCount>
uint32_t compare_float_element(const Lane& lane, unsigned element) {
  return test_float_relation(lane, get_float_relation(get_element_format<kElementCount>(lane),
                                                      get_flushed_element<kElementCount>(lane, 0, element),
                                                      get_flushed_element<kElementCount>(lane, 1, element)));
}

PredicateResults make_complementary_predicates(const Lane& lane, uint32_t condition) {
  return {combine_float_condition(lane, condition), combine_float_condition(lane, condition ^ 1)};
}

PredicateResults compare_singles(const Lane& lane) {
  return make_complementary_predicates(lane, compare_float_element<1>(lane, 0));
}

PredicateResults compare_doubles(const Lane& lane) {
  const uint32_t relation = get_float_relation(kF64, lane.get_pair(0), lane.get_pair(1));
  return make_complementary_predicates(lane, test_float_relation(lane, relation));
}

PredicateResults compare_halves(const Lane& lane) {
  return {combine_float_condition(lane, compare_float_element<2>(lane, 0)),
          combine_float_condition(lane, compare_float_element<2>(lane, 1))};
}

PredicateResults compare_both_halves(const Lane& lane) {
  return make_complementary_predicates(lane, compare_float_element<2>(lane, 0) & compare_float_element<2>(lane, 1));
}

template <unsigned kElementCount>
uint32_t compare_to_value(const Lane& lane) {
  const uint32_t all_bits = kElementCount == 1 ? ~0U : 0xffff;
  const uint32_t true_value = static_cast<uint32_t>(get_element_format<kElementCount>(lane).one()) |
                              (all_bits & (static_cast<uint32_t>(get_float_attributes(lane).true_is_one) - 1));
  const auto get_value = [&](unsigned element) {
    return -combine_float_condition(lane, compare_float_element<kElementCount>(lane, element)) & true_value;
  };
  return kElementCount == 1 ? get_value(0) : get_value(0) | get_value(1) << 16;
}

PredicateResults test_double_extremum(const Lane& lane) {
  const uint64_t a = lane.get_pair(0);
  const uint64_t b = lane.get_pair(1);
  const bool minimum = get_float_attributes(lane).relations == kFloatLess;
  const bool a_is_greater = get_order_key(kF64, a) > get_order_key(kF64, b);
  const bool selects_a = !is_nan(kF64, a) && (is_nan(kF64, b) || a_is_greater != minimum);
  return {combine_float_condition(lane, selects_a ? 1 : 0), is_nan(kF64, a) && is_nan(kF64, b) ? 1U : 0U};
}

// The result depends only on the two exponent fields.
PredicateResults check_division(const Lane& lane) {
  const auto dividend = static_cast<int>(lane.get_word(0) >> 23 & 0xff);
  const auto divisor = static_cast<int>(lane.get_word(1) >> 23 & 0xff);
  const auto is_outside = [](int value, int first, int last) {
    return static_cast<uint32_t>(static_cast<unsigned>(value - first) > static_cast<unsigned>(last - first));
  };
  return {is_outside(dividend, 25, 254) | is_outside(divisor, 2, 251) | is_outside(dividend - divisor, -124, 126)};
}

template <auto kExtremum, bool kIsCommon>
Evaluator get_extremum_evaluator(const FloatAttributes& attributes) {
  if (attributes.xors_signs) return get_scalar_evaluator<compute_extremum_with_xor_sign<kExtremum>>();
  if constexpr (kIsCommon) return get_vector_evaluator<kExtremum>();
  return get_scalar_evaluator<kExtremum>();
}

}  // namespace

void evaluate_rounding_operation(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  LaneRow low{}, high{};
  for (const unsigned lane : lanes) {
    const uint64_t result = compute_rounded({operation, registers, lane});
    low[lane] = static_cast<uint32_t>(result);
    high[lane] = static_cast<uint32_t>(result >> 32);
  }
  const Destination& destination = operation.destinations[0];
  registers.write_row(destination.slot, low, lanes);
  if (destination.width == 2) registers.write_row(destination.slot + 1, high, lanes);
}

Evaluator get_float_definition(const Operation& operation) {
  const auto& attributes = operation.get_attributes<FloatAttributes>();
  const bool is_packed = attributes.element_count == 2;
  switch (attributes.kind) {
    case FloatOperation::kSelect:
      return get_vector_evaluator<select_float>();
    case FloatOperation::kExtremum:
      if (operation.sources[2].kind == SourceKind::kAbsent) {
        return is_packed ? get_extremum_evaluator<compute_extremum<2, false>, true>(attributes)
                         : get_extremum_evaluator<compute_extremum<1, false>, true>(attributes);
      }
      return is_packed ? get_extremum_evaluator<compute_extremum<2, true>, false>(attributes)
                       : get_extremum_evaluator<compute_extremum<1, true>, true>(attributes);
    case FloatOperation::kSetValue:
      return is_packed ? get_vector_evaluator<compare_to_value<2>>() : get_vector_evaluator<compare_to_value<1>>();
    case FloatOperation::kSetPredicates:
      if (attributes.source_formats[0] == kF64) return get_vector_evaluator<compare_doubles>();
      if (attributes.ands_elements) return get_scalar_evaluator<compare_both_halves>();
      return is_packed ? get_vector_evaluator<compare_halves>() : get_vector_evaluator<compare_singles>();
    case FloatOperation::kTestExtremum:
      return get_scalar_evaluator<test_double_extremum>();
    case FloatOperation::kCheckDivision:
      return get_vector_evaluator<check_division>();
    case FloatOperation::kSpecialFunction:
      if (attributes.result_format != kF32) return evaluate_rounding_operation;
      return get_special_function_evaluator(attributes.function, std::make_index_sequence<kSpecialFunctionCount>());
    default:
      return evaluate_rounding_operation;
  }
}

}  // namespace cudarr::sass
