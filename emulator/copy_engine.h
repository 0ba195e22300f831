// The steps of a bulk copy: reading its operands, moving ranges of bytes, and signalling its mbarrier.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "emulator/async_handlers.h"

namespace cudarr::emulator {

inline constexpr uint32_t kCopyUnitBytes = 16;

struct CopyBuffer {
  Bytes bytes;
  std::vector<UnknownReason> reasons;  // One for each of `bytes`.

  explicit CopyBuffer(size_t size, UnknownReason reason = UnknownReason::kNone) : bytes(size), reasons(size, reason) {}
};

// `size` bytes at `offset` in a CopyBuffer, and their address in memory. A shared address is cluster-wide.
struct CopyRange {
  Space space = Space::kShared;
  uint64_t address = 0;
  uint32_t offset = 0, size = 0;
  uint32_t alignment = kCopyUnitBytes;
};

// Where a copy to shared memory goes.
struct SharedDestination {
  uint32_t address = 0, barrier_address = 0;
  std::optional<uint16_t> multicast_ranks;
  bool signals_block_pair = false;
};

// Executes one copy for `lanes`, whose lowest has the operands and makes the accesses.
class CopyEngine {
 public:
  CopyEngine(Warp& warp, LaneMask lanes) : warp_(warp), lanes_(lanes), lane_(lanes.lowest()) {}

  uint32_t read_word(sass::Slot slot) const { return warp_.registers.rows[slot][lane_]; }
  uint64_t read_pair(sass::Slot slot) const { return read_word(slot) | uint64_t{read_word(slot + 1)} << 32; }
  // Returns whether `count` slots from `first` are known. Otherwise the lanes are lost.
  bool require_operands(sass::Slot first, unsigned count, LossCause cause = LossCause::kUnknownAddress);
  // The same for the operands of a global address, except that with RunOptions::continues_after_unknown_address the
  // lanes go on. `has_global_address` then returns false.
  bool require_global_address(sass::Slot first, unsigned count);
  bool has_global_address() const { return has_global_address_; }

  // These return false after a fault, which ends the copy.
  bool read(const CopyRange& range, CopyBuffer& buffer);
  bool write(const CopyRange& range, const CopyBuffer& buffer, sass::CopyReduction reduction = {});

  // Writes `ranges`, whose addresses are relative to the destination's, in each of its blocks. Then completes their
  // total size on the mbarrier.
  void deliver(const SharedDestination& destination, std::span<const CopyRange> ranges, const CopyBuffer& buffer,
               sass::CopyReduction reduction = {});

 private:
  LaneAccess check_range(const CopyRange& range, AccessKind kind);

  Warp& warp_;
  LaneMask lanes_;
  unsigned lane_;
  bool has_global_address_ = true;
};

}  // namespace cudarr::emulator
