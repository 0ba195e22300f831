// Correct: two warps that meet in shared memory, with constant and device variables. Build with -G.
__constant__ int offset = 100;
__constant__ float weights[4] = {0.5f, 1.5f, 2.5f, 3.5f};
__device__ int visits;
namespace tables {
__device__ int primes[4] = {2, 3, 5, 7};
}

__global__ void mirror(float* out) {
  __shared__ int tile[64];
  __shared__ int leader;
  extern __shared__ float scaled[];
  int t = threadIdx.x;
  tile[t] = t * t + offset;
  scaled[t] = weights[t % 4] * tables::primes[t % 4];
  if (t == 0) {
    leader = 42;
    visits = 1;
  }
  __syncthreads();
  int* opposite = &tile[63 - t];
  int mirrored = *opposite + leader;
  out[t] = mirrored + scaled[63 - t] + visits + (opposite - tile);  // JOINED
}

int main() {
  float* out;
  cudaMalloc(&out, 64 * sizeof(float));
  mirror<<<1, 64, 64 * sizeof(float)>>>(out);
  return cudaDeviceSynchronize() != cudaSuccess;
}
