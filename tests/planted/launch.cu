// Launches kernels with a planted fault.
// usage: launch unmapped|mapped CUBIN ADDRESS_DIRECTORY SEED...
//
// With `unmapped`, the kernel faults. Its buffers come from cuMemAlloc, because a dump omits memory from cuMemMap, and
// their address is written to kernel_SEED.address. With `mapped`, the buffers are mapped at that address, so that
// pointers agree between the two runs, and the faulting page is mapped and holds zeros.
#include <cuda.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <string>

#include "layout.h"

using namespace cudarr::test::planted;

#define CHECK(call) check_result(call, #call)

static void check_result(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  fprintf(stderr, "%s returned %d\n", call, result);
  exit(1);
}

static void map_page(CUdeviceptr address) {
  const CUmemLocation device{CU_MEM_LOCATION_TYPE_DEVICE, 0};
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device};
  const CUmemAccessDesc access{device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory;
  CHECK(cuMemCreate(&memory, kPageSize, &properties, 0));
  CHECK(cuMemMap(address, kPageSize, 0, memory, 0));
  CHECK(cuMemRelease(memory));
  CHECK(cuMemSetAccess(address, kPageSize, &access, 1));
  CHECK(cuMemsetD8(address, 0, kPageSize));
}

static Buffers generate_input(unsigned seed) {
  std::mt19937 random(seed);
  Buffers buffers{};
  for (uint32_t& word : buffers.in) word = random();
  for (uint32_t& word : buffers.cells) word = random() >> seed % 4 * 8;
  for (uint32_t& word : buffers.cursors) word = random() % 128;
  for (unsigned i = 0; i < buffers.indices.size(); ++i)
    buffers.indices[i] = random() % 256 + (i < 256 ? 0 : kInvalidIndex);
  for (unsigned i = 0; i < kMaxBlockSize; ++i) buffers.messages[i] = random();
  return buffers;
}

static void launch_kernel(CUfunction kernel, unsigned seed, CUdeviceptr buffers) {
  const Buffers input = generate_input(seed);
  CHECK(cuMemcpyHtoD(buffers, &input, sizeof input));
  CUdeviceptr pointers[] = {offsetof(Buffers, in),       offsetof(Buffers, indices), offsetof(Buffers, out),
                            offsetof(Buffers, sums),     offsetof(Buffers, cells),   offsetof(Buffers, cursors),
                            offsetof(Buffers, messages), offsetof(Buffers, tickets)};
  unsigned round_count = kRoundCount;
  void* arguments[std::size(pointers) + 1];
  for (size_t i = 0; i < std::size(pointers); ++i) arguments[i] = &(pointers[i] += buffers);
  arguments[std::size(pointers)] = &round_count;
  CHECK(cuLaunchKernel(kernel, kBlockCount, 1, 1, get_block_size(seed), 1, 1, 0, nullptr, arguments, nullptr));
}

static void run_unmapped(CUfunction kernel, unsigned seed, const std::string& address_path) {
  CUdeviceptr buffers;
  CHECK(cuMemAlloc(&buffers, kPageSize));
  // Allocations ascend through a range of 32 MiB, and the next range may be in use.
  while (buffers % (16 * kPageSize) + kFaultingPageOffset >= 16 * kPageSize) CHECK(cuMemAlloc(&buffers, kPageSize));
  CHECK(cuMemsetD8(buffers, 0, kPageSize));
  std::ofstream(address_path) << buffers << '\n';
  launch_kernel(kernel, seed, buffers);
  // The driver aborts the process once the dump is complete.
  if (cuCtxSynchronize() != CUDA_SUCCESS) sleep(30);
}

static void run_mapped(CUfunction kernel, unsigned seed, const std::string& address_path) {
  constexpr size_t kAlignment = 512 << 20, kReservedSize = 2 * kAlignment;
  CUdeviceptr buffers = 0, reserved;
  if (!(std::ifstream(address_path) >> buffers)) return;
  const CUdeviceptr hint = buffers / kAlignment * kAlignment, pages[] = {buffers, buffers + kFaultingPageOffset};
  CHECK(cuMemAddressReserve(&reserved, kReservedSize, 0, hint, 0));
  if (reserved == hint) {
    for (const CUdeviceptr page : pages) map_page(page);
    launch_kernel(kernel, seed, buffers);
    CHECK(cuCtxSynchronize());
    for (const CUdeviceptr page : pages) CHECK(cuMemUnmap(page, kPageSize));
  } else {
    fprintf(stderr, "kernel_%u is skipped: its address %#llx is in use\n", seed, buffers);
  }
  CHECK(cuMemAddressFree(reserved, kReservedSize));
}

int main(int argc, char** argv) {
  if (argc < 5) return 2;
  const auto run_kernel = std::string(argv[1]) == "mapped" ? run_mapped : run_unmapped;
  CUcontext context;
  CUmodule module;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuModuleLoad(&module, argv[2]));
  for (int i = 4; i < argc; ++i) {
    const std::string name = std::string("kernel_") + argv[i];
    CUfunction kernel;
    CHECK(cuModuleGetFunction(&kernel, module, name.c_str()));
    run_kernel(kernel, atoi(argv[i]), std::string(argv[3]) + "/" + name + ".address");
  }
}
