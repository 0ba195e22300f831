#include "sass/semantics/known_bits.h"

#include <bit>
#include <utility>

namespace cudarr::sass {
namespace {

// Returns the unknown bits of a sum whose addends have the unknown bits `a` and `b`, and whose minimum is `minimum`.
// A carry into a bit is the same for all values if it is the same for the smallest and the largest.
uint64_t get_unknown_sum_bits(uint64_t minimum, uint64_t a, uint64_t b, uint64_t carry = 0) {
  return (minimum ^ (minimum + a + b + carry)) | a | b;
}

}  // namespace

Sum<KnownBits> add_with_carry(KnownBits a, KnownBits b, KnownBits carry) {
  const uint64_t minimum = uint64_t{a.value} + b.value + (carry.value & 1);
  const uint64_t known = ~get_unknown_sum_bits(minimum, ~a.known, ~b.known, ~carry.known & 1);
  return {KnownBits(minimum, known), is_negative(KnownBits(minimum >> 1, known >> 1))};
}

// Long multiplication: the product of the known bits, plus the uncertain part of each partial product.
WordPair<KnownBits> multiply_wide(KnownBits a, KnownBits b) {
  if (std::popcount(a.get_maximum()) > std::popcount(b.get_maximum())) std::swap(a, b);
  uint64_t unknown = 0;
  for (uint32_t bits = a.get_maximum(); bits != 0; bits &= bits - 1) {
    const int position = std::countr_zero(bits);
    const uint64_t uncertain = (a.known >> position & 1) != 0 ? ~b.known : b.get_maximum();
    unknown = get_unknown_sum_bits(0, unknown, uncertain << position);
  }
  const uint64_t minimum = uint64_t{a.value} * b.value;
  const uint64_t known = ~get_unknown_sum_bits(minimum, unknown, 0);
  return {KnownBits(minimum, known), KnownBits(minimum >> 32, known >> 32)};
}

}  // namespace cudarr::sass
