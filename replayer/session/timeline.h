// The positions of a trace that a debugger can reach, and two traversals of them: along one thread without its
// registers, and through a warp with them.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/result.h"
#include "replayer/cursor.h"
#include "replayer/trace.h"

namespace cudarr {

inline constexpr size_t kCacheTrimInterval = 4096;  // In warps. Bounds the memory of a search.

enum class Direction : uint8_t { kForward, kBackward };

// One thread, just before a step of its warp.
struct ThreadPosition {
  StepPosition step_position;
  unsigned lane = 0;
  // How many inlined calls that begin here count as not yet entered, so that the line of the call is the one shown.
  unsigned hidden_levels = 0;

  ThreadPosition with_step(WarpStep step) const { return {{step_position.warp, step}, lane}; }
  bool operator==(const ThreadPosition&) const = default;
};

template <class Index>
struct Interval {
  Index begin, end;  // `end` is not part of it.

  bool contains(Index index) const { return begin <= index && index < end; }
  Interval operator&(Interval other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

using StepRange = Interval<WarpStep>;
using NumberRange = Interval<StepIndex>;

// A step in which a thread was active.
struct ThreadStep {
  WarpStep step;
  InstructionIndex instruction;
  bool executed = false;
  int depth = 0;  // How many real calls deeper than where the walk began.
};

struct WalkResult {
  std::optional<ThreadStep> last;  // Nullopt if the thread has no step in that direction.
  bool stopped = false;            // The visitor ended it, at `last`. Otherwise the history did.
};

class Timeline {
 public:
  // A warp's steps from its fault on are invalid, so its history ends there.
  Timeline(const Trace& trace, std::vector<ThreadPosition> faults, std::function<bool()> interrupted);

  const Trace& trace() const { return trace_; }
  Result<const Code*> get_code(WarpId warp) const { return trace_.get_code(trace_.warp(warp).code); }
  Result<> check_interrupt() const;

  std::span<const ThreadPosition> faults() const { return faults_; }
  // Into faults(): the thread's own if it has one, or else the first of its warp.
  std::optional<size_t> find_fault(WarpId warp, unsigned lane) const;
  WarpStep get_step_limit(WarpId warp) const;  // The last reachable position.
  StepRange get_step_range(WarpId warp) const { return {WarpStep(0), get_step_limit(warp)}; }

  NumberRange get_number_range() const { return {StepIndex(0), StepIndex(trace_.step_count())}; }
  // Steps with lower numbers lie before the position, and all others after it.
  Result<StepIndex> get_boundary_number(StepPosition step_position) const;
  Result<StepRange> get_step_range(WarpId warp, NumberRange numbers) const;

  // Where the thread's history begins and ends. A thread that exits ends at its EXIT.
  Result<ThreadPosition> get_first_position(WarpId warp, unsigned lane) const;
  Result<ThreadPosition> get_last_position(WarpId warp, unsigned lane) const;
  // The thread's next step from here on, or the end of its history.
  Result<ThreadPosition> advance_to_active_step(ThreadPosition position) const;

  // Calls `visitor` for each step of the thread after, or before, `from`, until it returns true.
  Result<WalkResult> walk(ThreadPosition from, Direction direction,
                          const std::function<bool(const ThreadStep&)>& visitor) const;

  // Calls the visitor for each chunk that overlaps `range` and passes the filter, with the steps that are in `range`,
  // until it returns true. Returns whether it did.
  using ChunkFilter = std::function<bool(const ChunkSummary&)>;
  using ChunkVisitor = std::function<Result<bool>(std::span<const Step> steps, WarpStep first)>;
  Result<bool> for_each_chunk(WarpId warp, StepRange range, Direction direction, const ChunkFilter& filter,
                              const ChunkVisitor& visit_chunk) const;

  // Three filters in order of increasing cost. Only the last needs registers.
  struct Search {
    ChunkFilter chunk;
    std::function<bool(const Step&)> step;
    std::function<Result<std::optional<unsigned>>(const Cursor&)> lane;
  };
  // The first step in that direction for which `search.lane` names a lane.
  Result<std::optional<ThreadPosition>> find(WarpId warp, StepRange range, Direction direction,
                                             const Search& search) const;

 private:
  Result<WarpStep> find_first_step_from(WarpId warp, StepIndex number) const;
  Result<WalkResult> visit_steps(ThreadPosition thread, StepRange range, Direction direction,
                                 const std::function<bool(ThreadStep&)>& visitor) const;

  const Trace& trace_;
  std::vector<ThreadPosition> faults_;
  std::map<WarpId, std::vector<size_t>> faults_by_warp_;
  std::function<bool()> interrupted_;
};

// How the depth of real calls changes when a thread goes from one step to its next.
int get_depth_change(const Code& code, const ThreadStep& earlier, InstructionIndex later);

// Whether the chunk contains a selected instruction. `selected` has an entry for each instruction of the code.
inline bool contains_any_instruction(const ChunkSummary& summary, const std::vector<bool>& selected) {
  return std::ranges::any_of(summary.instructions, [&](InstructionIndex index) { return selected[index.value]; });
}

}  // namespace cudarr
