// A child process fills a buffer that its parent exported, and the parent's kernel then uses it as an index.
// usage: ipc_exporter INDEX
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

__global__ void gather(const int* index, const int* table, int* output) { *output = table[(long long)*index * 1024]; }

int main(int, char** arguments) {
  int handle_pipe[2];
  if (pipe(handle_pipe) != 0) return 2;
  cudaIpcMemHandle_t handle;
  int *index, *table, *output;
  if (fork() == 0) {
    const int value = atoi(arguments[1]);
    if (read(handle_pipe[0], &handle, sizeof handle) != sizeof handle) return 2;
    if (cudaIpcOpenMemHandle((void**)&index, handle, cudaIpcMemLazyEnablePeerAccess) != cudaSuccess) return 2;
    cudaMemcpy(index, &value, sizeof value, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    return cudaIpcCloseMemHandle(index);
  }
  cudaMalloc(&index, 2 << 20);
  cudaMalloc(&table, 4096);
  cudaMalloc(&output, 4);
  cudaMemset(table, 0, 4096);
  cudaIpcGetMemHandle(&handle, index);
  int child_status = -1;
  if (write(handle_pipe[1], &handle, sizeof handle) != sizeof handle || wait(&child_status) < 0 || child_status != 0)
    return 2;
  gather<<<1, 1>>>(index, table, output);
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
