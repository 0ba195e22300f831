// A program that is linked with the driver. Its first argument picks what it does. It exits with the line of a
// check that fails.
#include <cuda.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "debugged.h"

extern "C" uint32_t mock_seen_at_init[5];
extern "C" void mock_fill_memory();

#define REQUIRE(condition) ((condition) ? void() : std::_Exit(__LINE__ % 255 + 1))

namespace {

CUmodule module;

CUfunction get_function(const char* name) {
  CUfunction result = nullptr;
  cuModuleGetFunction(&result, module, name);
  return result;
}

[[gnu::always_inline]] inline CUresult launch(CUfunction kernel, int number, CUstream stream = nullptr,
                                              unsigned threads = 32) {
  uint64_t pointer = 0x1122334455667788;
  void* parameters[] = {&pointer, &number};
  return cuLaunchKernel(kernel, 2, 3, 4, threads, 1, 1, 48, stream, parameters, nullptr);  // INLINED CALL
}

CUstream new_stream() {
  CUstream stream = nullptr;
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

void handshake() {
  for (const uint32_t value : mock_seen_at_init) std::printf("%u ", value);
}

[[gnu::noinline]] void one_launch() { REQUIRE(launch(get_function("first"), 1) == CUDA_SUCCESS); }  // ONE LAUNCH

void launches() {
  CUfunction first = get_function("first");
  launch(first, 1);
  REQUIRE(launch(first, 99, nullptr, 2048) == CUDA_ERROR_INVALID_VALUE);

  struct {
    uint64_t pointer = 0;
    int number = 2;
  } packed;
  size_t size = 12;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  cuLaunchKernel(first, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra);
  void* parameters[] = {&packed.pointer, &packed.number};
  const CUlaunchConfig config{5, 1, 1, 64, 1, 1, 0, new_stream()};
  packed.number = 3;
  cuLaunchKernelEx(&config, get_function("second"), parameters, nullptr);
  packed.number = 4;
  cuLaunchCooperativeKernel(first, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters);
}

void reloads() {
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUfunction same = nullptr;
  cuLibraryLoadData(&library, "", nullptr, nullptr, 0, nullptr, nullptr, 0);
  cuLibraryGetKernel(&kernel, library, "in_library");
  cuKernelGetFunction(&same, kernel);
  CUfunction plain = get_function("in_module");
  const auto launch_all = [&] {
    for (CUfunction handle : {reinterpret_cast<CUfunction>(kernel), same, plain}) launch(handle, 0);
  };
  launch_all();
  cuLibraryUnload(library);
  launch_all();
  cuModuleUnload(module);
  launch_all();
  CUdeviceptr memory = 0;
  cuMemAlloc(&memory, 64);
  cuDevicePrimaryCtxReset(0);
  launch_all();
}

void full() {
  CUcontext context = nullptr;
  cuCtxCreate(&context, nullptr, 0, 0);
  mock_fill_memory();
  one_launch();
}

void full_primary() {
  CUcontext context = nullptr;
  cuDevicePrimaryCtxReset(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  mock_fill_memory();
  one_launch();
}

void allocations() {
  CUdeviceptr plain = 0, pitched = 0, managed = 0, pooled = 0, variable = 0;
  size_t size = 0;
  void* pinned = nullptr;
  cuMemAlloc(&plain, 100);
  cuMemAllocPitch(&pitched, &size, 10, 3, 4);
  cuMemAllocManaged(&managed, 200, 1);
  cuMemHostAlloc(&pinned, 300, 0);
  cuMemHostRegister(&size, 8, 0);
  cuMemAllocAsync(&pooled, 400, nullptr);
  for (int i = 0; i < 2; ++i) cuModuleGetGlobal(&variable, &size, module, "table");
  for (const CUdeviceptr address : {0x10000, 0x11000}) cuMemMap(address, 0x1000, 0, 0, 0);
  REQUIRE(cuMemFree(reinterpret_cast<CUdeviceptr>(pinned)) != CUDA_SUCCESS);
  cuMemFree(plain);
  cuMemFreeAsync(pooled, nullptr);
  cuMemUnmap(0x10000, 0x2000);
}

void imports() {
  CUdeviceptr opened = 0, pooled = 0, external = 0, buffer = 0;
  CUipcMemHandle handle{};
  handle.reserved[CU_IPC_HANDLE_SIZE - 1] = 100;
  for (int i = 0; i < 2; ++i) cuIpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  cuIpcCloseMemHandle(opened);
  CUmemPoolPtrExportData exported{{50}};
  cuMemPoolImportPointer(&pooled, nullptr, &exported);
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC part{.size = 300};
  cuExternalMemoryGetMappedBuffer(&external, nullptr, &part);
  std::array resources{reinterpret_cast<CUgraphicsResource>(0x1000), reinterpret_cast<CUgraphicsResource>(0x2000)};
  size_t size = 0;
  for (const int i : {0, 1, 0}) cuGraphicsResourceGetMappedPointer(&buffer, &size, resources[i]);
  cuMemFree(external);
  cuGraphicsUnregisterResource(resources[1]);
  cuGraphicsUnmapResources(1, resources.data(), nullptr);
  cuIpcCloseMemHandle(opened);
}

// The allocations with odd sizes are exported.
void exports() {
  CUdeviceptr private_buffer = 0, shared_buffer = 0, pooled = 0;
  cuMemAlloc(&private_buffer, 100);
  cuMemAlloc(&shared_buffer, 101);
  cuMemAllocAsync(&pooled, 103, nullptr);
  CUipcMemHandle ipc_handle{};
  cuIpcGetMemHandle(&ipc_handle, shared_buffer + 8);
  CUmemPoolPtrExportData pool_data{};
  cuMemPoolExportPointer(&pool_data, pooled);
  cuMemMap(0x10000, 105, 0, 7, 0);
  cuMemMap(0x20000, 106, 0, 8, 0);
  int descriptor = -1;
  cuMemExportToShareableHandle(&descriptor, 7, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  cuMemMap(0x30000, 107, 0, 7, 0);
}

void transfers() {
  CUdeviceptr device = 0;
  char host[16] = {};
  cuMemAlloc(&device, 16);
  CUstream stream = new_stream();
  cuMemcpyHtoDAsync(device, host, 16, stream);
  cuMemcpy(reinterpret_cast<CUdeviceptr>(host), device, 8);
  CUDA_MEMCPY2D flat{.srcXInBytes = 4,
                     .srcY = 2,
                     .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                     .srcDevice = 1000,
                     .srcPitch = 100,
                     .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                     .WidthInBytes = 10,
                     .Height = 3};
  cuMemcpy2D(&flat);
  CUDA_MEMCPY3D box{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                    .srcDevice = 1000,
                    .srcPitch = 100,
                    .srcHeight = 5,
                    .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                    .WidthInBytes = 10,
                    .Height = 3,
                    .Depth = 2};
  cuMemcpy3D(&box);
  cuMemsetD2D16(2000, 64, 0xabcd, 5, 2);

  CUevent event = nullptr;
  cuEventCreate(&event, 0);
  cuEventRecord(event, stream);
  cuStreamWaitEvent(nullptr, event, 0);
  cuEventSynchronize(event);
  cuStreamSynchronize(stream);
  cuStreamDestroy(stream);
  cuCtxSynchronize();
}

void values() {
  cuStreamWriteValue64(new_stream(), 2000, 0x1'0000'0002, 0);
  cuStreamWaitValue32(new_stream(), 2000, 2, 0);
}

void graphs() {
  CUfunction first = get_function("first"), second = get_function("second"), beside = get_function("beside");
  CUstream stream = new_stream();
  const auto capture = [&](int number) {
    CUgraph graph = nullptr, child = nullptr;
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch(second, number + 1, stream);
    cuStreamEndCapture(stream, &child);
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    cuMemsetD32Async(3000, 7, 4, stream);
    launch(first, number, stream);
    if (number == 10) launch(beside, 0);
    cuStreamEndCapture(stream, &graph);
    CUgraphNode node = nullptr;
    CUgraphNodeParams values{.type = CU_GRAPH_NODE_TYPE_GRAPH};
    values.graph.graph = child;
    cuGraphAddNode(&node, graph, nullptr, nullptr, 0, &values);
    values.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    cuGraphAddNode(&node, graph, nullptr, nullptr, 0, &values);
    return graph;
  };
  CUgraph graph = capture(10);
  CUgraphExec executable = nullptr;
  cuGraphInstantiate(&executable, graph, 0);
  cuGraphLaunch(executable, stream);
  cuGraphExecUpdate(executable, capture(20), nullptr);
  cuGraphLaunch(executable, stream);

  CUgraphNode nodes[4];
  size_t count = 4;
  cuGraphGetNodes(graph, nodes, &count);
  CUDA_KERNEL_NODE_PARAMS values{};
  cuGraphKernelNodeGetParams(nodes[2], &values);
  *static_cast<int*>(values.kernelParams[1]) = 30;
  cuGraphExecKernelNodeSetParams(executable, nodes[2], &values);
  cuGraphNodeSetEnabled(executable, nodes[3], 0);
  cuGraphLaunch(executable, stream);
}

void many() {
  CUfunction first = get_function("first");
  CUdeviceptr temporary = 0, persistent = 0;
  for (int i = 1; i <= 60'000; ++i) {
    if (i == 10'000) cuMemAlloc(&persistent, 12345);
    cuMemAlloc(&temporary, 64);
    launch(i == 20'000 ? get_function("rare") : first, i);
    cuMemFree(temporary);
  }
}

void threads() {
  CUfunction first = get_function("first");
  std::vector<std::jthread> workers;
  workers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    workers.emplace_back([first] {
      for (int j = 0; j < 500; ++j) launch(first, j, CU_STREAM_PER_THREAD, j % 2 == 0 ? 32 : 2048);
    });
  }
}

void blocked_thread() {
  std::thread([] { launch(get_function("block_caller"), 0); }).detach();
  usleep(50'000);
  launch(get_function("first"), 0);
  _exit(0);
}

void stall() {
  std::ios::sync_with_stdio(false);
  std::printf("from C\n");
  std::cout << "from C++\n";
  CUfunction first = get_function("first");
  launch(first, 1);
  launch(get_function("stall"), 2);
  launch(first, 3);
  launch(get_function("last"), 4);
  cuCtxSynchronize();
}

void forks() {
  CUfunction first = get_function("first");
  if (fork() == 0) {
    cuInit(0);
    _exit(launch(first, 2));
  }
  int status = 1;
  wait(&status);
  REQUIRE(status == 0);
  launch(first, 1);
}

// Waits for the mock debugger API as a real driver would, and then for its end.
void debugged() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  std::ofstream(mock::get_file_path("loaded"))
      << reinterpret_cast<uint64_t>(context) << ' ' << reinterpret_cast<uint64_t>(module) << '\n';
  while (access(mock::get_file_path("acknowledged").c_str(), F_OK) != 0) usleep(1000);
  // The recorder patches the kernel's code, which is in "device memory" too.
  auto* code = reinterpret_cast<void*>(mock::get_entry_address() & ~uint64_t{0xffff});
  REQUIRE(mmap(code, 2 << 16, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == code);
  std::printf("not flushed");
  launch(get_function(mock::get_kernel_symbol()), 1);
  std::ofstream(mock::get_file_path("launched")).flush();
  pause();
}

// Prints the number of each signal that it handles, and ends after the first.
void handles_signal() {
  for (const int number : {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGTERM}) {
    const auto print_number = [](int received) { dprintf(STDERR_FILENO, "handled %d\n", received); };
    REQUIRE(signal(number, print_number) == SIG_DFL);
    struct sigaction installed{};
    REQUIRE(sigaction(number, nullptr, &installed) == 0 && installed.sa_handler == print_number);
  }
  debugged();
  usleep(200'000);  // A duplicate of the signal would arrive meanwhile.
}

// As a thread that waits for a hung kernel does.
void outlasts_signals() {
  handles_signal();
  for (;;) pause();
}

void leaves() {
  one_launch();
  _exit(9);
}

void dies() {
  one_launch();
  raise(SIGKILL);
}

void idles() {
  one_launch();
  std::cout << "idle" << std::flush;
  pause();
}

// Prints from the first memory that the recorder allocates, as "device memory" is this process's own.
void peek() {
  launch(get_function("first"), 1);
  const auto* words = reinterpret_cast<const uint64_t*>(0x5a00'0000'0000);
  std::printf("%lx %lx %lx", words[0], words[2], words[3]);
}

}  // namespace

int main(int, char** arguments) {
  const int lowest_free = dup(0);
  close(lowest_free);
  errno = EDOM;
  cuInit(0);
  REQUIRE(errno == EDOM && dup(0) == lowest_free);
  cuModuleLoadData(&module, "");

#define SCENARIO(name) \
  {                    \
    #name, name        \
  }
  const std::map<std::string, void (*)()> scenarios{
      SCENARIO(handshake),    SCENARIO(handles_signal), SCENARIO(outlasts_signals),
      SCENARIO(one_launch),   SCENARIO(launches),       SCENARIO(reloads),
      SCENARIO(allocations),  SCENARIO(transfers),      SCENARIO(graphs),
      SCENARIO(many),         SCENARIO(threads),        SCENARIO(blocked_thread),
      SCENARIO(stall),        SCENARIO(forks),          SCENARIO(peek),
      SCENARIO(debugged),     SCENARIO(leaves),         SCENARIO(dies),
      SCENARIO(idles),        SCENARIO(values),         SCENARIO(full),
      SCENARIO(full_primary), SCENARIO(imports),        SCENARIO(exports)};
  scenarios.at(arguments[1])();
}
