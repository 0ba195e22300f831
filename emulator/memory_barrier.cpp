#include "emulator/memory_barrier.h"

namespace cudarr::emulator {
namespace {

struct NegatedField {
  unsigned shift = 0, width = 0;

  uint64_t get_mask() const { return (uint64_t{1} << width) - 1; }
  uint32_t extract(uint64_t word) const { return -(word >> shift) & get_mask(); }
  uint64_t encode(uint64_t count) const { return (-count & get_mask()) << shift; }
};

struct MemoryBarrierLayout {
  NegatedField expected_arrivals, pending_arrivals, pending_bytes;
};

constexpr unsigned kParityShift = 63;
constexpr int64_t kMaxPendingBytes = 1 << 20;

MemoryBarrierLayout get_barrier_layout(const Target& target) {
  if (target.first_sm == 80) return {{0, 30}, {32, 31}, {}};
  return {{1, 20}, {43, 20}, {21, 21}};
}

}  // namespace

MemoryBarrier decode_memory_barrier(uint64_t word, const Target& target) {
  const MemoryBarrierLayout layout = get_barrier_layout(target);
  const int64_t byte_count = layout.pending_bytes.extract(word);
  return {.expected_arrival_count = layout.expected_arrivals.extract(word),
          .pending_arrival_count = layout.pending_arrivals.extract(word),
          .pending_byte_count =
              static_cast<int32_t>(byte_count - (byte_count > kMaxPendingBytes ? 2 * kMaxPendingBytes : 0)),
          .parity = word >> kParityShift != 0};
}

uint64_t encode_memory_barrier(const MemoryBarrier& barrier, const Target& target) {
  const MemoryBarrierLayout layout = get_barrier_layout(target);
  return layout.expected_arrivals.encode(barrier.expected_arrival_count) |
         layout.pending_arrivals.encode(barrier.pending_arrival_count) |
         layout.pending_bytes.encode(barrier.pending_byte_count) | uint64_t{barrier.parity} << kParityShift;
}

std::optional<MemoryBarrier> apply_change(MemoryBarrier barrier, const MemoryBarrierChange& change) {
  const int64_t byte_count = barrier.pending_byte_count + change.byte_count;
  if (change.arrival_count > barrier.pending_arrival_count || byte_count > kMaxPendingBytes ||
      byte_count <= -kMaxPendingBytes)
    return std::nullopt;
  barrier.pending_byte_count = static_cast<int32_t>(byte_count);
  barrier.pending_arrival_count -= change.arrival_count;
  if (change.drops_arrivals) barrier.expected_arrival_count -= change.arrival_count;
  if (barrier.pending_arrival_count == 0 && barrier.pending_byte_count == 0) {
    barrier.pending_arrival_count = barrier.expected_arrival_count;
    barrier.parity = !barrier.parity;
  }
  return barrier;
}

}  // namespace cudarr::emulator
