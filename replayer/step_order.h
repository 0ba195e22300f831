// The total order of a trace's steps: by run, launch and block, from barrier to barrier, and then by warp.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "replayer/block_phases.h"
#include "replayer/trace.h"

namespace cudarr {

// It belongs to a Trace, which may move, so each call that reads from the trace is given it.
class StepOrder {
 public:
  StepOrder(const Trace& trace, TraceReader& reader);

  std::span<const WarpId> warps() const { return sorted_; }
  std::span<const WarpId> get_block_warps(WarpId warp) const;
  std::span<const WarpId> get_launch_warps(WarpId warp) const;
  bool is_same_block(WarpId one, WarpId other) const { return ranks_[one.value].block == ranks_[other.value].block; }

  Result<StepIndex> get_step_number(const Trace& trace, StepPosition position);
  Result<StepPosition> get_step_position(const Trace& trace, StepIndex number);

  // Of two positions in one block.
  Result<bool> precedes(const Trace& trace, StepPosition earlier, StepPosition later);
  Result<bool> is_same_phase(const Trace& trace, StepPosition one, StepPosition other);

 private:
  struct WarpRank {
    uint32_t block = 0, index_in_block = 0;
  };
  struct Block {
    uint32_t first_warp = 0;  // Into sorted_.
    uint32_t launch = 0;      // Into launch_starts_.
    uint64_t first_step = 0;
  };
  struct StepInterval {
    WarpId warp;
    uint64_t first = 0, end = 0, number = 0;
  };

  BlockPhases::BlockStep to_block_step(StepPosition position) const {
    return {ranks_[position.warp.value].index_in_block, position.step.value};
  }
  Result<BlockPhases*> get_phases(const Trace& trace, uint32_t block);
  void cache_segment(uint32_t block, BlockPhases::Segment segment);

  std::vector<WarpId> sorted_;
  std::vector<WarpRank> ranks_;
  std::vector<Block> blocks_;            // With a sentinel at the end.
  std::vector<uint32_t> launch_starts_;  // Into sorted_, with a sentinel at the end.
  BarrierIndex barriers_;
  std::map<CodeId, bool> has_barriers_;
  std::map<uint32_t, BlockPhases> phases_;
  StepInterval cached_interval_;  // Scans query consecutive steps.
};

}  // namespace cudarr
