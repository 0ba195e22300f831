// Correct: templates, inlined and real calls, recursion and divergence. Build with -G.
template <typename T, int N>
struct Ring {
  T items[N];
  __device__ T at(int index) const {
    int slot = index % N;
    return items[slot];  // TEMPLATE
  }
};

__device__ int factorial(int n) {
  if (n <= 1) {
    return 1;  // BOTTOM
  }
  int rest = factorial(n - 1);
  return n * rest;
}

__device__ __forceinline__ int twice(int value) {
  int doubled = value * 2;
  return doubled + factorial(value);  // INNER
}

template <typename T>
__device__ __forceinline__ T blend(T left, T right) {
  T sum = left + right;
  T mixed = twice(sum);
  return mixed - left;
}

__global__ void calls(int* out, int limit) {
  int t = threadIdx.x;
  Ring<int, 3> ring = {{10, 20, 30}};
  int result = 0;
  if (t % 2 == 0) {
    int shadow = ring.at(t);
    result = shadow + 1;  // EVEN
  } else {
    int shadow = blend(t, 1);
    {
      int t = shadow * 2;
      result = t;  // SHADOWED
    }
  }
  for (int i = 0; i < t && i < limit; i++) {
    result += i;  // LOOP
  }
  out[t] = result;  // END
}

int main() {
  int* out;
  cudaMalloc(&out, 4 * sizeof(int));
  calls<<<1, 4>>>(out, 8);
  return cudaDeviceSynchronize() != cudaSuccess;
}
