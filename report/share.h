// The report formats that are for sharing in a bug report.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/result.h"
#include "replayer/trace.h"
#include "report/outline.h"
#include "report/pack/sharing.h"

namespace cudarr {

inline constexpr size_t kMaxIssueLength = 65'536;  // GitHub's limit, in characters.

// What `cudarr report --markdown` prints. It has at most kMaxIssueLength bytes, and is safe for a terminal.
Result<std::string> format_markdown_report(const Trace& trace, const ReportOutline& report);

struct PageReport {
  std::string html;                                        // One page that needs nothing else.
  std::map<std::string, std::set<uint32_t>> source_lines;  // Those that it includes, by path.
};

// What `cudarr report --html` prints.
Result<PageReport> format_html_report(const Trace& trace, const ReportOutline& report);

// The source lines that `report` names, and the context of the launch of its primary fault.
Result<std::vector<CitedLine>> find_cited_lines(const Trace& trace, const ReportOutline& report);

inline constexpr const char* kAllSourcesHelp =
    "Do not limit the source to the kernels' own and the host calls that the report cites";

// {"GPU", "NVIDIA H200 (sm_90)"} and the like. Safe for a terminal.
std::vector<std::pair<std::string_view, std::string>> list_run_properties(const Run& run);

// The lines of `cudarr info` that list what sharing a trace would disclose.
Result<std::vector<std::string>> list_disclosures(const Trace& trace);

}  // namespace cudarr
