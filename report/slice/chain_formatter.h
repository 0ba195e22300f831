// A chain as the sentences that reports and `why` print, limited to a number of lines.
#pragma once

#include <string>
#include <vector>

#include "analysis/slice/chain.h"

namespace cudarr {

inline constexpr size_t kChainLines = 13;

struct FormattedLink : Link {
  std::string location_text;             // "moe.cu:34" or "apply_expert+0x110"; may be empty.
  std::string machine_code;              // The instruction, if there is no source line.
  std::string text;                      // "-2147467296 = 42950 * 50000, which ..."
  std::string detail;                    // Sentences on who wrote a loaded value; may be empty.
  std::vector<HostCallSite> call_sites;  // The link's own, and those that `text` and `detail` name.
};

struct FormattedChain {
  std::vector<FormattedLink> links;
  size_t omitted_count = 0;
};

// The links that a report shows. `max_lines` is for those of ChainRole::kMain; each other role has a fixed limit.
Chain select_shown_links(Chain chain, size_t max_lines = kChainLines);

// Formats the result of select_shown_links().
FormattedChain format_chain(const Trace& trace, const Chain& chain, size_t max_lines = kChainLines);

}  // namespace cudarr
