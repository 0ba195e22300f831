// The ways in which threads order their memory accesses, apart from block-wide barriers: atomics, volatile
// accesses, named barriers, mbarriers and cluster barriers. Replay does not follow them. It only avoids assuming that
// accesses are unordered where these operations may have ordered them.
#pragma once

#include "replayer/trace.h"

namespace cudarr {

struct BlockSynchronization {
  bool has_operations = false;
  bool has_cluster_sync = false;  // Other blocks may use its shared memory.
};

// Of the recorded steps of the warp's block.
Result<BlockSynchronization> find_block_synchronization(const Trace& trace, WarpId warp);

// The warp executes no synchronization operation between any two positions from `first` to `last`.
struct UnsynchronizedInterval {
  WarpStep first, last;
};
Result<UnsynchronizedInterval> find_unsynchronized_interval(const Trace& trace, StepPosition position);

}  // namespace cudarr
