// Breakpoints and watchpoints, and the search for the next of them.
#pragma once

#include <map>

#include "replayer/session/sites.h"
#include "replayer/session/watch.h"

namespace cudarr {

struct Breakpoint {
  std::string text;  // The location or the expression, as typed.
  std::vector<BreakpointSite> sites;
  std::optional<Watch> watch;  // Instead of sites.
  std::optional<Expression> condition;
  bool temporary = false;
  bool enabled = true;
  uint64_t hit_count = 0;
  uint64_t ignore_count = 0;  // Further hits that do not stop.
};

using Breakpoints = std::map<unsigned, Breakpoint>;  // By number.

// The user's breakpoints count from 1. This one stops only the first recorded warp of each launch.
inline constexpr unsigned kLaunchBreakpoint = 0;

struct Hit {
  ThreadPosition position;
  std::vector<unsigned> numbers;  // Of all breakpoints that stop there.
  std::optional<WatchHit> watch;
};

bool has_enabled_watchpoint(const Breakpoints& breakpoints);  // Disabled watchpoints do not count.

// One search, in one direction.
class HitSearch {
 public:
  HitSearch(const Timeline& timeline, Evaluator& evaluator, const Breakpoints& breakpoints, Direction direction)
      : timeline_(timeline), evaluator_(evaluator), breakpoints_(breakpoints), direction_(direction) {}

  // The first hit of one thread between `from` and `goal`. Only a watchpoint can be hit by another thread.
  // Watchpoints are searched for beyond `boundary`, here and below.
  Result<std::optional<Hit>> find_before_goal(ThreadPosition from, StepIndex boundary, ThreadPosition goal);

  // The hit at which `continue` stops. A condition is evaluated in every lane. A plain breakpoint stops the focused
  // thread for as long as that has hits left, then the other lanes of its warp, and then each later warp. A fault ahead
  // in the warp ends the search. Without `from` it begins before the first warp.
  Result<std::optional<Hit>> find_next_hit(std::optional<ThreadPosition> from, StepIndex boundary);

  // A watchpoint hit that is numbered behind `from` but that no barrier or launch orders, so it may have executed
  // ahead.
  Result<std::optional<Hit>> find_unordered_hit(ThreadPosition from, StepIndex boundary);

  uint64_t undecided_count() const {
    return undecided_count_;
  }  // How often a condition needed a value that is unknown.

 private:
  struct Lanes {
    LaneMask unconditional, conditional;
    unsigned preferred = 0;
  };

  // The enabled breakpoints in one code.
  struct EnabledSites {
    struct Entry {
      unsigned number, hidden_levels;
      LaneMask lanes;  // Those that it may yet stop, while one warp is searched.
    };
    std::map<InstructionIndex, std::vector<Entry>> entries;
    std::vector<bool> has_entries;  // For each instruction, whether it has entries.
  };

  Result<const EnabledSites*> get_enabled_sites(CodeId id);
  bool is_forward() const { return direction_ == Direction::kForward; }
  StepRange get_remaining_steps(ThreadPosition from) const;
  NumberRange make_number_range(StepIndex near, StepIndex far) const;
  Result<bool> evaluate_condition(unsigned number, const Cursor& cursor, unsigned lane, unsigned hidden_levels,
                                  ValueDependencies* reads = nullptr);
  Result<std::optional<Hit>> find_breakpoint(WarpId warp, StepRange range, Lanes lanes);
  Result<std::optional<Hit>> find_in_later_warps(std::optional<WarpId> after, std::optional<NumberRange> numbers);
  Result<std::optional<Hit>> find_watchpoint(NumberRange numbers, Direction direction);

  const Timeline& timeline_;
  Evaluator& evaluator_;
  const Breakpoints& breakpoints_;
  Direction direction_;
  std::map<CodeId, EnabledSites> enabled_sites_;
  uint64_t undecided_count_ = 0;
};

// Fails if the condition cannot be evaluated at the first recorded visit of one of the sites.
Result<> check_condition(const Timeline& timeline, Evaluator& evaluator, const std::vector<BreakpointSite>& sites,
                         const Expression& condition);

}  // namespace cudarr
