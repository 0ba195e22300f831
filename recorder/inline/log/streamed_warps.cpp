#include "recorder/inline/log/streamed_warps.h"

#include <algorithm>
#include <limits>

#include "common/plural.h"
#include "common/text.h"

namespace cudarr {
namespace {

constexpr uint32_t kUnlimited = std::numeric_limits<uint32_t>::max();
constexpr uint32_t kExtraPages = 512;
// Without a selection a launch logs one warp to the pool for each this many bytes of the size limit, within bounds.
constexpr uint64_t kBytesPerWarp = 4096, kMinStreamedWarps = 32, kMaxStreamedWarps = 8192;
// A warp logs its exit just before it exits, so it can still appear in a stop. Its steps are buffered for this many
// exits.
constexpr size_t kBufferedExitCount = 10000;
constexpr uint64_t kWarpOverhead = 100;    // Its frames' headers, its entry in the index, and its summary.
constexpr size_t kBufferedChunkCount = 2;  // So that a stop has the last steps in memory.

// Code, sources, the host log and the index need the rest.
uint64_t compute_budget(const RecordOptions& options) {
  if (!options.max_size && !options.selection.empty()) return std::numeric_limits<uint64_t>::max();
  return options.max_size.value_or(RecordOptions::kDefaultMaxSize) / 8 * 7;
}

uint64_t get_first_launch_warp_limit(const RecordOptions& options) {
  return std::clamp(options.max_size.value_or(RecordOptions::kDefaultMaxSize) / kBytesPerWarp, kMinStreamedWarps,
                    kMaxStreamedWarps);
}

}  // namespace

StreamedWarps::StreamedWarps(const RecordOptions& options, Output& output)
    : options_(options), output_(output), budget_(compute_budget(options)), candidates_(options.selection) {
  if (options.selection.empty()) candidates_.blocks = {{0, get_first_launch_warp_limit(options) - 1}};
}

uint32_t StreamedWarps::count_required_pages(uint32_t slots) const {
  if (options_.selection.empty()) return get_first_launch_warp_limit(options_) + kExtraPages;
  constexpr Dim3 kLargestGrid = {0x7fffffff, 0xffff, 0xffff};
  return std::min<uint64_t>(std::min<uint64_t>(candidates_.count_blocks(kLargestGrid), slots) * kLanes, slots) +
         kExtraPages;
}

bool StreamedWarps::register_launches(const LoadedKernel& kernel, const TracedCopy& copy, Pool& pool,
                                      std::vector<Launch> launches) {
  const Selection& selection = options_.selection;
  const Launch first = launches.front();
  std::erase_if(launches, [&](const Launch& launch) { return selection.count_blocks(launch.grid) == 0; });
  const auto is_selected = [&](const Launch& launch) {
    return selection.has_launch(launch.id) && selection.count_warps(launch.grid, launch.block) > 0;
  };
  if (is_full_ || std::ranges::none_of(launches, is_selected)) return false;

  RegisteredLaunches registered{&kernel, &copy, &pool, std::move(launches), {}, budget_, kUnlimited};
  if (selection.empty()) {
    uint64_t held = 0;
    for (const auto& [key, other] : registered_) held += count_bytes(other);
    // Once the limit is reached, a new kernel still gets one block, for which blocks of larger kernels are evicted.
    registered.byte_budget = held < budget_ ? budget_ : budget_ / 16;
    registered.block_limit =
        held < budget_ ? std::max<uint64_t>(get_first_launch_warp_limit(options_) / count_block_warps(first.block), 1)
                       : 1;
  }
  pool.set_block_limit(copy.number, registered.block_limit);
  registered_.insert_or_assign({copy.number, first.id.value}, std::move(registered));
  return true;
}

Pool::Reader StreamedWarps::make_reader() {
  return [this](std::span<const uint8_t> page, uint32_t consumed, uint32_t cursor) {
    return read(page, consumed, cursor);
  };
}

// A graph's nodes run in the order of their ids, unless they do not depend on each other.
const Launch* StreamedWarps::identify_launch(RegisteredLaunches& registered, const PageHeader& header) {
  const size_t index = std::ranges::find(registered.grids, header.grid) - registered.grids.begin();
  if (index >= registered.launches.size()) return nullptr;
  const auto rest = registered.launches.begin() + static_cast<ptrdiff_t>(index);
  const auto found = std::find_if(rest, registered.launches.end(), [&](const Launch& launch) {
    return launch.grid == header.grid_size && launch.block == header.block_size;
  });
  if (found == registered.launches.end()) return nullptr;
  std::rotate(rest, found, found + 1);
  if (index == registered.grids.size()) registered.grids.push_back(header.grid);
  return &*rest;
}

StreamedWarps::Log StreamedWarps::begin_log(RegisteredLaunches& registered, const PageHeader& header, const Key& key) {
  const Selection& selection = options_.selection;
  Warp warp = make_warp(header);
  Log log{.running = warp.lanes(), .launch_word = header.launch};
  const Launch* launch = identify_launch(registered, header);
  if (launch == nullptr || (header.copy & 1) == 0) return log;
  warp.launch = launch->id;

  const uint64_t block = warp.grid_size.to_linear_index(warp.block);
  const bool should_record = selection.empty() ? launch->id.value == header.launch && block < registered.block_limit
                                               : selection.has_launch(launch->id) && selection.has_warp(warp.index) &&
                                                     selection.has_block(warp.grid_size, warp.block);
  if (should_record && selection.empty()) registered.blocks[block].push_back(key);
  if (should_record && !is_full_) log.history.emplace(*registered.kernel, warp);
  return log;
}

Result<bool> StreamedWarps::read(std::span<const uint8_t> page, uint32_t consumed, uint32_t cursor) {
  const PageHeader header = read_page_header(page);
  const auto owner = registered_.find({header.copy / 2, header.launch});
  if (owner == registered_.end() || header.block_size.volume() == 0 || header.grid_size.volume() == 0) return false;
  RegisteredLaunches& registered = owner->second;
  const Key key = {header.copy / 2, header.grid,    header.block_x,
                   header.block_y,  header.block_z, get_header_warp_index(header, header.block_size),
                   header.launch};
  if (!logs_.contains(key)) logs_.emplace(key, begin_log(registered, header, key));
  Log& log = logs_.at(key);
  if (log.running.empty()) return true;

  const Code& code = registered.kernel->code();
  const auto records = read_page(*registered.copy, page, consumed, cursor);
  log.is_truncated |= !records || is_full_ || registered.block_limit == 0;
  for (const Record& record : records.value_or(std::vector<Record>())) {
    const Segment& segment = *record.segment;
    if (segment.terminated && code[segment.first + segment.steps.size() - 1].flow == Flow::kExit)
      log.running &= ~get_executed_lanes(code, record, segment.steps.size() - 1);
    if (log.history && !log.is_truncated) add_record(*log.history, registered.copy->plan, record);
  }
  const bool exited = log.running.empty();
  if (log.history && exited) log.history->pack();
  registered.has_grown = true;
  if (!options_.selection.empty()) CUDARR_CHECK(write_selected(key, log));
  return exited;
}

Result<> StreamedWarps::write(Log& log) {
  if (!log.history) return {};
  ++written_warp_count_;
  truncated_warp_count_ += log.is_truncated || !log.running.empty() ? 1 : 0;
  CUDARR_CHECK(output_.add_steps(*log.history));
  return {};
}

Result<> StreamedWarps::write_selected(const Key& key, Log& log) {
  if (log.history && log.history->packed().size() > kBufferedChunkCount)
    CUDARR_CHECK(output_.add_steps(*log.history, kBufferedChunkCount));
  if (log.running.empty()) exited_.push_back(key);
  // A size limit is checked against the file, so then little may be buffered.
  for (const size_t held = options_.max_size ? kLanes : kBufferedExitCount; exited_.size() > held; exited_.pop_front())
    if (auto oldest = logs_.extract(exited_.front())) CUDARR_CHECK(write(oldest.mapped()));
  if (options_.max_size) is_full_ |= bytes_written() > budget_;
  return {};
}

uint64_t StreamedWarps::bytes_written() const { return output_.size() + (written_warp_count_ * kWarpOverhead); }

uint64_t StreamedWarps::count_bytes(const std::vector<Key>& block) const {
  uint64_t total = 0;
  for (const Key& key : block)
    if (const auto log = logs_.find(key); log != logs_.end() && log->second.history)
      total += log->second.history->estimate_size() + kWarpOverhead;
  return total;
}

uint64_t StreamedWarps::count_bytes(const RegisteredLaunches& registered) const {
  uint64_t total = 0;
  for (const auto& [number, block] : registered.blocks) total += count_bytes(block);
  return total;
}

// Returns the bytes that this frees.
uint64_t StreamedWarps::drop_block(RegisteredLaunches& registered, uint64_t block) {
  const std::vector<Key> keys = std::move(registered.blocks.extract(block).mapped());
  const uint64_t bytes = count_bytes(keys);
  for (const Key& key : keys)
    if (const auto log = logs_.find(key); log != logs_.end()) log->second.history.reset();
  return bytes;
}

void StreamedWarps::enforce_limit() {
  if (!options_.selection.empty()) {
    if (!options_.max_size) return;
    uint64_t total = bytes_written();
    for (const auto& [key, log] : logs_) total += log.history ? log.history->estimate_size() + kWarpOverhead : 0;
    is_full_ |= total > budget_;
    for (auto& [key, registered] : registered_)
      if (is_full_) registered.pool->set_block_limit(registered.copy->number, 0);
    return;
  }
  for (auto& [key, registered] : registered_) {
    if (!std::exchange(registered.has_grown, false)) continue;
    uint64_t bytes = count_bytes(registered);
    while (bytes > registered.byte_budget && registered.blocks.size() > 1) {
      registered.block_limit = registered.blocks.rbegin()->first;
      bytes -= drop_block(registered, registered.block_limit);
    }
    if (bytes > registered.byte_budget) registered.block_limit = 0;  // The one block keeps the steps that it has.
    registered.pool->set_block_limit(registered.copy->number, registered.block_limit);
  }
}

std::optional<StreamedWarps::Log> StreamedWarps::take_log(uint32_t copy, uint32_t grid, Dim3 block, uint32_t warp,
                                                          std::optional<uint32_t> launch_word) {
  auto found = logs_.upper_bound({copy, grid, block.x, block.y, block.z, warp, launch_word.value_or(kUnlimited)});
  if (found == logs_.begin()) return std::nullopt;
  --found;
  const uint32_t word = launch_word.value_or(found->second.launch_word);
  if (found->first != Key{copy, grid, block.x, block.y, block.z, warp, word}) return std::nullopt;
  // The entry stays, without steps, so that the warp's pages are still freed if the GPU is resumed.
  Log log = std::move(found->second);
  found->second.history.reset();
  written_warp_count_ += log.history ? 1 : 0;
  return log;
}

Result<> StreamedWarps::finish_first_launches() {
  std::map<RegisteredLaunches*, uint64_t> sizes;
  uint64_t total = 0, launched_count = 0, retained_count = 0;
  for (auto& [key, registered] : registered_) {
    const auto is_complete = [&](const std::vector<Key>& block) {
      return block.size() == count_block_warps(registered.launches.front().block) &&
             std::ranges::all_of(block, [&](const Key& warp) { return logs_.at(warp).running.empty(); });
    };
    for (auto block = registered.blocks.begin(); block != registered.blocks.end();) {
      const auto current = block++;
      for (const Key& warp : current->second) logs_.at(warp).history->pack();
      if (current != registered.blocks.begin() && !is_complete(current->second)) drop_block(registered, current->first);
    }
    total += sizes[&registered] = count_bytes(registered);
  }
  // Evicts the last block of the largest kernel. A kernel loses its only block when none has two.
  while (total > budget_) {
    const auto largest = std::ranges::max_element(
        sizes, {}, [](const auto& entry) { return std::pair(entry.first->blocks.size() > 1, entry.second); });
    if (largest->second == total && largest->first->blocks.size() == 1) break;
    const uint64_t freed = drop_block(*largest->first, largest->first->blocks.rbegin()->first);
    largest->second -= freed;
    total -= freed;
  }

  for (auto& [key, registered] : registered_) {
    launched_count += registered.launches.front().grid.volume();
    retained_count += registered.blocks.size();
    for (auto& [number, block] : registered.blocks) {
      std::ranges::sort(block);
      for (const Key& warp : block) CUDARR_CHECK(write(logs_.at(warp)));
    }
  }
  output_.add_loss(
      LossKind::kBlocksNotKept, launched_count - retained_count,
      format_text("Of the kernels' first launches, {} of {} are recorded. Raise --max-size, or choose with --block.",
                  retained_count, format_count(launched_count, "block")));
  return {};
}

Result<> StreamedWarps::finish(bool clean) {
  if (options_.selection.empty()) {
    if (clean) CUDARR_CHECK(finish_first_launches());
  } else {
    for (auto& [key, log] : logs_) CUDARR_CHECK(write(log));
  }
  if (is_full_)
    output_.add_loss(
        LossKind::kStepsNotKept, std::max<uint64_t>(truncated_warp_count_, 1),
        format_text("The trace reached --max-size {}, so later steps and warps of the selection are missing.",
                    format_size(*options_.max_size)));
  else
    output_.add_loss(
        LossKind::kStepsNotKept, truncated_warp_count_,
        format_text("The last steps of {} are missing: {}", format_count(truncated_warp_count_, "warp"),
                    options_.selection.empty()
                        ? "one block alone exceeded --max-size. Select it with --block to record all of it."
                        : "they were still running when the run ended."));
  return {};
}

}  // namespace cudarr
