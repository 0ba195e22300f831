// For --check uninit,races. Exactly the lines that are marked RACE or UNWRITTEN are at fault.
#include <cub/block/block_reduce.cuh>
#include <cuda/barrier>

constexpr unsigned kThreads = 64;

__global__ void reduce_without_barriers(const float* in, float* out) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = in[threadIdx.x] + threadIdx.x;
  if (threadIdx.x < 32) out[threadIdx.x] = sums[threadIdx.x + 32];  // RACE
}

__global__ void reuse_tile_too_early(const float* in, float* out, unsigned tiles) {
  __shared__ float tile[kThreads];
  float sum = 0;
  for (unsigned number = 0; number < tiles; ++number) {
    tile[threadIdx.x] = in[threadIdx.x] + number;
    __syncthreads();
    sum += tile[kThreads - 1 - threadIdx.x];  // RACE
  }
  out[threadIdx.x] = sum;
}

__global__ void count_without_zeroing(float* out) {
  __shared__ unsigned counts[8];
  atomicAdd(&counts[threadIdx.x % 8], 1);  // UNWRITTEN
  __syncthreads();
  out[threadIdx.x] = counts[threadIdx.x / 8];
}

__global__ void sum_too_many_warps(const float* in, float* out) {
  __shared__ float partial[32];
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = in[threadIdx.x];
  __syncthreads();
  float sum = partial[threadIdx.x % 32];  // UNWRITTEN
  for (unsigned distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x == 0) *out = sum;
}

__global__ void add_floats_atomically(float* out) {
  __shared__ float sum;
  __shared__ unsigned best;
  if (threadIdx.x == 0) sum = best = 0;
  __syncthreads();
  atomicAdd(&sum, 0.5f);
  if (threadIdx.x > best) atomicMax(&best, threadIdx.x);
  __syncthreads();
  out[threadIdx.x] = sum + best;
}

__global__ void wait_for_flag(const float* in, float* out) {
  __shared__ volatile unsigned ready;
  __shared__ volatile float message;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    message = *in;
    ready = 1;
  } else if (threadIdx.x >= 32) {
    while (ready == 0) {
    }
    out[threadIdx.x] = message;
  }
}

__global__ void hand_over_at_named_barrier(const float* in, float* out) {
  __shared__ float values[32];
  if (threadIdx.x >= 32) {
    values[threadIdx.x - 32] = in[threadIdx.x];
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[threadIdx.x] = values[threadIdx.x];
  }
}

__global__ void hand_over_at_mbarrier(const float* in, float* out) {
  __shared__ float values[kThreads];
  __shared__ alignas(8) char storage[sizeof(cuda::barrier<cuda::thread_scope_block>)];
  auto* barrier = reinterpret_cast<cuda::barrier<cuda::thread_scope_block>*>(storage);
  if (threadIdx.x == 0) init(barrier, kThreads);
  __syncthreads();
  cuda::memcpy_async(&values[threadIdx.x], &in[threadIdx.x], sizeof(float), *barrier);
  barrier->arrive_and_wait();
  out[threadIdx.x] = values[kThreads - 1 - threadIdx.x];
}

__global__ void reduce_part_of_block(const float* in, float* out, int valid) {
  using Reduce = cub::BlockReduce<float, kThreads, cub::BLOCK_REDUCE_RAKING>;
  __shared__ Reduce::TempStorage storage;
  const float sum = Reduce(storage).Sum(in[threadIdx.x], valid);
  if (threadIdx.x == 0) *out = sum;
}

__global__ void produce(float* out) { out[threadIdx.x] = 1; }
__global__ void consume_after_event(const float* in, float* out) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void consume_at_once(const float* in, float* out) {
  out[threadIdx.x] = in[threadIdx.x];  // RACE
}

int main() {
  float *in, *out, *other;
  for (float** buffer : {&in, &out, &other}) {
    cudaMalloc(buffer, kThreads * sizeof(float));
    cudaMemset(*buffer, 0, kThreads * sizeof(float));
  }
  reduce_without_barriers<<<1, kThreads>>>(in, out);
  reuse_tile_too_early<<<1, kThreads>>>(in, out, 3);
  count_without_zeroing<<<1, kThreads>>>(out);
  sum_too_many_warps<<<1, kThreads>>>(in, out);
  add_floats_atomically<<<1, kThreads>>>(out);
  wait_for_flag<<<1, kThreads>>>(in, out);
  hand_over_at_named_barrier<<<1, kThreads>>>(in, out);
  hand_over_at_mbarrier<<<1, kThreads>>>(in, out);
  reduce_part_of_block<<<1, kThreads>>>(in, out, 21);
  cudaDeviceSynchronize();

  cudaStream_t producer, patient, hasty;
  for (cudaStream_t* stream : {&producer, &patient, &hasty}) cudaStreamCreate(stream);
  cudaEvent_t produced;
  cudaEventCreate(&produced);
  produce<<<1, kThreads, 0, producer>>>(in);
  cudaEventRecord(produced, producer);
  cudaStreamWaitEvent(patient, produced);
  consume_after_event<<<1, kThreads, 0, patient>>>(in, out);
  consume_at_once<<<1, kThreads, 0, hasty>>>(in, other);
  return cudaDeviceSynchronize() != cudaSuccess;
}
