// A parent kernel launches child kernels, which fill a buffer. With an argument, the store of one child faults.
#include <cstdio>

constexpr int kChildren = 8, kThreads = 64;

__global__ void child(int* data, long long offset) { data[threadIdx.x + offset] = 1; }

__global__ void parent(int* data, long long offset) {
  child<<<1, kThreads>>>(data + threadIdx.x * kThreads, threadIdx.x == 5 ? offset : 0);
}

__global__ void add_up(const int* data, int* total) { atomicAdd(total, data[threadIdx.x]); }

int main(int argument_count, char**) {
  int *data = nullptr, *total = nullptr, result = 0;
  cudaMalloc(&data, kChildren * kThreads * sizeof(int));
  cudaMalloc(&total, sizeof(int));
  cudaMemset(total, 0, sizeof(int));
  parent<<<1, kChildren>>>(data, argument_count > 1 ? 1LL << 36 : 0);
  add_up<<<1, kChildren * kThreads>>>(data, total);
  const cudaError_t error = cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
  std::printf("%s %d\n", cudaGetErrorName(error), result);
  return error != cudaSuccess ? 3 : 0;
}
