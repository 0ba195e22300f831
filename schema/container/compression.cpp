#include "schema/container/compression.h"

#include <zstd.h>

#include <memory>
#include <new>

namespace cudarr {

// Each function keeps its context, since making one costs more than coding a short chunk.

Bytes compress(std::span<const uint8_t> bytes, CompressionLevel level) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  Bytes frame(ZSTD_compressBound(bytes.size()));
  const size_t size = ZSTD_compressCCtx(context.get(), frame.data(), frame.size(), bytes.data(), bytes.size(),
                                        level == CompressionLevel::kFast ? 3 : 9);
  if (ZSTD_isError(size) != 0) throw std::bad_alloc();  // The buffer fits the worst case, so only allocation can fail.
  frame.resize(size);
  return frame;
}

Result<Bytes> decompress(std::span<const uint8_t> frame, MemoryBudget& budget) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size == ZSTD_CONTENTSIZE_ERROR || size == ZSTD_CONTENTSIZE_UNKNOWN) return fail("it is not a zstd frame");
  if (size > kMaxFrameBytes) return fail("it expands to more than the limit of {} MiB", kMaxFrameBytes / kMiB);
  CUDARR_CHECK(budget.consume(size));
  Bytes bytes(size);
  const size_t decompressed_size =
      ZSTD_decompressDCtx(context.get(), bytes.data(), bytes.size(), frame.data(), frame.size());
  if (decompressed_size != size) return fail("it does not decompress: {}", ZSTD_getErrorName(decompressed_size));
  return bytes;
}

}  // namespace cudarr
