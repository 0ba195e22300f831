// The text report with its structure, so that the Markdown and the page use the same sentences.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/fault/faults.h"
#include "report/slice/chain_formatter.h"

namespace cudarr {

struct ReportOutline {
  struct ShownLink {
    FormattedLink link;
    size_t first_line = 0, end_line = 0;  // Its range in `lines`.
  };

  std::vector<std::string> lines;  // At least one.
  size_t title_line = 0;
  std::vector<ShownLink> links;
  std::vector<Fault> faults;
  std::optional<Fault> fault;            // The primary fault.
  Chain chain;                           // The shown links of its chain.
  std::vector<HostCallSite> call_sites;  // Those that `lines` name.
  std::string title;                     // lines[title_line] without the prefix "cudarr: ".

  RunId get_run() const { return fault ? fault->run : RunId(); }
};

Result<ReportOutline> build_report_outline(const Trace& trace);

}  // namespace cudarr
