// usage: missed_fault synchronize|unhooked
// Faults in a process whose driver has no debugger, although cudarr's agent is active: the state in which the debugger
// API misses a fault. The program receives the sticky error, prints it, and exits with status 3.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <initializer_list>

__global__ void load_wild(volatile int* values) { values[0] = values[1LL << 36]; }

// The driver looks for a debugger in its first cuInit, and the agent asks for one in the first cuInit that it sees.
void initialize_without_debugger() {
  using Lookup = void* (*)(void*, const char*);
  using Initialize = int (*)(unsigned);
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto libc_dlsym = reinterpret_cast<Lookup>(dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34"));
  reinterpret_cast<Initialize>(libc_dlsym(driver, "cuInit"))(0);
  reinterpret_cast<Initialize>(dlsym(driver, "cuInit"))(0);
  for (const char* name : {"cudbgIpcFlag", "cudbgApiClientPid", "cudbgApiClientRevision", "cudbgDebuggerCapabilities"})
    *static_cast<unsigned*>(dlsym(driver, name)) = 0;
}

int main(int, char** arguments) {
  initialize_without_debugger();
  int* values = nullptr;
  cudaMalloc(&values, sizeof(int));
  load_wild<<<1, 32>>>(values);
  cudaError_t error = cudaSuccess;
  if (std::strcmp(arguments[1], "synchronize") == 0) error = cudaDeviceSynchronize();
  for (size_t attempt = 0, size = 0; error == cudaSuccess && attempt < 300; ++attempt) {
    usleep(10'000);
    error = cudaMemGetInfo(&size, &size);  // The agent has no hook for this.
  }
  std::puts(cudaGetErrorName(error));
  return 3;
}
