// Wrong on purpose: `./dump_cases CASE` ends in a fault whose core dump has a structure that the corpus lacks.
#include <cuda.h>

#include "feature.h"

// Every thread reserves a slot, and the slots from 100 on lie far outside `queue`.
__global__ void enqueue(unsigned* tail, unsigned* queue) {
  const size_t slot = atomicAdd(tail, threadIdx.x % 3 + 1);
  queue[slot + (slot / 100 << 36)] = threadIdx.x;  // FAULT atomic_index
  __syncthreads();
  if (threadIdx.x == 0) tail[1] = queue[0];
}

uint64_t run_atomic_index() {
  Buffer<unsigned> tail(2), queue(100);
  enqueue<<<1, 64>>>(tail, queue);
  return queue.hash();
}

__constant__ unsigned long long row_offsets[4];
__device__ unsigned column_offset = 3;

__global__ void read_row(const unsigned* table, unsigned* output) {
  output[thread_in_grid()] = table[row_offsets[blockIdx.x] + column_offset];  // FAULT constant_index two_contexts
}

uint64_t run_constant_index() {
  const unsigned long long offsets[4] = {0, 8, 1ULL << 36, 24};
  Buffer<unsigned> table(32, noise), output(4 * 32);
  CHECK(cudaMemcpyToSymbol(row_offsets, offsets, sizeof offsets));
  read_row<<<4, 32>>>(table, output);
  return output.hash();
}

// The primary context holds a module and memory, and the second context faults.
uint64_t run_two_contexts() {
  Buffer<unsigned> table(32, noise), output(4 * 32);
  read_row<<<4, 32>>>(table, output);
  finish_launches();
  CUcontext context;
  if (cuCtxCreate(&context, nullptr, 0, 0) != CUDA_SUCCESS) return 0;
  return run_constant_index();
}

__global__ void __cluster_dims__(2, 1, 1) stage_indices(const unsigned* table, unsigned* output) {
  __shared__ unsigned long long indices[64];
  indices[threadIdx.x] = blockIdx.x == 3 && threadIdx.x == 5 ? 1ULL << 36 : threadIdx.x;
  __syncthreads();
  output[thread_in_grid()] = table[indices[63 - threadIdx.x]];  // FAULT cluster
}

uint64_t run_cluster() {
  Buffer<unsigned> table(64, noise), output(4 * 64);
  stage_indices<<<4, 64>>>(table, output);
  return output.hash();
}

// Unlike the store of `enqueue`, a load is waited for, so its warp has not exited when the GPU stops.
__global__ void dequeue(unsigned* head, const unsigned* queue, unsigned* output) {
  const size_t slot = atomicAdd(head, threadIdx.x % 3 + 1);
  output[threadIdx.x] = queue[slot + (slot / 100 << 36)] + slot;  // FAULT atomic_load
}

uint64_t run_atomic_load() {
  Buffer<unsigned> head(1), queue(100, noise), output(64);
  dequeue<<<1, 64>>>(head, queue, output);
  return output.hash();
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"atomic_index", run_atomic_index},
                    {"atomic_load", run_atomic_load},
                    {"constant_index", run_constant_index},
                    {"two_contexts", run_two_contexts},
                    {"cluster", run_cluster}});
}
