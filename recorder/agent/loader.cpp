#include "recorder/agent/loader.h"

#include <atomic>

namespace cudarr::agent {

Lookup get_real_dlsym() {
  static constinit std::atomic<void*> found;
  if (found.load(std::memory_order_relaxed) == nullptr) found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return reinterpret_cast<Lookup>(found.load(std::memory_order_relaxed));
}

void* find_symbol(void* handle, const char* name) {
  void* symbol = get_real_dlsym()(handle, name);
  if (symbol == nullptr) dlerror();
  return symbol;
}

void* find_in_driver(const char* name) {
  // The handle is never closed, so the functions found through it stay valid.
  static constinit std::atomic<void*> driver;
  if (driver == nullptr) driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver != nullptr) return find_symbol(driver, name);
  dlerror();
  return nullptr;
}

}  // namespace cudarr::agent
