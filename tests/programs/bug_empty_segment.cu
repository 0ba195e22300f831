// Wrong on purpose: looks up the last element of each segment, and one segment is empty.
#include "feature.h"

constexpr unsigned kSegments = 512, kLongest = 16, kFeatures = 64;

__global__ void find_last(const unsigned* lengths, unsigned* last) {
  const unsigned segment = thread_in_grid();
  last[segment] = lengths[segment] - 1;  // CAUSE
}

__global__ void gather(const float* values, const unsigned* last, float* out) {
  const size_t row = size_t{blockIdx.x} * kLongest + last[blockIdx.x];
  out[thread_in_grid()] = values[row * kFeatures + threadIdx.x];  // SYMPTOM
}

int main() {
  Buffer<unsigned> lengths(kSegments, [](unsigned i) { return i == 300 ? 0 : 1 + noise(i) % kLongest; });
  Buffer<unsigned> last(kSegments);
  Buffer<float> values(kSegments * kLongest * kFeatures), out(kSegments * kFeatures);
  find_last<<<kSegments / 128, 128>>>(lengths, last);
  gather<<<kSegments, kFeatures>>>(values, last, out);
  finish_launches();
}
