// Symbol lookups that bypass the agent's dlsym hook.
#pragma once

#include <dlfcn.h>

namespace cudarr::agent {

using Lookup = void* (*)(void* handle, const char* name) noexcept;

// Usable before any constructor has run: sanitizers and allocators look symbols up that early.
Lookup get_real_dlsym();

// These return null if the symbol is not found, and clear dlerror().
void* find_symbol(void* handle, const char* name);
void* find_in_driver(const char* name);  // Never loads the driver.

template <class Type>
Type* find_global(const char* name) {
  return reinterpret_cast<Type*>(find_symbol(RTLD_DEFAULT, name));
}

}  // namespace cudarr::agent
