// Correct: calls, pointers and variables that cross files. Build with -rdc=true and feature_separate_library.cu.
#include "feature.h"

constexpr unsigned kBlocks = 2, kThreads = 64, kAll = kBlocks * kThreads;

extern __device__ unsigned library_calls;
extern __constant__ unsigned library_weights[4];
__host__ __device__ unsigned library_digits(unsigned x);
__host__ __device__ unsigned library_twice(unsigned (*function)(unsigned), unsigned x);
__device__ unsigned library_opposite(unsigned value);
__device__ void library_count();

__global__ void call_library(unsigned* out) {
  const unsigned i = thread_in_grid();
  if (i % 4 != 0) out[i] = library_digits(noise(i) >> i % 32) * library_weights[i % 4];
}

uint64_t direct() {
  Buffer<unsigned> out(kAll);
  call_library<<<kBlocks, kThreads>>>(out);
  return out.expect([](unsigned i) { return library_digits(noise(i) >> i % 32) * (i % 4) * 10; });
}

__host__ __device__ unsigned scramble(unsigned x) { return x * 5 ^ x >> 3; }

__host__ __device__ unsigned called_back(unsigned i) {
  return library_twice(i % 2 == 0 ? scramble : library_digits, noise(i));
}

__global__ void pass_callback(unsigned* out) { out[thread_in_grid()] = called_back(thread_in_grid()); }

uint64_t callback() {
  Buffer<unsigned> out(kAll);
  pass_callback<<<kBlocks, kThreads>>>(out);
  return out.expect(called_back);
}

__global__ void meet_in_library(unsigned* out) {
  if (threadIdx.x == 0) library_calls = 0;
  const unsigned opposite = library_opposite(noise(threadIdx.x));
  library_count();
  out[threadIdx.x] = library_opposite(opposite + threadIdx.x);
  out[threadIdx.x] += library_calls;
}

uint64_t barrier_in_callee() {
  Buffer<unsigned> out(kThreads);
  meet_in_library<<<1, kThreads>>>(out);
  return out.expect([](unsigned i) { return noise(i) + (kThreads - 1 - i) + kThreads; });
}

int main(int argc, char** argv) {
  CHECK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  return run_cases(argc, argv, {{"direct", direct}, {"callback", callback}, {"barrier_in_callee", barrier_in_callee}});
}
