// A kernel whose block size the driver sets, and whose grid counts clusters. usage: required_block_size [fault]
#include "feature.h"

constexpr unsigned kClusterCount = 3, kThreadCount = kClusterCount * 2 * 128;

__global__ void __block_size__((64, 2, 1), (2, 1, 1)) add_one(unsigned* to, const unsigned* from) {
  const unsigned index = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  to[index] = from[index] + 1;
}

int main(int argc, char**) {
  const Buffer<unsigned> values(kThreadCount);
  const unsigned* source = values;
  add_one<<<kClusterCount, 1>>>(values, source);
  add_one<<<kClusterCount, 1>>>(values, argc > 1 ? nullptr : source);  // LAUNCH second
  values.expect([](unsigned) { return 2; });
  printf("%d wrong results\n", wrong_results);
  return wrong_results;
}
