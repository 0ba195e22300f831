// For sm_100a. Each block stores the addresses of two allocations of tensor memory, and a word of a product.
#include <cuda/ptx>

template <class Group>
__device__ void multiply_in_tensor_memory(Group group, uint32_t* results) {
  using namespace cuda::ptx;
  __shared__ uint32_t addresses[2];
  __shared__ uint64_t barrier;
  if (threadIdx.x < 32) {
    tcgen05_alloc(group, &addresses[0], 32);
    tcgen05_alloc(group, &addresses[1], 64);
    tcgen05_relinquish_alloc_permit(group);
  }
  if (threadIdx.x == 0) mbarrier_init(&barrier, 1);
  barrier_cluster_arrive();
  barrier_cluster_wait();

  if (threadIdx.x == 32 && blockIdx.x == 0) {
    tcgen05_mma(kind_f16, group, addresses[1], uint64_t{0}, uint64_t{0}, 0, false);
    if constexpr (group == cta_group_1) {
      tcgen05_commit(group, &barrier);
    } else {
      tcgen05_commit_multicast(group, &barrier, 0b11);
    }
  }
  while (!mbarrier_try_wait_parity(&barrier, 0)) continue;

  if (threadIdx.x >= 32) return;
  uint32_t product[1];
  tcgen05_ld_32x32b(product, addresses[1]);
  tcgen05_wait_ld();
  results[3 * blockIdx.x] = addresses[0];
  results[3 * blockIdx.x + 1] = addresses[1];
  results[3 * blockIdx.x + 2] = product[0];
  tcgen05_dealloc(group, addresses[1], 64);
  tcgen05_dealloc(group, addresses[0], 32);
}

extern "C" __global__ void multiply_in_1_blocks(uint32_t* results) {
  multiply_in_tensor_memory(cuda::ptx::cta_group_1, results);
}

extern "C" __global__ void __cluster_dims__(2) multiply_in_2_blocks(uint32_t* results) {
  multiply_in_tensor_memory(cuda::ptx::cta_group_2, results);
}
