// A library that a user might preload. If RTLD_NEXT were taken relative to the agent, the hook would be skipped.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>

extern "C" CUresult cuInit(unsigned flags) {
  // The agent defines dlsym, and comes after this library.
  Dl_info next{};
  dladdr(dlsym(RTLD_NEXT, "dlsym"), &next);
  std::printf("next is %s ", std::strstr(next.dli_fname, "libcudarr_agent") != nullptr ? "the agent" : next.dli_fname);
  return reinterpret_cast<decltype(&cuInit)>(dlsym(RTLD_NEXT, "cuInit"))(flags);
}
