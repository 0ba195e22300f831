// Does arithmetic on every three of some awkward words, stores each result and loads it again. A recording has the
// first as the recorder worked it out, and the second as the GPU had it.
#include "feature.h"

constexpr unsigned kAwkward[] = {0,          1,          31,         32,         33,         0x007fffff,
                                 0x00800000, 0x3f000000, 0x3f800001, 0x7f7fffff, 0x7f800000, 0x7fc00001,
                                 0x80000000, 0x80000001, 0xff800000, 0xffffffff};
constexpr unsigned kWords = sizeof kAwkward / sizeof *kAwkward, kThreads = kWords * kWords * kWords, kMostResults = 32;

__device__ uint64_t joined(unsigned low, unsigned high) { return uint64_t{high} << 32 | low; }

__global__ void calculate(const unsigned* words, unsigned* results) {
  volatile unsigned* const first = results + thread_in_grid() * kMostResults;
  unsigned count = 0;
  const auto put = [&](unsigned word) { first[count++] = word; };
  const auto put_pair = [&](uint64_t pair) { put(pair), put(pair >> 32); };
  const auto put_float = [&](float value) { put(__float_as_uint(value)); };

  const unsigned i = thread_in_grid();
  const unsigned a = words[i % kWords], b = words[i / kWords % kWords], c = words[i / kWords / kWords];
  const float x = __uint_as_float(a), y = __uint_as_float(b), z = __uint_as_float(c);
  put_float(__fadd_rn(x, -fabsf(y)));
  put_float(__fmul_rn(x, y));
  put_float(__fmaf_rn(x, y, -z));
  put_float(x < y ? z : x);
  put_float(!(x >= z) || isnan(y) ? y : z);
  put(a - b + c);
  put(a * b - c);
  put((a & b) ^ ~c);
  put((a << 7) + b);
  put(__funnelshift_lc(0, a, b));
  put(__funnelshift_rc(a, 0, b));
  unsigned shifted;
  asm("shl.b32 %0, %1, %2;" : "=r"(shifted) : "r"(a), "r"(c));
  put(shifted);
  asm("shr.u32 %0, %1, %2;" : "=r"(shifted) : "r"(a), "r"(c));
  put(shifted);
  asm("shr.s32 %0, %1, %2;" : "=r"(shifted) : "r"(a), "r"(c));
  put(shifted);
  put(int(a) <= int(b) ? c : a);
  put(int64_t(joined(a, b)) < int64_t(joined(c, a)) ? b : c);
  put(joined(a, b) != joined(c, a) ? b : c);
  put_pair(joined(a, b) + joined(c, a));
  put_pair(joined(a, b) - joined(c, a));
  put_pair((joined(a, b) << 3) + joined(b, c));
  put_pair(int64_t(int(a)) * int(b) + joined(c, a));
  put_pair(uint64_t{a} * c + joined(b, a));

  unsigned sum = 0;
  for (unsigned k = 0; k < count; ++k) sum += first[k];
  put(sum);
}

int main() {
  const Buffer<unsigned> words(kWords, [](unsigned i) { return kAwkward[i]; }), results(kThreads * kMostResults);
  calculate<<<kThreads / 256, 256>>>(words, results);
  printf("%016llx\n", static_cast<unsigned long long>(results.hash()));
}
