#include "recorder/inline/log/watched_warps.h"

#include <algorithm>

#include "common/plural.h"

namespace cudarr {
namespace {

constexpr size_t kMaxSnapshotCount = 64;

bool is_same(const Warp& a, const Warp& b) { return a.launch == b.launch && a.block == b.block && a.index == b.index; }

}  // namespace

void WatchedWarps::register_launches(const LoadedKernel& kernel, const TracedCopy& copy, Pool& pool,
                                     const std::vector<Launch>& launches) {
  const bool has_multiple_nodes = launches.size() > 1 || expected_[copy.number].has_multiple_nodes;
  expected_[copy.number] = {&kernel, &copy, has_multiple_nodes};
  pool.set_block_limit(copy.number, 1);
}

Pool::Reader WatchedWarps::make_reader() {
  return [this](std::span<const uint8_t> page, uint32_t /*done*/, uint32_t /*cursor*/) {
    const PageHeader header = read_page_header(page);
    const auto expected = expected_.find(header.copy / 2);
    if (header.final_cursor == 0 || expected == expected_.end() || header.block_size.volume() == 0) return false;
    Snapshot snapshot{&expected->second, header.grid, make_warp(header), Bytes(page.begin(), page.end())};
    if (!expected->second.has_multiple_nodes) snapshot.warp.launch = LaunchId(header.launch);
    std::erase_if(snapshots_,
                  [&](const Snapshot& old) { return old.grid == snapshot.grid && is_same(old.warp, snapshot.warp); });
    snapshots_.push_back(std::move(snapshot));
    for (; snapshots_.size() > kMaxSnapshotCount; ++dropped_count_) snapshots_.pop_front();
    return false;
  };
}

void WatchedWarps::remove_snapshots(const Warp& warp) {
  std::erase_if(snapshots_, [&](const Snapshot& snapshot) { return warp.launch && is_same(snapshot.warp, warp); });
}

Result<> WatchedWarps::write(Output& output) {
  for (Snapshot& snapshot : snapshots_) {
    const auto& [kernel, copy, has_multiple_nodes] = *snapshot.expected;
    const uint32_t cursor = snapshot.page.size() - 1 - read_page_header(snapshot.page).final_cursor;
    const RingContents ring = read_ring(kernel->code(), *copy, snapshot.page, cursor, 0);
    snapshot.warp.from_entry = ring.from_entry;
    WarpHistory history(*kernel, snapshot.warp);
    for (const Record& record : ring.records) add_record(history, copy->plan, record);
    CUDARR_CHECK(output.add_steps(history));
  }
  output.add_loss(LossKind::kWritersNotKept, dropped_count_,
                  format_text("The watched range was written by {} before the {} that are recorded.",
                              format_count(dropped_count_, "more warp"), kMaxSnapshotCount));
  return {};
}

}  // namespace cudarr
