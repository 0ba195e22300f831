// An mbarrier: the 64-bit word in shared memory, and how an update changes it.
//
// From sm_90 on the word is as follows, measured on sm_90. Each count is negated, so an update adds to its field.
//   bits 1 to 20   the arrivals that each phase expects      bits 43 to 62  the pending arrivals
//   bits 21 to 41  the pending transaction bytes             bit 63         the parity of the current phase
// Compiled code for sm_80 to sm_89 has the negated expected arrivals in bits 0 to 29, the negated pending ones in bits
// 32 to 62, and the same parity bit.
//
// From sm_90 on, the GPU keeps the word in a cache, so a plain load may see an older one. The emulator has no cache.
#pragma once

#include <cstdint>
#include <optional>

#include "sass/target/target.h"

namespace cudarr::emulator {

inline constexpr uint32_t kMemoryBarrierBytes = 8;

struct MemoryBarrier {
  uint32_t expected_arrival_count = 0;
  uint32_t pending_arrival_count = 0;
  int32_t pending_byte_count = 0;  // Negative if more bytes have completed than were expected.
  bool parity = false;             // Of the current phase. A wait for this parity blocks.

  bool operator==(const MemoryBarrier&) const = default;
};

MemoryBarrier decode_memory_barrier(uint64_t word, const Target& target);
uint64_t encode_memory_barrier(const MemoryBarrier& barrier, const Target& target);

struct MemoryBarrierChange {
  uint64_t arrival_count = 0;
  int64_t byte_count = 0;  // Positive to expect bytes, negative to complete them.
  bool drops_arrivals = false;
};

// Starts the next phase if nothing remains pending. Returns nothing where the hardware faults: for more arrivals than
// are pending, and for a byte count beyond its field.
std::optional<MemoryBarrier> apply_change(MemoryBarrier barrier, const MemoryBarrierChange& change);

}  // namespace cudarr::emulator
