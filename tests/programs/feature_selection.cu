// Correct: launches to select from, and warps whose number of steps the source tells.
#include "feature.h"

__global__ void fill(unsigned* out, unsigned factor) {
  const unsigned i = thread_in_grid();
  out[i] = out[i] * factor + i;
}

namespace plane {
template <int kAmount>
__global__ void raise(unsigned* out) {
  out[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] += kAmount;
}
}  // namespace plane

// As a case runs twice, these are launches 1 to 4 and 5 to 8.
uint64_t launches() {
  Buffer<unsigned> out(8 * 128);
  fill<<<8, 128>>>(out, 3);
  plane::raise<1><<<dim3(4, 3), 64>>>(out);
  fill<<<8, 128>>>(out, 5);
  plane::raise<2><<<dim3(2, 2), 32>>>(out);
  return out.expect([](unsigned i) { return (i + (i < 12 * 64)) * 5 + i + (i < 4 * 32 ? 2 : 0); });
}

// More blocks than the GPU holds at once.
uint64_t large_grid() {
  Buffer<unsigned> out(5000 * 256, noise);
  fill<<<5000, 256>>>(out, 3);
  return out.expect([](unsigned i) { return noise(i) * 3 + i; });
}

// In assembly, so that each round is one instruction on its line.
__global__ void repeat(unsigned* out, unsigned rounds) {
  unsigned value = threadIdx.x;
  UNROLL(1) for (unsigned round = 0; round < rounds; ++round) {
    asm volatile("mad.lo.u32 %0, %0, 0x9e3779b1, %1;" : "+r"(value) : "r"(round));  // LINE round
  }
  out[thread_in_grid()] = value;
}

uint64_t long_warp() {
  constexpr unsigned kRounds = 200'000;
  Buffer<unsigned> out(2 * 64);
  repeat<<<2, 64>>>(out, kRounds);
  return out.expect([](unsigned i) {
    unsigned value = i % 64;
    for (unsigned round = 0; round < kRounds; ++round) value = value * 0x9e3779b1 + round;
    return value;
  });
}

int main(int argc, char** argv) {
  return run_cases(argc, argv, {{"launches", launches}, {"large_grid", large_grid}, {"long_warp", long_warp}});
}
