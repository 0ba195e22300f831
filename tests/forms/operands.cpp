#include "tests/forms/operands.h"

#include <algorithm>
#include <random>

#include "common/ids.h"

namespace cudarr::test {
namespace {

__extension__ using Product = unsigned __int128;
using Triple = std::array<uint64_t, 3>;

constexpr uint64_t get_low_bits(unsigned count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

// The standard specifies std::mt19937_64 but not the distributions. Each expression draws at most once, or in a
// specified order, so that every compiler produces the same sequence.
class OperandGenerator {
 public:
  explicit OperandGenerator(uint64_t seed) : engine_(seed) {}

  uint64_t draw_bits() { return engine_(); }
  int draw_index(unsigned count) { return static_cast<int>(engine_() % count); }
  int draw_offset(int limit) { return draw_index((2 * limit) + 1) - limit; }

  // With `is_moderate`, every value is finite and near 1, so that a sum of many products is a number.
  Triple draw_triple(OperandFormat format, bool is_moderate) {
    if (format == OperandFormat::kInteger) return draw_integers();
    const unsigned width = format == OperandFormat::kDouble ? 64 : format == OperandFormat::kFloat ? 32 : 16;
    const unsigned exponent_bits = format == OperandFormat::kDouble ? 11 : format == OperandFormat::kHalf ? 5 : 8;
    Triple packed = {};
    for (unsigned shift = 0; shift < 64; shift += width) {
      const Triple values = draw_floats({exponent_bits, width - 1 - exponent_bits}, is_moderate);
      for (size_t index = 0; index < packed.size(); ++index)
        packed[index] |= (values[index] & get_low_bits(width)) << shift;
    }
    return packed;
  }

 private:
  struct Layout {
    unsigned exponent_bits, fraction_bits;

    int get_bias() const { return (1 << (exponent_bits - 1)) - 1; }
    int get_exponent(uint64_t value) const {
      return static_cast<int>(value >> fraction_bits & get_low_bits(exponent_bits));
    }
    uint64_t get_significand(uint64_t value) const {
      return (value & get_low_bits(fraction_bits)) | uint64_t{1} << fraction_bits;
    }
    uint64_t get_sign_bit() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
    uint64_t set_exponent(uint64_t value, int exponent) const {
      const uint64_t clamped = std::clamp(exponent, 0, (2 * get_bias()) + 1);
      return (value & ~(get_low_bits(exponent_bits) << fraction_bits)) | clamped << fraction_bits;
    }
  };

  // Returns 0, the limits of the signed and unsigned types of `width` bits, or a neighbour of one.
  uint64_t draw_limit(unsigned width) {
    const uint64_t base = draw_index(2) == 0 ? 0 : uint64_t{1} << (width - 1);
    return (base + draw_offset(1)) & get_low_bits(width);
  }

  uint32_t draw_word() {
    const int kind = draw_index(12);
    const auto bits = static_cast<uint32_t>(draw_bits());
    if (kind < 2) return draw_limit(32);
    if (kind < 4) return bits % 72;  // Shift counts and lane numbers.
    if (kind == 4) return (1U << bits % 32) + draw_offset(1);
    if (kind == 5) return -(1U << bits % 32) + draw_offset(1);
    if (kind == 6) return static_cast<int32_t>(bits) >> draw_index(32);
    if (kind > 8) return bits;
    const unsigned width = kind == 7 ? 16 : 8;
    uint32_t packed = 0;
    for (unsigned shift = 0; shift < 32; shift += width) packed |= draw_limit(width) << shift;
    return packed;
  }

  Triple draw_integers() {
    Triple values;
    for (uint64_t& value : values) {
      const uint32_t low = draw_word();
      value = draw_index(4) == 0 ? static_cast<int32_t>(low) : uint64_t{draw_word()} << 32 | low;
    }
    auto& [a, b, c] = values;
    const int relation = draw_index(16);
    if (relation < 2) b = a + draw_offset(1);
    if (relation == 2) b = a;
    if (relation == 3) b = -a + draw_offset(1);
    if (relation == 4) c = -(a + b) + draw_offset(1);
    if (relation == 5) c = -((a & UINT32_MAX) * (b & UINT32_MAX)) + draw_offset(1);
    if (relation == 6) c = b + draw_offset(1);
    return values;
  }

  int draw_exponent(Layout layout) {
    // The limits of the integer types and of the narrower floating-point formats.
    constexpr std::array kLimits = {-150, -134, -127, -25, -15, -10, -7, 7, 8, 15, 23, 31, 52, 63, 127};
    const int bias = layout.get_bias(), kind = draw_index(16);
    if (kind < 2) return 0;
    if (kind == 2) return (2 * bias) + 1;
    if (kind == 3) return 1 + draw_index(3);
    if (kind == 4) return (2 * bias) - draw_index(3);
    if (kind < 7) return draw_index((2 * bias) + 1);
    if (kind < 10) {
      const int limit = kLimits[draw_index(kLimits.size())];
      if (std::abs(limit) <= bias) return bias + limit + draw_offset(1);
    }
    return bias + draw_offset(kind < 13 ? std::min(bias, 34) : 2);
  }

  uint64_t draw_float(Layout layout, bool is_moderate) {
    const int kind = draw_index(10);
    const uint64_t tail = get_low_bits(1 + draw_index(layout.fraction_bits));
    const uint64_t fraction_mask = get_low_bits(layout.fraction_bits);
    uint64_t bits = draw_bits();
    if (kind < 2) bits &= ~fraction_mask;
    if (kind == 2) bits = (bits & ~fraction_mask) | ((1 + draw_offset(2)) & fraction_mask);
    if (kind == 3) bits |= fraction_mask;
    if (kind == 4) bits &= ~tail;
    if (kind == 5 || kind == 6) bits = ((bits & ~tail) | ((tail + 1) / 2)) + draw_offset(1);  // At or beside a tie.
    return layout.set_exponent(bits, is_moderate ? layout.get_bias() + draw_offset(3) : draw_exponent(layout));
  }

  Triple draw_floats(Layout layout, bool is_moderate) {
    Triple values;
    for (uint64_t& value : values) value = draw_float(layout, is_moderate);
    auto& [a, b, c] = values;
    const int bias = layout.get_bias(), relation = draw_index(is_moderate ? 4 : 16) + (is_moderate ? 12 : 0);
    const int exponent = layout.get_exponent(a), precision = static_cast<int>(layout.fraction_bits) + 1;
    if (relation == 0) b = a + draw_offset(1);
    if (relation == 1) b = (a ^ layout.get_sign_bit()) + draw_offset(1);
    if (relation == 2) b = layout.set_exponent(b, exponent - precision + draw_offset(1));  // The sum is near a tie.
    if (relation == 3) b = layout.set_exponent(b, bias - exponent + 1 - draw_index(precision + 2));  // Underflow.
    if (relation == 4) b = layout.set_exponent(b, bias - exponent + draw_index(2));
    if (relation == 5) b = layout.set_exponent(b, (3 * bias) - exponent + draw_offset(1));  // The product overflows.
    if (relation == 6)
      c = layout.set_exponent(c, exponent + layout.get_exponent(b) - bias + draw_offset(precision + 2));
    if (relation == 7 || relation == 12) {  // The addend cancels the product.
      const Product product = Product{layout.get_significand(a)} * layout.get_significand(b);
      const int carry = static_cast<int>(product >> ((2 * precision) - 1));
      const auto fraction = static_cast<uint64_t>(product >> (layout.fraction_bits + carry));
      c = (~(a ^ b) & layout.get_sign_bit()) | (fraction & get_low_bits(layout.fraction_bits));
      c = layout.set_exponent(c, exponent + layout.get_exponent(b) - bias + carry) + draw_offset(1);
    }
    return values;
  }

  std::mt19937_64 engine_;
};

// Appends the operands of one warp.
void append_warp(OperandFormat format, std::vector<LaneOperands>& sequence) {
  const size_t warp_index = sequence.size() / kLanes;
  OperandGenerator generator((warp_index << 8) + static_cast<size_t>(format));
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    // Votes and matches need warps whose lanes agree.
    if (warp_index % 32 == 3 && lane > 0) {
      sequence.push_back(sequence.back());
      continue;
    }
    LaneOperands operands;
    size_t word_index = 0;
    for (const uint64_t value : generator.draw_triple(format, warp_index % 16 >= 12)) {
      operands.words[word_index++] = static_cast<uint32_t>(value);
      operands.words[word_index++] = static_cast<uint32_t>(value >> 32);
    }
    operands.words[LaneOperands::kOldDestination] = static_cast<uint32_t>(generator.draw_bits());
    operands.words[LaneOperands::kPredicates] = static_cast<uint32_t>(generator.draw_bits());
    sequence.push_back(operands);
  }
}

}  // namespace

std::span<const LaneOperands> OperandPool::get_operands(OperandFormat format, size_t count) {
  std::vector<LaneOperands>& sequence = sequences_[static_cast<size_t>(format)];
  while (sequence.size() < count) append_warp(format, sequence);
  return sequence;
}

}  // namespace cudarr::test
