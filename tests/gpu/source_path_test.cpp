#include "tests/gpu/harness.h"

namespace cudarr::test {
namespace {

// Its host code is in the same file, so only the faulting line shows that the kernel's path was decoded.
const Program kAccentedProgram = Program::from_text("données", R"(__global__ void store(int* data, long long stride) {
  data[threadIdx.x * stride] = 1;
}
int main() {
  int* data;
  cudaMalloc(&data, 64);
  store<<<1, 32>>>(data, 1LL << 34);
  return cudaDeviceSynchronize();
}
)",
                                                    Build::kOptimised);

using SourcePath = OnGpu;

TEST_F(SourcePath, AnAccentedFileHasItsSourceLine) {
  const Recorded recorded = record({}, {kAccentedProgram.binary()});
  EXPECT_TRUE(recorded.err.contains("données.cu:2"));
  EXPECT_TRUE(recorded.err.contains("data[threadIdx.x * stride] = 1;"));
}

}  // namespace
}  // namespace cudarr::test
