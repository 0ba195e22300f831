// Reports a sticky error to the recorder. The debugger API can miss a fault, and this is then its only evidence.
#pragma once

#include <cuda.h>

namespace cudarr::agent {

// Logs `result`, which the driver's `function` returned, if it is the process's first sticky error.
[[gnu::cold]] void log_sticky_error(CUresult result, const char* function);

// The program can receive a sticky error from a function that has no hook, or never ask for it. So each context is
// polled before it is destroyed, and when the process exits.
void add_polled_context(CUcontext context);
void remove_polled_context(CUcontext context);
void poll_context(CUcontext context);  // Does nothing for a null `context`.

}  // namespace cudarr::agent
