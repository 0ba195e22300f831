// Runs the same kernels in the primary context and in green contexts. usage: green_contexts [fault]
#include "driver_entry.h"

constexpr int kCount = 256;

__global__ void fill(int* values, int value) { values[blockIdx.x * blockDim.x + threadIdx.x] = value; }

__global__ void add(int* sums, const int* values) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  sums[index] += values[index];  // FAULT add
}

CUgreenCtx create_green_context() {
  CUdevResource all_sms, partition;
  CUdevResourceDesc descriptor;
  CUgreenCtx context;
  unsigned partition_count = 1;
  CALL_DRIVER(cuDeviceGetDevResource, 0, &all_sms, CU_DEV_RESOURCE_TYPE_SM);
  CALL_DRIVER(cuDevSmResourceSplitByCount, &partition, &partition_count, &all_sms, nullptr, 0, 16);
  CALL_DRIVER(cuDevResourceGenerateDesc, &descriptor, &partition, 1);
  CALL_DRIVER(cuGreenCtxCreate, &context, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  return context;
}

int main(int argument_count, char**) {
  int *sums, *first, *second;
  CHECK(cudaMalloc(&sums, kCount * sizeof(int)));
  CHECK(cudaMalloc(&first, kCount * sizeof(int)));
  fill<<<2, kCount / 2>>>(sums, 1);
  CHECK(cudaDeviceSynchronize());

  // Through a stream of the green context, while the primary context is current.
  CUgreenCtx green = create_green_context();
  CUstream stream;
  CALL_DRIVER(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
  fill<<<2, kCount / 2, 0, stream>>>(first, 10);
  add<<<2, kCount / 2, 0, stream>>>(sums, first);
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaStreamDestroy(stream));
  CALL_DRIVER(cuGreenCtxDestroy, green);

  // With the green context current. What is allocated there belongs to the primary context, and outlives it.
  green = create_green_context();
  CUcontext converted;
  CALL_DRIVER(cuCtxFromGreenCtx, &converted, green);
  CALL_DRIVER(cuCtxPushCurrent, converted);
  CHECK(cudaMalloc(&second, kCount * sizeof(int)));
  fill<<<2, kCount / 2>>>(second, 100);
  add<<<2, kCount / 2>>>(sums, argument_count > 1 ? nullptr : second);
  CHECK(cudaDeviceSynchronize());
  CALL_DRIVER(cuCtxPopCurrent, &converted);
  CALL_DRIVER(cuGreenCtxDestroy, green);

  add<<<2, kCount / 2>>>(sums, second);
  int sum = 0;
  CHECK(cudaMemcpy(&sum, sums + kCount - 1, sizeof sum, cudaMemcpyDeviceToHost));
  std::printf("sum %d\n", sum);
  return sum != 211;
}
