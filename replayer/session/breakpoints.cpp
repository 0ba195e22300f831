#include "replayer/session/breakpoints.h"

#include <ranges>

namespace cudarr {
namespace {

// Nullopt if it needs a value that is unknown.
Result<std::optional<bool>> test_condition(Evaluator& evaluator, const Expression& condition, const Cursor& cursor,
                                           unsigned lane, unsigned hidden_levels, ValueDependencies* reads = nullptr) {
  Backtrace stack;
  if (hidden_levels > 0) {
    CUDARR_TRY(found, compute_backtrace(cursor, lane));
    stack = std::move(found);
  }
  Scope scope{cursor, lane, hidden_levels < stack.frames.size() ? &stack.frames[hidden_levels] : nullptr};
  scope.use_last_known_value = true;
  CUDARR_TRY(value, evaluator.evaluate(condition, scope, reads));
  if (!value.is_complete()) return std::nullopt;
  CUDARR_TRY(truth, to_bool(value));
  return truth;
}

}  // namespace

bool has_enabled_watchpoint(const Breakpoints& breakpoints) {
  return std::ranges::any_of(breakpoints, [](const auto& entry) { return entry.second.watch && entry.second.enabled; });
}

StepRange HitSearch::get_remaining_steps(ThreadPosition from) const {
  return is_forward() ? StepRange{from.step_position.step + 1, timeline_.get_step_limit(from.step_position.warp)}
                      : StepRange{WarpStep(0), from.step_position.step};
}

NumberRange HitSearch::make_number_range(StepIndex near, StepIndex far) const {
  return is_forward() ? NumberRange{near, far} : NumberRange{far, near};
}

Result<bool> HitSearch::evaluate_condition(unsigned number, const Cursor& cursor, unsigned lane, unsigned hidden_levels,
                                           ValueDependencies* reads) {
  const std::optional<Expression>& condition = breakpoints_.at(number).condition;
  if (!condition) return true;
  const auto truth = test_condition(evaluator_, *condition, cursor, lane, hidden_levels, reads);
  if (!truth) return fail("Error in testing the condition of breakpoint {}: {}", number, truth.error().message);
  undecided_count_ += *truth ? 0 : 1;
  return truth->value_or(false);
}

Result<const HitSearch::EnabledSites*> HitSearch::get_enabled_sites(CodeId id) {
  if (const auto cached = enabled_sites_.find(id); cached != enabled_sites_.end()) return &cached->second;
  EnabledSites enabled_sites;
  for (const auto& [number, breakpoint] : breakpoints_) {
    for (const BreakpointSite& site : breakpoint.sites) {
      if (!breakpoint.enabled || site.code != id) continue;
      CUDARR_TRY(code, timeline_.trace().get_code(id));
      enabled_sites.has_entries.resize(code->instructions.size());
      enabled_sites.entries[site.instruction].push_back({number, site.hidden_levels});
      enabled_sites.has_entries[site.instruction.value] = true;
    }
  }
  return &enabled_sites_.emplace(id, std::move(enabled_sites)).first->second;
}

Result<std::optional<Hit>> HitSearch::find_breakpoint(WarpId warp, StepRange range, Lanes lanes) {
  CUDARR_TRY(enabled_sites, get_enabled_sites(timeline_.trace().warp(warp).code));
  auto entries = enabled_sites->entries;
  for (EnabledSites::Entry& one : entries | std::views::values | std::views::join)
    if (one.number != kLaunchBreakpoint || timeline_.trace().get_launch_warps(warp).front() == warp)
      one.lanes = timeline_.trace().warp(warp).lanes() &
                  (breakpoints_.at(one.number).condition ? lanes.conditional : lanes.unconditional);
  const auto has_remaining_lanes = [&] {
    return std::ranges::any_of(entries | std::views::values | std::views::join,
                               [](const EnabledSites::Entry& one) { return !one.lanes.empty(); });
  };
  if (!has_remaining_lanes()) return std::nullopt;

  // The hardware's warp goes on past a fault, but a breakpoint on the faulting instruction comes before it.
  if (is_forward() && range.end == timeline_.get_step_limit(warp) &&
      range.end.value < timeline_.trace().step_count(warp))
    range.end = range.end + 1;

  Hit hit;
  const auto stops_in = [&](const Cursor& cursor, unsigned lane) -> Result<bool> {
    Hit candidate{{cursor.position(), lane}};
    for (EnabledSites::Entry& one : entries.at(cursor.step().instruction)) {
      if (!one.lanes.has(lane)) continue;
      ValueDependencies reads;
      CUDARR_TRY(stops, evaluate_condition(one.number, cursor, lane, one.hidden_levels, &reads));
      // A false condition that depends only on the thread's coordinates stays false.
      if (!stops && !reads.follows_code && reads.registers.empty() && reads.memory.empty())
        one.lanes = one.lanes & ~LaneMask::only(lane);
      if (!stops) continue;
      candidate.position.hidden_levels =
          candidate.numbers.empty() ? one.hidden_levels : std::max(candidate.position.hidden_levels, one.hidden_levels);
      candidate.numbers.push_back(one.number);
    }
    if (candidate.numbers.empty()) return false;
    hit = std::move(candidate);
    return true;
  };
  const auto could_stop = [&](const Step& step) {
    return enabled_sites->has_entries[step.instruction.value] &&
           std::ranges::any_of(entries.at(step.instruction),
                               [&](const EnabledSites::Entry& one) { return !(one.lanes & step.active).empty(); });
  };
  const Timeline::Search search{[&](const ChunkSummary& summary) {
                                  return contains_any_instruction(summary, enabled_sites->has_entries) &&
                                         has_remaining_lanes();
                                },
                                could_stop,
                                [&](const Cursor& cursor) -> Result<std::optional<unsigned>> {
                                  const LaneMask preferred = LaneMask::only(lanes.preferred);
                                  for (const LaneMask group : {preferred, ~preferred})
                                    for (const unsigned lane : cursor.step().active& group) {
                                      CUDARR_TRY(stops, stops_in(cursor, lane));
                                      if (stops) return lane;
                                    }
                                  return std::nullopt;
                                }};
  CUDARR_TRY(found, timeline_.find(warp, range, direction_, search));
  return found ? std::optional(hit) : std::nullopt;
}

Result<std::optional<Hit>> HitSearch::find_watchpoint(NumberRange numbers, Direction direction) {
  const bool searches_forward = direction == Direction::kForward;
  std::optional<Hit> nearest;
  for (const auto& [number, breakpoint] : breakpoints_) {
    if (!breakpoint.watch || !breakpoint.enabled) continue;
    for (NumberRange remaining = numbers;;) {
      CUDARR_TRY(hit, breakpoint.watch->find(remaining, direction));
      if (!hit) break;
      // As in gdb, it stops when the step has been done, or undone.
      const ThreadPosition stop =
          searches_forward ? hit->cause.with_step(hit->cause.step_position.step + 1) : hit->cause;
      CUDARR_TRY(cursor, Cursor::open(timeline_.trace(), stop.step_position));
      CUDARR_TRY(stops, evaluate_condition(number, cursor, stop.lane, 0));
      const NumberRange earlier{remaining.begin, hit->number}, later{hit->number + 1, remaining.end};
      if (!stops) {
        remaining = searches_forward ? later : earlier;
        continue;
      }
      numbers = searches_forward ? NumberRange{numbers.begin, earlier.end} : NumberRange{later.begin, numbers.end};
      nearest = Hit{stop, {number}, std::move(hit)};
      break;
    }
  }
  return nearest;
}

Result<std::optional<Hit>> HitSearch::find_before_goal(ThreadPosition from, StepIndex boundary, ThreadPosition goal) {
  if (breakpoints_.empty()) return std::nullopt;
  const StepRange step_range = is_forward() ? StepRange{from.step_position.step, goal.step_position.step + 1}
                                            : StepRange{goal.step_position.step, from.step_position.step};
  const LaneMask own_lane = LaneMask::only(from.lane);
  CUDARR_TRY(stop, find_breakpoint(from.step_position.warp, step_range & get_remaining_steps(from),
                                   {own_lane, own_lane, from.lane}));
  if (stop && is_forward() && stop->position.step_position > goal.step_position) stop.reset();
  if (!has_enabled_watchpoint(breakpoints_)) return stop;
  CUDARR_TRY(far, timeline_.get_boundary_number(stop ? stop->position.step_position : goal.step_position));
  CUDARR_TRY(watched, find_watchpoint(make_number_range(boundary, far), direction_));
  return watched ? watched : stop;
}

Result<std::optional<Hit>> HitSearch::find_in_later_warps(std::optional<WarpId> after,
                                                          std::optional<NumberRange> numbers) {
  const auto order = timeline_.trace().get_ordered_warps();
  bool passed = !after;
  for (size_t n = 0; n < order.size(); ++n) {
    const WarpId warp = order[is_forward() ? n : order.size() - 1 - n];
    if (!std::exchange(passed, passed || warp == after)) continue;
    if ((n + 1) % kCacheTrimInterval == 0) timeline_.trace().trim_caches();
    CUDARR_TRY(range, numbers ? timeline_.get_step_range(warp, *numbers) : timeline_.get_step_range(warp));
    CUDARR_TRY(hit, find_breakpoint(warp, range, {LaneMask::all(), LaneMask::all()}));
    if (hit) return hit;
  }
  return std::nullopt;
}

Result<std::optional<Hit>> HitSearch::find_next_hit(std::optional<ThreadPosition> from, StepIndex boundary) {
  if (breakpoints_.empty()) return std::nullopt;
  std::optional<Hit> stop;
  std::optional<StepPosition> end;
  if (from) {
    const WarpId warp = from->step_position.warp;
    for (const Lanes lanes : {Lanes{LaneMask::only(from->lane), LaneMask::all(), from->lane}, Lanes{LaneMask::all()}}) {
      CUDARR_TRY(found, find_breakpoint(warp, get_remaining_steps(*from), lanes));
      stop = std::move(found);
      if (stop) break;
    }
    if (stop)
      end = stop->position.step_position;
    else if (is_forward() && timeline_.find_fault(warp, 0) && from->step_position.step < timeline_.get_step_limit(warp))
      end = StepPosition{warp, timeline_.get_step_limit(warp)};
  }
  CUDARR_TRY(far, end            ? timeline_.get_boundary_number(*end)
                  : is_forward() ? timeline_.get_number_range().end
                                 : StepIndex(0));
  CUDARR_TRY(watched, find_watchpoint(make_number_range(boundary, far), direction_));
  if (end) return watched ? watched : stop;

  // Another warp's history begins before the present step when barriers tie the two. Going back there with a
  // watchpoint set would find the same writes again, without end.
  std::optional<NumberRange> numbers;
  if (has_enabled_watchpoint(breakpoints_))
    numbers = make_number_range(boundary, watched ? watched->watch->number + 1 : far);
  CUDARR_TRY(later,
             find_in_later_warps(from.transform([](ThreadPosition at) { return at.step_position.warp; }), numbers));
  return later ? later : watched;
}

Result<std::optional<Hit>> HitSearch::find_unordered_hit(ThreadPosition from, StepIndex boundary) {
  const Trace& trace = timeline_.trace();
  if (from.step_position.step.value >= trace.step_count(from.step_position.warp)) return std::nullopt;
  const NumberRange all = timeline_.get_number_range();
  CUDARR_TRY(hit, is_forward() ? find_watchpoint({all.begin, boundary}, Direction::kBackward)
                               : find_watchpoint({boundary, all.end}, Direction::kForward));
  if (!hit || hit->position.step_position.warp == from.step_position.warp) return std::nullopt;
  const StepPosition other = hit->watch->cause.step_position;
  CUDARR_TRY(ordered, is_forward() ? trace.happens_before(other, from.step_position)
                                   : trace.happens_before(from.step_position, other));
  return ordered ? std::nullopt : hit;
}

Result<> check_condition(const Timeline& timeline, Evaluator& evaluator, const std::vector<BreakpointSite>& sites,
                         const Expression& condition) {
  const Breakpoints unconditional = {{1, {.sites = sites}}};
  CUDARR_TRY(
      hit,
      HitSearch(timeline, evaluator, unconditional, Direction::kForward).find_next_hit(std::nullopt, StepIndex(0)));
  if (!hit) return {};
  CUDARR_TRY(cursor, Cursor::open(timeline.trace(), hit->position.step_position));
  CUDARR_CHECK(test_condition(evaluator, condition, cursor, hit->position.lane, hit->position.hidden_levels));
  return {};
}

}  // namespace cudarr
