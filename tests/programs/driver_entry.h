// Driver functions for programs that are not linked with libcuda.
#pragma once

#include <cuda.h>

#include "feature.h"

template <class Function>
Function* get_entry_point(const char* name) {
  void* function = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault));
  CHECK(function != nullptr ? cudaSuccess : cudaErrorSymbolNotFound);
  return reinterpret_cast<Function*>(function);
}

#define CALL_DRIVER(name, ...) CHECK(static_cast<cudaError_t>(get_entry_point<decltype(name)>(#name)(__VA_ARGS__)))
