// Times launches that are long enough to hide what the driver adds to each: one of blocks that loop, and one of blocks
// that make a single store.
#include <algorithm>
#include <cstdio>

constexpr unsigned kFloats = 1 << 28;

__global__ void stream(float* out, const float* in, int rounds) {
  const unsigned i = (blockIdx.x * blockDim.x + threadIdx.x) % kFloats;
  float sum = 0;
  for (int round = 0; round < rounds; ++round) sum = 0.5f * sum + in[(i + 32 * round) % kFloats];
  out[i] = sum;
}

float milliseconds(float* out, const float* in, unsigned blocks, int rounds) {
  cudaEvent_t begin, end;
  cudaEventCreate(&begin);
  cudaEventCreate(&end);
  float best = 1e9;
  for (int attempt = 0; attempt < 3; ++attempt) {
    cudaEventRecord(begin);
    stream<<<blocks, 256>>>(out, in, rounds);
    cudaEventRecord(end);
    cudaEventSynchronize(end);
    float taken = 0;
    cudaEventElapsedTime(&taken, begin, end);
    best = std::min(best, taken);
  }
  return best;
}

int main() {
  float *out, *in;
  cudaMalloc(&out, kFloats * sizeof(float));
  cudaMalloc(&in, kFloats * sizeof(float));
  cudaMemset(in, 0, kFloats * sizeof(float));
  const float looping = milliseconds(out, in, 1 << 20, 256), brief = milliseconds(out, in, 1 << 25, 1);
  printf("blocks of 256 loads a thread %.1f ms, of one %.1f ms\n", looping, brief);
  return cudaDeviceSynchronize() != cudaSuccess;
}
