// Makes the calls of unlogged_calls_test.cpp. usage: mock_unlogged_calls SCENARIO [ARGUMENT...]
#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "torch_allocator.h"

// Newer than cuda.h.
extern "C" {
CUresult cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t size, void* attributes, CUstream stream);
CUresult cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP* copy, unsigned long long flags, CUstream stream);
CUresult cuLaunchHostFunc_v2(CUstream stream, CUhostFn function, void* data, unsigned mode);
}

namespace {

std::vector<std::string> arguments;  // After the scenario.
CUfunction kernel;
CUstream stream;
CUdeviceptr buffer;

void launch_kernel(CUstream target, std::vector<CUlaunchAttribute> attributes = {}, unsigned thread_count = 32) {
  int number = 0;
  void* parameters[] = {&buffer, &number};
  const CUlaunchConfig config{3, 2, 1,      thread_count,      1,
                              1, 0, target, attributes.data(), static_cast<unsigned>(attributes.size())};
  cuLaunchKernelEx(&config, kernel, parameters, nullptr);
}

// `method` is "dlsym", or the CUDA version to give to cuGetProcAddress.
void call_by_name(const std::string& name, const std::string& method) {
  void* function = nullptr;
  if (method == "dlsym") {
    function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name.c_str());
  } else {
    cuGetProcAddress(name.c_str(), &function, std::stoi(method), 0, nullptr);
  }
  reinterpret_cast<CUresult (*)(CUstream, size_t, size_t, size_t, CUstream)>(function)(stream, 0, 0, 0, stream);
}

void call_between_launches() {
  launch_kernel(stream);
  call_by_name(arguments.at(0), arguments.at(1));
  launch_kernel(stream);
}

void launch_during_capture() {
  call_by_name(arguments.at(0), "dlsym");
  launch_kernel(nullptr);
  CUgraph graph = nullptr;
  cuStreamEndCapture(stream, &graph);
  launch_kernel(nullptr);
}

void copy_with_attributes() {
  cuMemcpyWithAttributesAsync(buffer, 0x1000, 48, nullptr, stream);
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the loop sets both types.
  std::array<CUDA_MEMCPY3D_BATCH_OP, 2> copies{};
  for (CUDA_MEMCPY3D_BATCH_OP& copy : copies) {
    copy.src.type = copy.dst.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
    copy.src.op.ptr.ptr = 0x1000;
    copy.dst.op.ptr.ptr = buffer;
    copy.extent = {10, 3, 2};
  }
  cuMemcpy3DWithAttributesAsync(copies.data(), 0, stream);
  copies[0].dst.op.ptr.rowLength = 16;
  copies[0].dst.op.ptr.layerHeight = 4;
  copies[1].src.type = CU_MEMCPY_OPERAND_TYPE_ARRAY;
  cuMemcpy3DBatchAsync(copies.size(), copies.data(), 0, stream);
  cuLaunchHostFunc_v2(stream, nullptr, nullptr, 0);
}

void run_memory_operations() {
  std::array<CUstreamBatchMemOpParams, 4> operations{};
  operations[0].writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, .address = 2000, .value = 7};
  operations[1].writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64, .address = 3000, .value64 = 0x9'0000'0008};
  operations[2].operation = CU_STREAM_MEM_OP_BARRIER;
  operations[3].operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  cuStreamBatchMemOp(stream, operations.size(), operations.data(), 0);
}

// The arguments are the numbers of node types.
void launch_graph() {
  CUgraph graph = nullptr;
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  cuStreamEndCapture(stream, &graph);
  for (const std::string& type : arguments) {
    CUgraphNode node = nullptr;
    CUgraphNodeParams values{.type = static_cast<CUgraphNodeType>(std::stoi(type))};
    cuGraphAddNode(&node, graph, nullptr, nullptr, 0, &values);
  }
  CUgraphExec executable = nullptr;
  cuGraphInstantiate(&executable, graph, 0);
  cuGraphLaunch(executable, stream);
}

void launch_with_attributes() {
  launch_kernel(stream, {{.id = CU_LAUNCH_ATTRIBUTE_PRIORITY}, {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT}});
  launch_kernel(stream, {{.id = CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT}});
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  for (const int allowed : {0, 1}) {
    overlap.value.programmaticStreamSerializationAllowed = allowed;
    launch_kernel(stream, {overlap});
  }
}

void launch_one_thread() {
  for (int i = 0; i < 2; ++i) launch_kernel(stream, {}, 1);
}

void use_green_context() {
  CUgreenCtx green = nullptr;
  CUstream green_stream = nullptr;
  cuGreenCtxCreate(&green, nullptr, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  cuGreenCtxStreamCreate(&green_stream, green, CU_STREAM_NON_BLOCKING, 0);
  launch_kernel(green_stream);
  cuGreenCtxDestroy(green);
  launch_kernel(stream);
}

void synchronize_contexts() {
  cuCtxSynchronize_v2(reinterpret_cast<CUcontext>(3));
  cuCtxSynchronize_v2(nullptr);
}

void allocate_tensor() {
  c10::cuda::CUDACachingAllocator::CUDAAllocatorConfig::roundup_power2_divisions(1000);
  c10::reportMemoryUsageToProfiler(reinterpret_cast<void*>(buffer), 1024, 0, 0, {1, 0});
}

void register_for_rdma() {
  const unsigned enabled = 1;
  cuPointerSetAttribute(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, buffer);
}

}  // namespace

int main(int count, char** words) {
  arguments.assign(words + 2, words + count);
  cuInit(0);
  cuModuleGetFunction(&kernel, nullptr, "first");
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuMemAlloc(&buffer, 4096);
  const std::map<std::string, void (*)()> scenarios{
      {"call_between_launches", call_between_launches},
      {"launch_during_capture", launch_during_capture},
      {"copy_with_attributes", copy_with_attributes},
      {"run_memory_operations", run_memory_operations},
      {"launch_graph", launch_graph},
      {"launch_with_attributes", launch_with_attributes},
      {"launch_one_thread", launch_one_thread},
      {"use_green_context", use_green_context},
      {"synchronize_contexts", synchronize_contexts},
      {"allocate_tensor", allocate_tensor},
      {"register_for_rdma", register_for_rdma},
  };
  scenarios.at(words[1])();
}
