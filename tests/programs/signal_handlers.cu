// Gets a signal while its kernel runs, and then needs the GPU to finish. usage: signal_handlers [fault]
#include <unistd.h>

#include <csignal>

#include "feature.h"

__global__ void wait_then_count(const volatile int* signal_number, unsigned* total) {
  while (*signal_number == 0) __nanosleep(100'000);
  atomicAdd(total, threadIdx.x);
}

__global__ void add_one(unsigned* total) {
  atomicAdd(total, 1);  // FAULT after_signal
  __nanosleep(1000);
}

static volatile int* received_signal;

int main(int argument_count, char**) {
  unsigned *total, host_total = 0;
  CHECK(cudaHostAlloc((void**)&received_signal, sizeof(int), cudaHostAllocMapped));
  *received_signal = 0;
  CHECK(cudaMalloc(&total, sizeof *total));
  CHECK(cudaMemset(total, 0, sizeof *total));
  for (const int number : {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGTERM})
    signal(number, [](int received) { *received_signal = received; });

  wait_then_count<<<8, 64>>>(received_signal, total);
  puts("launched");
  fflush(stdout);
  finish_launches();
  add_one<<<2, 32>>>(argument_count > 1 ? nullptr : total);
  CHECK(cudaMemcpy(&host_total, total, sizeof host_total, cudaMemcpyDeviceToHost));
  printf("signal %d, total %u\n", *received_signal, host_total);
}
