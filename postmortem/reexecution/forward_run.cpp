#include "postmortem/reexecution/forward_run.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "analysis/fault/loops.h"
#include "emulator/block_runner.h"
#include "postmortem/reexecution/step_recording.h"
#include "sass/target/abi.h"

namespace cudarr::reexecution {
namespace {

constexpr uint64_t kMaxForwardSteps = 1 << 20;  // Of a block.
constexpr uint64_t kMinForwardSteps = 1 << 14;  // Of a block, whatever the time budget.
constexpr uint64_t kForwardSliceStepsPerWarp = 64;
constexpr size_t kMaxForwardPathSteps = 1 << 14;  // Retained for each warp.
constexpr uint64_t kMaxRestoredStackBytes = 16 << 10, kMaxForwardCachedBytes = 256 << 20;

// ---- The stopped state.

// The lanes whose registers or PC are not those of the kernel.
LaneMask get_unrestorable_lanes(const StoppedWarp& stopped) {
  LaneMask lanes = stopped.in_driver;
  for (const unsigned lane : stopped.valid)
    if (!stopped.next[lane]) lanes |= LaneMask::only(lane);
  return lanes;
}

// The PC of a lane that waits is already past the instruction, which must execute again to restore the wait.
InstructionIndex get_resume_instruction(const Code& code, const StoppedWarp& stopped, unsigned lane) {
  const InstructionIndex next = stopped.next[lane].value_or(code.entry);
  if (next.value == 0) return next;
  const Instruction& previous = code[next - 1];
  const bool waits_for_lanes = previous.flow == Flow::kWarpSync && previous.writes.empty() && !stopped.active.has(lane);
  return previous.flow == Flow::kBarrier || waits_for_lanes ? next - 1 : next;
}

emulator::MemoryImage read_stopped_stack(const KernelModel& model, const CapturedWarp& warp, unsigned lane) {
  const auto& stack = model.get_launch().stack_range;
  const auto pointer = warp.stopped->registers.read(kStackPointer, lane);
  if (!stack || !pointer) return {};
  const uint64_t size = stack->first.value + stack->size - *pointer;
  if (size > std::min(stack->size, kMaxRestoredStackBytes)) return {};
  Bytes bytes(size);
  if (!model.get_snapshot().read_local(*warp.state, lane, DeviceAddress(*pointer), bytes)) return {};
  return {std::move(bytes)};
}

emulator::BlockState read_stopped_block(const KernelModel& model, const CapturedBlock& block) {
  emulator::BlockState state;
  state.warps.resize(block.warps.size());
  for (size_t index = 0; index < block.warps.size(); ++index) {
    const CapturedWarp& warp = block.warps[index];
    if (!warp.stopped || !warp.state) continue;
    const StoppedWarp& stopped = *warp.stopped;
    emulator::WarpState& restored = state.warps[index];
    restored.live_lanes = stopped.valid;
    for (const Register reg : stopped.registers.get_known_registers())
      write_emulated_register(restored.registers, reg, stopped.registers[reg]);
    for (const unsigned lane : stopped.valid) {
      restored.next_instructions[lane] = get_resume_instruction(model.get_code(), stopped, lane);
      restored.local_memory[lane] = read_stopped_stack(model, warp, lane);
    }
    if (!state.shared_memory.bytes.empty()) continue;
    if (Bytes bytes(std::min(model.get_shared_size(), uint32_t{1} << kClusterRankShift));
        model.get_snapshot().read_shared(*warp.state, {}, bytes))
      state.shared_memory.bytes = std::move(bytes);
  }
  return state;
}

// Stands for each other block of the cluster. Its lanes are parked, so the cluster's barrier waits for them.
emulator::BlockState make_peer_block(const KernelModel& model) {
  emulator::BlockState state;
  state.warps.resize(1);
  state.warps.front().live_lanes = LaneMask::only(0);
  state.warps.front().next_instructions.fill(model.get_code().entry);
  return state;
}

// ---- The run.

struct ForwardStep {
  InstructionIndex instruction;
  LaneMask active, executed;
  uint32_t index = 0;  // Among the steps of the block.
};

// The latest execution of one instruction by each lane of a warp.
struct LatestExecution {
  LaneMask executed;
  LaneMask repeated;  // Their address and results were those of the execution before.
  Row hashes{};       // Of the address and the results.
};

// The latest access of one instruction that reads shared or global memory, by each lane of a warp.
struct LatestLoad {
  LaneMask lanes;
  LaneMask shared_lanes;
  uint32_t size = 0;
  emulator::LaneAddresses addresses{};
};

struct ForwardWarp {
  LaneMask unrestorable;
  LaneMask assumed;  // An unknown branch condition was chosen for them.
  LaneMask exited;
  std::vector<ForwardStep> steps;                            // The latest ones.
  std::unordered_map<uint32_t, LatestExecution> executions;  // By instruction.
  std::unordered_map<uint32_t, LatestLoad> loads;            // By instruction.
};

class ForwardObserver final : public emulator::Observer {
 public:
  ForwardObserver(const KernelModel& model, const CapturedBlock& block)
      : model_(model), code_(model.get_code()), block_(block), warps_(block.warps.size()) {
    for (size_t index = 0; index < warps_.size(); ++index) {
      if (const auto& stopped = block.warps[index].stopped)
        warps_[index].unrestorable = get_unrestorable_lanes(*stopped);
      has_unknown_effect_ |= !warps_[index].unrestorable.empty();
    }
  }

  void before_instruction(emulator::WarpEvent& event) override {
    address_hashes_ = {};
    if (event.block_index != block_.index) {
      event.lanes_to_park = event.active;
      return;
    }
    event.lanes_to_park = warps_[event.warp_index].unrestorable & event.active;
    const Flow flow = code_[event.instruction].flow;
    if (flow == Flow::kBranch || flow == Flow::kExit) choose_unknown_condition(event);
  }

  void before_access(emulator::WarpEvent& event, const emulator::LaneAccess& access) override {
    for (const unsigned lane : access.lanes) address_hashes_[lane] += static_cast<uint32_t>(access.addresses[lane]);
    has_unknown_effect_ |= access.kind != AccessKind::kRead && !access.unknown_lanes.empty();
    if (access.kind == AccessKind::kWrite || access.space == Space::kLocal || access.size > sizeof(uint64_t)) return;
    LatestLoad& load = warps_[event.warp_index].loads[event.instruction.value];
    load.lanes = (load.lanes | access.lanes) & ~access.unknown_lanes;
    load.shared_lanes =
        access.space == Space::kShared ? load.shared_lanes | access.lanes : load.shared_lanes & ~access.lanes;
    load.size = access.size;
    for (const unsigned lane : access.lanes) load.addresses[lane] = access.addresses[lane];
  }

  void after_instruction(emulator::WarpEvent& event) override {
    ForwardWarp& warp = warps_[event.warp_index];
    const LaneMask executed = event.executed | event.unknown_guard;
    if (warp.steps.size() == kMaxForwardPathSteps)
      warp.steps.erase(warp.steps.begin(), warp.steps.begin() + (kMaxForwardPathSteps / 2));
    warp.steps.push_back({event.instruction, event.active, executed, ++step_count_});
    if (code_[event.instruction].flow == Flow::kExit) warp.exited |= find_exiting_lanes(event);

    const Row hashes = hash_results(event);
    LatestExecution& latest = warp.executions[event.instruction.value];
    LaneMask repeated;
    for (const unsigned lane : executed)
      if (std::exchange(latest.hashes[lane], hashes[lane]) == hashes[lane]) repeated |= LaneMask::only(lane);
    repeated &= latest.executed;
    latest.repeated = (latest.repeated & ~executed) | repeated;
    latest.executed |= executed;
    if (repeated != executed) last_change_step_ = step_count_;
  }

  const ForwardWarp& get_warp(size_t index) const { return warps_[index]; }
  uint32_t get_step_count() const { return step_count_; }
  uint32_t get_last_change_step() const { return last_change_step_; }
  // Whether the run may differ from what the block would do on the GPU.
  bool has_unknown_effect() const { return has_unknown_effect_; }

  // A first execution counts as a change, so each loop has had several whole iterations without one.
  bool has_reached_fixed_point() const {
    return step_count_ >= (4 * uint64_t{last_change_step_}) + (kForwardSliceStepsPerWarp * warps_.size());
  }

 private:
  LaneMask find_exiting_lanes(const emulator::WarpEvent& event) const {
    LaneMask lanes = event.executed;
    for (const Guard& condition : list_branch_conditions(code_[event.instruction])) {
      const LaneMask values = event.registers.get_predicate(sass::get_slot(condition.predicate));
      lanes &= condition.inverted ? ~values : values;
    }
    return lanes;
  }

  // An unknown result hashes as 0.
  Row hash_results(const emulator::WarpEvent& event) const {
    constexpr uint32_t kMultiplier = 0x9e3779b1;
    Row hashes = address_hashes_;
    for (const Register reg : code_[event.instruction].writes) {
      const LaneValues values = read_emulated_register(event.registers, reg);
      for (unsigned lane = 0; lane < kLanes; ++lane) hashes[lane] = (hashes[lane] * kMultiplier) + values.lanes[lane];
    }
    return hashes;
  }

  // For each instruction, the length of the shortest path from it to `target`, or UINT32_MAX.
  const std::vector<uint32_t>& get_distances(InstructionIndex target) {
    const auto [entry, is_inserted] = distances_.try_emplace(target.value);
    std::vector<uint32_t>& distances = entry->second;
    if (!is_inserted) return distances;
    distances.assign(code_.instructions.size() + 1, UINT32_MAX);
    distances[target.value] = 0;
    std::vector<InstructionIndex> queue = {target};
    for (size_t position = 0; position < queue.size(); ++position) {
      const InstructionIndex index = queue[position];
      for (const InstructionIndex predecessor : model_.get_predecessors(index)) {
        if (distances[predecessor.value] != UINT32_MAX) continue;
        distances[predecessor.value] = distances[index.value] + 1;
        queue.push_back(predecessor);
      }
    }
    return distances;
  }

  void choose_unknown_condition(emulator::WarpEvent& event) {
    constexpr size_t kMaxTargetCount = 64;
    const Instruction& instruction = code_[event.instruction];
    const std::vector<Guard> conditions = list_branch_conditions(instruction);
    const LaneMask unknown = find_undecided_lanes(conditions, event.registers) & event.active & ~event.lanes_to_park;
    LaneMask chosen, taken;
    for (const unsigned lane : unknown) {
      if (distances_.size() > kMaxTargetCount) distances_.clear();
      const std::vector<uint32_t>& distances = get_distances(*block_.warps[event.warp_index].stopped->next[lane]);
      const uint32_t if_taken =
          instruction.flow == Flow::kBranch ? distances[instruction.targets.front().value] : UINT32_MAX;
      const uint32_t otherwise = distances[event.instruction.value + 1];
      if (std::min(if_taken, otherwise) == UINT32_MAX) continue;
      chosen |= LaneMask::only(lane);
      if (if_taken < otherwise) taken |= LaneMask::only(lane);
    }
    for (const Guard& condition : conditions) decide_condition(condition, chosen, taken, event.registers);
    warps_[event.warp_index].assumed |= chosen;
    has_unknown_effect_ |= !unknown.empty();
  }

  const KernelModel& model_;
  const Code& code_;
  const CapturedBlock& block_;
  std::vector<ForwardWarp> warps_;
  std::unordered_map<uint32_t, std::vector<uint32_t>> distances_;  // By target instruction.
  Row address_hashes_{};                                           // Of the current instruction.
  uint32_t step_count_ = 0, last_change_step_ = 0;
  bool has_unknown_effect_ = false;
};

// ---- The loop of a lane.

// Returns the instructions that load a value from which a branch in `steps` computes its condition, the latest first.
// `steps` is one iteration of a loop. `is_root` selects the branches.
std::vector<InstructionIndex> find_deciding_loads(const Code& code, std::span<const ForwardStep> steps, unsigned lane,
                                                  const std::function<bool(InstructionIndex)>& is_root) {
  std::vector<InstructionIndex> loads;
  RegisterSet needed;
  // A value may come from the iteration before.
  for (size_t position = 2 * steps.size(); position-- > 0;) {
    const ForwardStep& step = steps[position % steps.size()];
    const Instruction& instruction = code[step.instruction];
    const bool is_needed = std::ranges::any_of(instruction.writes, [&](Register reg) { return needed.has(reg); });
    if (!is_needed && !is_root(step.instruction)) continue;
    if (step.executed.has(lane)) {
      for (const Register reg : instruction.writes) needed.remove(reg);
      const bool is_load = std::ranges::any_of(instruction.accesses,
                                               [](const Access& access) { return access.space != Space::kConstant; });
      if (!is_load) needed.add(instruction.reads);
      if (is_load && !std::ranges::contains(loads, step.instruction)) loads.push_back(step.instruction);
    }
    if (instruction.guard) needed.add(instruction.guard->predicate);
  }
  return loads;
}

// Paths that the run did not take count too.
bool may_leave_loop(const Code& code, const ExecutedLoop& loop) {
  for (InstructionIndex index = loop.head; index <= loop.tail; index = index + 1) {
    const Flow flow = code[index].flow;
    if (is_loop_exit(code, loop, index) || flow == Flow::kCall || flow == Flow::kReturn || flow == Flow::kTrap)
      return true;
  }
  return false;
}

struct LaneLoop {
  Forecast forecast;  // Without lanes and polls.
  std::vector<InstructionIndex> deciding_loads;
};

// Only the steps after `first_step` count.
std::optional<LaneLoop> find_lane_loop(const Code& code, const ForwardWarp& warp, unsigned lane, uint32_t first_step) {
  std::vector<ForwardStep> steps;
  std::vector<InstructionIndex> path;
  for (const ForwardStep& step : warp.steps) {
    if (step.index <= first_step || !step.active.has(lane)) continue;
    steps.push_back(step);
    path.push_back(step.instruction);
  }
  const std::optional<ExecutedLoop> loop = find_loop(code, path);
  if (!loop) return std::nullopt;
  const std::span<const ForwardStep> iteration = loop->get_last_iteration(steps);
  std::vector<InstructionIndex> loads = find_deciding_loads(
      code, iteration, lane, [&](InstructionIndex index) { return is_loop_exit(code, *loop, index); });
  const bool has_exit = may_leave_loop(code, *loop);
  // Another branch may decide whether the lane gets to an exit, or sets the flag that an exit tests.
  if (loads.empty() && has_exit)
    loads = find_deciding_loads(code, iteration, lane,
                                [&](InstructionIndex index) { return code[index].flow == Flow::kBranch; });
  return LaneLoop{{.head = loop->head, .tail = loop->tail, .has_exit = has_exit}, std::move(loads)};
}

// Returns those of `lanes` that executed the same retained steps as the lowest of them.
LaneMask find_converged_lanes(const ForwardWarp& warp, LaneMask lanes) {
  const unsigned lane = lanes.lowest();
  for (const ForwardStep& step : warp.steps)
    for (const LaneMask mask : {step.active, step.executed}) lanes &= mask.has(lane) ? mask : ~mask;
  return lanes;
}

// The state in which a run ended.
class ForecastBuilder {
 public:
  ForecastBuilder(const Code& code, const ForwardObserver& observer, const emulator::BlockRunner& runner,
                  emulator::GlobalMemory& memory)
      : code_(code), observer_(observer), runner_(runner), memory_(memory) {}

  // `lanes` are those that had not exited at the stop.
  std::vector<Forecast> build_forecasts(unsigned warp_index, LaneMask lanes) const {
    const emulator::RunResult& result = runner_.get_result();
    const bool is_certain = !observer_.has_unknown_effect() && result.lost.empty();
    const uint32_t step_count = observer_.get_step_count();
    if (!result.faults.empty()) return {};
    if (is_certain && have_all_lanes_exited())
      return {{.lanes = lanes, .outcome = ForecastOutcome::kBlockExits, .step_count = step_count}};

    const ForwardWarp& warp = observer_.get_warp(warp_index);
    lanes &= ~warp.exited;
    for (const emulator::LostLanes& lost : result.lost)
      if (lost.group.warp_index == warp_index && lost.cause != emulator::LossCause::kWaitsForLostLane)
        lanes &= ~lost.group.lanes;
    const bool is_stuck = result.status != emulator::RunStatus::kRunning || observer_.has_reached_fixed_point();
    const uint32_t first_step = is_stuck ? observer_.get_last_change_step() : step_count / 2;
    std::vector<Forecast> forecasts;
    while (!lanes.empty()) {
      const LaneMask group = find_converged_lanes(warp, lanes);
      lanes &= ~group;
      const std::optional<LaneLoop> loop = find_lane_loop(code_, warp, group.lowest(), first_step);
      for (const unsigned lane : loop ? group : LaneMask()) {
        Forecast forecast = loop->forecast;
        forecast.step_count = step_count;
        forecast.outcome = warp.assumed.has(lane)   ? ForecastOutcome::kUnknownCondition
                           : is_stuck && is_certain ? ForecastOutcome::kRepeats
                                                    : ForecastOutcome::kStillRunning;
        forecast.polls = list_polls(warp, loop->deciding_loads, lane);
        if (!forecasts.empty()) forecast.lanes = forecasts.back().lanes;
        if (forecasts.empty() || forecasts.back() != forecast) forecasts.emplace_back(std::move(forecast)).lanes = {};
        forecasts.back().lanes |= LaneMask::only(lane);
      }
    }
    return forecasts;
  }

 private:
  // The parked lanes of the cluster's other blocks do not count.
  bool have_all_lanes_exited() const {
    const emulator::RunResult& result = runner_.get_result();
    return result.status != emulator::RunStatus::kRunning &&
           std::ranges::all_of(result.pending, &emulator::PendingLanes::is_parked);
  }

  std::vector<PolledLoad> list_polls(const ForwardWarp& warp, std::span<const InstructionIndex> loads,
                                     unsigned lane) const {
    std::vector<PolledLoad> polls;
    for (const InstructionIndex index : loads) {
      const auto found = warp.loads.find(index.value);
      if (found == warp.loads.end() || !found->second.lanes.has(lane) ||
          !warp.executions.at(index.value).repeated.has(lane))
        continue;
      const LatestLoad& load = found->second;
      const MemoryLocation location{load.shared_lanes.has(lane) ? Space::kShared : Space::kGlobal,
                                    DeviceAddress(load.addresses[lane])};
      if (polls.size() < Forecast::kMaxPollCount && !std::ranges::contains(polls, location, &PolledLoad::location))
        polls.push_back({index, location, static_cast<uint8_t>(load.size), read_value(location, load.size)});
    }
    return polls;
  }

  std::optional<uint64_t> read_value(MemoryLocation location, uint32_t size) const {
    const emulator::AddressRange range{location.address, size};
    const emulator::MemoryImage image =
        location.space == Space::kShared
            ? runner_.read_shared_memory(location.address.value >> kClusterRankShift, range)
            : memory_.read(range);
    if (emulator::find_reason(image.reasons.data(), image.reasons.size()) != UnknownReason::kNone) return std::nullopt;
    uint64_t value = 0;
    std::memcpy(&value, image.bytes.data(), size);
    return value;
  }

  const Code& code_;
  const ForwardObserver& observer_;
  const emulator::BlockRunner& runner_;
  emulator::GlobalMemory& memory_;
};

}  // namespace

void add_forecasts(const KernelModel& model, CapturedBlock& block, TimeBudget& budget) {
  const SnapshotMemory source(model.get_snapshot());
  emulator::GlobalMemory memory(source, kMaxForwardCachedBytes);
  ForwardObserver observer(model, block);
  auto runner = emulator::BlockRunner::create(model.get_program(), model.get_launch(), memory,
                                              {.quantum = kForwardSliceStepsPerWarp,
                                               .continues_after_unknown_address = true,
                                               .ignores_missing_global_stores = true,
                                               .observer = &observer});
  if (!runner) return;  // Re-execution reports the same error.
  const emulator::BlockState state = read_stopped_block(model, block), peer_state = make_peer_block(model);
  std::vector<const emulator::BlockState*> states(model.get_launch().cluster_size.volume(), &peer_state);
  states[runner->get_block_rank(block.index)] = &state;
  runner->start(block.index, states);
  while (runner->run(kForwardSliceStepsPerWarp * block.warps.size()) == emulator::RunStatus::kRunning) {
    const uint64_t step_count = runner->get_result().step_count;
    if (observer.has_reached_fixed_point() || step_count >= kMaxForwardSteps ||
        (step_count >= kMinForwardSteps && !budget.has_time_left()))
      break;
  }
  const ForecastBuilder builder(model.get_code(), observer, *runner, memory);
  for (unsigned index = 0; index < block.warps.size(); ++index)
    if (auto& stopped = block.warps[index].stopped) stopped->forecasts = builder.build_forecasts(index, stopped->valid);
}

}  // namespace cudarr::reexecution
