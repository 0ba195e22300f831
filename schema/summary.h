// The per-chunk summaries that finish_trace() computes.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "schema/stop.h"

namespace cudarr {

// What a search needs in order to skip a chunk without decoding it.
struct ChunkSummary {
  WarpStep first;
  uint32_t step_count = 0;
  std::span<const InstructionIndex> instructions;  // Sorted and unique. Owned by an InstructionSets.
  struct AccessedRange {
    Space space;
    bool written;  // By a store or an atomic.
    AddressRange range;
  };
  std::vector<AccessedRange> accessed_ranges;  // A few ranges that cover every access whose address is known.
  bool unknown_writes = false;  // It may write memory elsewhere too: an unknown address, TMA, a driver routine, a gap.
  bool patched = false;
  LaneMask exited;  // The lanes that exit in it.
  // The first step after a block-wide barrier has released the warp, or one before which steps are missing.
  struct Mark {
    uint32_t step;                            // In the chunk.
    std::optional<InstructionIndex> barrier;  // Nullopt for missing steps.
  };
  std::vector<Mark> marks;  // In order of step.
};

// Most chunks run the same instructions as many others, so each distinct set is stored once.
class InstructionSets {
 public:
  std::span<const InstructionIndex> intern(std::vector<InstructionIndex> set) {
    return *sets_.insert(std::move(set)).first;
  }

 private:
  std::set<std::vector<InstructionIndex>> sets_;
};

}  // namespace cudarr
