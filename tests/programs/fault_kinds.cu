// Wrong on purpose: `./fault_kinds CASE` ends in one kind of fault, at the line that is marked with the case's name.
#include <unistd.h>

#include "feature.h"

// The compiler cannot see that an argument is null.
unsigned* const kNull = nullptr;

__global__ void give_up(unsigned* out, unsigned thread) {
  if (thread_in_grid() == thread) __trap();  // FAULT trap
  out[thread_in_grid()] = 1;
}

uint64_t trap() {
  Buffer<unsigned> out(256);
  give_up<<<4, 64>>>(out, 2 * 64 + 37);
  return out.hash();
}

// A barrier counts whole warps.
__global__ void wait_for_others(unsigned* out, unsigned threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(threads));  // FAULT illegal_instruction
  out[threadIdx.x] = 1;
}

uint64_t illegal_instruction() {
  Buffer<unsigned> out(32);
  wait_for_others<<<1, 32>>>(out, 33);
  return out.hash();
}

// A small table would be kept in registers.
__global__ void index_local(unsigned* out, unsigned stride) {
  unsigned table[128];
  UNROLL(1) for (unsigned k = 0; k < 128; ++k) table[k] = noise(k);
  out[threadIdx.x] = table[threadIdx.x / 31 * stride];  // FAULT local_out_of_range
}

uint64_t local_out_of_range() {
  Buffer<unsigned> out(32);
  index_local<<<1, 32>>>(out, 1 << 20);
  return out.hash();
}

__global__ void store_and_exit(unsigned* out) {
  out[threadIdx.x] = 1;  // FAULT store_before_exit
}

uint64_t store_before_exit() {
  store_and_exit<<<1, 32>>>(kNull);
  finish_launches();
  return 0;
}

__global__ void greet() { printf("from an earlier kernel\n"); }

__global__ void print_and_read(const unsigned* in, unsigned* out) {
  printf("from the kernel that faults\n");
  *out = *in;  // FAULT output
}

uint64_t output() {
  Buffer<unsigned> out(1);
  greet<<<1, 1>>>();
  finish_launches();
  printf("from the host, not flushed");
  print_and_read<<<1, 1>>>(kNull, out);
  return out.hash();
}

// Every round adds 3 to `value`, so that a history shows whether it is whole.
__global__ void count_then_read(const unsigned* in, unsigned* out, unsigned rounds) {
  unsigned value = threadIdx.x;
  UNROLL(1) for (unsigned round = 0; round < rounds; ++round) {
    asm volatile("add.u32 %0, %0, 3;" : "+r"(value));  // LINE round
  }
  out[thread_in_grid()] = value;
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x < 32) out[0] = in[value];  // FAULT long_loop very_long_loop
}

uint64_t count(unsigned blocks, unsigned threads, unsigned rounds) {
  Buffer<unsigned> out(blocks * threads);
  count_then_read<<<1, 32>>>(out, out, 0);
  count_then_read<<<blocks, threads>>>(kNull, out, rounds);
  return out.hash();
}

uint64_t long_loop() { return count(1, 32, 20'000); }

// Lasts for many time slices, so that it is preempted if another process uses the GPU.
uint64_t very_long_loop() { return count(256, 128, 3'000'000); }

__global__ void read_in_branch(const unsigned* in, unsigned* out, unsigned rounds) {
  unsigned value = threadIdx.x;
  if (threadIdx.x % 4 == 1) {
    for (unsigned round = 0; round < rounds + threadIdx.x; ++round) value = noise(value);
    if (threadIdx.x % 8 == 5) value += in[value % 16];  // FAULT divergent
  } else {
    for (unsigned round = 0; round < rounds * threadIdx.x; ++round) value = value * 3 + round;
  }
  __syncwarp();
  out[threadIdx.x] = value;
}

uint64_t divergent() {
  Buffer<unsigned> out(32);
  read_in_branch<<<1, 32>>>(kNull, out, 2);
  return out.hash();
}

__global__ void read_in_one_block(const unsigned* good, const unsigned* bad, unsigned block, unsigned* out) {
  const unsigned* in = blockIdx.x == block && threadIdx.x == 70 ? bad : good;
  out[thread_in_grid()] = in[threadIdx.x] + 1;  // FAULT later_launch
}

uint64_t later_launch() {
  Buffer<unsigned> in(96, noise), out(600 * 96);
  for (unsigned launch = 1; launch <= 3; ++launch)
    read_in_one_block<<<600, 96>>>(in, kNull, launch == 3 ? 555 : 600, out);
  return out.hash();
}

__global__ void read_stale(const unsigned* in, unsigned* out) {
  out[threadIdx.x] = in[threadIdx.x];  // FAULT freed wild
}

// A recorder that allocated at the first launch would be given the addresses that have just been freed.
uint64_t freed() {
  Buffer<unsigned> out(32);
  unsigned* stale;
  CHECK(cudaMalloc(&stale, 512 << 20));
  CHECK(cudaFree(stale));
  read_stale<<<1, 32>>>(stale + (64 << 20), out);
  finish_launches();
  puts("survived");  // The driver itself may have taken those addresses.
  return out.hash();
}

// The driver hands out addresses downwards, so this is where a recorder's next large allocation would go.
uint64_t wild() {
  Buffer<unsigned> out(32);
  read_stale<<<1, 32>>>(out - (32 << 20), out);
  return out.hash();
}

__global__ void spin(volatile unsigned* flag) {
  while (*flag == 0) continue;  // FAULT infinite_loop
}

uint64_t infinite_loop() {
  Buffer<unsigned> flag(1);
  alarm(60);
  spin<<<2, 64>>>(flag);
  puts("launched");
  fflush(stdout);
  return flag.hash();
}

__global__ void poll_own(volatile unsigned* flags) {
  while (flags[threadIdx.x] == 0) continue;
}

uint64_t polling() {
  Buffer<unsigned> flags(1024);
  alarm(60);
  poll_own<<<1, 1024>>>(flags);
  return flags.hash();
}

// In each round every thread writes out[0], until thread 0 writes to null. The other warps are then stopped anywhere.
struct Stumble {
  unsigned* out;
  unsigned last_round;

  __device__ void operator()(unsigned round) const {
    unsigned* place = round == last_round && threadIdx.x == 0 ? nullptr : out;
    asm volatile("st.global.u32 [%0], %1;" ::"l"(place), "r"(round));  // FAULT crowded
  }
};

// These two leave a recorder no general register, and no uniform one.
__global__ void __maxnreg__(24) fill_general(Stumble stumble, unsigned rounds) {
  stumble.out[threadIdx.x] = churn<40>(threadIdx.x, rounds, stumble);
}

__global__ void fill_uniform(Stumble stumble, unsigned rounds) {
  stumble.out[threadIdx.x] = churn<54>(blockIdx.x + 1, rounds, stumble);
}

template <auto kKernel>
uint64_t crowded() {
  Buffer<unsigned> out(1024);
  for (const unsigned rounds : {1U, ~0U}) kKernel<<<1, 1024>>>({out, 50}, rounds);
  return out.hash();
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"trap", trap},
                    {"illegal_instruction", illegal_instruction},
                    {"local_out_of_range", local_out_of_range},
                    {"store_before_exit", store_before_exit},
                    {"output", output},
                    {"long_loop", long_loop},
                    {"very_long_loop", very_long_loop},
                    {"divergent", divergent},
                    {"later_launch", later_launch},
                    {"freed", freed},
                    {"wild", wild},
                    {"infinite_loop", infinite_loop},
                    {"polling", polling},
                    {"crowded_general", crowded<fill_general>},
                    {"crowded_uniform", crowded<fill_uniform>}});
}
