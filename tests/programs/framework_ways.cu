// Every way to launch and to allocate. usage: framework_ways [full | long LAUNCHES]
//
// The nth launch has n blocks, so a list of launches can be checked by itself. Each allocation is a different number
// of MiB. With `full` the GPU has no memory left when a kernel faults; `long` only launches.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#define OK(call) ((call) == 0 ? void() : (std::printf("line %d failed\n", __LINE__), std::exit(3)))

__global__ void count(unsigned* blocks) {
  if (threadIdx.x == 0) atomicAdd(blocks, 1);
}

constexpr size_t kMiB = 1 << 20;
constexpr const char* kIdle =
    ".version 7.0\n.target sm_70\n.address_size 64\n.global .u32 runs;\n"
    ".visible .entry idle() { red.global.add.u32 [runs], 1; }\n";

unsigned* blocks;
void* arguments[] = {&blocks};
unsigned launches, expected;

unsigned next() { return expected += ++launches, launches; }

void through_the_runtime(cudaStream_t stream) {
  count<<<next(), 32>>>(blocks);
  count<<<next(), 32, 0, cudaStreamPerThread>>>(blocks);
  OK(cudaLaunchCooperativeKernel(count, next(), 32, arguments, 0, stream));
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{next(), 32, 0, stream, &cluster, 1};
  OK(cudaLaunchKernelEx(&config, count, blocks));
  count<<<1, 4096>>>(blocks);  // Refused, so it has no number.
  OK(cudaGetLastError() == cudaSuccess);
  std::thread([] { count<<<next(), 32, 0, cudaStreamPerThread>>>(blocks); }).join();
}

void through_graphs(cudaStream_t stream) {
  cudaGraph_t captured, built;
  cudaGraphExec_t ready;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  count<<<next(), 32, 0, stream>>>(blocks);
  OK(cudaMemsetAsync(blocks + 1, 0, 4, stream));
  count<<<next(), 32, 0, stream>>>(blocks);
  OK(cudaStreamEndCapture(stream, &captured));

  // The node that is added first runs last.
  cudaGraphNode_t last, child;
  cudaKernelNodeParams values{reinterpret_cast<void*>(count), next(), 32, 0, arguments};
  OK(cudaGraphCreate(&built, 0));
  OK(cudaGraphAddKernelNode(&last, built, nullptr, 0, &values));
  OK(cudaGraphAddChildGraphNode(&child, built, nullptr, 0, captured));
  OK(cudaGraphAddDependencies(built, &child, &last, nullptr, 1));
  OK(cudaGraphInstantiate(&ready, built));
  OK(cudaGraphLaunch(ready, stream));

  OK(cudaGraphCreate(&built, 0));
  values.gridDim = next();
  OK(cudaGraphAddKernelNode(&last, built, nullptr, 0, &values));
  OK(cudaGraphInstantiate(&ready, built));
  OK(cudaGraphLaunch(ready, stream));
  values.gridDim = next();
  OK(cudaGraphExecKernelNodeSetParams(ready, last, &values));
  OK(cudaGraphLaunch(ready, stream));
  values.gridDim = next();
  OK(cudaGraphKernelNodeSetParams(last, &values));
  cudaGraphExecUpdateResultInfo result;
  OK(cudaGraphExecUpdate(ready, built, &result));
  OK(cudaGraphLaunch(ready, stream));
}

void launch_idle(CUfunction function) {
  OK(cuLaunchKernel(function, ++launches, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr));
  OK(cuCtxSynchronize());
}

void through_a_module() {
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoadData(&module, kIdle));
  OK(cuModuleGetFunction(&function, module, "idle"));
  launch_idle(function);
  OK(cuModuleUnload(module));
}

void through_the_driver() {
  for (int round = 0; round < 2; ++round) {
    through_a_module();
    CUlibrary library;
    CUkernel kernel;
    OK(cuLibraryLoadData(&library, kIdle, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetKernel(&kernel, library, "idle"));
    launch_idle(reinterpret_cast<CUfunction>(kernel));
    OK(cuLibraryUnload(library));
    CUcontext context;
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    through_a_module();
    OK(cuCtxDestroy(context));
  }
}

void allocate(cudaStream_t stream) {
  void* memory;
  size_t pitch;
  OK(cudaMallocPitch(&memory, &pitch, 1024, 3 * 1024));
  OK(cudaMallocHost(&memory, 4 * kMiB));
  OK(cudaHostRegister(std::aligned_alloc(4096, 5 * kMiB), 5 * kMiB, 0));
  OK(cudaMallocAsync(&memory, 6 * kMiB, stream));
  OK(cudaFreeAsync(memory, stream));
  const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle handle;
  CUdeviceptr address;
  OK(cuMemCreate(&handle, 8 * kMiB, &properties, 0));
  OK(cuMemAddressReserve(&address, 8 * kMiB, 0, 0, 0));
  OK(cuMemMap(address, 8 * kMiB, 0, handle, 0));
}

int fault_when_full() {
  cudaFuncAttributes attributes;
  OK(cudaFuncGetAttributes(&attributes, count));
  void* memory;
  for (size_t size = 1024 * kMiB; size >= 2 * kMiB;)
    if (cudaMalloc(&memory, size) != cudaSuccess) size /= 2;
  count<<<1, 32>>>(blocks);
  count<<<1, 32>>>(nullptr);
  return cudaDeviceSynchronize() != cudaSuccess;
}

int main(int words, char** word) {
  OK(cudaMalloc(&blocks, kMiB));
  OK(cudaMemset(blocks, 0, 4));
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  if (words > 1 && std::string(word[1]) == "full") return fault_when_full();
  if (words > 2) {
    for (expected = 0; expected < std::stoul(word[2]); ++expected) count<<<1, 32>>>(blocks);
  } else {
    through_the_runtime(stream);
    through_graphs(stream);
    through_the_driver();
    allocate(stream);
  }
  unsigned counted;
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(&counted, blocks, 4, cudaMemcpyDeviceToHost));
  OK(counted != expected);
}
