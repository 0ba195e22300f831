#include "analysis/checks/violations.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/checks/block_walk.h"
#include "analysis/host/launch_count.h"
#include "analysis/location_key.h"

namespace cudarr {
namespace {

constexpr size_t kMaxViolations = 64;

class SharedMemoryChecker {
 public:
  SharedMemoryChecker(const Trace& trace, RunId run, CheckResults& results)
      : trace_(trace), run_(run), results_(results) {}

  Result<> run(bool checks_races, bool checks_uninitialized) && {
    for (auto remaining_warps = trace_.get_ordered_warps(); !remaining_warps.empty();) {
      const auto warps = trace_.get_block_warps(remaining_warps.front());
      remaining_warps = remaining_warps.subspan(warps.size());
      const Warp& first_warp = trace_.warp(warps.front());
      if (first_warp.run != run_) continue;
      CUDARR_TRY(code, trace_.get_code(first_warp.code));
      const SharedMemoryUsage& shared = codes_.try_emplace(first_warp.code, *code).first->second;
      std::vector<std::unique_ptr<BlockCheck>> checks;
      if (checks_races) checks.push_back(make_race_check(shared));
      if (checks_uninitialized) checks.push_back(make_uninitialized_check(shared));
      CUDARR_TRY(walk_result, walk_block(trace_, warps, shared, checks));
      complete_block_count_ += walk_result.is_complete ? 1 : 0;
      synchronized_block_count_ += walk_result.may_have_synchronized ? 1 : 0;
      partial_block_count_ += walk_result.is_complete && (walk_result.has_unknown_address || shared.uses_cluster ||
                                                          shared.has_access_without_address)
                                  ? 1
                                  : 0;
      if (walk_result.is_complete) checked_launches_.insert(first_warp.launch);
      for (const auto& check : checks)
        for (const CheckViolation& violation : check->take_violations()) CUDARR_CHECK(add_violation(violation, *code));
    }
    return add_coverage(checks_races, checks_uninitialized);
  }

 private:
  // An unrolled loop repeats a violation with many instructions, and so does each block.
  Result<> add_violation(const CheckViolation& violation, const Code& code) {
    if (results_.violations.size() >= kMaxViolations) return {};
    std::set<LocationKey> locations;
    for (const StepPosition step_position : {violation.step_position, *violation.counterpart.position}) {
      CUDARR_CHECK(trace_.read_control_flow(step_position.warp, trace_.find_chunk_index(step_position), steps_));
      const Step& step = steps_[step_position.step -
                                trace_.get_chunk_start(step_position.warp, trace_.find_chunk_index(step_position))];
      locations.insert(get_location_key(code, step.instruction));
      if (violation.kind != FaultKind::kRace) break;
    }
    if (reported_.emplace(violation.kind, trace_.warp(violation.step_position.warp).kernel, std::move(locations))
            .second)
      results_.violations.push_back(violation);
    return {};
  }

  Result<> add_coverage(bool checks_races, bool checks_uninitialized) {
    CUDARR_TRY(events, trace_.get_events());
    CUDARR_TRY(launch_count, count_launches(trace_, run_));
    const uint64_t launches = launch_count.total;
    uint64_t block_count = 0, graph_launch_count = 0;
    for (const HostEvent& event : events) {
      const auto* launch = std::get_if<Launch>(&event.payload);
      if (launch == nullptr || event.run != run_) continue;
      graph_launch_count += launch->graph != 0 ? 1 : 0;
      if (checked_launches_.contains(launch->id)) block_count += launch->grid.volume();
    }
    const bool covers_all_blocks =
        complete_block_count_ == block_count && checked_launches_.size() == launches && launch_count.exact;
    results_.is_complete = covers_all_blocks && partial_block_count_ == 0 &&
                           !(checks_races && (synchronized_block_count_ > 0 || graph_launch_count > 0));
    results_.coverage.emplace_back(SharedMemoryCoverage{
        .checks_races = checks_races,
        .checks_uninitialized = checks_uninitialized,
        .covers_all_blocks = covers_all_blocks,
        .checked_block_count = complete_block_count_,
        .block_count = std::max(block_count, complete_block_count_),
        .checked_launch_count = checked_launches_.size(),
        .unchecked_launch_count = launches - std::min<uint64_t>(launches, checked_launches_.size())});
    if (partial_block_count_ > 0) results_.coverage.emplace_back(PartiallyCheckedBlocks{partial_block_count_});
    if (checks_races && graph_launch_count > 0) results_.coverage.emplace_back(StreamCheckLimit::kGraphKernels);
    if (checks_races && synchronized_block_count_ > 0)
      results_.coverage.emplace_back(AssumedOrderedBlocks{synchronized_block_count_});
    return {};
  }

  const Trace& trace_;
  RunId run_;
  CheckResults& results_;
  std::map<CodeId, SharedMemoryUsage> codes_;
  std::vector<Step> steps_;
  std::set<std::tuple<FaultKind, KernelId, std::set<LocationKey>>> reported_;
  uint64_t complete_block_count_ = 0, synchronized_block_count_ = 0, partial_block_count_ = 0;  // Blocks.
  std::set<std::optional<LaunchId>> checked_launches_;  // Those with a completely recorded block.
};

}  // namespace

Result<CheckResults> find_violations(const Trace& trace, RunId run) {
  const std::string& checks = trace.runs()[run.value].checks;
  const bool checks_races = checks.contains("races"), checks_uninitialized = checks.contains("uninit");
  CheckResults results;
  if (checks_races || checks_uninitialized)
    CUDARR_CHECK(SharedMemoryChecker(trace, run, results).run(checks_races, checks_uninitialized));
  if (checks_races) CUDARR_CHECK(find_stream_races(trace, run, results));
  std::ranges::stable_sort(results.violations, {},
                           [&](const CheckViolation& each) { return trace.warp(each.step_position.warp).launch; });
  return results;
}

}  // namespace cudarr
