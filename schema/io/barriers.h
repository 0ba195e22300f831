// Locates a warp's barriers without reading all its summaries.
//
// A long warp passes millions, and numbering one of its steps needs only their count and the few around that step. So
// finishing gives such a warp small frames of summaries of its own, and puts each frame's count of barriers in the
// index.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "schema/io/reader.h"

namespace cudarr {

inline constexpr size_t kBarriersPerFrame = 1024;  // A counted frame ends with the chunk that reaches this.

bool has_gap(const ChunkSummary& summary);  // If so, the index does not count the warp's barriers.

class BarrierIndex;

// A barrier is given as the step after it, and they are counted from 0.
class WarpBarriers {
 public:
  WarpBarriers() = default;
  explicit WarpBarriers(std::span<const ChunkSummary> summaries);

  uint64_t count() const { return count_; }
  std::span<const uint64_t> gaps() const { return gaps_; }  // Steps before which some are missing.

  Result<uint64_t> count_passed(uint64_t step);  // The number of barriers at or before `step`.
  Result<uint64_t> get_barrier_step(uint64_t barrier);
  Result<std::optional<InstructionIndex>> get_last_instruction();  // Nullopt if there is none, or a gap follows it.

  // Bounds on the result of get_barrier_step(), computed without reading a frame.
  struct StepBounds {
    uint64_t min_step = 0, max_step = 0;
  };
  StepBounds get_step_bounds(uint64_t barrier) const;

 private:
  friend class BarrierIndex;

  // The barriers of some consecutive chunks. It has at least one.
  struct Segment {
    uint64_t first_barrier = 0;
    StepBounds step_bounds;
    uint32_t counted_frame = 0, first_chunk = 0;  // Into the counted frames, and the warp's chunks.
    std::vector<uint64_t> steps;                  // Empty until it is read.
    std::optional<InstructionIndex> last_instruction;
  };

  void add_marks(const ChunkSummary& summary, Segment& segment);
  size_t find_segment(uint64_t barrier) const;
  Result<const Segment*> load_segment(size_t index);

  BarrierIndex* index_ = nullptr;
  WarpId warp_;
  uint64_t count_ = 0;
  std::vector<Segment> segments_;
  std::vector<uint64_t> gaps_;
};

class BarrierIndex {
 public:
  // Neither `reader` nor this object may move while a result of find() is in use.
  explicit BarrierIndex(TraceReader& reader)
      : reader_(&reader), budget_(MemoryBudget::for_file(reader.file().size())) {}

  std::optional<WarpBarriers> find(WarpId warp);  // Nullopt unless all its barriers are counted.

 private:
  friend class WarpBarriers;

  struct CountedFrame {
    size_t first_chunk = 0;
    uint32_t frame = 0;
    bool read_before = false;
  };

  std::vector<CountedFrame>& get_counted_frames();
  Result<std::vector<ChunkSummary>> read_summaries(WarpId warp, const WarpBarriers::Segment& segment);

  TraceReader* reader_;
  MemoryBudget budget_;
  InstructionSets sets_;
  std::optional<std::vector<CountedFrame>> counted_frames_;
};

}  // namespace cudarr
