// Enough of libcuda to test the agent. No kernel runs: device memory is host memory, and streams finish immediately.
//
// Every kernel has a pointer and an int for parameters. One named "stall" never ends, so nothing after it happens and
// waiting for it never returns. MOCK_CUDA_FAIL names a function that fails. A call that would invalidate a capture
// aborts.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

struct CUctx_st {};
struct CUevent_st {};
struct CUgraphExec_st {};
struct CUmod_st {};
struct CUlib_st {
  CUmod_st module;
};
struct CUfunc_st {
  bool is_kernel = false;
  std::string name;
  CUmodule module = nullptr;
  bool loaded = false;
};
struct CUkern_st {
  bool is_kernel = true;
  CUfunc_st function;
  CUlibrary library = nullptr;
};
struct CUgraphNode_st {
  CUgraphNodeType type{};
  CUDA_KERNEL_NODE_PARAMS kernel{};
  CUDA_MEMSET_NODE_PARAMS memset{};
  CUgraph child = nullptr;
  uint64_t pointer = 0;
  int number = 0;
  void* arguments[2] = {&pointer, &number};
};
struct CUgraph_st {
  std::vector<CUgraphNode> nodes, from, to;
};
struct CUstream_st {
  CUgraph capture = nullptr;
  CUcontext green_context = nullptr;
};

namespace {

constexpr CUresult kOk = CUDA_SUCCESS;

CUctx_st primary_context;
bool context_active = true, full = false;
CUdeviceptr opened = 0;
int times_opened = 0;
std::atomic<bool> stalled;
CUresult sticky_error = kOk;
std::atomic<int> captures;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
std::map<CUdeviceptr, size_t> device_memory;

bool should_fail(const char* function) {
  static const char* const chosen = std::getenv("MOCK_CUDA_FAIL");
  return chosen != nullptr && std::strcmp(chosen, function) == 0;
}

CUresult get_injected_result(const char* function) { return should_fail(function) ? CUDA_ERROR_NOT_SUPPORTED : kOk; }

CUresult check_capture_mode(const char* function) {
  if (captures != 0 && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) std::abort();
  return get_injected_result(function);
}

CUresult check_free_memory(const char* function) {
  return full ? CUDA_ERROR_OUT_OF_MEMORY : check_capture_mode(function);
}

template <class T, class Value>
CUresult set_output(T* output, Value value, CUresult result = kOk) {
  if (result == kOk) *output = value;
  return result;
}

CUgraph get_capture(CUstream stream) { return stream > CU_STREAM_PER_THREAD ? stream->capture : nullptr; }

CUresult wait() {
  while (stalled) pause();
  return sticky_error;
}

// The newest node comes first, so that the list is not in the order of dependencies.
CUgraphNode append(CUgraph graph, CUgraphNodeType type) {
  auto* node = new CUgraphNode_st{type};
  if (!graph->nodes.empty()) {
    graph->from.push_back(graph->nodes.front());
    graph->to.push_back(node);
  }
  return *graph->nodes.insert(graph->nodes.begin(), node);
}

CUresult launch(CUstream stream, const CUDA_KERNEL_NODE_PARAMS& values) {
  if (values.blockDimX > 1024) return CUDA_ERROR_INVALID_VALUE;
  CUfunction function = values.func->is_kernel ? &reinterpret_cast<CUkernel>(values.func)->function : values.func;
  if (CUgraph graph = get_capture(stream)) {
    CUgraphNode node = append(graph, CU_GRAPH_NODE_TYPE_KERNEL);
    node->pointer = *static_cast<uint64_t*>(values.kernelParams[0]);
    node->number = *static_cast<int*>(values.kernelParams[1]);
    node->kernel = values;
    node->kernel.func = function;
    node->kernel.kernelParams = node->arguments;
  } else if (function->name == "cudarr_patch") {
    for (int i = 0; i < 2; ++i)
      (*static_cast<uint64_t**>(values.kernelParams[0]))[i] = *static_cast<uint64_t*>(values.kernelParams[1 + i]);
  } else if (function->name == "stall") {
    stalled = true;
  } else if (function->name == "block_caller") {
    for (;;) pause();
  }
  return kOk;
}

}  // namespace

extern "C" {

uint32_t cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId = 7, cudbgDebuggerCapabilities, cudbgIpcFlag;
uint32_t mock_seen_at_init[5];

CUresult cuInit(unsigned) {
  const uint32_t seen[] = {cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId, cudbgDebuggerCapabilities,
                           cudbgIpcFlag};
  std::memcpy(mock_seen_at_init, seen, sizeof seen);
  return kOk;
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult*) {
  void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  *function = per_thread ? dlsym(self, (std::string(name) + "_ptsz").c_str()) : nullptr;
  if (*function == nullptr && version >= 3020) *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (*function == nullptr) *function = dlsym(self, name);
  if (version > 13000 && std::strcmp(name, "cuMemAlloc") == 0) *function = dlsym(self, "mock_future_alloc");
  if (void* newer = version >= 14000 ? dlsym(self, (std::string(name) + "_v9").c_str()) : nullptr) *function = newer;
  return kOk;
}

void mock_fill_memory() { full = true; }
void mock_set_sticky_error(CUresult error) { sticky_error = error; }
CUresult cuMemGetInfo(size_t*, size_t*) { return sticky_error; }
CUresult cuStreamQuery(CUstream) { return stalled ? CUDA_ERROR_NOT_READY : sticky_error; }
CUresult mock_future_alloc() { return CUDA_ERROR_NOT_READY; }
CUresult cuDriverGetVersion(int* version) { return set_output(version, 13010); }
CUresult cuGetErrorName(CUresult, const char** name) { return set_output(name, "CUDA_ERROR_MOCK"); }

CUresult cuCtxGetCurrent(CUcontext* context) { return set_output(context, &primary_context); }
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice) { return cuCtxGetCurrent(context); }
CUresult cuCtxGetDevice(CUdevice* device) { return set_output(device, 0); }
CUresult cuCtxSynchronize() { return wait(); }
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned*, int* active) { return set_output(active, context_active); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return kOk; }
CUresult cuDevicePrimaryCtxReset(CUdevice) { return set_output(&context_active, false); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  context_active = true;
  return cuCtxGetCurrent(context);
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  return set_output(module, new CUmod_st, check_free_memory(__func__));
}
CUresult cuModuleUnload(CUmodule) { return kOk; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return set_output(function, new CUfunc_st{.name = name, .module = module});
}
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule, const char*) {
  *size = 16;
  return set_output(address, 0x7000);
}
CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                           unsigned) {
  return set_output(library, new CUlib_st);
}
CUresult cuLibraryUnload(CUlibrary) { return kOk; }
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return set_output(kernel, new CUkern_st{.function = {.name = name, .module = &library->module}, .library = library});
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) { return set_output(function, &kernel->function); }
CUresult cuKernelGetLibrary(CUlibrary* library, CUkernel kernel) { return set_output(library, kernel->library); }
CUresult cuFuncLoad(CUfunction function) { return set_output(&function->loaded, true, check_capture_mode(__func__)); }
CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  return function->is_kernel ? CUDA_ERROR_INVALID_HANDLE : set_output(module, function->module);
}
CUresult cuFuncGetName(const char** name, CUfunction function) {
  return set_output(name, function->loaded ? function->name.c_str() : "not loaded");
}
CUresult cuFuncGetParamInfo(CUfunction, size_t index, size_t* offset, size_t* size) {
  *offset = index * 8;
  return set_output(size, index == 0 ? 8 : 4, index < 2 ? get_injected_result(__func__) : CUDA_ERROR_INVALID_VALUE);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                        unsigned shared, CUstream stream, void** parameters, void** extra) {
  return launch(stream, {function, x, y, z, i, j, k, shared, parameters, extra});
}
CUresult cuLaunchKernel_ptsz(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             CUstream stream) {
  return launch(stream, {function});
}
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, CUstream stream, void**) {
  return launch(stream, {function});
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  return launch(config->hStream, {function});
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  *address = reinterpret_cast<CUdeviceptr>(std::malloc(size));
  return set_output(&device_memory[*address], size);
}
CUresult cuMemFree(CUdeviceptr address) {
  if (device_memory.erase(address) == 0) return CUDA_ERROR_INVALID_VALUE;
  std::free(reinterpret_cast<void*>(address));
  return kOk;
}
CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned) {
  *pitch = (width + 511) / 512 * 512;
  return cuMemAlloc(address, *pitch * height);
}
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned) { return cuMemAlloc(address, size); }
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream) { return cuMemAlloc(address, size); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) { return cuMemFree(address); }
CUresult cuMemHostAlloc(void** address, size_t size, unsigned) { return set_output(address, std::malloc(size)); }
CUresult cuMemHostRegister(void*, size_t, unsigned) { return check_capture_mode(__func__); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
  return set_output(address, reinterpret_cast<CUdeviceptr>(host));
}
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t, CUdeviceptr hint, unsigned long long) {
  void* start = mmap(reinterpret_cast<void*>(hint), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return set_output(address, reinterpret_cast<CUdeviceptr>(start), get_injected_result(__func__));
}
CUresult cuMemCreate(CUmemGenericAllocationHandle*, size_t, const CUmemAllocationProp*, unsigned long long) {
  return check_free_memory(__func__);
}
CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) {
  return get_injected_result(__func__);
}
CUresult cuMemUnmap(CUdeviceptr, size_t) { return kOk; }
CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  if (!device_memory.contains(address)) return CUDA_ERROR_NOT_FOUND;
  return set_output(size, device_memory[address], set_output(start, address));
}
// There is one piece of memory to open, and the last byte of the handle is its size.
CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned) {
  if (times_opened++ == 0) cuMemAlloc(&opened, handle.reserved[CU_IPC_HANDLE_SIZE - 1]);
  return set_output(address, opened);
}
CUresult cuIpcGetMemHandle(CUipcMemHandle*, CUdeviceptr) { return kOk; }
CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData*, CUdeviceptr) { return kOk; }
CUresult cuMemExportToShareableHandle(void*, CUmemGenericAllocationHandle, CUmemAllocationHandleType,
                                      unsigned long long) {
  return kOk;
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return --times_opened == 0 ? cuMemFree(address) : kOk; }
CUresult cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool, CUmemPoolPtrExportData* data) {
  return cuMemAlloc(address, data->reserved[0]);
}
CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr* address, CUexternalMemory,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  return cuMemAlloc(address, buffer->size);
}
// A resource is the address of its buffer.
CUresult cuGraphicsResourceGetMappedPointer(CUdeviceptr* address, size_t* size, CUgraphicsResource resource) {
  return set_output(size, 16, set_output(address, reinterpret_cast<CUdeviceptr>(resource)));
}
CUresult cuGraphicsUnmapResources(unsigned, CUgraphicsResource*, CUstream) { return kOk; }
CUresult cuGraphicsUnregisterResource(CUgraphicsResource) { return kOk; }
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc*, size_t) {
  mprotect(reinterpret_cast<void*>(address), size, PROT_READ | PROT_WRITE);
  return get_injected_result(__func__);
}
CUresult cuPointerGetAttributes(unsigned, CUpointer_attribute*, void** attribute_values, CUdeviceptr address) {
  return set_output(static_cast<unsigned*>(attribute_values[0]),
                    device_memory.contains(address) ? CU_MEMORYTYPE_DEVICE : 0);
}

CUresult cuMemcpy(CUdeviceptr, CUdeviceptr, size_t) { return kOk; }
CUresult cuMemcpy2D(const CUDA_MEMCPY2D*) { return kOk; }
CUresult cuMemcpy3D(const CUDA_MEMCPY3D*) { return kOk; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream) {
  std::memcpy(reinterpret_cast<void*>(to), from, size);
  return get_injected_result(__func__);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream) {
  std::memset(reinterpret_cast<void*>(to), value, count);
  return kOk;
}
CUresult cuMemsetD2D16(CUdeviceptr, size_t, unsigned short, size_t, size_t) { return kOk; }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  if (CUgraph graph = get_capture(stream))
    append(graph, CU_GRAPH_NODE_TYPE_MEMSET)->memset = {to, 0, value, 4, count, 1};
  return kOk;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return set_output(stream, new CUstream_st, get_injected_result(__func__));
}
CUresult cuStreamDestroy(CUstream) { return kOk; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const bool is_green = stream > CU_STREAM_PER_THREAD && stream->green_context != nullptr;
  return set_output(context, is_green ? stream->green_context : &primary_context);
}
CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice, unsigned) {
  return set_output(green, reinterpret_cast<CUgreenCtx>(new CUctx_st));
}
CUresult cuGreenCtxDestroy(CUgreenCtx) { return kOk; }
CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  return set_output(context, reinterpret_cast<CUcontext>(green));
}
CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned, int) {
  return set_output(stream, new CUstream_st{.green_context = reinterpret_cast<CUcontext>(green)});
}
CUresult cuStreamSynchronize(CUstream) {
  return check_capture_mode(__func__) == kOk ? wait() : CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return kOk; }
CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
  if (get_capture(stream) != nullptr) std::abort();
  return stalled ? kOk : set_output(reinterpret_cast<uint32_t*>(address), value, get_injected_result(__func__));
}
CUresult cuStreamWriteValue64(CUstream, CUdeviceptr, cuuint64_t, unsigned) { return kOk; }
CUresult cuStreamWaitValue32(CUstream, CUdeviceptr, cuuint32_t, unsigned) { return kOk; }
CUresult cuEventCreate(CUevent* event, unsigned) { return set_output(event, new CUevent_st); }
CUresult cuEventRecord(CUevent, CUstream) { return kOk; }
CUresult cuEventSynchronize(CUevent) { return wait(); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return set_output(mode, std::exchange(capture_mode, *mode));
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return set_output(status, get_capture(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ++captures;
  return set_output(&stream->capture, new CUgraph_st);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  --captures;
  return set_output(graph, std::exchange(stream->capture, nullptr));
}
CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, const CUgraphEdgeData*, size_t,
                        CUgraphNodeParams* values) {
  *node = append(graph, values->type);
  return set_output(&(*node)->child, values->graph.graph);
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (nodes != nullptr) std::copy(graph->nodes.begin(), graph->nodes.end(), nodes);
  return set_output(count, graph->nodes.size());
}
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData*, size_t* count) {
  if (from != nullptr) std::copy(graph->from.begin(), graph->from.end(), from);
  if (to != nullptr) std::copy(graph->to.begin(), graph->to.end(), to);
  return set_output(count, graph->from.size());
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) { return set_output(type, node->type); }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* out) {
  return set_output(out, node->kernel);
}
CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* out) {
  return set_output(out, node->memset);
}
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* child) { return set_output(child, node->child); }
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph, unsigned long long) {
  return set_output(executable, new CUgraphExec_st);
}
CUresult cuGraphExecUpdate(CUgraphExec, CUgraph, CUgraphExecUpdateResultInfo*) { return kOk; }
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS*) { return kOk; }
CUresult cuGraphNodeSetEnabled(CUgraphExec, CUgraphNode, unsigned) { return kOk; }
CUresult cuGraphLaunch(CUgraphExec, CUstream) { return kOk; }

}  // extern "C"
