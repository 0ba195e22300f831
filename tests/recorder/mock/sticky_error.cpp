// usage: mock_sticky_error SCENARIO [ERROR]
// Launches a kernel under the mock debugger API, which needs MOCK_HANG so as to report no fault. The driver then has
// the sticky ERROR, which SCENARIO receives in its own way. The exit status is 3.
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <string_view>

#include "debugged.h"

extern "C" void mock_set_sticky_error(CUresult error);

int main(int argument_count, char** arguments) {
  const std::string_view scenario = arguments[1];
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  cuInit(0);
  cuCtxCreate(&context, nullptr, 0, 0);
  cuModuleLoadData(&module, "");
  cuModuleGetFunction(&kernel, module, mock::get_kernel_symbol());
  std::ofstream(mock::get_file_path("loaded"))
      << reinterpret_cast<uint64_t>(context) << ' ' << reinterpret_cast<uint64_t>(module) << '\n';
  while (access(mock::get_file_path("acknowledged").c_str(), F_OK) != 0) usleep(1000);
  auto* code = reinterpret_cast<void*>(mock::get_entry_address() & ~uint64_t{0xffff});
  if (mmap(code, 2 << 16, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != code) return 1;

  CUdeviceptr buffer = 0;
  int number = 1;
  void* parameters[] = {&buffer, &number};
  const auto launch_kernel = [&] { cuLaunchKernel(kernel, 2, 3, 4, 32, 1, 1, 0, nullptr, parameters, nullptr); };
  launch_kernel();
  if (argument_count > 2) mock_set_sticky_error(static_cast<CUresult>(std::stoi(arguments[2])));

  if (size_t size = 0; scenario.starts_with("unhooked")) {
    cuMemGetInfo(&size, &size);
    if (scenario == "unhooked_then_reset") cuDevicePrimaryCtxReset(0);
  } else if (scenario == "launch") {  // With --check the agent synchronises here, and so gets the error first.
    cuMemAlloc(&buffer, 64);
    launch_kernel();
  } else if (void* pinned = nullptr; scenario == "pinned") {
    cuMemHostAlloc(&pinned, 64, 0);
    launch_kernel();
  } else {
    cuCtxSynchronize();
  }
  std::puts("finished");
  std::fflush(stdout);
  if (scenario == "synchronize_then_hang") {
    std::ofstream(mock::get_file_path("launched")).flush();
    pause();
  }
  if (scenario == "synchronize_then_abort") std::abort();
  return 3;
}
