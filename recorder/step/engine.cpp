#include "recorder/step/engine.h"

#include <algorithm>

#include "common/plural.h"
#include "postmortem/stop_memory.h"
#include "recorder/debugger/live_snapshot.h"

namespace cudarr {
namespace {

// Warps are stepped round-robin, since one may be polling for another.
constexpr unsigned kStepsPerTimeSlice = 64;
constexpr unsigned kMaxResumeAttempts = 3;

bool is_on_line(const Code& code, const Instruction& instruction, const LineBound& line) {
  for (auto location = instruction.location; location; location = code.locations[*location].caller) {
    const std::string path = "/" + code.files[code.locations[*location].file].path;
    if (code.locations[*location].line == line.line && (line.file.empty() || path.ends_with("/" + line.file)))
      return true;
  }
  return false;
}

bool is_stopped_at(const WarpState& warp, const std::vector<DeviceAddress>& starts, unsigned distance) {
  return !warp.in_driver.has(warp.get_leader_lane()) &&
         std::ranges::count(starts, warp.pc[warp.get_leader_lane()] - distance) > 0;
}

bool is_same_warp(const WarpState& one, const WarpState& other) {
  return one.slot == other.slot && one.is_same_block(other);
}

}  // namespace

Result<std::vector<DeviceAddress>> StepEngine::find_start_addresses(const LoadedKernel& kernel) const {
  if (!options_.from) return std::vector{kernel.entry()};
  // In each range of the line, the first instruction that is sure to be followed by the next.
  std::vector<DeviceAddress> starts;
  bool found = false;
  for (const Instruction& instruction : kernel.code().instructions) {
    const bool on_line = is_on_line(kernel.code(), instruction, *options_.from);
    if (on_line && !found && instruction.flow == Flow::kNext) starts.push_back(instruction.address);
    found = on_line && (found || instruction.flow == Flow::kNext);
  }
  return starts;
}

Result<> StepEngine::set_breakpoints(StepTarget& target, std::optional<unsigned> distance) {
  if (target.armed == distance) return {};
  const uint32_t device = target.kernel->function.device;
  // These are addresses of instructions already, which is all that getAdjustedCodeAddress would ensure.
  for (const DeviceAddress start : target.starts) {
    if (target.armed) CUDARR_CHECK(CUDARR_CALL(debugger_.api(), unsetBreakpoint, device, start.value + *target.armed));
    if (distance) CUDARR_CHECK(CUDARR_CALL(debugger_.api(), setBreakpoint, device, start.value + *distance));
  }
  target.armed = distance;
  return {};
}

Result<> StepEngine::retire(StepTarget& target) {
  if (!is_step_limit_reached())
    warps_missed_ +=
        target.selected_warp_count - std::min<uint64_t>(target.selected_warp_count, target.stepped_warps.size());
  return set_breakpoints(target, std::nullopt);
}

Result<bool> StepEngine::register_launches(LoadedKernel& kernel, const std::vector<Launch>& launches, bool has_run,
                                           AgentControl& agent) {
  StepTarget target{&kernel, launches};
  for (const Launch& launch : launches)
    if (options_.selection.has_launch(launch.id))
      target.selected_warp_count += options_.selection.count_warps(launch.grid, launch.block);
  if (target.selected_warp_count == 0) return false;
  CUDARR_CHECK(kernels_.decode(kernel));
  CUDARR_TRY(starts, find_start_addresses(kernel));
  if (starts.empty()) return false;
  target.starts = std::move(starts);
  CUDARR_CHECK(agent.synchronize());  // Earlier launches must not run into the breakpoint.

  std::unique_lock lock(mutex_);
  if (is_step_limit_reached() || closed_ || stopped_) return false;
  if (const auto earlier = std::ranges::find(targets_, &kernel, &StepTarget::kernel); earlier != targets_.end()) {
    CUDARR_CHECK(retire(*earlier));
    targets_.erase(earlier);
  }
  if (!has_run) CUDARR_CHECK(set_breakpoints(target, 0));
  holds_launch_ = target.to_be_armed = has_run;
  selected_warp_count_ += target.selected_warp_count;
  targets_.push_back(std::move(target));
  debugger_.wake();
  released_.wait(lock, [this] { return !holds_launch_; });
  return true;
}

bool StepEngine::awaits_stop() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(targets_, &StepTarget::to_be_armed);
}

void StepEngine::release(bool permanently) {
  const std::scoped_lock lock(mutex_);
  closed_ |= permanently;
  if (closed_ || std::ranges::none_of(targets_, &StepTarget::to_be_armed)) holds_launch_ = false;
  released_.notify_all();
}

bool StepEngine::is_breakpoint(const WarpState& warp) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(targets_, [&](const StepTarget& target) {
    return target.armed && is_stopped_at(warp, target.starts, *target.armed);
  });
}

// The launch that a warp of the target's kernel belongs to, if it is one of the target's.
Result<const Launch*> StepEngine::identify_launch(StepTarget& target, const WarpState& warp) {
  const size_t index = std::ranges::find(target.grids, warp.grid) - target.grids.begin();
  if (index >= target.launches.size()) return nullptr;
  if (index == target.grids.size()) {
    CUDARR_TRY(grid, read_grid(debugger_.api(), warp.slot.device, warp.grid));
    const Launch& launch = target.launches[index];
    if (grid.entry != target.kernel->entry() || grid.size != launch.grid || grid.block_size != launch.block)
      return nullptr;
    target.grids.push_back(warp.grid);
  }
  return &target.launches[index];
}

Result<> StepEngine::step_target(StepTarget& target, const std::vector<WarpState>& warps) {
  const Selection& selection = options_.selection;
  const std::optional<unsigned> armed = target.armed;
  bool waited = false;
  for (auto first = warps.begin(); first != warps.end() && !stopped_ && !is_step_limit_reached();) {
    const auto end =
        std::find_if_not(first, warps.end(), [&](const WarpState& warp) { return warp.is_same_block(*first); });
    const std::span<const WarpState> block(std::exchange(first, end), end);
    const auto is_at_start = [&](const WarpState& warp) {
      return is_stopped_at(warp, target.starts, 0) || is_stopped_at(warp, target.starts, kInstructionBytes);
    };
    if (std::ranges::none_of(block, is_at_start)) continue;
    CUDARR_TRY(launch, identify_launch(target, block.front()));
    if (launch == nullptr || !selection.has_launch(launch->id) ||
        !selection.has_block(launch->grid, block.front().block))
      continue;

    const auto key = [&](uint32_t index) {
      return std::tuple(block.front().grid, launch->grid.to_linear_index(block.front().block), index);
    };
    std::vector<WarpState> ready_warps;
    for (const WarpState& warp : block)
      if (const uint32_t index = warp.get_warp_index(launch->block);
          is_at_start(warp) && selection.has_warp(index) && !target.stepped_warps.contains(key(index)))
        ready_warps.push_back(warp);
    if (ready_warps.empty()) continue;
    // Stepping over a barrier moves the block's other warps, which must not miss their start that way.
    if (std::ranges::count_if(block, is_at_start) < count_block_warps(launch->block) &&
        target.resume_attempts < kMaxResumeAttempts) {
      waited = true;
      continue;
    }
    CUDARR_CHECK(set_breakpoints(target, std::nullopt));
    for (const WarpState& warp : ready_warps) target.stepped_warps.insert(key(warp.get_warp_index(launch->block)));
    CUDARR_CHECK(create_steppers(target, *launch, ready_warps));
    CUDARR_CHECK(step_block());
  }
  target.resume_attempts = waited ? target.resume_attempts + 1 : 0;
  if (stopped_ || is_step_limit_reached() || target.stepped_warps.size() >= target.selected_warp_count)
    return set_breakpoints(target, std::nullopt);
  const bool was_hit =
      std::ranges::any_of(warps, [&](const WarpState& warp) { return is_stopped_at(warp, target.starts, *armed); });
  return set_breakpoints(target, waited || !was_hit ? *armed : kInstructionBytes - *armed);
}

Result<> StepEngine::create_steppers(StepTarget& target, const Launch& launch,
                                     const std::vector<WarpState>& ready_warps) {
  const DebuggerApi& api = debugger_.api();
  const LoadedKernel& kernel = *target.kernel;
  Warp warp{
      .launch = launch.id, .grid_size = launch.grid, .block_size = launch.block, .block = ready_warps.front().block};
  warp.from_entry = !options_.from;
  const WarpState& first = ready_warps.front();
  warp.windows =
      read_windows(kernel.code(), read_constant_bank(api, first.slot.device, first.grid, 0).value_or(Bytes()));
  for (const WarpState& state : ready_warps) {
    warp.index = state.get_warp_index(launch.block);
    WarpStepper& stepper = steppers_.emplace_back(api, state, WarpHistory(kernel, warp));
    if (!warp.from_entry)
      CUDARR_CHECK(stepper.observe_registers());
    else if (state.pc[state.get_leader_lane()] != kernel.entry())
      CUDARR_CHECK(stepper.log_entry());
  }
  steppers_.sort([](WarpStepper& a, WarpStepper& b) { return a.history().warp.index < b.history().warp.index; });
  return {};
}

Result<> StepEngine::step_block() {
  using Outcome = WarpStepper::Outcome;
  std::set<const WarpStepper*> at_barrier;
  for (auto stepper = steppers_.begin(); !steppers_.empty() && !is_step_limit_reached();) {
    if (stepper == steppers_.end()) stepper = steppers_.begin();
    // When all warps are at the barrier, one step moves them all past it, and the others only refresh their state.
    const bool crosses = at_barrier.size() == steppers_.size();
    if (crosses) at_barrier.clear();
    Outcome outcome = Outcome::kAtBarrier;
    if (!at_barrier.contains(&*stepper)) {
      CUDARR_TRY(present, stepper->refresh());
      outcome = present ? Outcome::kStepped : Outcome::kExited;
    }
    for (unsigned turn = 0; turn < kStepsPerTimeSlice && outcome == Outcome::kStepped && !is_step_limit_reached();
         ++turn) {
      if (stopped_ = interrupted_(); stopped_) return {};
      const auto start = std::chrono::steady_clock::now();
      const uint64_t before = stepper->history().get_step_count();
      CUDARR_TRY(next, stepper->step());
      outcome = next;
      step_count_ += stepper->history().get_step_count() - before;
      stepping_time_ += std::chrono::steady_clock::now() - start;
      report_progress();
    }
    if (outcome == Outcome::kFaulted) {
      stopped_ = true;
      faulted_warp_ = stepper->state();
      return {};
    }
    if (outcome == Outcome::kAtBarrier) at_barrier.insert(&*stepper);
    if (outcome == Outcome::kExited) exited_.push_back(stepper->state());
    if (outcome == Outcome::kUnsteppable) ++unsteppable_warps_;
    const bool has_ended = outcome == Outcome::kExited || outcome == Outcome::kUnsteppable;
    if (has_ended) CUDARR_CHECK(write(*stepper));
    stepper = has_ended ? steppers_.erase(stepper) : std::next(stepper);
  }
  for (; !steppers_.empty(); steppers_.pop_front()) CUDARR_CHECK(write(steppers_.front()));
  return {};
}

void StepEngine::report_progress() {
  if (!options_.on_progress) return;
  std::optional<uint64_t> expected = options_.steps;
  if (recorded_warp_count_ > 0)
    expected =
        std::min(expected.value_or(~uint64_t{0}), recorded_step_count_ / recorded_warp_count_ * selected_warp_count_);
  options_.on_progress({step_count_, stepping_time_.count(), expected});
}

Result<> StepEngine::write(WarpStepper& stepper) {
  if (stepper.history().get_step_count() == 0) return {};
  ++recorded_warp_count_;
  recorded_step_count_ += stepper.history().get_step_count();
  warps_with_gaps_ += stepper.has_lost_steps() ? 1 : 0;
  CUDARR_CHECK(output_.add_steps(stepper.history()));
  return {};
}

Result<> StepEngine::step_ready_warps() {
  const std::scoped_lock lock(mutex_);
  if (targets_.empty()) return {};
  CUDARR_TRY(warps, read_all_warps(LiveSnapshot(debugger_)));
  for (StepTarget& target : targets_)
    if (target.armed && !stopped_) CUDARR_CHECK(step_target(target, warps));
  for (StepTarget& target : targets_) {
    if (std::exchange(target.to_be_armed, false)) CUDARR_CHECK(set_breakpoints(target, 0));
    if (stopped_)
      CUDARR_CHECK(set_breakpoints(target, std::nullopt));  // After an interrupt, the program runs on unstepped.
  }
  return {};
}

void StepEngine::drop_exited(StopSite& site) {
  const std::scoped_lock lock(mutex_);
  for (std::vector<WarpState>& block : site.blocks)
    std::erase_if(block, [&](const WarpState& warp) {
      return !warp.has_faulted() && std::ranges::any_of(exited_, std::bind_front(is_same_warp, warp));
    });
  std::erase_if(site.blocks, [](const auto& block) { return block.empty(); });
}

void StepEngine::recover(StoppedBlock& block) {
  const std::scoped_lock lock(mutex_);
  for (BlockWarp& warp : block.warps) {
    const auto stepper = std::ranges::find_if(steppers_, [&](const WarpStepper& candidate) {
      return warp.live && is_same_warp(candidate.state(), warp.live->state);
    });
    if (stepper == steppers_.end()) continue;
    ++recorded_warp_count_;
    warp.history = std::move(stepper->history());
    steppers_.erase(stepper);
  }
}

Result<> StepEngine::finish() {
  const std::scoped_lock lock(mutex_);
  for (; !steppers_.empty(); steppers_.pop_front()) CUDARR_CHECK(write(steppers_.front()));
  for (StepTarget& target : targets_) {
    target.armed.reset();  // The program has exited, so its breakpoints no longer exist.
    CUDARR_CHECK(retire(target));
  }
  if (is_step_limit_reached())
    output_.add_loss(LossKind::kStepsNotKept, 1,
                     format_text("Stepping ended after {}, as --steps asked.", format_count(step_count_, "step")));
  output_.add_loss(LossKind::kStepsNotKept, warps_with_gaps_,
                   format_text("The driver moved {} while others were stepped, which left gaps.",
                               format_count(warps_with_gaps_, "warp")));
  output_.add_loss(LossKind::kStepsNotKept, unsteppable_warps_,
                   format_text("The driver could not single-step {} any further, so later steps are missing.",
                               format_count(unsteppable_warps_, "warp")));
  if (recorded_warp_count_ > 0)
    output_.add_loss(LossKind::kStepsNotKept, warps_missed_,
                     format_text("{} of the selection never reached the point where stepping starts.",
                                 format_count(warps_missed_, "warp")));
  return {};
}

}  // namespace cudarr
