#include "report/host/host_text.h"

#include <array>
#include <utility>

#include "common/format.h"
#include "common/text.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

constexpr std::string_view kMissingAllocations =
    " The host log lacks some allocations, which may have held that address and been freed.";

// " + 8" or " - 8".
std::string format_signed_offset(int64_t offset) {
  return offset < 0 ? format_text(" - {}", -static_cast<uint64_t>(offset)) : format_text(" + {}", offset);
}

struct AddressDiagnosisFormatter {
  std::string operator()(const invalid_address::NullPointer& null) const {
    if (null.offset == 0) return "The address is a null pointer.";
    return format_text("The address is {} past a null pointer.", format_size(null.offset));
  }

  std::string operator()(const invalid_address::FromAllocation& address) const {
    std::string text = format_text("The address is {}.", format_position(address.position));
    if (address.freed_after_launch_at)
      text +=
          format_text(" The host freed it at {}, after the launch.", format_call_site(*address.freed_after_launch_at));
    if (address.log_lacks_allocations) text += kMissingAllocations;
    if (address.other_position) text += format_text(" That is {}.", format_position(*address.other_position));
    return text;
  }

  std::string operator()(const invalid_address::HostMemory& memory) const {
    return format_text("The address is in ordinary host memory ({}), which the GPU cannot reach.", memory.mapping_name);
  }

  std::string operator()(const invalid_address::Unallocated& address) const {
    if (!address.nearest) return "The address is in no allocation: none was recorded before this launch.";
    return format_text("The address is in no allocation. It lies {}, the nearest.{}", format_position(*address.nearest),
                       address.log_lacks_allocations ? kMissingAllocations : "");
  }

  std::string operator()(const invalid_address::Unmapped& unmapped) const {
    if (!unmapped.base) return "The address is not mapped on the GPU.";
    const std::string text =
        "The address is " +
        (unmapped.argument
             ? format_argument_offset(*unmapped.argument)
             : format_text("the pointer {:#x}{}", unmapped.base->value,
                           format_signed_offset(static_cast<int64_t>(unmapped.address - *unmapped.base))));
    if (unmapped.is_base_unmapped)
      return text +
             ". That pointer is in no memory of the dump: it may point to host memory, to memory that was freed, or to "
             "a range that cuMemMap had not fully mapped.";
    if (!unmapped.base_mapping) return text + ", which is not mapped on the GPU.";
    const auto [start, size] = *unmapped.base_mapping;
    const bool is_before = unmapped.address < start;
    return format_text(
        "{}, which is not mapped on the GPU: it lies {} {} the driver's {} mapping that holds that pointer.", text,
        format_size(is_before ? start - unmapped.address : unmapped.address - start - size),
        is_before ? "before" : "past the end of", format_size(size));
  }
};

}  // namespace

std::string format_call_site(const HostCallSite& call_site) {
  if (const auto& frame = call_site.frame_without_line) {
    const std::string offset = format_text("{}+{:#x}", frame->object, frame->offset);
    const std::string function = frame->function.substr(0, frame->function.find('('));
    return function.empty() ? offset : format_text("{} ({})", get_short_name(function), offset);
  }
  if (call_site.line == 0) return "an unknown location";
  const std::string location = format_text("{}:{}", get_base_name(call_site.file), call_site.line);
  return call_site.caller_frame ? format_text("{} (from {})", location, format_caller(call_site)) : location;
}

std::string format_caller(const HostCallSite& call_site) {
  return call_site.caller_frame ? describe_caller(*call_site.caller_frame, call_site.file) : "";
}

std::string format_launch_name(const Trace& trace, const HostEvent& event) {
  const auto& launch = std::get<Launch>(event.payload);
  return format_text("launch {} ({})", launch.id.value, get_short_name(trace.kernel(launch.kernel).symbol));
}

std::string_view format_qualifier(const LaunchCount& count) { return count.exact ? "" : "at least "; }

std::string format_allocation(const AllocationInfo& info) {
  constexpr std::array<std::string_view, 6> kNouns = {"buffer",      "pinned buffer", "managed buffer",
                                                      "pool buffer", "mapping",       "variable"};
  const Allocation& allocation = info.allocation;
  const std::string size =
      allocation.size < 1024 ? format_text("{}-byte", allocation.size) : format_size(allocation.size);
  std::string text = format_text("the {} {}", size, kNouns[std::to_underlying(allocation.kind)]);
  if (allocation.kind == MemoryKind::kVariable) return text + " " + demangle(allocation.name);
  text += " allocated at " + format_call_site(info.allocated_at);
  if (info.state == AllocationState::kLive) return text;
  return format_text("{} and {} at {}", text,
                     info.state == AllocationState::kFreed ? "freed" : "returned to the caching allocator",
                     format_call_site(info.released_at));
}

std::string format_reuse(const AllocationInfo& previous) {
  return "until it was freed here, that memory belonged to " + format_allocation(previous);
}

std::string format_position(const AllocationOffset& position) {
  constexpr uint64_t kMebibyte = 1 << 20;
  const Allocation& allocation = position.base.allocation;
  const std::string name = format_allocation(position.base);
  if (position.address < allocation.address)
    return format_text("{} before {}", format_size(allocation.address - position.address), name);
  const uint64_t offset = position.address - allocation.address;
  if (offset == allocation.size) return "just past the end of " + name;
  if (offset > allocation.size)
    return format_text("{} past the end of {}", format_size(offset - allocation.size), name);
  if (offset == 0) return "at the start of " + name;
  if (offset % kMebibyte == 0) return format_text("{} into {}", format_size(offset), name);
  return format_text("at offset {} of {}", offset, name);
}

std::string format_argument_offset(const ArgumentOffset& position) {
  std::string name = format_text("argument {}", position.word.index + 1);
  if (!position.kernel.empty()) name += " of " + get_short_name(position.kernel);
  if (const auto member = position.word.offset_in_parameter)
    name = format_text("(bytes {} to {} of {})", *member, *member + 7, name);
  return name + format_signed_offset(position.get_offset());
}

std::string format_address(const ResolvedAddress& address) {
  if (address.argument) return "at " + format_argument_offset(*address.argument);
  if (address.position) return format_position(*address.position);
  return format_text("in {} memory at {:#x}", to_string(address.location.space), address.location.address.value);
}

std::string format_address_diagnosis(const AddressDiagnosis& diagnosis) {
  return std::visit(AddressDiagnosisFormatter(), diagnosis);
}

}  // namespace cudarr
