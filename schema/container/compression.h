// Compresses and decompresses single zstd frames.
#pragma once

#include <span>

#include "common/ids.h"
#include "common/result.h"
#include "schema/limits.h"

namespace cudarr {

enum class CompressionLevel : uint8_t { kFast, kHigh };

Bytes compress(std::span<const uint8_t> bytes, CompressionLevel level);
// The frame states its size, which is consumed from the budget before anything is allocated.
Result<Bytes> decompress(std::span<const uint8_t> frame, MemoryBudget& budget);

}  // namespace cudarr
