#include "recorder/state/device_runtime.h"

#include <algorithm>

namespace cudarr {
namespace {

// Some of the runtime is linked into the module, and the driver supplies the rest.
bool can_call_any(const KernelImage& kernel, std::initializer_list<std::string_view> symbol_prefixes) {
  const auto matches = [&](std::string_view symbol) {
    return std::ranges::any_of(symbol_prefixes, [&](std::string_view prefix) { return symbol.starts_with(prefix); });
  };
  return std::ranges::any_of(kernel.external_callees, matches) ||
         std::ranges::any_of(kernel.code.functions, matches, &Function::symbol);
}

}  // namespace

bool can_launch_kernels(const KernelImage& kernel) {
  return can_call_any(kernel, {"__cudaCDP2LaunchDevice", "__cuda_syscall_cnpv2Launch", "cudaLaunchDevice", "cnpLaunch",
                               "cudaGraphLaunch"});
}

bool can_allocate_heap_memory(const KernelImage& kernel) {
  return std::ranges::any_of(kernel.external_callees, [](const std::string& name) { return name.contains("malloc"); });
}

}  // namespace cudarr
