// Wrong on purpose: an image's last row is found with the wrong extent, and lies in the buffer after it.
#include "feature.h"

constexpr unsigned kWidth = 256, kHeight = 192;

__device__ unsigned last_row(unsigned width, unsigned height) { return (width - 1) * width; }  // CAUSE

__global__ void clear_border(float* image, unsigned width, unsigned height) {
  image[threadIdx.x] = 0;
  image[last_row(width, height) + threadIdx.x] = 0;  // SYMPTOM
}

int main() {
  Buffer<float> image(kWidth * kHeight), next(kWidth * kHeight);
  clear_border<<<1, kWidth>>>(image, kWidth, kHeight);
  finish_launches();
}
