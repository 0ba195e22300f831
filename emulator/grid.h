// Runs the blocks of a grid on several threads. They share one GlobalMemory, so atomic operations and waits between
// blocks work as on a GPU, and their order is as arbitrary.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "common/result.h"
#include "emulator/block_runner.h"

namespace cudarr::emulator {

struct GridOptions {
  RunOptions run;             // An observer is called from all threads.
  unsigned thread_count = 0;  // 0 for one on each core. With 1 the run is deterministic.
  // A cluster that polls memory stays resident while later ones start, up to this many warps in all.
  uint32_t max_resident_warp_count = 16384;
  // Called with the number of finished blocks, by one thread at a time. Returning false cancels the run.
  std::function<bool(uint64_t)> report_progress;
};

struct BlockResult {
  Dim3 block_index;  // The first of its cluster.
  RunResult result;
};

struct GridResult {
  static constexpr size_t kMaxBlockResultCount = 64, kMaxOutputBytes = 64 << 20;

  // kCompleted if every block completed; else the status of the lowest block that ended the run; else kIncomplete.
  RunStatus status = RunStatus::kCompleted;
  uint64_t step_count = 0;
  uint64_t completed_block_count = 0;
  // The lowest clusters that faulted or did not complete, in order. One that ended the run is always among them.
  std::vector<BlockResult> failed_blocks;
  std::string output;  // Of printf, in the order in which clusters finished.
};

// Clusters go to threads in order of their linear index. After one ends with neither kCompleted nor kIncomplete, only
// lower ones go on.
Result<GridResult> run_grid(const Program& program, const Launch& launch, GlobalMemory& memory,
                            const GridOptions& options = {});

}  // namespace cudarr::emulator
