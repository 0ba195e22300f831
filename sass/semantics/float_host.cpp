// The host's IEEE arithmetic gives the GPU's results if it rounds to nearest and keeps denormals. Each evaluation tests
// that, and uses the definition otherwise. It does the same in each lane whose operands are a corner case that is not
// worth vector code. Every product below is exact or an explicit fma, so contraction by the compiler cannot change a
// result.
#include "sass/semantics/float_host.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "sass/semantics/float_definitions.h"

namespace cudarr::sass {
namespace {

constexpr auto kSingleSign = static_cast<uint32_t>(kF32.sign_mask());
constexpr auto kSingleNan = static_cast<uint32_t>(kF32.magnitude_mask());
constexpr auto kSingleInfinity = static_cast<uint32_t>(kF32.exponent_mask());
constexpr auto kSingleMinNormal = static_cast<uint32_t>(kF32.min_normal());
constexpr auto kSingleOne = static_cast<uint32_t>(kF32.one());

template <class Bits>
struct HostResult {
  Bits value = 0;
  uint32_t needs_definition = 0;  // Not 0 if `value` may be wrong.
};

bool is_host_environment_default() {
#if defined(__x86_64__)
  return (__builtin_ia32_stmxcsr() & ~0x3fU) == 0x1f80;  // The low bits are the exception flags.
#elif defined(__aarch64__)
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control == 0;
#else
  return false;
#endif
}

template <auto kCompute>
[[gnu::always_inline]] inline void evaluate_on_host(const Operation& operation, RegisterFile& registers,
                                                    LaneMask lanes) {
  if (!is_host_environment_default()) return evaluate_rounding_operation(operation, registers, lanes);
  constexpr bool kIsPair = sizeof(kCompute(Lane{operation, registers, 0}).value) == sizeof(uint64_t);
  LaneRow low, high;
  uint32_t corner_lanes = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const auto result = kCompute(Lane{operation, registers, lane});
    low[lane] = static_cast<uint32_t>(result.value);
    if constexpr (kIsPair) high[lane] = static_cast<uint32_t>(result.value >> 32);
    corner_lanes |= result.needs_definition & kLaneBits[lane];
  }
  const LaneMask regular_lanes = lanes & ~LaneMask{corner_lanes};
  registers.write_row(operation.destinations[0].slot, low, regular_lanes);
  if constexpr (kIsPair) registers.write_row(operation.destinations[0].slot + 1, high, regular_lanes);
  if (regular_lanes != lanes) evaluate_rounding_operation(operation, registers, lanes & ~regular_lanes);
}

// An operation of low frequency is compiled for one instruction set only, which shortens the build.
enum class Frequency : uint8_t { kLow, kHigh };

#ifdef __x86_64__
template <auto kCompute>
[[CUDARR_TARGET_AVX2, gnu::flatten]] void evaluate_on_avx2(const Operation& operation, RegisterFile& registers,
                                                           LaneMask lanes) {
  evaluate_on_host<kCompute>(operation, registers, lanes);
}

template <auto kCompute>
[[CUDARR_TARGET_AVX512, gnu::flatten]] void evaluate_on_avx512(const Operation& operation, RegisterFile& registers,
                                                               LaneMask lanes) {
  evaluate_on_host<kCompute>(operation, registers, lanes);
}

// Returns nullptr for a CPU without AVX2, which has no fused multiply-add either.
template <auto kCompute, Frequency kFrequency = Frequency::kHigh>
Evaluator get_host_evaluator() {
  if constexpr (kFrequency == Frequency::kHigh)
    if (get_instruction_set() == InstructionSet::kAvx512) return evaluate_on_avx512<kCompute>;
  return get_instruction_set() == InstructionSet::kBaseline ? nullptr : evaluate_on_avx2<kCompute>;
}
#else
template <auto kCompute>
[[gnu::flatten]] void evaluate_on_baseline(const Operation& operation, RegisterFile& registers, LaneMask lanes) {
  evaluate_on_host<kCompute>(operation, registers, lanes);
}

template <auto kCompute, Frequency = Frequency::kHigh>
Evaluator get_host_evaluator() {
  return evaluate_on_baseline<kCompute>;
}
#endif

float as_single(uint32_t bits) { return std::bit_cast<float>(bits); }
uint32_t get_single_bits(float value) { return std::bit_cast<uint32_t>(value); }
uint32_t get_nan_mask(uint32_t bits) { return make_mask(is_nan(kF32, bits)); }
uint32_t canonicalize_nan(uint32_t bits) { return is_nan(kF32, bits) ? kSingleNan : bits; }

uint32_t flush_if_requested(const Lane& lane, uint32_t bits) {
  return blend_bits(make_mask(get_float_attributes(lane).mode.flush_denormals), flush_denormal(kF32, bits), bits);
}

// A result that rounded up to the smallest normal number may have been small enough to flush.
HostResult<uint32_t> finish_single(const Lane& lane, uint32_t bits) {
  const uint32_t flushes = make_mask(get_float_attributes(lane).mode.flush_denormals);
  return {canonicalize_nan(flush_if_requested(lane, bits)),
          flushes & make_mask((bits & ~kSingleSign) == kSingleMinNormal)};
}

// In which direction a directed rounding moves the magnitude. Both masks are 0 for rounding to nearest.
struct RoundingMasks {
  uint32_t away_from_zero = 0, toward_zero = 0;
};

RoundingMasks get_rounding_masks(const Lane& lane, uint32_t bits) {
  const Rounding rounding = get_float_attributes(lane).mode.rounding;
  const uint32_t away = blend_bits(make_mask(bits >= kSingleSign), make_mask(rounding == Rounding::kDown),
                                   make_mask(rounding == Rounding::kUp));
  return {away, make_mask(rounding != Rounding::kNearestEven) & ~away};
}

uint32_t round_to_single(const Lane& lane, double value) {
  const auto nearest = static_cast<float>(value);
  const double magnitude = __builtin_fabs(value);
  const double nearest_magnitude = __builtin_fabsf(nearest);
  const RoundingMasks masks = get_rounding_masks(lane, get_single_bits(nearest));
  // A set mask is -1.
  return get_single_bits(nearest) - (masks.away_from_zero & make_mask(nearest_magnitude < magnitude)) +
         (masks.toward_zero & make_mask(nearest_magnitude > magnitude));
}

// Returns a + b, truncated and with its lowest bit set if it is inexact. Rounding that to a format with at least two
// bits fewer gives the correctly rounded sum.
template <class Float>
Float add_rounding_to_odd(Float a, Float b) {
  using Bits = std::conditional_t<std::is_same_v<Float, float>, uint32_t, uint64_t>;
  const Float sum = a + b;
  const Float b_part = sum - a;
  const Float error = (a - (sum - b_part)) + (b - b_part);  // Exact, or NaN if `sum` is not finite.
  const Bits inexact = static_cast<Bits>(error < 0) | static_cast<Bits>(error > 0);
  const Bits rounded_up = (std::bit_cast<Bits>(sum) ^ std::bit_cast<Bits>(error)) >> (sizeof(Bits) * 8 - 1) & inexact;
  return std::bit_cast<Float>((std::bit_cast<Bits>(sum) - rounded_up) | inexact);
}

// Addition and multiplication are multiply-adds whose absent source, 2, is the factor 1 or the addend -0.
unsigned get_factor_source(const Lane& lane) {
  return 1 + static_cast<unsigned>(get_float_attributes(lane).kind == FloatOperation::kAdd);
}
unsigned get_addend_source(const Lane& lane) { return 3 - get_factor_source(lane); }

// These are the most frequent instructions, so each has its own evaluator.
template <FloatOperation kKind>
HostResult<uint32_t> compute_singles(const Lane& lane) {
  const auto get = [&](unsigned source) { return as_single(lane.get_word(source)); };
  const float result = kKind == FloatOperation::kAdd        ? get(0) + get(1)
                       : kKind == FloatOperation::kMultiply ? get(0) * get(1)
                                                            : __builtin_fmaf(get(0), get(1), get(2));
  return {canonicalize_nan(get_single_bits(result))};
}

// `get_bits` returns the operand in a source.
HostResult<uint32_t> multiply_add_flushed_operands(const Lane& lane, auto get_bits) {
  const auto get = [&](unsigned source) { return as_single(flush_if_requested(lane, get_bits(source))); };
  const float result = __builtin_fmaf(get(0), get(get_factor_source(lane)), get(get_addend_source(lane)));
  return finish_single(lane, get_single_bits(result));
}

HostResult<uint32_t> multiply_add_flushed_singles(const Lane& lane) {
  return multiply_add_flushed_operands(lane, [&](unsigned source) { return lane.get_word(source); });
}

HostResult<uint64_t> multiply_add_single_pairs(const Lane& lane) {
  const auto compute = [&](unsigned element) {
    return multiply_add_flushed_operands(lane, [&](unsigned source) {
      return blend_bits(make_mask(get_float_attributes(lane).element_offsets[source][element] != 0),
                        lane.get_high_word(source), lane.get_word(source));
    });
  };
  const HostResult<uint32_t> low = compute(0);
  const HostResult<uint32_t> high = compute(1);
  return {uint64_t{high.value} << 32 | low.value, low.needs_definition | high.needs_definition};
}

// Applies any rounding mode, scale and saturation.
HostResult<uint32_t> multiply_add_singles_in_double(const Lane& lane) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  const auto get = [&](unsigned source) { return double{as_single(flush_if_requested(lane, lane.get_word(source)))}; };
  const double scale = as_single(kSingleOne + attributes.scale * kSingleMinNormal);
  const double product = get(0) * scale * get(get_factor_source(lane));
  const uint32_t bits = round_to_single(lane, add_rounding_to_odd(product, get(get_addend_source(lane))));
  const HostResult<uint32_t> result = finish_single(lane, bits);
  const uint32_t saturated = std::min(result.value, kSingleOne) & make_mask(result.value <= kSingleInfinity);
  // When rounding down, an exact sum of zero is -0.
  const uint32_t is_doubtful_zero = make_mask(attributes.mode.rounding == Rounding::kDown) & make_mask(bits == 0);
  return {blend_bits(make_mask(attributes.mode.saturate), saturated, result.value),
          result.needs_definition | is_doubtful_zero};
}

HostResult<uint64_t> finish_double(double value) {
  const auto bits = std::bit_cast<uint64_t>(value);
  return {bits, make_mask(is_nan(kF64, bits))};
}

HostResult<uint64_t> multiply_add_doubles(const Lane& lane) {
  const auto get = [&](unsigned source) { return std::bit_cast<double>(lane.get_pair(source)); };
  return finish_double(__builtin_fma(get(0), get(get_factor_source(lane)), get(get_addend_source(lane))));
}

constexpr uint32_t kHalfRebias = (kF32.bias() - kF16.bias()) * kSingleMinNormal;
constexpr uint32_t kHalfMinNormalAsSingle = kHalfRebias + kSingleMinNormal;

// `kFormat` is kF16 or kBF16.
template <FloatFormat kFormat>
float widen_half(uint32_t bits) {
  if constexpr (kFormat == kBF16) return as_single(bits << 16);
  const uint32_t magnitude = bits & 0x7fff;
  const uint32_t normal = ((magnitude << 13) + kHalfRebias) | (make_mask(magnitude >= 0x7c00) & kSingleInfinity);
  const uint32_t denormal = get_single_bits(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return as_single(blend_bits(make_mask(magnitude < 0x400), denormal, normal) | (bits & 0x8000) << 16);
}

// Rounds to nearest.
template <FloatFormat kFormat>
uint32_t narrow_to_half(uint32_t bits) {
  constexpr unsigned kShift = kF32.fraction_bits - kFormat.fraction_bits;
  const uint32_t magnitude = bits & ~kSingleSign;
  uint32_t result = (magnitude + ((1U << (kShift - 1)) - 1) + (magnitude >> kShift & 1)) >> kShift;
  if constexpr (kFormat == kF16) {
    // The unit in the last place of 0.5 is that of a denormal half.
    const uint32_t denormal = get_single_bits(as_single(magnitude) + 0.5F) - get_single_bits(0.5F);
    const uint32_t normal = std::min(result - (kHalfRebias >> kShift), 0x7c00U);
    result = blend_bits(make_mask(magnitude < kHalfMinNormalAsSingle), denormal, normal);
  }
  return blend_bits(get_nan_mask(bits), 0x7fff, result | (bits >> 16 & 0x8000));
}

template <FloatFormat kFormat>
HostResult<uint32_t> multiply_add_half_element(const Lane& lane, unsigned element) {
  const auto get = [&](unsigned source) { return widen_half<kFormat>(get_half_element(lane, source, element)); };
  const float a = get(0);
  const float b = get(get_factor_source(lane));
  const float product = a * b;
  const uint32_t sum = get_single_bits(add_rounding_to_odd(product, get(get_addend_source(lane))));
  const uint32_t is_clamped =
      make_mask(get_float_attributes(lane).mode.relu) & make_mask(sum >= kSingleSign) & ~get_nan_mask(sum);
  HostResult<uint32_t> result = {narrow_to_half<kFormat>(sum) & ~is_clamped};
  if constexpr (kFormat == kBF16) {
    // A product of finite bfloat16 numbers is inexact if it underflows or overflows a float.
    const auto is_regular = [](float value) {
      return make_mask((get_single_bits(value) & ~kSingleSign) - 1 < kSingleInfinity - 1);
    };
    const uint32_t is_moderate = make_mask((get_single_bits(product) & ~kSingleSign) - 0x0100'0000 < 0x7d00'0000);
    result.needs_definition = is_regular(a) & is_regular(b) & ~is_moderate;
  }
  return result;
}

template <FloatFormat kFormat>
HostResult<uint32_t> multiply_add_halves(const Lane& lane) {
  const HostResult<uint32_t> low = multiply_add_half_element<kFormat>(lane, 0);
  const HostResult<uint32_t> high = multiply_add_half_element<kFormat>(lane, 1);
  return {high.value << 16 | low.value, low.needs_definition | high.needs_definition};
}

HostResult<uint32_t> add_halves_to_single(const Lane& lane) {
  const float sum = widen_half<kF16>(get_half_element(lane, 0, 0)) + widen_half<kF16>(get_half_element(lane, 1, 0));
  return {canonicalize_nan(get_single_bits(sum))};
}

template <FloatFormat kFormat>
HostResult<uint32_t> pack_two_halves(const Lane& lane) {
  return {narrow_to_half<kFormat>(lane.get_word(0)) << 16 | narrow_to_half<kFormat>(lane.get_word(1))};
}

template <FloatFormat kFormat>
HostResult<uint32_t> convert_single_to_half(const Lane& lane) {
  return {narrow_to_half<kFormat>(lane.get_word(0))};
}

HostResult<uint64_t> convert_single_to_double(const Lane& lane) {
  return finish_double(as_single(flush_if_requested(lane, lane.get_word(0))));
}

HostResult<uint32_t> convert_double_to_single(const Lane& lane) {
  const uint32_t bits = round_to_single(lane, std::bit_cast<double>(lane.get_pair(0)));
  const HostResult<uint32_t> result = finish_single(lane, bits);
  return {result.value, result.needs_definition | get_nan_mask(bits)};
}

// Exact. `sign` is the sign bit of a signed `word`, and otherwise 0.
double convert_word(uint32_t word, uint32_t sign) {
  return static_cast<double>(static_cast<int32_t>(word ^ sign ^ kSingleSign)) -
         static_cast<int32_t>(sign ^ kSingleSign);
}

// The integer has at most 32 bits.
double get_narrow_integer(const Lane& lane) {
  const FloatAttributes& attributes = get_float_attributes(lane);
  const uint32_t mask = ~0U >> (32 - attributes.integer_format.bit_count);
  return convert_word(lane.get_word(0) >> attributes.element_offsets[0][0] & mask,
                      make_mask(attributes.integer_format.is_signed) & (mask ^ mask >> 1));
}

HostResult<uint32_t> convert_word_to_single(const Lane& lane) {
  return {round_to_single(lane, get_narrow_integer(lane))};
}
HostResult<uint64_t> convert_word_to_double(const Lane& lane) {
  return {std::bit_cast<uint64_t>(get_narrow_integer(lane))};
}

HostResult<uint32_t> convert_pair_to_single(const Lane& lane) {
  const uint32_t sign = make_mask(get_float_attributes(lane).integer_format.is_signed) & kSingleSign;
  const double high = convert_word(lane.get_high_word(0), sign) * 0x1p32;
  return {round_to_single(lane, add_rounding_to_odd(high, convert_word(lane.get_word(0), 0)))};
}

HostResult<uint32_t> round_single_to_integral(const Lane& lane) {
  const uint32_t bits = flush_if_requested(lane, lane.get_word(0));
  const float magnitude = as_single(bits & ~kSingleSign);
  const float nearest = (magnitude + 0x1p23F) - 0x1p23F;
  const RoundingMasks masks = get_rounding_masks(lane, bits);
  const float rounded = nearest + as_single(masks.away_from_zero & make_mask(nearest < magnitude) & kSingleOne) -
                        as_single(masks.toward_zero & make_mask(nearest > magnitude) & kSingleOne);
  const uint32_t has_fraction = make_mask((bits & ~kSingleSign) < get_single_bits(0x1p23F));
  return {blend_bits(has_fraction, get_single_bits(rounded) | (bits & kSingleSign), canonicalize_nan(bits))};
}

// The integer is as wide as `Bits`.
template <class Bits>
HostResult<Bits> convert_single_to_integer(const Lane& lane) {
  constexpr unsigned kHighestBit = sizeof(Bits) * 8 - 1;
  const auto make_wide_mask = [](bool condition) { return -static_cast<Bits>(condition); };
  const uint32_t bits = round_single_to_integral(lane).value;
  const Bits negative = make_wide_mask(bits >= kSingleSign);
  const uint32_t exponent = (bits >> 23 & 0xff) - kF32.bias();  // Wraps for zero.
  const Bits significand = Bits{bits << 8 | kSingleSign} << (kHighestBit - 31);
  const Bits magnitude = (significand >> (~exponent & kHighestBit) | make_wide_mask(exponent > kHighestBit)) &
                         make_wide_mask((bits & ~kSingleSign) != 0);
  const Bits is_signed = make_wide_mask(get_float_attributes(lane).integer_format.is_signed);
  const Bits limit = (((~Bits{0} >> 1) - negative) & is_signed) | (~negative & ~is_signed);
  return {(std::min(magnitude, limit) ^ negative) - negative, get_nan_mask(bits)};
}

Evaluator find_host_arithmetic(const FloatAttributes& attributes) {
  const FloatFormat format = attributes.result_format;
  const FloatMode mode = attributes.mode;
  const bool is_default = mode == FloatMode{} && attributes.scale == 0;
  const bool is_flushed = mode == FloatMode{.flush_denormals = true} && attributes.scale == 0;
  if (std::ranges::count(attributes.source_formats, format) != 3) return nullptr;
  if (format == kF64) return is_default ? get_host_evaluator<multiply_add_doubles>() : nullptr;
  if (format != kF32) {
    if ((!is_default && mode != FloatMode{.relu = true}) || attributes.zeroes_out_of_bounds) return nullptr;
    return format == kF16 ? get_host_evaluator<multiply_add_halves<kF16>>()
                          : get_host_evaluator<multiply_add_halves<kBF16>>();
  }
  if (mode.zero_product) return nullptr;
  if (attributes.element_count == 2)
    return is_default || is_flushed ? get_host_evaluator<multiply_add_single_pairs, Frequency::kLow>() : nullptr;
  if (is_default) {
    using enum FloatOperation;
    if (attributes.kind == kAdd) return get_host_evaluator<compute_singles<kAdd>>();
    return attributes.kind == kMultiply ? get_host_evaluator<compute_singles<kMultiply>>()
                                        : get_host_evaluator<compute_singles<kMultiplyAdd>>();
  }
  return is_flushed ? get_host_evaluator<multiply_add_flushed_singles>()
                    : get_host_evaluator<multiply_add_singles_in_double>();
}

Evaluator find_host_conversion(const FloatAttributes& attributes) {
  const FloatFormat from = attributes.source_formats[0];
  const FloatFormat to = attributes.result_format;
  if (from == kF64 && to == kF32) return get_host_evaluator<convert_double_to_single, Frequency::kLow>();
  if (from == kF32 && to == kF64) return get_host_evaluator<convert_single_to_double, Frequency::kLow>();
  if (from != kF32 || (to != kF16 && to != kBF16) || attributes.mode != FloatMode{} || attributes.merges)
    return nullptr;
  if (attributes.packs_two_sources)
    return to == kF16 ? get_host_evaluator<pack_two_halves<kF16>>() : get_host_evaluator<pack_two_halves<kBF16>>();
  return to == kF16 ? get_host_evaluator<convert_single_to_half<kF16>, Frequency::kLow>()
                    : get_host_evaluator<convert_single_to_half<kBF16>, Frequency::kLow>();
}

Evaluator find_host_evaluator(const FloatAttributes& attributes) {
  const bool is_single = attributes.source_formats[0] == kF32;
  const unsigned integer_bit_count = attributes.integer_format.bit_count;
  switch (attributes.kind) {
    case FloatOperation::kAdd:
      if (attributes.source_formats[1] == kF16 && attributes.result_format == kF32 && attributes.mode == FloatMode{})
        return get_host_evaluator<add_halves_to_single>();
      [[fallthrough]];
    case FloatOperation::kMultiply:
    case FloatOperation::kMultiplyAdd:
      return find_host_arithmetic(attributes);
    case FloatOperation::kConvert:
      return find_host_conversion(attributes);
    case FloatOperation::kRoundToIntegral:
      return is_single ? get_host_evaluator<round_single_to_integral, Frequency::kLow>() : nullptr;
    case FloatOperation::kToInteger:
      if (is_single && integer_bit_count == 32) return get_host_evaluator<convert_single_to_integer<uint32_t>>();
      return is_single && integer_bit_count == 64
                 ? get_host_evaluator<convert_single_to_integer<uint64_t>, Frequency::kLow>()
                 : nullptr;
    case FloatOperation::kFromInteger:
      if (integer_bit_count == 64)
        return is_single ? get_host_evaluator<convert_pair_to_single, Frequency::kLow>() : nullptr;
      if (attributes.result_format == kF64) return get_host_evaluator<convert_word_to_double, Frequency::kLow>();
      return is_single ? get_host_evaluator<convert_word_to_single>() : nullptr;
    default:
      return nullptr;
  }
}

}  // namespace

void use_host_arithmetic(Operation& operation) {
  const auto& attributes = operation.get_attributes<FloatAttributes>();
  const Evaluator evaluator = find_host_evaluator(attributes);
  if (evaluator == nullptr) return;
  operation.evaluator = evaluator;
  if (attributes.kind != FloatOperation::kAdd && attributes.kind != FloatOperation::kMultiply) return;
  const FloatFormat format = attributes.result_format;
  const uint64_t identity = attributes.kind == FloatOperation::kAdd ? format.one() : format.sign_mask();
  operation.sources[2].xor_mask = attributes.element_count == 2 ? identity << format.bit_count() | identity : identity;
}

}  // namespace cudarr::sass
