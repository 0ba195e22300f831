// Wrong on purpose: block 0 waits for every other block to arrive, but one that has no work returns without doing so.
#include <unistd.h>

#include "feature.h"

constexpr unsigned kBlocks = 6;

__global__ void sum_parts(const unsigned* counts, unsigned* total, unsigned* arrived) {
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) {
    while (*static_cast<volatile unsigned*>(arrived) < gridDim.x - 1) __nanosleep(100);  // SYMPTOM
    return;
  }
  if (counts[blockIdx.x] == 0) return;  // CAUSE
  atomicAdd(total, counts[blockIdx.x]);
  __threadfence();
  atomicAdd(arrived, 1);
}

int main() {
  alarm(60);
  Buffer<unsigned> counts(kBlocks, [](unsigned i) { return i == 4 ? 0 : 10 * i; }), total(1), arrived(1);
  sum_parts<<<kBlocks, 32>>>(counts, total, arrived);
  finish_launches();
}
