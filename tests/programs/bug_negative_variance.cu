// Wrong on purpose: standardises rows with a one-pass variance, which rounding can take below zero.
#include "feature.h"

constexpr unsigned kRows = 64, kColumns = 8;

__global__ void moments(const float* x, float* mean, float* variance) {
  const unsigned row = thread_in_grid();
  float sum = 0, squares = 0;
  for (unsigned column = 0; column < kColumns; ++column) {
    const float value = x[row * kColumns + column];
    sum += value;
    squares += value * value;
  }
  mean[row] = sum / kColumns;
  variance[row] = squares / kColumns - mean[row] * mean[row];  // CAUSE
}

__global__ void standardise(float* x, const float* mean, const float* variance) {
  const unsigned i = thread_in_grid(), row = i / kColumns;
  x[i] = (x[i] - mean[row]) * rsqrtf(variance[row] + 1e-5f);  // SYMPTOM
}

int main() {
  // Row 45 is constant, and its square does not fit a float.
  Buffer<float> x(kRows * kColumns, [](unsigned i) { return i / kColumns == 45 ? 4098.3f : float(i % 7); });
  Buffer<float> mean(kRows), variance(kRows);
  moments<<<2, 32>>>(x, mean, variance);
  standardise<<<kRows * kColumns / 128, 128>>>(x, mean, variance);
  finish_launches();
}
