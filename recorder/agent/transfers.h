// Converts the driver's descriptions of copies and memsets to log events.
#pragma once

#include <cuda.h>

#include <optional>
#include <vector>

#include "schema/host.h"

namespace cudarr::agent {

// Queries whether each address is host or device memory. Address 0 denotes a CUDA array.
Copy make_unified_copy(CUdeviceptr to, CUdeviceptr from, size_t size);

// One copy, or one for each slice if there are gaps between slices.
std::vector<Copy> to_copies(const CUDA_MEMCPY3D& copy);
std::vector<Copy> to_copies(const CUDA_MEMCPY2D& copy);
// Returns nullopt if an operand is an array: the extent then counts elements, whose size `copy` does not give.
std::optional<std::vector<Copy>> to_copies(const CUDA_MEMCPY3D_BATCH_OP& copy);

Memset to_memset(const CUDA_MEMSET_NODE_PARAMS& values);

}  // namespace cudarr::agent
