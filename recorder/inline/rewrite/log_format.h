// How warps log on the GPU.
//
// A kernel is split into segments: straight runs of instructions, in which the active lanes cannot change. Each time a
// warp runs a segment it writes one record. It first moves its cursor, a pair of uniform registers, to the record's
// end, and then fills the record in from there: the segment's id in the last word, the active lanes before that, a
// word for each predicate and uniform register, and a row of 32 words for each general register. So a log is read
// backwards from the cursor, each id giving the size of its record. It leaves out the results that follow from its
// other values: see arithmetic.h.
//
// Records go into a page of a power-of-two size, aligned to that. The cursor stays kSlack or more from the page's
// start, so a record that ends there still fits behind the header. A cursor that would run off the end goes back by
// capacity() instead. In a ring, which is a page of GPU memory that belongs to a warp slot, that overwrites the oldest
// records. A streamed warp, whose complete history is recorded, writes pages of the pool, which is host memory, and
// takes a new one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/ids.h"
#include "sass/target/sm90_encoder.h"

namespace cudarr {

inline uint32_t low_half(DeviceAddress address) { return static_cast<uint32_t>(address.value); }
inline uint32_t high_half(DeviceAddress address) { return static_cast<uint32_t>(address.value >> 32); }

struct PageHeader {
  uint32_t grid;    // The low half of the driver's grid id.
  uint32_t thread;  // Any thread of the warp, as sm90::Special::kPackedThread has it.
  uint32_t block_x, block_y;
  uint32_t block_z;
  uint32_t copy;  // The traced copy's number, doubled, plus 1 if the log begins in this page.
  uint64_t started;
  // These two hold a cursor as its distance from the page's last byte, or 0.
  uint32_t exit;  // When lanes last exited.
  uint32_t full;  // When the page last ran out.

  // From here to local_window it is written in the pool only.
  uint32_t final_cursor;  // The cursor, encoded like `exit`, once the warp left the page or copied its ring, and all
                          // records arrived.
  uint32_t launch;
  Dim3 block_size, grid_size;
  uint64_t shared_window, local_window;

  // For a stop that finds other values in the cursor's registers.
  uint32_t saved_cursor;   // The cursor, encoded like `exit`, when its registers were last reused.
  uint32_t return_offset;  // The snapshot routine's return address, relative to the copy's start.
};

inline constexpr uint32_t kRowBytes = 4 * kLanes;
inline constexpr uint32_t kSlack = 2048;
inline constexpr uint32_t kMaxRecordBytes = kSlack - kRowBytes;
inline constexpr int32_t kIdOffset = -4, kLanesOffset = -8;
static_assert(sizeof(PageHeader) <= kRowBytes);

// The start of the pool. A warp takes a ticket, and waits until the recorder has granted it a page.
struct PoolControl {
  static constexpr uint32_t kGrantCount = 1 << 15, kMaxCopies = 1 << 15;

  // For ticket t, from 1: at t % kGrantCount, its low 16 bits, and above them a page's number, or 0 for "use your
  // ring".
  uint32_t page_grants[kGrantCount];
  uint32_t block_limit[kMaxCopies];  // For each copy: only blocks below this are given pages.
  uint32_t latest_ticket;            // A recently taken ticket.
  // 1 plus the number of a copy that was the first to store a NaN in a launch that had loaded one, or 0.
  uint32_t nan_passing_copy;
};

// In GPU memory.
struct DeviceControl {
  uint32_t tickets;
  uint32_t streamed_launch[PoolControl::kMaxCopies];  // For each copy: the launch whose warps are streamed, or 0.
};

struct LogMemory {
  uint32_t page_size = 0;
  DeviceAddress rings;  // One for each warp slot of each SM.
  DeviceAddress pool;   // Its high half differs from that of `rings`, which is how a warp determines where it writes.
  DeviceAddress control;

  uint32_t capacity() const { return page_size - kSlack; }
  DeviceAddress get_ring_address(uint32_t sm, uint32_t slot) const {
    return rings + (uint64_t{(sm * sm90::kWarpSlotCount) + slot} * page_size);
  }
  uint32_t to_page_offset(uint32_t header_cursor) const { return page_size - 1 - header_cursor; }
  DeviceAddress get_streamed_launch_address(uint32_t copy) const {
    return control + offsetof(DeviceControl, streamed_launch) + (4 * copy);
  }
};

// Local memory offsets at which a thread spills registers. The debugger API reads zeros there.
namespace spill_slot {
inline constexpr uint32_t kScratch = sm90::kScratchLocalMemory;
inline constexpr uint32_t kPredicates = kScratch + 4;
inline constexpr uint32_t kUniforms = kScratch + 8;       // The program's values of the cursor's two registers.
inline constexpr uint32_t kCursor = kScratch + 16;        // The cursor, while its registers hold the program's values.
inline constexpr uint32_t kRoutine = kScratch + 24;       // The page routine's five registers, and the predicates.
inline constexpr uint32_t kReturnOffset = kScratch + 48;  // The snapshot routine's return offset.
inline constexpr uint32_t kWatchedLanes = kScratch + 52;  // The lanes that write a watched range.
inline constexpr uint32_t kProbePredicates = kScratch + 56;
inline constexpr uint32_t kProbe = kScratch + 60;  // A probe's five registers.
inline constexpr uint32_t kBytes = 80;
}  // namespace spill_slot

}  // namespace cudarr
