#include "report/fault_context_text.h"

#include <array>
#include <utility>

#include "common/format.h"
#include "common/plural.h"
#include "common/text.h"
#include "replayer/source_location.h"
#include "report/host/host_text.h"

namespace cudarr {
namespace {

std::string format_gap_region(const GapRegion& gap) {
  switch (gap.kind) {
    case GapKind::kUnallocated:
      return format_size(gap.distance) + " with no allocation";
    case GapKind::kUnlistedAllocations:
      return format_size(gap.distance) + " with other allocations";
    case GapKind::kOutsideAddressSpace:
      return format_size(gap.distance) + " outside it";
    case GapKind::kFirstBytePastEnd:
      return "just past the end";
    case GapKind::kNoRegions:
      return "no allocation";
  }
  std::unreachable();
}

}  // namespace

std::string_view get_kind_name(HostCallKind kind) {
  constexpr std::array<std::string_view, 5> kNames = {"launch", "allocation", "free", "copy", "memset"};
  return kNames[std::to_underlying(kind)];
}

std::string format_host_call(const Trace& trace, const PrecedingHostCall& call) {
  constexpr std::array<std::string_view, 4> kDirections = {"to the GPU", "from the GPU", "on the GPU", "on the host"};
  const HostEvent& event = *call.event;
  switch (call.kind) {
    case HostCallKind::kLaunch: {
      const auto& launch = std::get<Launch>(event.payload);
      return format_text("launch {}: {}<<<{}, {}>>>{}", launch.id.value,
                         get_short_name(trace.kernel(launch.kernel).symbol), format_dimensions(launch.grid),
                         format_dimensions(launch.block),
                         launch.graph == 0 ? "" : format_text(", in graph {}", launch.graph));
    }
    case HostCallKind::kAllocation: {
      const auto& allocation = std::get<Allocation>(event.payload);
      return format_text("allocate {} at {:#x}", format_size(allocation.size), allocation.address.value);
    }
    case HostCallKind::kFree:
      return format_text("free {:#x}", std::get<Free>(event.payload).address.value);
    case HostCallKind::kCopy: {
      const auto& copy = std::get<Copy>(event.payload);
      return format_text("copy {} {}", format_size(copy.size * copy.rows), kDirections[std::to_underlying(copy.kind)]);
    }
    case HostCallKind::kMemset: {
      const auto& fill = std::get<Memset>(event.payload);
      return format_text("set {} to {:#x}", format_size(fill.size * fill.rows), fill.value);
    }
  }
  std::unreachable();
}

std::string format_skipped_calls(const PrecedingHostCall& call) {
  if (call.skipped_count == 0) return call.is_skipped_count_exact ? "" : "any calls that the log dropped";
  return (call.is_skipped_count_exact ? "" : "at least ") + format_count(call.skipped_count, "other call");
}

std::string_view get_kind_name(const MemoryRegion& region) {
  if (const auto* allocation = std::get_if<AllocationRegion>(&region.contents))
    return allocation->allocation.state == AllocationState::kFreed ? "freed" : "live";
  if (std::holds_alternative<HostMemoryRegion>(region.contents)) return "host";
  return std::holds_alternative<GapRegion>(region.contents) ? "gap" : "live";
}

std::string format_region(const MemoryRegion& region) {
  if (const auto* allocation = std::get_if<AllocationRegion>(&region.contents))
    return format_allocation(allocation->allocation);
  if (const auto* host = std::get_if<HostMemoryRegion>(&region.contents))
    return format_text("ordinary host memory ({})", host->mapping->name);
  if (const auto* gap = std::get_if<GapRegion>(&region.contents)) return format_gap_region(*gap);
  const bool is_shared = std::get<AddressSpaceRegion>(region.contents).space == Space::kShared;
  return format_text("the {} of {}", is_shared ? "block's shared memory" : "thread's stack",
                     format_size(region.range.size));
}

}  // namespace cudarr
