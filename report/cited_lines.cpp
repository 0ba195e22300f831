#include "analysis/host/host_view.h"
#include "report/share.h"

namespace cudarr {

Result<std::vector<CitedLine>> find_cited_lines(const Trace& trace, const ReportOutline& report) {
  // The lines before a launch usually compute its grid and arguments.
  constexpr uint32_t kLaunchContextLineCount = 2;
  std::vector<CitedLine> lines;
  lines.reserve(report.links.size());
  for (const ReportOutline::ShownLink& shown : report.links) lines.push_back({shown.link.file, shown.link.line});
  CUDARR_TRY(host, HostView::create(trace, report.get_run(), report.fault ? report.fault->launch : std::nullopt));
  if (const HostCallSite launch = host.get_launch_call_site(); launch.line != 0)
    lines.push_back({launch.file, launch.line, kLaunchContextLineCount});
  for (const HostCallSite& call_site : report.call_sites) {
    if (call_site.line == 0) continue;
    lines.push_back({call_site.file, call_site.line});
    if (call_site.caller_frame) lines.push_back({call_site.caller_frame->file, call_site.caller_frame->line});
  }
  return lines;
}

}  // namespace cudarr
