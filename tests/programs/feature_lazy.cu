// Correct: so many kernels that the driver loads each only when it is launched. One calls a function whose address is
// taken by a kernel that is loaded after it.
#include <utility>

#include "feature.h"

constexpr unsigned kThreads = 32, kKernels = 40;

template <unsigned kSalt>
__host__ __device__ __noinline__ unsigned salted(unsigned x) {
  return noise(x + kSalt);
}

__device__ unsigned (*chosen)(unsigned);

template <unsigned kSalt>
__global__ void choose(unsigned* out) {
  chosen = salted<kSalt>;
  out[threadIdx.x] = salted<kSalt>(threadIdx.x);
}

__global__ void call_chosen(unsigned* out) { out[threadIdx.x] = chosen(out[threadIdx.x]); }

template <unsigned... kSalts>
uint64_t choose_three(std::integer_sequence<unsigned, kSalts...>) {
  void (*const kernels[])(unsigned*) = {choose<kSalts>...};
  uint64_t hash = 0;
  for (const unsigned salt : {17, 39, 0}) {
    Buffer<unsigned> out(kThreads);
    kernels[salt]<<<1, kThreads>>>(out);
    call_chosen<<<1, kThreads>>>(out);
    hash ^= out.expect([&](unsigned i) { return noise(noise(i + salt) + salt); });
  }
  return hash;
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"late_callee", [] { return choose_three(std::make_integer_sequence<unsigned, kKernels>()); }}});
}
