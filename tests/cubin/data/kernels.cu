// Kernels for the tests of Module. They are compiled, and never run.
__device__ int table[4] = {1, 2, 3, 4};
__device__ int zeroed[9];
__constant__ int scale = 4;

__device__ __forceinline__ int square(int x) { return x * x; }
__device__ __forceinline__ int two_squares(int x) {
  const int first = square(x);
  return first + square(x + table[x & 3]);
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) * 3 + fibonacci(n - 2); }

__device__ __noinline__ int scaled(int n) { return two_squares(n) * scale; }

extern "C" __global__ void choose(int* out, int n, char c, double d) {
  __shared__ int staged[40];
  staged[threadIdx.x] = two_squares(n);
  __syncthreads();
  switch (n) {
    case 0: out[1] = 1; break;
    case 1: out[7] = staged[3]; break;
    case 2: out[9] = n * c; break;
    case 3: out[11] = d; break;
    case 4: out[13] = 5; break;
    case 5: out[15] = table[c]; break;
    case 6: out[17] = zeroed[c]; break;
    case 7: out[19] = scale; break;
  }
  out[0] = staged[n] + fibonacci(n) + scaled(n);
}

extern "C" __global__ void plain(int* out) { *out = two_squares(*out); }

struct Large {
  int values[1500];
};
extern "C" __global__ void large(int* out, const __grid_constant__ Large in) { *out = in.values[*out]; }
