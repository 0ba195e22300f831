// What HostView reports about host calls, allocations and addresses. These values do not refer to the view.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "replayer/trace.h"

namespace cudarr {

// Where the program's own code made a host call.
struct HostCallSite {
  std::string file;  // Empty without line information.
  uint32_t line = 0;
  std::optional<HostFrame> frame_without_line;  // Set if the call's frame is known but has no line information.
  std::optional<HostFrame> caller_frame;        // Set if the call is in a helper function.
};

// The value of `allocations.kind` in SQL, and of an allocation's "kind" in JSON.
constexpr std::string_view to_string(MemoryKind kind) {
  constexpr std::array kNames = {"device", "pinned", "managed", "pool", "mapped", "variable"};
  return kNames[std::to_underlying(kind)];
}

enum class AllocationState : uint8_t {
  kLive,
  kFreed,
  kReturnedToCache,  // A caching allocator took the block back, but a graph still uses it.
};

struct AllocationInfo {
  size_t event = 0;  // Indexes Trace::events().
  Allocation allocation;
  HostCallSite allocated_at;
  AllocationState state = AllocationState::kLive;
  HostCallSite released_at;  // Unless `state` is kLive.
};

// An address relative to an allocation, which need not contain it.
struct AllocationOffset {
  AllocationInfo base;
  DeviceAddress address;

  int64_t get_offset() const { return static_cast<int64_t>(address - base.allocation.address); }
};

// Eight aligned bytes of a launch's arguments.
struct ArgumentWord {
  size_t index = 0;                             // Of the argument, from 0.
  std::optional<uint32_t> offset_in_parameter;  // Set if the word is a member of a larger argument.
  uint64_t value = 0;
};

// An address relative to a pointer among a launch's arguments.
struct ArgumentOffset {
  ArgumentWord word;
  DeviceAddress address;
  std::string kernel;  // Its symbol, if the trace has several launches.

  int64_t get_offset() const { return static_cast<int64_t>(address.value - word.value); }
};

struct ResolvedAddress {
  MemoryLocation location;
  std::optional<AllocationOffset> position;  // Absent if no allocation contains or contained the address.
  std::optional<ArgumentOffset> argument;    // Only without a host log.
};

// The alternatives of AddressDiagnosis.
namespace invalid_address {

struct NullPointer {
  uint64_t offset = 0;
};

// The address, or the pointer from which it was computed, belongs to an allocation.
struct FromAllocation {
  AllocationOffset position;
  std::optional<HostCallSite> freed_after_launch_at;
  bool log_lacks_allocations = false;              // The allocation was freed, and others may have reused the address.
  std::optional<AllocationOffset> other_position;  // In another live allocation that contains the address.
};

struct HostMemory {
  std::string mapping_name;
};

struct Unallocated {
  std::optional<AllocationOffset> nearest;  // Absent if the log has no earlier allocation.
  bool log_lacks_allocations = false;
};

// There is no host log, so nothing is known about allocations.
struct Unmapped {
  DeviceAddress address;
  std::optional<ArgumentOffset> argument;
  std::optional<DeviceAddress> base;  // The pointer from which it was computed, or else that of `argument`.
  bool is_base_unmapped = false;
  std::optional<AddressRange> base_mapping;
};

}  // namespace invalid_address

// Why the GPU could not access a global address.
using AddressDiagnosis =
    std::variant<invalid_address::NullPointer, invalid_address::FromAllocation, invalid_address::HostMemory,
                 invalid_address::Unallocated, invalid_address::Unmapped>;

}  // namespace cudarr
