// cudarr replay --dap: the debugger for editors, through the Debug Adapter Protocol.
#pragma once

#include <string>

#include "cli/trace_input.h"

namespace cudarr::dap {

// Serves the requests on standard input until it ends or the client disconnects. If `trace` is empty, the launch
// request names it.
Result<> serve(const std::string& trace, const TraceInput& input);

}  // namespace cudarr::dap
