// What nvcc's host code calls. NVIDIA's runtime needs private parts of the driver, so it cannot run on the mock.
#include <cuda.h>
#include <vector_types.h>

#include <map>

namespace {

std::map<const void*, CUfunction>& get_functions() {
  static std::map<const void*, CUfunction> registered;
  return registered;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void* __cudaRegisterFatBinary(void* image) { return cuInit(0) == CUDA_SUCCESS ? image : nullptr; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaInitModule() {}
void __cudaRegisterFunction(void*, const void* stub, char*, const char* name) {
  cuModuleGetFunction(&get_functions()[stub], nullptr, name);
}
int __cudaPushCallConfiguration() { return 0; }
int __cudaPopCallConfiguration() { return 0; }
int __cudaGetKernel(CUfunction* function, const void* stub) {
  *function = get_functions()[stub];
  return 0;
}
int __cudaLaunchKernel(CUfunction function, dim3, dim3, void** arguments) {
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
