// Prints how long the first launch of each of three kernels takes, from the call until it has run.
#include <chrono>
#include <cstdio>

template <int kRounds>
__global__ void mix(unsigned* words) {
  unsigned word = words[threadIdx.x];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) word = (word ^ (word >> 15)) * (2 * round + 0x9e3779b1);
  words[threadIdx.x] = word;
}

template <int kRounds>
void time_first_launch(const char* name, unsigned* words) {
  const auto began = std::chrono::steady_clock::now();
  mix<kRounds><<<1, 32>>>(words);
  cudaDeviceSynchronize();
  printf("%s %.1f ms", name,
         std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count());
}

int main() {
  unsigned* words = nullptr;
  cudaMalloc(&words, 32 * sizeof *words);
  cudaMemset(words, 1, 32 * sizeof *words);
  time_first_launch<1>("the process's first", words);
  time_first_launch<30>(", 100 instructions", words);
  time_first_launch<1000>(", 3,000 instructions", words);
  puts("");
  return cudaGetLastError() == cudaSuccess ? 0 : 1;
}
