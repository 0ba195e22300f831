// Correct: transposes a matrix through shared memory, first with 32-way bank conflicts and then without.
#include <cstdio>

constexpr int kSide = 32;

template <int kPadding>
__global__ void transpose(const float* in, float* out) {
  __shared__ float tile[kSide][kSide + kPadding];
  for (int row = threadIdx.y; row < kSide; row += blockDim.y) tile[row][threadIdx.x] = in[row * kSide + threadIdx.x];
  __syncthreads();
  for (int row = threadIdx.y; row < kSide; row += blockDim.y) out[row * kSide + threadIdx.x] = tile[threadIdx.x][row];
}

int main() {
  float host[kSide * kSide], *one, *other;
  for (int i = 0; i < kSide * kSide; ++i) host[i] = i;
  cudaMalloc(&one, sizeof host);
  cudaMalloc(&other, sizeof host);
  cudaMemcpy(one, host, sizeof host, cudaMemcpyHostToDevice);
  transpose<0><<<1, dim3(kSide, 2)>>>(one, other);
  transpose<1><<<1, dim3(kSide, 2)>>>(other, one);
  if (cudaMemcpy(host, one, sizeof host, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
  for (int i = 0; i < kSide * kSide; ++i)
    if (host[i] != i) return 2;
  puts("done");
}
