// Wrong on purpose: a histogram's counters are cleared by their number, not by their size.
#include "feature.h"

constexpr unsigned kBins = 1024, kSamples = 4096;

__global__ void count(const unsigned* samples, unsigned* bins) {
  atomicAdd(&bins[samples[thread_in_grid()] % kBins], 1);  // SYMPTOM
}

int main() {
  Buffer<unsigned> samples(kSamples, noise);
  unsigned* bins = nullptr;
  CHECK(cudaMalloc(&bins, kBins * sizeof(unsigned)));
  CHECK(cudaMemset(bins, 0, kBins));  // CAUSE
  count<<<kSamples / 256, 256>>>(samples, bins);
  finish_launches();
}
