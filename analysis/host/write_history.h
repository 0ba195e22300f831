// Searches the host log backwards for what last wrote some bytes of global memory.
#pragma once

#include <optional>
#include <vector>

#include "analysis/host/host_view.h"
#include "analysis/host/writes.h"

namespace cudarr {

// What lies between an event of the host log and the latest evidence of the bytes' contents. Indices are of events.
struct WriteHistory {
  // The evidence. At most one of these is set.
  std::optional<RecordedWrite> write;
  std::optional<size_t> host_write;  // A copy or memset that is not known to have written another value.
  std::optional<size_t> conflict;    // A memset or a launch that left or read another value.

  bool partial = false;        // `host_write` covers only some of the bytes.
  bool value_matches = false;  // `host_write` is a memset of exactly the value.

  // What may have written the bytes after that.
  std::vector<size_t> candidates;  // Launches that got or may have got the allocation as an argument, the latest first.
  bool candidates_have_pointer = true;  // Each of them is known to have got it.
  uint64_t other_launch_count = 0;      // Those that could reach it only through a pointer in memory.
  uint64_t dropped_launch_count = 0;    // Their arguments are unknown.
  bool has_uncounted_launches = false;  // Further launches may have been dropped.
  bool has_missing_write = false;       // A dropped copy or memset, or work that was never logged.

  bool lacks_launches() const { return dropped_launch_count > 0 || has_uncounted_launches; }
  bool has_gap() const { return lacks_launches() || has_missing_write; }
  bool has_launches() const { return !candidates.empty() || other_launch_count > 0 || lacks_launches(); }
  bool is_conclusive() const { return !has_launches() && !has_missing_write; }
};

// From `host.now()` back to the allocation. `range` has at most 8 bytes, and `value` is what was read there.
Result<WriteHistory> find_write_history(const Trace& trace, const HostView& host, const AllocationLifetime& lifetime,
                                        AddressRange range, std::optional<uint64_t> value);

// Whether the event is a copy or memset that writes any byte of `range`, which has at most 8.
bool writes_any_byte(const HostEvent& event, AddressRange range);

// For a copy within device memory that writes `address`: where it read that byte.
std::optional<DeviceAddress> get_copy_source(const HostEvent& event, DeviceAddress address);

// The write that left `value`. Among writes that nothing orders, one that its warp did not overwrite is the likeliest.
const RecordedWrite* find_matching_write(std::span<const RecordedWrite> writes, std::optional<uint64_t> value);

}  // namespace cudarr
