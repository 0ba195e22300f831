// Correct: threads that work together, through atomics, warp intrinsics and cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <algorithm>

#include "feature.h"

namespace cg = cooperative_groups;

constexpr unsigned kBlocks = 2, kThreads = 64, kAll = kBlocks * kThreads;

// The sum of value(k) for `count` numbers from `first`.
template <class Value>
unsigned sum(unsigned first, unsigned count, Value value) {
  unsigned total = 0;
  for (unsigned k = first; k < first + count; ++k) total += value(k);
  return total;
}

__global__ void commute_globally(unsigned* words, unsigned long long* wide, float* real) {
  const unsigned i = thread_in_grid();
  atomicAdd(&words[0], noise(i));
  atomicMax(&words[1], noise(i));
  if (i % 3 == 0) atomicXor(&words[2], noise(i));
  atomicAdd(&words[3], atomicAdd(&words[4], 1));
  atomicAdd(wide, uint64_t{noise(i)} << 8);
  atomicAdd(real, float(i));
}

uint64_t global_atomics() {
  Buffer<unsigned> words(5);
  Buffer<unsigned long long> wide(1);
  Buffer<float> real(1);
  commute_globally<<<kBlocks, kThreads>>>(words, wide, real);
  unsigned expected[] = {sum(0, kAll, noise), 0, 0, kAll * (kAll - 1) / 2, kAll};
  uint64_t total = 0;
  for (unsigned i = 0; i < kAll; ++i) {
    expected[1] = std::max(expected[1], noise(i));
    if (i % 3 == 0) expected[2] ^= noise(i);
    total += uint64_t{noise(i)} << 8;
  }
  return words.expect([&](unsigned i) { return expected[i]; }) ^ wide.expect([&](unsigned) { return total; }) ^
         real.expect([&](unsigned) { return expected[3]; });
}

// A shared atomic on a float is a loop that the compiler writes.
__global__ void commute_in_block(unsigned* out) {
  __shared__ unsigned counts[8];
  __shared__ float halves[8];
  if (threadIdx.x < 8) counts[threadIdx.x] = 0, halves[threadIdx.x] = 0;
  __syncthreads();
  const unsigned bin = noise(thread_in_grid()) % 8;
  atomicAdd(&counts[bin], 100);
  atomicAdd(&halves[bin], 0.5f);
  __syncthreads();
  if (threadIdx.x < 8) out[blockIdx.x * 8 + threadIdx.x] = counts[threadIdx.x] + unsigned(2 * halves[threadIdx.x]);
}

uint64_t shared_atomics() {
  Buffer<unsigned> out(kBlocks * 8);
  commute_in_block<<<kBlocks, kThreads>>>(out);
  return out.expect([](unsigned i) {
    return sum(i / 8 * kThreads, kThreads, [&](unsigned k) { return noise(k) % 8 == i % 8; }) * 101;
  });
}

__global__ void multiply_atomically(unsigned* products) {
  unsigned* product = &products[threadIdx.x % 8];
  for (unsigned seen = 1, assumed = 0; seen != assumed;) {
    assumed = seen;
    seen = atomicCAS(product, assumed, assumed * (noise(thread_in_grid()) | 1));
  }
}

uint64_t cas_loop() {
  Buffer<unsigned> products(8, [](unsigned) { return 1; });
  multiply_atomically<<<kBlocks, kThreads>>>(products);
  return products.expect([](unsigned i) {
    unsigned product = 1;
    for (unsigned k = i; k < kAll; k += 8) product *= noise(k) | 1;
    return product;
  });
}

// Lanes of one warp contend for the lock, so the holder must be let run.
__global__ void add_under_lock(unsigned* words) {
  if (threadIdx.x % 8 != 0) return;
  while (atomicCAS(&words[0], 0, 1) != 0) __nanosleep(200);
  __threadfence();
  volatile unsigned* total = &words[1];
  *total = *total + noise(thread_in_grid());
  __threadfence();
  atomicExch(&words[0], 0);
}

uint64_t spin_lock() {
  Buffer<unsigned> words(2);
  add_under_lock<<<kBlocks, kThreads>>>(words);
  return words.expect([](unsigned i) { return i * sum(0, kAll / 8, [](unsigned k) { return noise(8 * k); }); });
}

// Odd and even lanes take different branches, in loops of different lengths.
__global__ void shuffle_apart(unsigned* out, unsigned rounds) {
  const unsigned i = thread_in_grid();
  unsigned value = noise(i);
  if (i % 2 == 0) {
    for (unsigned distance = 2; distance < 32; distance *= 2) value += __shfl_xor_sync(0x55555555, value, distance);
  } else {
    for (unsigned round = 0; round < rounds; ++round) value = __shfl_sync(0xaaaaaaaa, value, (i + 2) % 32);
  }
  out[i] = __shfl_up_sync(0xffffffff, value, 1);
}

uint64_t shuffles() {
  Buffer<unsigned> out(kAll);
  shuffle_apart<<<kBlocks, kThreads>>>(out, 3);
  return out.expect([](unsigned i) {
    const unsigned first = i / 32 * 32, from = i == first ? i : i - 1;
    if (from % 2 == 1) return noise(first + (from + 6) % 32);
    return sum(0, 16, [&](unsigned k) { return noise(first + 2 * k); });
  });
}

__global__ void vote_apart(unsigned* out) {
  const unsigned i = thread_in_grid(), value = noise(i);
  const unsigned peers = __match_any_sync(0xffffffff, value % 3);
  if (value % 3 == 0)
    out[i] = __ballot_sync(peers, value & 16) + __all_sync(peers, value % 3 == 0);
  else if (value % 3 == 1)
    out[i] = __reduce_add_sync(peers, value);
  else
    out[i] = __match_any_sync(peers, value & 48) + __any_sync(peers, value % 3 == 0);
  out[i] += __syncthreads_count(value & 1);
}

uint64_t votes() {
  Buffer<unsigned> out(kAll);
  vote_apart<<<kBlocks, kThreads>>>(out);
  return out.expect([](unsigned i) {
    const unsigned kind = noise(i) % 3;
    const unsigned from_peers = sum(i / 32 * 32, 32, [&](unsigned k) {
      if (noise(k) % 3 != kind) return 0u;
      if (kind == 1) return noise(k);
      return unsigned(kind == 0 ? (noise(k) & 16) != 0 : (noise(k) & 48) == (noise(i) & 48)) << k % 32;
    });
    return from_peers + (kind == 0) + sum(i / kThreads * kThreads, kThreads, [](unsigned k) { return noise(k) & 1; });
  });
}

__global__ void reduce_tiles(unsigned* out) {
  const auto block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<8>(block);
  const unsigned i = thread_in_grid();
  unsigned value = noise(i);
  if (tile.meta_group_rank() % 2 == 0)
    value = cg::reduce(tile, value, cg::plus<unsigned>());
  else
    value = tile.shfl(value, 5);
  block.sync();
  const auto alike = cg::labeled_partition(cg::tiled_partition<32>(block), i % 4);
  out[i] = value + alike.size() * 100 + alike.thread_rank();
}

uint64_t tiles() {
  Buffer<unsigned> out(kAll);
  reduce_tiles<<<kBlocks, kThreads>>>(out);
  return out.expect(
      [](unsigned i) { return (i / 8 % 2 == 0 ? sum(i / 8 * 8, 8, noise) : noise(i / 8 * 8 + 5)) + 800 + i % 32 / 4; });
}

__global__ void rotate_across_grid(unsigned* values) {
  const auto grid = cg::this_grid();
  const unsigned i = thread_in_grid();
  for (unsigned round = 0; round < 3; ++round) {
    const unsigned next = values[(i + kThreads) % grid.size()];
    grid.sync();
    values[i] = next + 1;
    grid.sync();
  }
}

uint64_t grid_sync() {
  Buffer<unsigned> values(4 * kThreads, noise);
  unsigned* pointer = values;
  void* arguments[] = {&pointer};
  CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(rotate_across_grid), 4, kThreads, arguments));
  return values.expect([](unsigned i) { return noise((i + 3 * kThreads) % (4 * kThreads)) + 3; });
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"global_atomics", global_atomics},
                    {"shared_atomics", shared_atomics},
                    {"cas_loop", cas_loop},
                    {"spin_lock", spin_lock},
                    {"shuffles", shuffles},
                    {"votes", votes},
                    {"tiles", tiles},
                    {"grid_sync", grid_sync}});
}
