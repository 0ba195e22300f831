#include "analysis/slice/chain.h"

#include <algorithm>

#include "analysis/host/reruns.h"
#include "analysis/slice/chain_builder.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

// Starts in the rerun that has the complete history of the thread, if there is one.
Result<Chain> build_chain(const Trace& trace, const ChainStart& start, const auto& build) {
  CUDARR_TRY(step_position, find_position_with_full_history(trace, start.step_position, start.lane));
  CUDARR_TRY(cursor, Cursor::open(trace, step_position));
  chain::ChainBuilder builder(start, cursor);
  return build(builder);
}

}  // namespace

Link make_step_link(LinkKind kind, const Warp& warp, const Code& code, InstructionIndex instruction,
                    LinkStatement statement) {
  const SourceLine source = get_user_line(code, instruction);
  return {.kind = kind,
          .kernel = warp.kernel,
          .launch = warp.launch,
          .file = std::string(source.file),
          .line = source.line,
          .code = &code,
          .instruction = instruction,
          .statement = std::move(statement)};
}

Link make_host_link(LinkKind kind, const Warp& warp, const HostCallSite& call, LinkStatement statement) {
  return {.kind = kind,
          .kernel = warp.kernel,
          .launch = warp.launch,
          .file = call.file,
          .line = call.line,
          .host_call = call,
          .statement = std::move(statement)};
}

Chain summarize_chain(Chain chain, size_t max_size) {
  const auto is_omitted = [&](const Link& link) { return link.rank > max_size; };
  chain.omitted_count +=
      std::ranges::count_if(chain.links, [&](const Link& link) { return is_omitted(link) && link.counts_if_omitted; });
  std::erase_if(chain.links, is_omitted);
  return chain;
}

Result<Chain> slice_register_value(const Trace& trace, const ChainStart& start, Register reg, unsigned width) {
  return build_chain(trace, start,
                     [&](chain::ChainBuilder& builder) { return builder.build_for_register(reg, width); });
}

// Addresses differ between runs, so this chain starts in the run of `start`.
Result<Chain> slice_memory_value(const Trace& trace, const ChainStart& start, MemoryLocation location, unsigned size,
                                 unsigned bank) {
  CUDARR_TRY(cursor, Cursor::open(trace, start.step_position));
  return chain::ChainBuilder(start, cursor).build_for_memory(location, size, bank);
}

Result<Chain> slice_address(const Trace& trace, const ChainStart& start, const Access& access) {
  return build_chain(trace, start, [&](chain::ChainBuilder& builder) { return builder.build_for_address(access); });
}

Result<Chain> slice_stored_nan(const Trace& trace, const ChainStart& start, const Access& access) {
  return build_chain(trace, start, [&](chain::ChainBuilder& builder) { return builder.build_for_nan(access); });
}

Result<Chain> slice_control_dependence(const Trace& trace, const ChainStart& start) {
  return build_chain(trace, start, [](chain::ChainBuilder& builder) { return builder.build_for_decision(); });
}

}  // namespace cudarr
