// A program that finds the driver as the runtime does. It exits with the line of a check that fails.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <initializer_list>

#define REQUIRE(condition) ((condition) ? void() : std::_Exit(__LINE__))

namespace {

decltype(&cuGetProcAddress) get_address;

template <class Function>
Function* get_entry_point(const char* name, int version, cuuint64_t flags = 0) {
  void* function = nullptr;
  get_address(name, &function, version, flags, nullptr);
  return reinterpret_cast<Function*>(function);
}

}  // namespace

int main(int, char** arguments) {
  REQUIRE(dlsym(RTLD_DEFAULT, "cuInit") == nullptr && dlerror() != nullptr);
  REQUIRE(dlsym(dlopen(nullptr, RTLD_LAZY), "cuInit") == nullptr);
  void* driver = dlopen(arguments[1], RTLD_NOW);
  REQUIRE(driver != nullptr && dlsym(driver, "cuMemcpyPeer") == nullptr && dlerror() != nullptr);
  get_address = reinterpret_cast<decltype(get_address)>(dlsym(driver, "cuGetProcAddress_v2"));
  get_address = get_entry_point<decltype(cuGetProcAddress)>("cuGetProcAddress", 12000);
  REQUIRE(dlerror() == nullptr);
  get_entry_point<decltype(cuInit)>("cuInit", 2000)(0);

  CUfunction function = nullptr;
  get_entry_point<decltype(cuModuleGetFunction)>("cuModuleGetFunction", 2000)(&function, nullptr, "first");
  using Launch = decltype(cuLaunchKernel);
  for (Launch* launch :
       {get_entry_point<Launch>("cuLaunchKernel", 4000),
        get_entry_point<Launch>("cuLaunchKernel", 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM),
        get_entry_point<Launch>("cuLaunchKernel", 14000), reinterpret_cast<Launch*>(dlsym(driver, "cuLaunchKernel")),
        reinterpret_cast<Launch*>(dlsym(RTLD_DEFAULT, "cuLaunchKernel"))})
    REQUIRE(launch(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) == CUDA_SUCCESS);
  REQUIRE(get_entry_point<CUresult()>("cuMemAlloc", 14000)() == CUDA_ERROR_NOT_READY);
}
