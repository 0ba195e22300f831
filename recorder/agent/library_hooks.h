// Hooks in NVRTC and CUPTI.
#pragma once

#include <optional>

namespace cudarr::agent {

// Returns the result of a dlsym, or nullopt if the real dlsym should handle it.
std::optional<void*> look_up_in_library(void* handle, const char* name);

// The function that `caller` would have reached, were `hook` not exported under its symbol. Null if there is none.
void* next_definition(const char* symbol, const void* hook, const void* caller);

bool was_profiler_refused();

}  // namespace cudarr::agent
