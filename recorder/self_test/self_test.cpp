// The program that `cudarr doctor` records. It runs one tiny kernel, which ends in a trap if it is given an argument.
// Without one it prints the GPU, or else the call that failed.
#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr const char* kKernel = R"(.version 7.0
.target sm_70
.address_size 64

.visible .entry probe(.param .u64 out, .param .u32 stop) {
  .reg .u64 %to;
  .reg .u32 %value, %stop;
  .reg .pred %stops;
  ld.param.u64 %to, [out];
  ld.param.u32 %stop, [stop];
  mov.u32 %value, %ntid.x;
  add.u32 %value, %value, 10;
  st.u32 [%to], %value;
  setp.ne.u32 %stops, %stop, 0;
  @%stops trap;
  ret;
}
)";

template <class Function, class... Arguments>
void call(void* driver, const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<Function*>(dlsym(driver, name));
  const CUresult result = function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
  if (result == CUDA_SUCCESS) return;
  const char* text = "an unknown error";
  if (auto* describe = reinterpret_cast<decltype(&cuGetErrorString)>(dlsym(driver, "cuGetErrorString")))
    describe(result, &text);
  std::printf("%s gave error %d, %s", name, result, text != nullptr ? text : "which is unknown");
  std::exit(EXIT_FAILURE);
}

// cuda.h renames some functions to their current version. The second macro sees the name after that.
#define CALL(name, ...) CALL_SYMBOL(name, __VA_ARGS__)
#define CALL_SYMBOL(name, ...) call<decltype(name)>(driver, #name, __VA_ARGS__)

}  // namespace

int main(int count, char** /*arguments*/) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) {
    std::printf("%s", dlerror());
    return EXIT_FAILURE;
  }
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUdeviceptr out = 0;
  unsigned stop = count > 1 ? 1 : 0, value = 0;
  std::array<void*, 2> parameters{&out, &stop};
  CALL(cuInit, 0);
  CALL(cuDevicePrimaryCtxRetain, &context, 0);
  CALL(cuCtxSetCurrent, context);
  CALL(cuModuleLoadData, &module, kKernel);
  CALL(cuModuleGetFunction, &function, module, "probe");
  CALL(cuMemAlloc, &out, sizeof value);
  CALL(cuLaunchKernel, function, 1, 1, 1, 32, 1, 1, 0, nullptr, parameters.data(), nullptr);
  CALL(cuMemcpyDtoH, &value, out, sizeof value);
  if (value != 42) {
    std::printf("a kernel computed %u instead of 42", value);
    return EXIT_FAILURE;
  }

  std::array<char, 256> name{};
  int major = 0, minor = 0, version = 0;
  CALL(cuDeviceGetName, name.data(), name.size() - 1, 0);
  CALL(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  CALL(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  CALL(cuDriverGetVersion, &version);
  std::printf("%s (sm_%d%d), with a driver for CUDA %d.%d", name.data(), major, minor, version / 1000,
              version % 1000 / 10);
}
