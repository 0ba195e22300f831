// Correct: variables for which the compiler's debug information, read plainly, gives wrong values. Build with -G.
#include <cstdio>

__device__ int triple(int x) { return 3 * x; }

__global__ void assign(int* out, int replaced, int counted) {
  int t = threadIdx.x;
  int pair[2] = {t, replaced};
  out[t] = pair[1];  // BEFORE
  replaced = 9;
  counted += t;
  float inverse = 1.0f / (t + 2);
  int sometimes;
  if (t % 2 == 1) sometimes = triple(t);
  int chosen = 1;
  if (t < 2) {
    chosen = 10;
  } else {
    out[t] += chosen;  // ELSE
    chosen = 20;
  }
  __int128 huge = static_cast<__int128>(t + 1) << 100;
  const double scale = 2.5;
  if (t == 3) printf("%d\n", chosen);
  out[t] += replaced + counted + chosen + inverse * scale + static_cast<int>(huge >> 100);  // AFTER
  if (t % 2 == 1) out[t] += sometimes;
}

int main() {
  int* out;
  cudaMalloc(&out, 4 * sizeof(int));
  assign<<<1, 4>>>(out, 7, 100);
  return cudaDeviceSynchronize() != cudaSuccess;
}
