// What a kernel can do through CUDA's device runtime, where no hook of the agent sees it.
#pragma once

#include "cubin/module.h"

namespace cudarr {

bool can_launch_kernels(const KernelImage& kernel);  // By dynamic parallelism, or as a graph.
bool can_allocate_heap_memory(const KernelImage& kernel);

}  // namespace cudarr
