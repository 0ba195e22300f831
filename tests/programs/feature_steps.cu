// Correct: kernels for comparing the two engines. Each gets to its point within a few instructions and then repeats it,
// and none has a path that depends on an address or on timing.
#include "feature.h"

#define KERNEL(name) name(const unsigned* in, unsigned* out, unsigned rounds)
#define REPEAT UNROLL(1) for (unsigned round = 0; round < rounds; ++round)

__global__ void KERNEL(integers) {
  uint64_t wide = in[threadIdx.x];
  REPEAT {
    const unsigned x = in[wide % 64];
    wide = wide * x + __popc(x) + (x < wide >> 32 ? __brev(x) : x / (round + 3));
  }
  out[threadIdx.x] = wide ^ wide >> 32;
}

__global__ void KERNEL(reals) {
  float x = in[threadIdx.x] % 1000;
  double y = 1;
  REPEAT {
    x = __sinf(x) * 40 + rsqrtf(fabsf(x) + 1);
    y = y * 0.5 + fmax(double(x), -y);
  }
  out[threadIdx.x] = __double2loint(y);
}

__global__ void KERNEL(branches) {
  unsigned x = in[threadIdx.x];
  REPEAT {
    if (x % 4 == 0) {
      UNROLL(1) for (unsigned k = 0; k < x % 3; ++k) x += in[k];
    } else if (x % 4 == 1) {
      out[threadIdx.x] += x;
    }
    x = x * 5 + (x >> 9);
  }
  out[threadIdx.x] += x;
}

__device__ __noinline__ unsigned digits(unsigned x) { return x < 10 ? x : digits(x / 10) * 3 ^ digits(x % 10); }
__device__ __noinline__ unsigned square(unsigned x) { return x * x; }
__device__ unsigned (*operations[])(unsigned) = {digits, square};

__global__ void KERNEL(calls) {
  unsigned x = in[threadIdx.x];
  REPEAT x += operations[threadIdx.x % 2](x % 50) + square(x);
  out[threadIdx.x] = x;
}

__global__ void KERNEL(shuffles) {
  unsigned x = in[threadIdx.x];
  REPEAT {
    x += __shfl_xor_sync(0xffffffff, x, round % 31 + 1) * 3;
    x ^= __ballot_sync(0xffffffff, x & 8) + threadIdx.x;
    if (threadIdx.x % 2 == 0) x += __reduce_add_sync(0x55555555, x);
  }
  out[threadIdx.x] = x;
}

__global__ void KERNEL(barriers) {
  __shared__ unsigned values[2][64];
  unsigned x = in[threadIdx.x];
  REPEAT {
    values[round % 2][threadIdx.x] = x;
    __syncthreads();
    UNROLL() for (unsigned k = 1; k < 7; ++k) x = x * 3 + values[round % 2][(threadIdx.x + 9 * k) % 64];
  }
  out[threadIdx.x] = x;
}

// What the first atomic returns depends on the order of lanes, and the sum of all that does not.
__global__ void KERNEL(atomics) {
  REPEAT {
    atomicAdd(&out[8], atomicAdd(&out[threadIdx.x % 4], 1));
    atomicMax(&out[9 + round % 4], in[(threadIdx.x + round) % 64]);
  }
}

__global__ void __maxnreg__(24) KERNEL(spills) { out[threadIdx.x] = churn<28>(in[threadIdx.x], rounds); }

__global__ void KERNEL(uniforms) {
  unsigned same = blockIdx.x + rounds, x = threadIdx.x;
  const long long began = clock64();
  REPEAT {
    same = same * 7 + (same >> 3 ^ round);
    x = x * 3 + (same & 4 ? same : in[same % 64]);
  }
  out[threadIdx.x] = x + (clock64() < began);
}

__global__ void KERNEL(locals) {
  unsigned char bytes[8] = {};
  const unsigned* next = in + threadIdx.x;
  REPEAT bytes[*next % 8] += bytes[round % 8] + *next, next = in + (round + threadIdx.x) % 64;
  out[threadIdx.x] = bytes[threadIdx.x % 8];
}

__global__ void KERNEL(exits) {
  if (threadIdx.x % 4 == 0) return;
  out[threadIdx.x] = in[threadIdx.x];
  if (in[threadIdx.x] % 2 == 0) return;
  out[threadIdx.x + 32] = rounds;
}

template <auto kKernel, unsigned kThreads = 32>
uint64_t launch() {
  Buffer<unsigned> in(64, noise), out(64);
  kKernel<<<1, kThreads>>>(in, out, 64);
  return out.hash();
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"integers", launch<integers>},
                    {"reals", launch<reals>},
                    {"branches", launch<branches>},
                    {"calls", launch<calls>},
                    {"shuffles", launch<shuffles>},
                    {"barriers", launch<barriers, 64>},
                    {"atomics", launch<atomics>},
                    {"spills", launch<spills>},
                    {"uniforms", launch<uniforms>},
                    {"locals", launch<locals>},
                    {"exits", launch<exits, 27>}});
}
