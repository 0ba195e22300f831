// Formats the context of a fault for the Markdown and HTML reports.
#pragma once

#include <string>
#include <string_view>

#include "analysis/fault/fault_context.h"

namespace cudarr {

std::string_view get_kind_name(HostCallKind kind);  // "launch", "allocation", "free", "copy" or "memset"

// "launch 2: make_plan<<<8, 256>>>"
std::string format_host_call(const Trace& trace, const PrecedingHostCall& call);

// "3 other calls", or an empty string if no call was skipped before `call`.
std::string format_skipped_calls(const PrecedingHostCall& call);

std::string_view get_kind_name(const MemoryRegion& region);  // "live", "freed", "host" or "gap"

std::string format_region(const MemoryRegion& region);

}  // namespace cudarr
