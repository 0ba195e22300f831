// The report, as text and as JSON.
#pragma once

#include <string>
#include <vector>

#include "analysis/fault/faults.h"
#include "common/result.h"
#include "replayer/trace.h"
#include "report/slice/chain_formatter.h"

namespace cudarr {

// What `cudarr report` prints, and `cudarr record` when the program has ended. Safe for a terminal.
Result<std::string> format_text_report(const Trace& trace);
Result<std::string> format_search_result(const Trace& trace, const FaultSearchResult& search_result);

// What `cudarr report --json` prints: ASCII, and valid whatever bytes the trace holds.
Result<std::string> format_json_report(const Trace& trace);

// What `cudarr info` prints. Safe for a terminal.
Result<std::string> format_trace_info(const Trace& trace);

// A chain in columns, without its symptom. If `with_numbers`, each link that has a step begins with its number among
// those. The text is as the trace has it, and not yet safe for a terminal.
std::vector<std::string> format_chain_lines(const FormattedChain& chain, bool with_numbers = false);

std::string describe_ending(const Run& run);  // "exited with status 0"

}  // namespace cudarr
