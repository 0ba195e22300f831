// The functions of PyTorch 2.6 to 2.9 that the agent hooks. The compiler mangles their names here, as it does there.
#include "torch_allocator.h"

size_t c10::cuda::CUDACachingAllocator::CUDAAllocatorConfig::roundup_power2_divisions(size_t /*size*/) { return 0; }
void c10::reportMemoryUsageToProfiler(void* /*block*/, int64_t /*size*/, size_t /*allocated*/, size_t /*reserved*/,
                                      Device /*device*/) {}
