// What every shared output omits by default: source that the report does not need,
// and kernel argument bytes that no code reads. Those are often padding, which holds whatever was on the host's stack.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "replayer/trace.h"

namespace cudarr {

struct CitedLine {
  std::string file;
  uint32_t line = 0;
  uint32_t context_line_count = 0;  // On each side.
};

struct SourcePolicy {
  bool retain_all = false;
  std::vector<CitedLine> cited_lines;  // Retained in addition to the functions of the GPU code.
};

// A trace in memory, or a TraceBuilder's contents.
struct SharedContents {
  TraceLists lists;
  std::vector<const Code*> codes;  // By CodeId.
  std::vector<Warp> warps;
};

// These return the count of lines, and of bytes, that they have cleared.
uint64_t omit_source_lines(const SharedContents& contents, const SourcePolicy& policy);
uint64_t omit_unread_arguments(const SharedContents& contents);

// Applies both to `trace` in memory, for a report. The file stays as it is.
Result<> restrict_for_sharing(Trace& trace, const SourcePolicy& policy);

}  // namespace cudarr
