#include "postmortem/stop_search.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace cudarr {
namespace {

constexpr size_t kMaxRunningBlocks = 4, kMaxRunningWarps = 32;
// Reading all the warps of a full GPU takes over a second.
constexpr size_t kMaxWarpsRead = 2048;

auto get_block_key(const WarpState& warp) {
  return std::tuple(warp.slot.device, warp.grid, warp.block.z, warp.block.y, warp.block.x);
}

std::vector<WarpState> get_block_warps(const std::vector<WarpState>& warps, const WarpState& member) {
  std::vector<WarpState> block;
  std::ranges::copy_if(warps, std::back_inserter(block),
                       [&](const WarpState& warp) { return warp.is_same_block(member); });
  return block;
}

Result<> add_warps(const Snapshot& snapshot, uint32_t device, uint32_t sm, std::vector<WarpState>& warps) {
  CUDARR_TRY(more, snapshot.read_warps(device, sm));
  warps.insert(warps.end(), more.begin(), more.end());
  return {};
}

}  // namespace

Result<std::vector<WarpState>> read_all_warps(const Snapshot& snapshot) {
  std::vector<WarpState> warps;
  for (const uint32_t device : snapshot.get_active_devices()) {
    CUDARR_TRY(sms, snapshot.count_sms(device));
    for (uint32_t sm = 0; sm < sms; ++sm) CUDARR_CHECK(add_warps(snapshot, device, sm, warps));
  }
  std::ranges::stable_sort(warps, {}, get_block_key);
  return warps;
}

Result<StopSite> find_fault(const Snapshot& snapshot, const std::function<bool(const WarpState&)>& is_paused) {
  StopSite site;
  std::vector<WarpState> warps;
  size_t unread = 0;  // SMs, each with a warp that faulted.
  for (const uint32_t device : snapshot.get_active_devices()) {
    CUDARR_TRY(exceptions, snapshot.read_exceptions(device));
    CUDARR_TRY(broken, snapshot.find_sms_with_broken_warps(device));
    std::set<uint32_t> sms(broken.begin(), broken.end());
    for (const SmException& exception : exceptions) sms.insert(exception.slot.sm);
    const size_t first = warps.size();
    for (const uint32_t sm : sms) {
      if (warps.size() < kMaxWarpsRead || std::ranges::none_of(warps, &WarpState::has_faulted))
        CUDARR_CHECK(add_warps(snapshot, device, sm, warps));
      else
        unread += std::ranges::count(exceptions, sm, [](const SmException& each) { return each.slot.sm; });
    }
    // Sometimes only the SM knows the kind.
    for (const SmException& exception : exceptions)
      for (WarpState& warp : std::span(warps).subspan(first))
        if (warp.slot.sm == exception.slot.sm && warp.error_pc && warp.exception == ExceptionCode::kNone)
          warp.exception = exception.exception;
    if (!site.orphan && !exceptions.empty()) site.orphan = exceptions.front();
  }

  std::ranges::stable_sort(warps, {}, get_block_key);
  for (WarpState& warp : warps) warp.broken = warp.broken && !is_paused(warp);
  const auto is_faulting = [](const WarpState& warp) { return warp.has_faulted() || warp.broken; };
  const auto first = std::ranges::find_if(warps, is_faulting);
  if (first == warps.end()) return site;
  site.orphan.reset();
  site.blocks.push_back(get_block_warps(warps, *first));
  site.other_warp_count =
      unread + std::ranges::count_if(warps, is_faulting) - std::ranges::count_if(site.blocks.front(), is_faulting);
  return site;
}

Result<StopSite> find_stepped_fault(const Snapshot& snapshot, const std::optional<WarpState>& faulted_warp) {
  if (!faulted_warp) {
    // Only an exception counts, so if there is none, the warps need not be read again.
    for (const uint32_t device : snapshot.get_active_devices()) {
      CUDARR_TRY(exceptions, snapshot.read_exceptions(device));
      if (!exceptions.empty()) return find_fault(snapshot, [](const WarpState&) { return true; });
    }
    return StopSite();
  }
  CUDARR_TRY(warps, snapshot.read_warps(faulted_warp->slot.device, faulted_warp->slot.sm));
  for (WarpState& warp : warps) warp.broken = warp.slot == faulted_warp->slot && !warp.has_faulted();
  return StopSite{.blocks = {get_block_warps(warps, *faulted_warp)}};
}

Result<StopSite> find_running(const Snapshot& snapshot) {
  CUDARR_TRY(warps, read_all_warps(snapshot));
  StopSite site;
  size_t retained_count = 0;
  while (retained_count < warps.size() && site.blocks.size() < kMaxRunningBlocks) {
    std::vector<WarpState> block = get_block_warps(warps, warps[retained_count]);
    if (retained_count > 0 && retained_count + block.size() > kMaxRunningWarps) break;
    for (WarpState& warp : block) warp.broken = false;
    retained_count += block.size();
    site.blocks.push_back(std::move(block));
  }
  site.other_warp_count = warps.size() - retained_count;
  return site;
}

}  // namespace cudarr
