// The warps that log to the pool, and which of them end up in the trace.
//
// Those of a selection are written as they come. Without one, the first blocks of each kernel's first launch are held
// in memory, and the highest are evicted whenever they exceed the size limit; a clean run then writes what is left.
#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "recorder/inline/log/log_reader.h"
#include "recorder/inline/log/pool.h"
#include "recorder/state/options.h"
#include "recorder/state/output.h"

namespace cudarr {

class StreamedWarps {
 public:
  StreamedWarps(const RecordOptions& options, Output& output);

  // The blocks that copies may send to the pool, and how many pages that takes at once on a GPU with `slots` warps.
  const Selection& candidates() const { return candidates_; }
  uint32_t count_required_pages(uint32_t slots) const;

  // Prepares for launches of one kernel: one, or its nodes in a graph. Returns whether any of them is selected.
  // The GPU then knows them all by the first one's id.
  bool register_launches(const LoadedKernel& kernel, const TracedCopy& copy, Pool& pool, std::vector<Launch> launches);
  Pool::Reader make_reader();
  void enforce_limit();

  struct Log {
    std::optional<WarpHistory> history;  // Absent if the warp is not selected.
    LaneMask running;                    // The lanes that have not exited.
    bool is_truncated = false;           // Records were left out after the history.
    uint32_t launch_word = 0;
  };
  // Removes and returns the latest log of that warp.
  std::optional<Log> take_log(uint32_t copy, uint32_t grid, Dim3 block, uint32_t warp,
                              std::optional<uint32_t> launch_word);

  Result<> finish(bool clean);
  uint64_t get_written_warp_count() const { return written_warp_count_; }

 private:
  using Key = std::tuple<uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t>;
  struct RegisteredLaunches {
    const LoadedKernel* kernel = nullptr;
    const TracedCopy* copy = nullptr;
    Pool* pool = nullptr;
    std::vector<Launch> launches;
    std::vector<uint32_t> grids;  // The driver's ids for them, as they appear.

    // Without a selection.
    uint64_t byte_budget = 0;
    uint64_t block_limit = 0;
    std::map<uint64_t, std::vector<Key>> blocks;
    bool has_grown = false;
  };

  Result<bool> read(std::span<const uint8_t> page, uint32_t consumed, uint32_t cursor);
  const Launch* identify_launch(RegisteredLaunches& registered, const PageHeader& header);
  Log begin_log(RegisteredLaunches& registered, const PageHeader& header, const Key& key);
  Result<> write_selected(const Key& key, Log& log);
  Result<> write(Log& log);

  uint64_t bytes_written() const;
  uint64_t count_bytes(const std::vector<Key>& block) const;
  uint64_t count_bytes(const RegisteredLaunches& registered) const;
  uint64_t drop_block(RegisteredLaunches& registered, uint64_t block);
  Result<> finish_first_launches();

  const RecordOptions& options_;
  Output& output_;
  const uint64_t budget_;
  Selection candidates_;
  std::map<std::pair<uint32_t, uint32_t>, RegisteredLaunches> registered_;  // By copy and first launch.
  std::map<Key, Log> logs_;
  std::deque<Key> exited_;
  bool is_full_ = false;
  uint64_t written_warp_count_ = 0, truncated_warp_count_ = 0;
};

}  // namespace cudarr
