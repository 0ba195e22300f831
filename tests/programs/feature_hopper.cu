// Correct: clusters, asynchronous copies, tensor cores and register reallocation. Build with
// -gencode=arch=compute_90a,code=sm_90a. A cubin for another target has the kernels that the target supports.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>

#include "feature.h"

#ifdef __CUDA_ARCH__
#define TARGET_SM (__CUDA_ARCH__ / 10)
#else
#define TARGET_SM 90
#endif

namespace cg = cooperative_groups;

constexpr unsigned kBlocks = 2, kThreads = 64, kAll = kBlocks * kThreads;

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

#if TARGET_SM >= 90
__global__ void __cluster_dims__(2, 1, 1) read_neighbour(unsigned* out) {
  __shared__ unsigned values[kThreads], visits;
  const auto cluster = cg::this_cluster();
  const unsigned other = cluster.block_rank() ^ 1;
  values[threadIdx.x] = noise(thread_in_grid());
  if (threadIdx.x == 0) visits = 0;
  cluster.sync();
  const unsigned value = cluster.map_shared_rank(values, other)[threadIdx.x];
  atomicAdd(cluster.map_shared_rank(&visits, other), 1);
  cluster.sync();
  out[thread_in_grid()] = value + visits;
}

uint64_t clusters() {
  Buffer<unsigned> out(2 * kAll);
  read_neighbour<<<2 * kBlocks, kThreads>>>(out);
  return out.expect([](unsigned i) { return noise(i ^ kThreads) + kThreads; });
}
#endif

#if TARGET_SM >= 80
__global__ void copy_asynchronously(const unsigned* in, unsigned* out) {
  __shared__ alignas(16) unsigned stages[2][4 * kThreads];
  for (unsigned stage = 0; stage < 2; ++stage) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(&stages[stage][4 * threadIdx.x])),
                 "l"(in + 4 * (stage * kAll + thread_in_grid()))
                 : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
  }
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  __syncthreads();
  const unsigned first = stages[0][threadIdx.x];
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  __syncthreads();
  out[thread_in_grid()] = first + stages[1][threadIdx.x];
}

uint64_t cp_async() {
  Buffer<unsigned> in(8 * kAll, noise), out(kAll);
  copy_asynchronously<<<kBlocks, kThreads>>>(in, out);
  return out.expect([](unsigned i) {
    const unsigned at = i / kThreads * 4 * kThreads + i % kThreads;
    return noise(at) + noise(4 * kAll + at);
  });
}
#endif

#if TARGET_SM >= 90
// Shows the block's writes to shared memory to the copy engine and the tensor cores.
__device__ void publish_shared() {
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
}

// Called by the whole block. The barrier opens when `bytes` have been copied.
__device__ void expect_bytes(unsigned barrier, unsigned bytes) {
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
  publish_shared();
  if (threadIdx.x == 0)
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ void wait_for(unsigned barrier) {
  for (unsigned open = 0; open == 0;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(open)
                 : "r"(barrier)
                 : "memory");
}

__device__ void finish_bulk_stores() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

__global__ void copy_in_bulk(unsigned* values) {
  __shared__ alignas(128) unsigned tile[kThreads];
  __shared__ uint64_t arrived;
  const unsigned barrier = shared_address(&arrived), bytes = sizeof tile;
  unsigned* mine = values + blockIdx.x * kThreads;
  expect_bytes(barrier, bytes);
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :
                 : "r"(shared_address(tile)), "l"(mine), "r"(bytes), "r"(barrier)
                 : "memory");
  wait_for(barrier);
  tile[threadIdx.x] += threadIdx.x;
  publish_shared();
  if (threadIdx.x != 0) return;
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :
               : "l"(mine), "r"(shared_address(tile)), "r"(bytes)
               : "memory");
  finish_bulk_stores();
}

uint64_t bulk_copy() {
  Buffer<unsigned> values(kAll, noise);
  copy_in_bulk<<<kBlocks, kThreads>>>(values);
  return values.expect([](unsigned i) { return noise(i) + i % kThreads; });
}

// The matrix is kBlocks tiles of 8 by 8, side by side.
__global__ void copy_tiles(const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) unsigned tile[kThreads];
  __shared__ uint64_t arrived;
  const unsigned barrier = shared_address(&arrived), x = 8 * blockIdx.x;
  expect_bytes(barrier, sizeof tile);
  if (threadIdx.x == 0)
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
        :
        : "r"(shared_address(tile)), "l"(&map), "r"(x), "r"(0), "r"(barrier)
        : "memory");
  wait_for(barrier);
  tile[threadIdx.x] += threadIdx.x;
  publish_shared();
  if (threadIdx.x != 0) return;
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               :
               : "l"(&map), "r"(x), "r"(0), "r"(shared_address(tile))
               : "memory");
  finish_bulk_stores();
}

uint64_t tensor_map() {
  constexpr unsigned kWidth = 8 * kBlocks;
  Buffer<unsigned> values(kAll, noise);
  void* encode = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault));
  const cuuint64_t size[] = {kWidth, 8}, pitch[] = {kWidth * sizeof(unsigned)};
  const cuuint32_t box[] = {8, 8}, strides[] = {1, 1};
  CUtensorMap map;
  const CUresult encoded = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, static_cast<unsigned*>(values), size, pitch, box, strides,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  CHECK(encoded == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue);
  copy_tiles<<<kBlocks, kThreads>>>(map);
  return values.expect([](unsigned i) { return noise(i) + i / kWidth * 8 + i % 8; });
}
#endif

#if TARGET_SM >= 80
// Small whole numbers, so that every product is exact.
__host__ __device__ float left(unsigned row, unsigned k) { return int(noise(row * 16 + k) % 7) - 3; }
__host__ __device__ float right(unsigned column, unsigned k) { return int(noise(5000 + column * 16 + k) % 5) - 2; }

float product(unsigned row, unsigned column) {
  float sum = 0;
  for (unsigned k = 0; k < 16; ++k) sum += left(row, k) * right(column, k);
  return sum;
}

__global__ void multiply_in_warp(float* out, unsigned rounds) {
  __shared__ alignas(16) half a[16][16], b[8][16];
  const unsigned lane = threadIdx.x, group = lane / 4, pair = lane % 4 * 2;
  for (unsigned i = lane; i < 256; i += 32) a[i / 16][i % 16] = left(i / 16, i % 16);
  for (unsigned i = lane; i < 128; i += 32) b[i / 16][i % 16] = right(i / 16, i % 16);
  __syncwarp();
  unsigned x[4], y[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(shared_address(&a[lane % 16][lane / 16 * 8]))
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "r"(shared_address(&b[lane % 8][lane / 8 % 2 * 8]))
               : "memory");
  float d[4] = {};
  for (unsigned round = 0; round < rounds; ++round)
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  for (unsigned i = 0; i < 4; ++i) out[(group + i / 2 * 8) * 8 + pair + i % 2] = d[i];
}

uint64_t mma() {
  Buffer<float> out(16 * 8);
  multiply_in_warp<<<1, 32>>>(out, 5);
  return out.expect([](unsigned i) { return 5 * product(i / 8, i % 8); });
}
#endif

#if TARGET_SM == 90
// wgmma reads cores of 8 rows by 8 halves. Here the next core along k is 128 bytes on, and the next 8 rows 256.
__device__ unsigned in_cores(unsigned row, unsigned k) { return row / 8 * 128 + k / 8 * 64 + row % 8 * 8 + k % 8; }
__device__ uint64_t describe(const half* matrix) {
  return (shared_address(matrix) & 0x3ffff) >> 4 | uint64_t{128 >> 4} << 16 | uint64_t{256 >> 4} << 32;
}

#define ACCUMULATORS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])

// One multiplication stays in flight while the next is issued.
__global__ void multiply_in_warpgroup(float* out, unsigned rounds) {
  __shared__ alignas(128) half a[64 * 16], b[16 * 16];
  for (unsigned i = threadIdx.x; i < 64 * 16; i += 128) a[in_cores(i / 16, i % 16)] = left(i / 16, i % 16);
  for (unsigned i = threadIdx.x; i < 16 * 16; i += 128) b[in_cores(i / 16, i % 16)] = right(i / 16, i % 16);
  publish_shared();
  const uint64_t from_a = describe(a), from_b = describe(b);
  float d[8] = {};
  UNROLL(1) for (unsigned round = 0; round < rounds; ++round) {
    asm volatile(
        "wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
        "wgmma.commit_group.sync.aligned;"
        "wgmma.wait_group.sync.aligned 1;"
        : ACCUMULATORS
        : "l"(from_a), "l"(from_b)
        : "memory");
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ACCUMULATORS : : "memory");
  const unsigned row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  UNROLL() for (unsigned i = 0; i < 8; ++i) out[(row + i / 2 % 2 * 8) * 16 + i / 4 * 8 + pair + i % 2] = d[i];
}

uint64_t wgmma() {
  Buffer<float> out(64 * 16);
  multiply_in_warpgroup<<<1, 128>>>(out, 3);
  return out.expect([](unsigned i) { return 3 * product(i / 16, i % 16); });
}
#endif

#if TARGET_SM >= 90
// Three warpgroups start with 168 registers each. The first gives what the other two take.
__global__ void __launch_bounds__(384, 1) trade_registers(unsigned* out, unsigned rounds) {
  __shared__ unsigned seeds[128];
  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    seeds[threadIdx.x] = churn<24>(threadIdx.x, rounds);
    asm volatile("barrier.sync 1, 384;" ::: "memory");
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    asm volatile("barrier.sync 1, 384;" ::: "memory");
    out[threadIdx.x - 128] = churn<200>(seeds[threadIdx.x % 128] + threadIdx.x, rounds);
  }
}

uint64_t setmaxnreg() {
  Buffer<unsigned> out(256);
  trade_registers<<<1, 384>>>(out, 2);
  return out.expect([](unsigned i) { return churn<200>(churn<24>(i % 128, 2) + i + 128, 2); });
}
#endif

#if TARGET_SM == 90
int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"clusters", clusters},
                    {"cp_async", cp_async},
                    {"mma", mma},
                    {"wgmma", wgmma},
                    {"bulk_copy", bulk_copy},
                    {"tensor_map", tensor_map},
                    {"setmaxnreg", setmaxnreg}});
}
#endif
