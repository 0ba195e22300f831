// Barriers divide a block's history into phases: every step of one phase comes before every step of the next.
//
// Each warp knows only how many barriers it has passed since its history began. There are two ways to compare those
// counts. From the kernel's entry they are exact, up to a gap. Back from a stop they are nearly so: no barrier releases
// before every warp has reached it, so the warps that were running had all passed the same number. One that was stopped
// at a barrier may be a phase behind, released but not yet moved; one that had exited may be any number behind.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "replayer/trace.h"
#include "schema/io/barriers.h"

namespace cudarr {

// Warps are named by their position among the block's recorded warps.
class BlockPhases {
 public:
  // `index` is null if the code has no barrier.
  static Result<BlockPhases> find(const Trace& trace, std::span<const WarpId> warps, BarrierIndex* index);

  struct BlockStep {
    size_t warp = 0;
    uint64_t step = 0;
  };
  // Steps [first, end) of one warp, which have consecutive numbers from `number`, counted within the block.
  struct Segment {
    size_t warp = 0;
    uint64_t first = 0, end = 0, number = 0;
  };

  Result<Segment> find_segment_by_step(BlockStep block_step);
  Result<Segment> find_segment_by_number(uint64_t number);
  Result<bool> precedes(BlockStep earlier, BlockStep later);
  Result<bool> is_same_phase(BlockStep one, BlockStep other);

 private:
  struct PhaseRange {
    int64_t min_phase, max_phase;
  };

  struct WarpPhases {
    uint64_t steps = 0;
    WarpBarriers barriers;
    bool from_entry = false;
    std::optional<PhaseRange> at_stop;  // Its last phase, less that of the warps that were running.
    int64_t shift = 0;                  // The block's phase that numbering gives to its first.

    int64_t get_last_local_phase() const { return static_cast<int64_t>(barriers.count()); }
    Result<uint64_t> get_phase_start(int64_t block_phase);
    WarpBarriers::StepBounds get_phase_start_bounds(int64_t block_phase) const;
  };

  // What is known of the phase of one step.
  struct PhaseBounds {
    int64_t assigned_phase = 0;  // The block's phase that numbering gives it.
    size_t gaps_passed = 0;
    std::optional<PhaseRange> since_entry, until_stop;
  };

  Result<> align_at_stop(const Trace& trace, std::span<const WarpId> warps);
  Result<PhaseBounds> get_phase_bounds(BlockStep block_step);
  Result<uint64_t> count_steps_before(int64_t phase);
  Result<bool> begins_by(int64_t phase, uint64_t number);

  std::vector<WarpPhases> warps_;
  int64_t last_phase_ = 0;
  bool has_barriers_ = false;
  bool is_single_block_ = true;  // False if a warp's index occurs twice: launches that could not be distinguished.
};

}  // namespace cudarr
