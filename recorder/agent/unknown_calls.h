// Driver functions that hook_table.h lacks, or lacks in this version. Their arguments are unknown, so the name decides
// what a call may have done, and the call counts as a loss of that kind.
#pragma once

#include "recorder/agent/call.h"

namespace cudarr::agent {

struct FallbackHandler {
  void (*handle)(Call&) = nullptr;  // Null if the function does nothing that the log holds.
  int stream_argument = kNoStream;
};

// `name` has no suffix. `has_hooked_version` indicates that the table has another version of it, so it is known to
// matter.
FallbackHandler find_fallback_handler(const char* name, bool has_hooked_version);

}  // namespace cudarr::agent
