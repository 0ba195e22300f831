// Formats what the host log shows about the writer of a value.
#pragma once

#include <span>
#include <string>

#include "analysis/host/writer_evidence.h"

namespace cudarr {

// A clause for the source line of `cause.event`: "a copy from the host wrote it, and no launch came between".
std::string format_host_cause(const Trace& trace, const HostCause& cause);

// One sentence for each caveat, separated by spaces.
std::string format_writer_caveats(const Trace& trace, std::span<const WriterCaveat> caveats);

}  // namespace cudarr
