#include "report/slice/chain_formatter.h"

#include "common/format.h"
#include "replayer/source_location.h"
#include "report/host/call_sites.h"
#include "report/slice/link_text.h"

namespace cudarr {
namespace {

size_t get_line_limit(ChainRole role, size_t max_lines) {
  switch (role) {
    case ChainRole::kMain:
      return max_lines;
    case ChainRole::kLoopExit:
      return 3;
    case ChainRole::kOtherThread:
      return 4;
    case ChainRole::kBarrier:
      return 6;
  }
  std::unreachable();
}

std::string format_link_location(const Link& link) {
  if (link.code != nullptr) return describe_location(*link.code, link.instruction);
  if (!link.host_call) return {};
  return link.line == 0 ? "host" : format_text("{}:{}", get_base_name(link.file), link.line);
}

std::vector<HostCallSite> collect_call_sites(const Link& link) {
  std::vector<HostCallSite> sites;
  if (link.host_call) sites.push_back(*link.host_call);
  if (const auto* memory = std::get_if<chain::MemoryOrigin>(&link.statement)) {
    append_call_sites(memory->address, sites);
    for (const WriterCaveat& caveat : memory->provenance.caveats) append_call_sites(caveat, sites);
  }
  if (const auto* reuse = std::get_if<chain::MemoryReuse>(&link.statement)) append_call_sites(reuse->previous, sites);
  if (const auto* cause = std::get_if<HostCause>(&link.statement)) append_call_sites(*cause, sites);
  return sites;
}

FormattedLink format_link(const Trace& trace, const Link& link) {
  const bool shows_instruction = link.code != nullptr && link.file.empty();
  return {link,
          format_link_location(link),
          shows_instruction ? (*link.code)[link.instruction].text : std::string(),
          chain::format_link_text(trace, link),
          chain::format_writer_details(trace, link),
          collect_call_sites(link)};
}

}  // namespace

Chain select_shown_links(Chain chain, size_t max_lines) {
  for (Link& link : chain.links) link.rank = link.rank > get_line_limit(link.role, max_lines) ? 1 : 0;
  return summarize_chain(std::move(chain), 0);
}

FormattedChain format_chain(const Trace& trace, const Chain& chain, size_t max_lines) {
  const Chain shown = select_shown_links(chain, max_lines);
  FormattedChain formatted{.omitted_count = shown.omitted_count};
  for (const Link& link : shown.links) formatted.links.push_back(format_link(trace, link));
  return formatted;
}

}  // namespace cudarr
