// What the recorded warps of one launch prove of some bytes of memory.
//
// An observation is a load, a store or an image that shows the bytes. It holds at another position if every write lies
// on the same side of both. Recorded writes must be proved to. Writes that were not recorded (other blocks, the lost
// start of a history, a store through an unknown address) are ruled out wherever they would have raced with the
// observation or with a load at that position, and the value is then marked as assumed. Where a synchronization
// operation may have ordered them, they are not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replayer/memory/access_index.h"
#include "replayer/memory/memory.h"
#include "replayer/memory/synchronization.h"

namespace cudarr {

struct QueryPoint {
  enum Kind : uint8_t { kAtPosition, kLaunchStart, kLaunchEnd };
  Kind kind = kAtPosition;
  StepPosition position;  // At either end of the launch, it only names one of its warps.
};

struct MemoryReadResult {
  Bytes bytes;  // For the entire run, or none.
  std::string unknown_reason;
  bool assumed = false;
  // Without bytes: whether the launch may have changed them between its start and the query point, and from there on.
  bool written_before = false, written_after = false;
};

// Whether these are all the warps of their launch (or block), each with every write from its entry to its end.
Result<bool> is_fully_recorded(const Trace& trace, std::span<const WarpId> warps, bool block_only = false);

class LaunchMemory {
 public:
  // `has_concurrent_writer`: other work on the GPU may write the bytes while the launch runs.
  static Result<LaunchMemory> open(const Trace& trace, const MemoryQuery& query, QueryPoint query_point,
                                   bool has_concurrent_writer);

  // Both shorten `run` to the bytes for which the result holds.
  Result<MemoryReadResult> read(AddressRange& run);
  Result<std::optional<Writer>> find_last_writer(AddressRange& run);

 private:
  // Steps [0, before) are proved to precede the query point, and [after, steps) to follow it.
  struct WarpAccesses {
    WarpAccessIndex accesses;
    uint64_t before = 0, after = 0, steps = 0;
  };
  struct InterveningWrite {
    enum Kind : uint8_t { kWrite, kUnknownAddress, kGap };  // A gap lies just before its position.
    StepPosition position;
    Kind kind = kWrite;
    bool follows = false;  // Whether the write follows the query point.
  };
  struct InterveningWrites {
    std::vector<InterveningWrite> ordered;
    bool has_race = false;             // A recorded write is not ordered with the query point.
    bool has_unbounded_write = false;  // One that was not recorded may lie anywhere.
    bool contended = false;
  };
  struct Observation {
    std::optional<StepPosition> position;  // Nullopt for an image, which follows every step.
    LaneMemoryAccess::Kind kind = LaneMemoryAccess::kLoad;
    bool contended = false, read_only = false;
    Bytes bytes;
  };
  struct ObservationSet {
    std::vector<Bytes> valid;
    bool rejected = false;  // Some observation does not hold at the query point.
  };

  LaunchMemory(const Trace& trace, const MemoryQuery& query, QueryPoint query_point)
      : trace_(&trace), query_(query), query_point_(query_point) {}
  StepPosition get_query_position() const { return query_point_.position; }
  bool is_at_position() const { return query_point_.kind == QueryPoint::kAtPosition; }
  Result<> add_warp(WarpId warp, bool in_block);
  Result<> add_gaps(WarpId warp);
  Result<> add_unknown_address_writes(WarpAccesses& warp_accesses);
  Result<> add_images();
  Result<InterveningWrites> find_intervening_writes(AddressRange& run);
  Result<bool> is_race_protected(const Observation& observation) const;
  Result<bool> is_observation_valid(const Observation& observation, const InterveningWrites& intervening_writes) const;
  Result<std::optional<Observation>> find_observation(WarpAccesses& warp_accesses,
                                                      const WarpAccessIndex::Search& search, AddressRange& run);
  std::optional<Observation> find_image_observation(AddressRange& run) const;
  Result<std::optional<Observation>> find_direct_observation(AddressRange& run);
  Result<ObservationSet> collect_observations(const InterveningWrites& intervening_writes, AddressRange& run);
  std::string_view describe_unknown_reason(const InterveningWrites& intervening_writes,
                                           const ObservationSet& observations) const;

  const Trace* trace_;
  MemoryQuery query_;
  QueryPoint query_point_;
  std::vector<WarpAccesses>
      warp_accesses_;  // Those that may access the bytes: the query point's warp, its block, then the rest.
  std::vector<std::pair<DeviceAddress, const Bytes*>> images_;
  std::optional<UnsynchronizedInterval> unsynchronized_interval_;  // If the block uses synchronization operations, and
                                                                   // some writes may not have been recorded.
  InterveningWrites unrecorded_;                                   // The same for every byte.
  bool stopped_ = false, is_complete_ = false;
};

}  // namespace cudarr
