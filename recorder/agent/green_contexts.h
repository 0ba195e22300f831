// A green context is a share of the SMs of a primary context. It has a CUcontext handle of its own, but its modules and
// memory are the primary context's, and the debugger API knows only that one.
#pragma once

#include <cuda.h>

#include <optional>

namespace cudarr::agent {

struct GreenContext {
  CUgreenCtx handle = nullptr;
  CUcontext converted = nullptr;  // From cuCtxFromGreenCtx.
  CUcontext primary = nullptr;
  CUdevice device = 0;
};

void add_green_context(const GreenContext& context);
std::optional<GreenContext> remove_green_context(CUgreenCtx handle);

// The primary context if `context` is the converted handle of a green context, and otherwise `context`.
CUcontext get_owning_context(CUcontext context);

}  // namespace cudarr::agent
