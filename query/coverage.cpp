#include "query/coverage.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/host/data_loss.h"
#include "analysis/host/launch_count.h"

namespace cudarr::sql {
namespace {

struct Coverage {
  uint64_t launches_with_steps = 0;
  uint64_t blocks = 0, blocks_without_steps = 0;  // Of the launches that have steps.
  uint64_t warps = 0, warps_without_steps = 0;    // Of the blocks that have.

  void add(const Trace& trace, RunId run, const Launch& launch) {
    uint64_t recorded_block_count = 0, recorded_warp_count = 0;
    const WarpId* last_block = nullptr;
    for (const WarpId warp : trace.get_launch_warps(run, launch.id)) {
      if (trace.step_count(warp) == 0) continue;
      const WarpId* block = trace.get_block_warps(warp).data();
      recorded_block_count += std::exchange(last_block, block) != block ? 1 : 0;
      ++recorded_warp_count;
    }
    if (recorded_block_count == 0) return;
    ++launches_with_steps;
    const uint64_t total_warp_count = recorded_block_count * ((launch.block.volume() + kLanes - 1) / kLanes);
    blocks += launch.grid.volume();
    blocks_without_steps += launch.grid.volume() - std::min(recorded_block_count, launch.grid.volume());
    warps += total_warp_count;
    warps_without_steps += total_warp_count - std::min(recorded_warp_count, total_warp_count);
  }
};

Result<> add_accesses_without_addresses(const Trace& trace, std::vector<Loss>& missing) {
  std::set<std::pair<RunId, CodeId>> codes;
  for (const Warp& warp : trace.warps()) codes.emplace(warp.run, warp.code);
  std::map<std::pair<RunId, std::string_view>, uint64_t> by_opcode;
  for (const auto& [run, id] : codes) {
    CUDARR_TRY(code, trace.get_code(id));
    for (const Instruction& instruction : code->instructions)
      if (std::ranges::find(instruction.accesses, 0, &Access::size) != instruction.accesses.end())
        ++by_opcode[{run, instruction.opcode}];
  }
  for (const auto& [key, count] : by_opcode)
    missing.push_back({key.first, LossKind::kInstructionsWithoutAddresses, count,
                       format_text("The operands of {} do not tell which bytes it touches.", key.second)});
  return {};
}

}  // namespace

Result<std::vector<Loss>> find_missing_data(const Trace& trace) {
  CUDARR_TRY(missing, find_data_losses(trace));
  CUDARR_TRY(events, trace.get_events());
  std::vector<Coverage> runs(trace.runs().size());
  for (const HostEvent& event : events)
    if (const auto* launch = std::get_if<Launch>(&event.payload)) runs[event.run.value].add(trace, event.run, *launch);

  for (RunId run; const Coverage& coverage : runs) {
    const auto add = [&](LossKind kind, std::string_view noun, uint64_t count, uint64_t total,
                         std::string_view suffix) {
      if (count != 0)
        missing.push_back(
            {run, kind, count, format_text("No steps of {} of the {} {}{}.", count, total, noun, suffix)});
    };
    CUDARR_TRY(launch_count, count_launches(trace, run));
    add(LossKind::kLaunchesWithoutSteps, launch_count.exact ? "launches" : "or more launches",
        launch_count.total - coverage.launches_with_steps, launch_count.total,
        ". Choose them with --kernel or --launch");
    add(LossKind::kBlocksWithoutSteps, "blocks", coverage.blocks_without_steps, coverage.blocks,
        " of the launches that have some. Choose them with --block");
    add(LossKind::kWarpsWithoutSteps, "warps", coverage.warps_without_steps, coverage.warps,
        " of the blocks that have some. Choose them with --warp");
    run = run + 1;
  }
  CUDARR_CHECK(add_accesses_without_addresses(trace, missing));
  return std::move(missing);
}

}  // namespace cudarr::sql
