// Formats host calls, allocations and addresses.
#pragma once

#include <string>
#include <string_view>

#include "analysis/host/address_info.h"
#include "analysis/host/launch_count.h"

namespace cudarr {

// "moe.cu:40 (from line 53)", "main (moe+0x1a2b)" or "an unknown location".
std::string format_call_site(const HostCallSite& call_site);

// "line 53" or "main.cu:7" if the call is in a helper function; otherwise empty.
std::string format_caller(const HostCallSite& call_site);

// "launch 2 (fill)". `event` must be a launch.
std::string format_launch_name(const Trace& trace, const HostEvent& event);

// "at least " if `count.total` is a lower bound; otherwise empty.
std::string_view format_qualifier(const LaunchCount& count);

// "the 4 KiB buffer allocated at moe.cu:52", followed by where it was freed, if it was.
std::string format_allocation(const AllocationInfo& info);

// A clause for the call that freed `previous`, whose memory was then allocated again.
std::string format_reuse(const AllocationInfo& previous);

// "at offset 5684 of ...", "512 GiB past the end of ..." or "4 bytes before ...".
std::string format_position(const AllocationOffset& position);

// "argument 1 + 5684"
std::string format_argument_offset(const ArgumentOffset& position);

// "at offset 8 of ...", or outside all allocations "in shared memory at 0x404".
std::string format_address(const ResolvedAddress& address);

// One or more sentences: "The address is ...".
std::string format_address_diagnosis(const AddressDiagnosis& diagnosis);

}  // namespace cudarr
