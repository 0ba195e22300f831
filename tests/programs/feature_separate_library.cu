// The other half of feature_separate.cu.
__device__ unsigned library_calls;
__constant__ unsigned library_weights[4] = {0, 10, 20, 30};

__host__ __device__ unsigned library_digits(unsigned x) { return x < 100 ? x : x % 100 + 3 * library_digits(x / 100); }

__host__ __device__ unsigned library_twice(unsigned (*function)(unsigned), unsigned x) {
  return function(function(x)) + 1;
}

// The value of the thread at the other end of the block.
__device__ unsigned library_opposite(unsigned value) {
  __shared__ unsigned values[1024];
  values[threadIdx.x] = value;
  __syncthreads();
  value = values[blockDim.x - 1 - threadIdx.x];
  __syncthreads();
  return value;
}

__device__ void library_count() { atomicAdd(&library_calls, 1); }
