// Finds the data that a trace is missing.
#pragma once

#include <vector>

#include "common/result.h"
#include "replayer/trace.h"

namespace cudarr {

// The losses that the recorder stored, and those that follow from the trace itself: "cut_short",
// "untraced_kernel" (one for each), "history_wrapped", "no_history", "registers_mismatched", "no_line_information",
// "undecoded_instructions", "source_missing", "source_edited" and "no_host_lines". The most severe come first.
Result<std::vector<Loss>> find_data_losses(const Trace& trace);

// Those whose severity is kWarning, outside reruns. Unlike find_data_losses(), this reads no code and no source.
Result<std::vector<Loss>> find_warnings(const Trace& trace);

std::string_view to_string(LossSeverity severity);  // "info" or "warning"

}  // namespace cudarr
