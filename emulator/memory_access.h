// How handlers access memory. An access has three stages: compute_addresses, check_access, and moving the data.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "emulator/cluster.h"
#include "sass/target/abi.h"

namespace cudarr::emulator {

inline constexpr unsigned kMaxAccessWords = 8;

using LaneReasons = std::array<UnknownReason, kLanes>;

// Consecutive rows of a RegisterFile or of a RowBuffer.
struct RowSpan {
  sass::LaneRow* rows;
  LaneMask* unknown;
  LaneReasons* reasons;
  LaneMask* partially_known;
  sass::LaneRow* known_bits;
};

inline RowSpan get_rows(RegisterFile& registers, sass::Slot first) {
  return {&registers.rows[first], &registers.unknown[first], &registers.reasons[first],
          &registers.partially_known[first], &registers.known_bits[first]};
}

struct RowBuffer {
  std::array<sass::LaneRow, kMaxAccessWords> rows = {};
  std::array<LaneMask, kMaxAccessWords> unknown = {};
  std::array<LaneReasons, kMaxAccessWords> reasons = {};
  std::array<LaneMask, kMaxAccessWords> partially_known = {};
  std::array<sass::LaneRow, kMaxAccessWords> known_bits;

  RowSpan get_rows(unsigned first = 0) {
    return {&rows[first], &unknown[first], &reasons[first], &partially_known[first], &known_bits[first]};
  }
};

// The bytes that one lane moves.
struct LaneValue {
  std::array<uint8_t, kMaxAccessWords * 4> bytes = {};
  std::array<UnknownReason, kMaxAccessWords * 4> reasons = {};

  // These round `size` up to whole words.
  void read_rows(RowSpan source, unsigned lane, uint32_t size);
  void write_rows(RowSpan destination, unsigned lane, uint32_t size) const;
};

// Makes each lane's part of a strong access to global memory indivisible for the other threads of a grid.
class StrongAccessLock {
 public:
  StrongAccessLock(Warp& warp, Space space, bool is_strong)
      : memory_(is_strong && space == Space::kGlobal ? &warp.cluster->memory : nullptr) {}
  StrongAccessLock(Warp& warp, const LaneAccess& access) : StrongAccessLock(warp, access.space, access.is_strong) {}

  // Locks the page of `address` until the next call, or destruction.
  void lock(uint64_t address) {
    if (memory_ != nullptr) lock_page(address);
  }

 private:
  [[gnu::noinline]] void lock_page(uint64_t address);

  GlobalMemory* memory_;
  std::unique_lock<std::mutex> lock_;
};

constexpr sass::Slot get_high_slot(sass::Slot low_slot, bool is_wide) {
  return is_wide ? low_slot + 1 : sass::kZeroRow;
}

inline LaneMask get_unknown_address_lanes(const RegisterFile& registers, const sass::AddressOperand& operand) {
  const auto& unknown = registers.unknown;
  return unknown[operand.base] | unknown[get_high_slot(operand.base, operand.wide_base)] | unknown[operand.uniform] |
         unknown[get_high_slot(operand.uniform, operand.wide_uniform)];
}

// Returns the part of an address that is the same in all lanes.
inline uint64_t get_address_addend(const RegisterFile& registers, const sass::AddressOperand& operand) {
  const uint64_t high = registers.rows[get_high_slot(operand.uniform, operand.wide_uniform)][0];
  return (high << 32 | registers.rows[operand.uniform][0]) + operand.offset;
}

// Computes the address in every lane, whether or not it is known.
inline void compute_lane_addresses(const RegisterFile& registers, const sass::AddressOperand& operand,
                                   LaneAddresses& addresses) {
  const sass::LaneRow &low = registers.rows[operand.base],
                      &high = registers.rows[get_high_slot(operand.base, operand.wide_base)];
  const uint64_t addend = get_address_addend(registers, operand);
  const uint64_t mask = operand.wide_base || operand.wide_uniform ? UINT64_MAX : UINT32_MAX;
  const unsigned shift = std::countr_zero(operand.scale);
  for (unsigned lane = 0; lane < kLanes; ++lane)
    addresses[lane] = (((uint64_t{high[lane]} << 32 | low[lane]) << shift) + addend) & mask;
}

// Fills `access.addresses` for `access.lanes`. A lane whose address is unknown moves to `access.unknown_lanes`, and is
// lost unless RunOptions::continues_after_unknown_address.
void compute_addresses(Warp& warp, const sass::AddressOperand& operand, LaneAccess& access);

// Raises the faults of `access`, moves those lanes to `access.faulting_lanes`, and tells the observer. Each address
// must be a multiple of `alignment`, a power of 2. `access.space` is kGlobal, kShared or kLocal. A shared address means
// the warp's own block unless `is_cluster_wide`; afterwards it has the rank of its block from bit kClusterRankShift.
void check_access(Warp& warp, LaneAccess& access, uint32_t alignment, bool is_cluster_wide = false);

void report_access(Warp& warp, const LaneAccess& access);  // To the observer, if there is one.

// Makes the valid bytes of an unchecked `access` unknown, for a store that may or may not happen.
void store_unknown(Warp& warp, LaneAccess& access, bool is_cluster_wide, UnknownReason reason);

// These move `access.size` bytes for each lane of a checked access: 1, 2, or up to kMaxAccessWords words, aligned to
// their size. A load zero-extends, and makes the rows unknown in the faulting and unknown lanes.
void load_rows(Warp& warp, const LaneAccess& access, RowSpan destination);
void store_rows(Warp& warp, const LaneAccess& access, RowSpan source);
void set_failed_lanes_unknown(const LaneAccess& access, RowSpan destination);

// These move any number of bytes for one lane of a checked access, from `access.addresses[lane]`. The reasons are one
// for each byte; empty ones make all of the stored bytes known.
void load_bytes(Warp& warp, const LaneAccess& access, unsigned lane, std::span<uint8_t> bytes,
                std::span<UnknownReason> reasons);
void store_bytes(Warp& warp, const LaneAccess& access, unsigned lane, std::span<const uint8_t> bytes,
                 std::span<const UnknownReason> reasons = {});

// Call after a strong load of `lanes` into `result_slot`; `address` is that of the lowest lane. A warp that reads the
// same values from the same address again is polling, so other lanes, warps and blocks must run first.
inline void detect_polling(Warp& warp, Space space, uint32_t address, sass::Slot result_slot, LaneMask lanes) {
  constexpr uint32_t kYieldsForEachPoll = 16;
  if (result_slot == sass::kDiscardRow) return;
  uint32_t sum = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    sum += warp.registers.rows[result_slot][lane] & ((lanes.bits & sass::kLaneBits[lane]) != 0 ? ~0U : 0);
  const Warp::StrongLoad load = {warp.current_instruction, address, sum, lanes};
  if (std::exchange(warp.strong_loads[warp.current_instruction % warp.strong_loads.size()], load) != load) return;
  warp.yield_count += kYieldsForEachPoll;
  if (space == Space::kGlobal) ++warp.cluster->poll_count;
  warp.cluster->is_interrupted = true;
}

struct ResolvedAddress {
  Space space = Space::kGlobal;
  uint64_t address = 0;  // A shared one is cluster-wide.
};

inline constexpr uint64_t kLocalWindowBytes = 1 << 24;

inline ResolvedAddress resolve_generic_address(const Cluster& cluster, uint64_t address) {
  const uint64_t local = address - cluster.launch.local_window->value,
                 shared = address - cluster.launch.shared_window->value;
  if (local < kLocalWindowBytes) return {Space::kLocal, local};
  const uint64_t rank_count = cluster.program.target.driver_constants->cluster ? kMaxClusterBlocks : 1;
  if (shared >> kClusterRankShift < rank_count) return {Space::kShared, shared};
  return {Space::kGlobal, address};
}

// Reads from a generic address with no fault and no observer, as a driver routine does for a string. Bytes outside
// valid memory have kUnmapped.
MemoryImage read_generic_memory(Warp& warp, unsigned lane, AddressRange range);

}  // namespace cudarr::emulator
