// Kernels that exercise asynchronous copies, mbarriers, clusters and the driver's routines. See probe.h.
#include <assert.h>
#include <stdio.h>

#include "probe.h"

#define KERNEL(name) extern "C" __global__ void name(const __grid_constant__ ProbeArguments arguments)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define NO_UNROLL _Pragma("unroll 1")

__device__ uint32_t to_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }
__device__ uint32_t* get_results(const ProbeArguments& arguments) { return arguments.memory + kProbeWordCount / 2; }

__device__ void fill_tile(uint32_t* tile, uint32_t and_mask = ~0U, uint32_t or_mask = 0) {
  NO_UNROLL for (uint32_t index = threadIdx.x; index < kProbeTileWordCount; index += blockDim.x) {
    tile[index] = (get_probe_word(index + (blockIdx.x + 1) * 100000) & and_mask) | or_mask;
  }
}

__device__ void save_tile(const ProbeArguments& arguments, const uint32_t* tile) {
  NO_UNROLL for (uint32_t index = threadIdx.x; index < kProbeTileWordCount; index += blockDim.x) {
    get_results(arguments)[blockIdx.x * kProbeTileWordCount + index] = tile[index];
  }
}

// cp.async of each size, with partial sizes and ignored sources. An mbarrier tracks the completion.
KERNEL(copy_lanes) {
  __shared__ alignas(16) uint32_t tile[kProbeTileWordCount];
  __shared__ uint64_t barrier_word;
  const uint32_t barrier = to_shared(&barrier_word), destination = to_shared(tile) + 64 * threadIdx.x;
  const uint32_t random = get_probe_word(threadIdx.x + arguments.values[0]);
  const uint32_t* source = arguments.memory + random % 512 * 4;
  fill_tile(tile);
  if (threadIdx.x == 0) PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(barrier), "r"(2 * blockDim.x));
  __syncthreads();
  NO_UNROLL for (uint32_t phase = 0; phase < 3; ++phase) {
    PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;", "r"(destination), "l"(source), "r"((random >> 9) % 17));
    PTX("cp.async.ca.shared.global [%0+16], [%1+8], 8, %2;", "r"(destination), "l"(source), "r"((random >> 14) % 9));
    PTX("cp.async.mbarrier.arrive.shared.b64 [%0];", "r"(barrier));
    PTX("cp.async.ca.shared.global [%0+24], [%1+4], 4, %2;", "r"(destination), "l"(source), "r"((random >> 19) % 5));
    PTX("cp.async.ca.shared.global.L2::128B [%0+28], [%1+12], 4;", "r"(destination), "l"(source));
    PTX("{ .reg .pred p; setp.eq.u64 p, %1, 0; cp.async.cg.shared.global [%0+32], [%1], 16, p; }", "r"(destination),
        "l"(random >> 31 != 0 ? source : nullptr));
    PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(barrier));
    PTX("{ .reg .pred p; .reg .b64 token; mbarrier.arrive.shared.b64 token, [%0];"
        "retry: mbarrier.test_wait.shared.b64 p, [%0], token; @!p bra retry; }",
        "r"(barrier));
    get_results(arguments)[kProbeTileWordCount + phase * 64 + threadIdx.x] = tile[(threadIdx.x + 33) % blockDim.x * 16];
    __syncthreads();
    source += 4;
  }
  save_tile(arguments, tile);
}

KERNEL(call_routines) {
  uint32_t* results = get_results(arguments);
  const int value = static_cast<int>(arguments.values[0]);
  auto* words = static_cast<volatile uint32_t*>(malloc(4 * (threadIdx.x + 1)));
  words[threadIdx.x] = threadIdx.x * value;
  results[8 + threadIdx.x] = words[threadIdx.x] + reinterpret_cast<uintptr_t>(words) % 16;
  free(const_cast<uint32_t*>(words));
  results[64 + threadIdx.x] = reinterpret_cast<uintptr_t>(__nv_aligned_device_malloc(8, 256)) % 256;
  if (threadIdx.x < 2) printf("> lane %u\n", threadIdx.x);
  __syncwarp();
  if (threadIdx.x != 0) return;
  const char local_text[] = {'a', static_cast<char>('b' + (value & 1)), 0};
  results[0] = printf("> %d %5u|%-#6x|%hd %lld %c %% %05d\n", value, 7, 255, 65537, value * 0x100000000LL, 'c', value);
  results[1] = printf("> %f %.2e %g %s|%5s|%.2s|%s\n", 1.5F * value, 12345.678, 1e-7, "text", local_text, "abcd",
                      static_cast<const char*>(nullptr));
  results[2] = printf("> %p %lu %*d|%o %X %+i\n", reinterpret_cast<void*>(0x1230), 1UL << 40, 4, value, 8, 171, 3);
  results[3] = printf("> no arguments\n");
  assert(value != 13);
}

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900

__device__ void synchronize_cluster() { PTX("fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;"); }

__device__ uint32_t map_to_rank(uint32_t address, uint32_t rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ void wait_for_phase(uint32_t barrier, uint32_t parity) {
  PTX("{ .reg .pred p; retry: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1; @!p bra retry; }",
      "r"(barrier), "r"(parity));
}

__device__ void expect_bytes(uint32_t barrier, uint32_t byte_count) {
  if (threadIdx.x == 0) {
    PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(barrier));
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(barrier), "r"(byte_count));
  }
  synchronize_cluster();
}

// Lane `i` uses mbarrier `i % values[0]`, and its operand grows by `values[1] * i`. Each command saves its result and
// the mbarrier's word, which reaches shared memory only when it is invalidated.
KERNEL(update_barriers) {
  __shared__ uint64_t words[32];
  const uint32_t barrier = to_shared(&words[threadIdx.x % arguments.values[0]]);
  auto* results = reinterpret_cast<uint64_t*>(get_results(arguments)) + 2 * threadIdx.x;
  uint64_t token = 0;
  uint32_t lane_count = 32;
  NO_UNROLL for (uint32_t index = 0; index < 32 && arguments.map[index] != kEndCommands; ++index, results += 64) {
    const uint32_t command = arguments.map[index] >> 24;
    const uint32_t operand = (arguments.map[index] & 0xffffff) + arguments.values[1] * threadIdx.x;
    if (command == kSelectLanes) lane_count = arguments.map[index] & 0xff;
    uint64_t result = 0;
#define COMMAND(name, text)                                                                   \
  if (command == (name) && threadIdx.x < lane_count)                                          \
  asm volatile("{ .reg .pred p; " text " }"                                                   \
               : "+l"(result)                                                                 \
               : "r"(barrier), "r"(operand), "l"(token), "r"(arguments.map[index] & 0xffffff) \
               : "memory")
    COMMAND(kInitialize, "mbarrier.init.shared.b64 [%1], %4;");
    COMMAND(kArrive, "mbarrier.arrive.shared.b64 %0, [%1];");
    COMMAND(kArriveMany, "mbarrier.arrive.shared.b64 %0, [%1], %2;");
    COMMAND(kArriveExpect, "mbarrier.arrive.expect_tx.shared.b64 %0, [%1], %2;");
    COMMAND(kExpect, "mbarrier.expect_tx.shared.b64 [%1], %2;");
    COMMAND(kComplete, "mbarrier.complete_tx.shared.b64 [%1], %2;");
    COMMAND(kDrop, "mbarrier.arrive_drop.shared.b64 %0, [%1], %2;");
    COMMAND(kDropExpect, "mbarrier.arrive_drop.expect_tx.shared.b64 %0, [%1], %2;");
    COMMAND(kArriveNoComplete, "mbarrier.arrive.noComplete.shared.b64 %0, [%1], %2;");
    COMMAND(kTestParity, "mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u64 %0, 1, 0, p;");
    COMMAND(kTestToken, "mbarrier.test_wait.shared.b64 p, [%1], %3; selp.u64 %0, 1, 0, p;");
    COMMAND(kCopyArrive, "cp.async.mbarrier.arrive.shared.b64 [%1];");
    COMMAND(kCopyArriveNoIncrement, "cp.async.mbarrier.arrive.noinc.shared.b64 [%1];");
    if (result > 1) token = result;
    __syncwarp();
    PTX("cp.async.wait_all; nanosleep.u32 4000; mbarrier.inval.shared.b64 [%0]; nanosleep.u32 4000;", "r"(barrier));
    __syncwarp();
    results[0] = result;
    results[1] = const_cast<volatile uint64_t*>(words)[threadIdx.x % arguments.values[0]];
    __syncwarp();
  }
}

// values: a TensorCommand, the dimension count, the offset in the tile, the size of a load, five coordinates, three
// offsets of im2col, and whether to use a copy of the map in global memory whose first size is replaced by values[12].
KERNEL(copy_tensor) {
  __shared__ alignas(1024) uint32_t tile[kProbeTileWordCount];
  __shared__ alignas(128) uint32_t shared_map[32];
  __shared__ uint64_t barrier_word;
  const uint32_t* values = arguments.values;
  const uint32_t barrier = to_shared(&barrier_word);
  const void* map = arguments.map;
  if (values[12] != 0) {
    map = arguments.memory + kProbeWordCount - 32;
    shared_map[threadIdx.x] = arguments.map[threadIdx.x];
    __syncwarp();
    if (threadIdx.x == 0)
      PTX("tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 0, %1;", "r"(to_shared(shared_map)),
          "r"(values[12]));
    __syncwarp();
    PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
        "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;",
        "l"(map), "r"(to_shared(shared_map)));
  }
  fill_tile(tile);
  expect_bytes(barrier, values[3]);
#define COPY(command, dimension_count, text)                                                                          \
  if (threadIdx.x == 0 && values[0] == (command) && values[1] == (dimension_count))                                   \
  PTX(text, "r"(to_shared(tile) + values[2]), "l"(map), "r"(barrier), "r"(values[4]), "r"(values[5]), "r"(values[6]), \
      "r"(values[7]), "r"(values[8]), "h"(uint16_t(values[9])), "h"(uint16_t(values[10])), "h"(uint16_t(values[11])))
#define LOAD(count, mode) "cp.async.bulk.tensor." #count "d.shared::cta.global" mode ".mbarrier::complete_tx::bytes "
#define STORE(count, mode) "cp.async.bulk.tensor." #count "d.global.shared::cta" mode ".bulk_group "
#define TILE(count, coordinates)                                                  \
  COPY(kLoadTile, count, LOAD(count, "") "[%0], [%1, {" coordinates "}], [%2];"); \
  COPY(kStoreTile, count, STORE(count, "") "[%1, {" coordinates "}], [%0];")
#define IM2COL(count, coordinates, offsets)                                                               \
  COPY(kLoadIm2col, count, LOAD(count, ".im2col") "[%0], [%1, {" coordinates "}], [%2], {" offsets "};"); \
  COPY(kStoreIm2col, count, STORE(count, ".im2col_no_offs") "[%1, {" coordinates "}], [%0];")
#define REDUCE_TILE(index, name) \
  COPY(kReduce + (index), 2,     \
       "cp.reduce.async.bulk.tensor.2d.global.shared::cta." name ".bulk_group [%1, {%3, %4}], [%0];")
  TILE(1, "%3");
  TILE(2, "%3, %4");
  TILE(3, "%3, %4, %5");
  TILE(4, "%3, %4, %5, %6");
  TILE(5, "%3, %4, %5, %6, %7");
  IM2COL(3, "%3, %4, %5", "%8");
  IM2COL(4, "%3, %4, %5, %6", "%8, %9");
  IM2COL(5, "%3, %4, %5, %6, %7", "%8, %9, %10");
  REDUCE_TILE(0, "add");
  REDUCE_TILE(1, "min");
  REDUCE_TILE(2, "max");
  REDUCE_TILE(3, "inc");
  REDUCE_TILE(4, "dec");
  REDUCE_TILE(5, "and");
  REDUCE_TILE(6, "or");
  REDUCE_TILE(7, "xor");
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
  // The attempts are limited so that a wrong size in values[3] does not hang the GPU.
  uint32_t is_complete = 0;
  NO_UNROLL for (uint32_t attempt = 0; attempt < 20 && is_complete == 0; ++attempt) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0, 100000; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_complete)
                 : "r"(barrier)
                 : "memory");
  }
  get_results(arguments)[kProbeTileWordCount] = is_complete;
  save_tile(arguments, tile);
}

// values: the index of a reduction, and two masks that select denormals, infinities or NaNs as its operands. Index
// 30 adds to a row of the map's tensor, which must start at the memory's first word.
KERNEL(reduce_bulk) {
  __shared__ alignas(128) uint32_t tile[kProbeTileWordCount];
  const uint32_t* values = arguments.values;
  fill_tile(tile, values[1], values[2]);
  NO_UNROLL for (uint32_t index = threadIdx.x; index < kProbeTileWordCount; index += blockDim.x) {
    arguments.memory[index] = (arguments.memory[index] & values[1]) | values[2];
  }
  __threadfence();
  synchronize_cluster();
  if (threadIdx.x != 0) return;
  uint32_t index = 0;
#define REDUCE(name)                                                                                          \
  if (values[0] == index++)                                                                                   \
  PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group." name " [%0], [%1], 4080;", "l"(arguments.memory), \
      "r"(to_shared(tile)))
#define REDUCE_ORDERED(type) \
  REDUCE("min." type);       \
  REDUCE("max." type)
#define REDUCE_BITS(type) \
  REDUCE("and." type);    \
  REDUCE("or." type);     \
  REDUCE("xor." type)
  REDUCE("add.f32");
  REDUCE("add.f64");
  REDUCE("add.noftz.f16");
  REDUCE("add.noftz.bf16");
  REDUCE_ORDERED("f16");
  REDUCE_ORDERED("bf16");
  REDUCE("add.u32");
  REDUCE("add.s32");
  REDUCE("add.u64");
  REDUCE("inc.u32");
  REDUCE("dec.u32");
  REDUCE_ORDERED("u32");
  REDUCE_ORDERED("s32");
  REDUCE_ORDERED("u64");
  REDUCE_ORDERED("s64");
  REDUCE_BITS("b32");
  REDUCE_BITS("b64");
  if (values[0] == 30)
    PTX("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%0, {0}], [%1];", "l"(arguments.map),
        "r"(to_shared(tile)));
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
}

// values: offsets in global and shared memory, and a size.
KERNEL(copy_bulk) {
  __shared__ alignas(128) uint32_t tile[kProbeTileWordCount];
  __shared__ uint64_t barrier_word;
  const uint32_t* values = arguments.values;
  const uint32_t barrier = to_shared(&barrier_word);
  fill_tile(tile);
  expect_bytes(barrier, values[2]);
  if (threadIdx.x != 0) return;
  PTX("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
      "r"(to_shared(tile) + values[1]), "l"(reinterpret_cast<char*>(arguments.memory) + int32_t(values[0])),
      "r"(values[2]), "r"(barrier));
  wait_for_phase(barrier, 0);
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 4096; cp.async.bulk.commit_group;"
      "cp.async.bulk.wait_group 0;",
      "l"(get_results(arguments)), "r"(to_shared(tile)));
}

// Each block writes to the next with every kind of asynchronous store, after its second warp has exited.
KERNEL(store_remotely) {
  __shared__ alignas(128) uint32_t tile[kProbeTileWordCount];
  __shared__ uint64_t barrier_word;
  const uint32_t barrier = to_shared(&barrier_word), next_rank = (blockIdx.x + 1) % gridDim.x;
  const uint32_t remote_tile = map_to_rank(to_shared(tile), next_rank), value = arguments.memory[threadIdx.x];
  const uint64_t pair = value * 0x1234567ULL;
  fill_tile(tile);
  expect_bytes(barrier, 32 * 52 + 2 * 256);
  if (threadIdx.x >= 32) return;
#define REMOTE(operation, type, operands)                                                     \
  PTX(operation ".shared::cluster.mbarrier::complete_tx::bytes." type " " operands ", [%1];", \
      "r"(remote_tile + 64 * threadIdx.x), "r"(map_to_rank(barrier, next_rank)), "r"(value), "l"(pair))
  REMOTE("st.async.weak", "v4.u32", "[%0], {%2, 1, 2, %2}");
  REMOTE("st.async.weak", "u64", "[%0+16], %3");
  REMOTE("st.async.weak", "u32", "[%0+24], %2");
  REMOTE("red.async.relaxed.cluster", "min.s32", "[%0+28], %2");
  REMOTE("red.async.relaxed.cluster", "add.u64", "[%0+32], %3");
  REMOTE("red.async.relaxed.cluster", "max.u32", "[%0+40], %2");
  REMOTE("red.async.relaxed.cluster", "inc.u32", "[%0+44], %2");
  REMOTE("red.async.relaxed.cluster", "xor.b32", "[%0+48], %2");
  if (threadIdx.x == 0)
    PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0+2048], [%1+3072], 256, [%2];"
        "cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.u32 [%0+2560], [%1+3584], "
        "256, [%2];",
        "r"(remote_tile), "r"(to_shared(tile)), "r"(map_to_rank(barrier, next_rank)));
  wait_for_phase(barrier, 0);
  // The lanes reach the cluster's barrier at different instructions.
  if (threadIdx.x % 3 == 0) {
    atomicAdd(&tile[600], value);
    PTX("barrier.cluster.arrive; barrier.cluster.wait;");
  } else {
    PTX("barrier.cluster.arrive; nanosleep.u32 100; barrier.cluster.wait;");
  }
  NO_UNROLL for (uint32_t index = threadIdx.x; index < kProbeTileWordCount; index += 32) {
    get_results(arguments)[blockIdx.x * kProbeTileWordCount + index] = tile[index];
  }
}

// A producer warpgroup and a consumer warpgroup share two stages. Block 0 multicasts a tile of 512 bytes and a range of
// 512 bytes into each stage of every block, and all consumers release the stage there. values[0] counts the rounds.
extern "C" __global__ void __launch_bounds__(256, 1) run_pipeline(const __grid_constant__ ProbeArguments arguments) {
  __shared__ alignas(1024) uint32_t stages[2][256];
  __shared__ uint64_t full_words[2], empty_words[2];
  if (threadIdx.x < 2) {
    PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(to_shared(&full_words[threadIdx.x])));
    PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(to_shared(&empty_words[threadIdx.x])), "r"(128 * gridDim.x));
  }
  synchronize_cluster();
  if (threadIdx.x < 128) {
    PTX("setmaxnreg.dec.sync.aligned.u32 24;");
    NO_UNROLL for (uint32_t round = 0; round < arguments.values[0] && threadIdx.x == 0 && blockIdx.x == 0; ++round) {
      wait_for_phase(to_shared(&empty_words[round % 2]), round / 2 % 2 ^ 1);
      PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
          "[%1, {0, %2}], [%3], %4;"
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0+512], [%5], 512, "
          "[%3], %4;",
          "r"(to_shared(stages[round % 2])), "l"(arguments.map), "r"(round), "r"(to_shared(&full_words[round % 2])),
          "h"(uint16_t((1 << gridDim.x) - 1)), "l"(arguments.memory + 12 * round));
    }
  } else {
    PTX("setmaxnreg.inc.sync.aligned.u32 40;");
    uint32_t sum = blockIdx.x;
    NO_UNROLL for (uint32_t round = 0; round < arguments.values[0]; ++round) {
      const uint32_t full = to_shared(&full_words[round % 2]);
      if (threadIdx.x == 128) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;", "r"(full));
      wait_for_phase(full, round / 2 % 2);
      sum = sum * 31 + stages[round % 2][threadIdx.x] + 3 * stages[round % 2][threadIdx.x - 128];
      PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];",
          "r"(map_to_rank(to_shared(&empty_words[round % 2]), 0)));
    }
    get_results(arguments)[blockIdx.x * 256 + threadIdx.x] = sum;
  }
  synchronize_cluster();
}

#endif
