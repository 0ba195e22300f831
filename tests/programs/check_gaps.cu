// usage: check_gaps CASE
// No check stops these cases. All but `covered` do something that a check cannot see.
#include <cstdio>
#include <cstring>

constexpr int kThreads = 32;

__global__ void scale(float* values) { values[threadIdx.x] *= 3; }

// Divides 0 by 0.
__global__ void divide_with_tma_store(float* values) {
  __shared__ __align__(128) float tile[kThreads];
  tile[threadIdx.x] = __fdividef(values[threadIdx.x], values[0]);
  asm volatile("fence.proxy.async;");
  __syncthreads();
  if (threadIdx.x != 0) return;
  const auto source = static_cast<unsigned>(__cvta_generic_to_shared(tile));
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;"
      "cp.async.bulk.commit_group;"
      "cp.async.bulk.wait_group 0;" ::"l"(values),
      "r"(source)
      : "memory");
}

__global__ void add_atomically(float* values) { atomicAdd(values, 1.0f); }

__global__ void use_heap(float* values) {
  auto* scratch = static_cast<volatile float*>(malloc(sizeof(float)));
  *scratch = 1;
  values[threadIdx.x] = *scratch;
  free(const_cast<float*>(scratch));
}

int main(int, char** arguments) {
  const auto is_case = [&](const char* name) { return std::strcmp(arguments[1], name) == 0; };
  float* values = nullptr;
  if (is_case("pinned"))
    cudaMallocHost(&values, kThreads * sizeof(float));
  else
    cudaMalloc(&values, kThreads * sizeof(float));
  cudaMemset(values, 0, kThreads * sizeof(float));
  if (is_case("tma")) divide_with_tma_store<<<1, kThreads>>>(values);
  if (is_case("atomic")) add_atomically<<<1, kThreads>>>(values);
  if (is_case("heap")) use_heap<<<1, kThreads>>>(values);
  scale<<<1, kThreads>>>(values);
  float first = 0;
  const cudaError_t error = cudaMemcpy(&first, values, sizeof first, cudaMemcpyDefault);
  std::printf("%s %s\n", cudaGetErrorName(error), first != first ? "NaN" : "number");
  return error != cudaSuccess;
}
