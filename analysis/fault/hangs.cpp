#include "analysis/fault/hangs.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "analysis/fault/loops.h"
#include "analysis/host/provenance.h"
#include "analysis/host/reruns.h"
#include "analysis/location_key.h"
#include "replayer/cursor.h"
#include "replayer/lane_walk.h"
#include "sass/analysis/control_flow.h"
#include "sass/semantics/async.h"
#include "sass/semantics/lower.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

constexpr size_t kMaxLoopSearchSteps = 16384;  // Of one thread, in the search for its loop.
constexpr size_t kMaxWaitLoopSteps = 16;       // Of an iteration that only tests an mbarrier.
constexpr size_t kMaxLoopExits = 2;            // For which a chain is computed.
constexpr size_t kMaxBarrierWaits = 3;         // Of one block.

struct ExecutedStep {
  StepPosition step_position;
  InstructionIndex instruction;
};

// A lane's latest steps, the earliest first.
Result<std::vector<ExecutedStep>> get_latest_steps(const Trace& trace, WarpId warp, unsigned lane) {
  std::vector<ExecutedStep> steps;
  LaneWalk walk(trace, {warp, WarpStep(trace.step_count(warp))}, lane);
  while (steps.size() < kMaxLoopSearchSteps) {
    CUDARR_TRY(step, walk.step_backward([](auto) { return true; }));
    if (step == nullptr) break;
    steps.push_back({walk.position(), step->instruction});
  }
  std::ranges::reverse(steps);
  return steps;
}

bool is_memory_barrier_test(const Code& code, InstructionIndex index) {
  return code[index].accesses.size() == 1 && code[index].accesses.front().space == Space::kShared &&
         sass::lower(code[index], code).find_attributes<sass::BarrierTest>() != nullptr;
}

const Forecast* find_forecast(const StoppedWarp* stopped, unsigned lane) {
  if (stopped == nullptr) return nullptr;
  const auto found =
      std::ranges::find_if(stopped->forecasts, [&](const Forecast& each) { return each.lanes.has(lane); });
  return found == stopped->forecasts.end() ? nullptr : &*found;
}

class HangAnalyzer {
 public:
  HangAnalyzer(const Trace& trace, const Fault& fault, const ChainStart& start, const Code& code, const HostView& host)
      : trace_(trace), fault_(fault), start_(start), code_(code), host_(host) {}

  Result<HangDiagnosis> run(std::span<const Fault> faults) && {
    CUDARR_TRY(stopped, trace_.find_stopped_warp(start_.step_position.warp));
    const Forecast* forecast = find_forecast(stopped, start_.lane);
    const bool block_exits = forecast != nullptr && forecast->outcome == ForecastOutcome::kBlockExits;
    if (fault_.wait_state != WaitState::kAtBarrier) {
      CUDARR_CHECK(add_loop(block_exits ? nullptr : forecast));
      if (stopped != nullptr && forecast == nullptr) CUDARR_CHECK(add_recorded_memory_barrier(*stopped));
    } else if (forecast != nullptr && !block_exits) {
      add_forecast_loop(*forecast);
    }
    CUDARR_CHECK(add_barriers(faults));
    if (block_exits) diagnosis_.facts.emplace_back(BlockCompletion{forecast->step_count});
    return std::move(diagnosis_);
  }

 private:
  // Appends the chain of the decision that led to `step_position`. It is one of `sibling_count` equally relevant
  // chains.
  Result<> add_chain(StepPosition step_position, unsigned lane, ChainRole role, bool through_memory,
                     size_t sibling_count = 1) {
    ChainStart start = start_;
    std::tie(start.step_position, start.lane, start.through_memory) = std::tie(step_position, lane, through_memory);
    CUDARR_TRY(decision_chain, slice_control_dependence(trace_, start));
    Chain& chain = diagnosis_.chain;
    for (Link& link : decision_chain.links) {
      link.role = role;
      link.rank *= sibling_count;
      chain.links.push_back(std::move(link));
    }
    chain.rerun_targets.insert(chain.rerun_targets.end(), decision_chain.rerun_targets.begin(),
                               decision_chain.rerun_targets.end());
    chain.omitted_count += decision_chain.omitted_count;
    return {};
  }

  void add_finding(const Code& code, const ExecutedStep& executed, unsigned lane, const CheckStatement& statement) {
    Link link = make_step_link(LinkKind::kFinding, trace_.warp(executed.step_position.warp), code, executed.instruction,
                               statement);
    std::tie(link.step_position, link.lane) = std::tie(executed.step_position, lane);
    diagnosis_.chain.links.push_back(std::move(link));
  }

  void add_memory_barrier(MemoryLocation location, std::optional<uint64_t> word) {
    MemoryBarrierWait wait{host_.resolve_address(location)};
    if (word) wait.state = emulator::decode_memory_barrier(*word, get_target(code_.architecture));
    diagnosis_.facts.emplace_back(std::move(wait));
  }

  // The word at `address` of the block's own shared memory, at the stop.
  Result<std::optional<uint64_t>> read_stopped_shared_word(DeviceAddress address) const {
    CUDARR_TRY(stops, trace_.get_stops());
    const auto block = trace_.get_block_warps(start_.step_position.warp);
    for (const Stop& stop : stops) {
      for (const MemoryImage& image : stop.memory) {
        if (image.space != Space::kShared || !std::ranges::contains(block, image.warp)) continue;
        const uint64_t offset = get_shared_offset(address) - get_shared_offset(image.address);
        if (offset >= image.bytes.size() || image.bytes.size() - offset < sizeof(uint64_t)) continue;
        uint64_t word = 0;
        std::memcpy(&word, &image.bytes[offset], sizeof word);
        return word;
      }
    }
    return std::nullopt;
  }

  // A test of an mbarrier may suspend the thread for long, so the history need not show a loop. The test writes only a
  // predicate, so the stopped registers give its address, both before it and after it.
  Result<std::optional<MemoryLocation>> find_tested_memory_barrier(const StoppedWarp& stopped) const {
    const auto locate = [&](InstructionIndex test, const Registers& registers) {
      return locate_access(code_[test].accesses.front(), registers, start_.lane, trace_.warp(stopped.warp).windows);
    };
    if (const std::optional<InstructionIndex> next = stopped.next[start_.lane]) {
      if (is_memory_barrier_test(code_, *next)) return locate(*next, stopped.registers);
      if (next->value > 0 && is_memory_barrier_test(code_, *next - 1)) return locate(*next - 1, stopped.registers);
    }
    const auto test = std::ranges::find_if(
        wait_loop_steps_, [&](const ExecutedStep& step) { return is_memory_barrier_test(code_, step.instruction); });
    if (test == wait_loop_steps_.end()) return std::nullopt;
    CUDARR_TRY(cursor, Cursor::open(trace_, test->step_position));
    return locate(test->instruction, cursor.registers());
  }

  Result<> add_recorded_memory_barrier(const StoppedWarp& stopped) {
    CUDARR_TRY(location, find_tested_memory_barrier(stopped));
    if (!location) return {};
    CUDARR_TRY(word, read_stopped_shared_word(location->address));
    add_memory_barrier(*location, word);
    return {};
  }

  void add_forecast_loop(const Forecast& forecast) {
    diagnosis_.facts.emplace_back(
        SpinLoop{&code_, forecast.head, forecast.tail, 0, forecast.has_exit, forecast.outcome, forecast.step_count});
    for (const PolledLoad& poll : forecast.polls) {
      if (is_memory_barrier_test(code_, poll.instruction))
        add_memory_barrier(poll.location, poll.value);
      else
        diagnosis_.facts.emplace_back(PolledMemory{host_.resolve_address(poll.location), poll.size, poll.value});
    }
  }

  // `forecast` is null, or has a loop.
  Result<> add_loop(const Forecast* forecast) {
    CUDARR_TRY(steps, get_latest_steps(trace_, start_.step_position.warp, start_.lane));
    std::vector<InstructionIndex> path(steps.size());
    std::ranges::transform(steps, path.begin(), &ExecutedStep::instruction);
    std::optional<ExecutedLoop> loop = find_loop(code_, path);
    // A re-executed history ends at the first iteration of a polling loop, so it shows only the loops around that one.
    if (forecast != nullptr && (!loop || forecast->outcome == ForecastOutcome::kRepeats || !forecast->polls.empty())) {
      add_forecast_loop(*forecast);
      loop.reset();
    }
    if (steps.empty()) return {};
    if (!loop) return add_chain(start_.step_position, start_.lane, ChainRole::kMain, true);
    const std::span<const ExecutedStep> iteration = loop->get_last_iteration(steps);
    // A long iteration is the work of an outer loop, whose waits have ended.
    if (iteration.size() <= kMaxWaitLoopSteps) wait_loop_steps_.assign(iteration.begin(), iteration.end());
    std::vector<StepPosition> exits;
    for (const ExecutedStep& executed : iteration)
      if (is_loop_exit(code_, *loop, executed.instruction)) exits.push_back(executed.step_position);
    diagnosis_.facts.emplace_back(
        SpinLoop{&code_, loop->head, loop->tail, loop->iteration_starts.size(), !exits.empty()});
    if (exits.empty()) return {};
    exits.resize(std::min(exits.size(), kMaxLoopExits));
    for (const StepPosition exit : exits) CUDARR_CHECK(add_chain(exit, start_.lane, ChainRole::kLoopExit, false));
    CUDARR_TRY(polled, find_poll(steps));
    if (polled) return add_poll(*polled);
    diagnosis_.chain = {};
    for (const StepPosition exit : exits)
      CUDARR_CHECK(add_chain(exit, start_.lane, ChainRole::kMain, true, exits.size()));
    return {};
  }

  Result<std::optional<MemoryRead>> get_read_at(StepPosition step_position) const {
    CUDARR_TRY(cursor, Cursor::open(trace_, step_position));
    for (const Access& access : cursor.instruction().accesses) {
      const auto lane_access =
          access.kind == AccessKind::kWrite ? std::nullopt : cursor.get_lane_access(access, start_.lane);
      if (!lane_access || !lane_access->loaded || access.space == Space::kConstant || access.size > 8) continue;
      MemoryRead read{step_position, start_.lane, lane_access->location, access.size, 0, true};
      std::memcpy(&*read.value, lane_access->loaded->data(), access.size);
      return read;
    }
    return std::nullopt;
  }

  struct Poll {
    MemoryRead read;
    size_t read_count = 0;  // In a row, with that value.
  };

  // A load on which leaving the loop depends, and which finds the same value at the same address in each iteration.
  Result<std::optional<Poll>> find_poll(std::span<const ExecutedStep> steps) const {
    constexpr size_t kMaxReadCount = 100;
    for (const Link& link : diagnosis_.chain.links) {
      const auto executed = std::ranges::find(steps, link.step_position, &ExecutedStep::step_position);
      if (executed == steps.end() || link.kind == LinkKind::kSidePath) continue;
      CUDARR_TRY(read, get_read_at(executed->step_position));
      if (!read) continue;
      Poll poll{*read};
      for (auto earlier = std::make_reverse_iterator(executed + 1); earlier != steps.rend(); ++earlier) {
        if (earlier->instruction != executed->instruction) continue;
        CUDARR_TRY(earlier_read, get_read_at(earlier->step_position));
        if (!earlier_read || earlier_read->location != read->location || earlier_read->value != read->value ||
            ++poll.read_count == kMaxReadCount)
          break;
      }
      if (poll.read_count > 1) return poll;
    }
    return std::nullopt;
  }

  Result<> add_poll(const Poll& poll) {
    const MemoryRead& read = poll.read;
    diagnosis_.facts.emplace_back(
        PolledMemory{host_.resolve_address(read.location), read.size, read.value, poll.read_count});
    Link& load = *std::ranges::find(diagnosis_.chain.links, read.position, &Link::step_position);
    load.rank = 0;  // Later links refer to it.
    CUDARR_TRY(provenance, find_provenance(trace_, read));
    // The value stays, so it is from a write that its warp did not overwrite.
    if (provenance.write && provenance.write->last_of_warp && provenance.write->value)
      return add_writer(*provenance.write, read);
    diagnosis_.chain.rerun_targets.clear();
    if (provenance.rerun_target) diagnosis_.chain.rerun_targets.emplace_back(*provenance.rerun_target);
    if (auto* origin = std::get_if<chain::MemoryOrigin>(&load.statement)) {
      origin->is_writer_ambiguous = provenance.write.has_value();
      if (!provenance.write) origin->provenance = provenance;
    }
    for (const HostCause& cause : provenance.causes)
      diagnosis_.chain.links.push_back(
          make_host_link(LinkKind::kOrigin, trace_.warp(read.position.warp), host_.get_call_site(cause.event), cause));
    // Only a rerun that watched the address knows all its writers.
    if (provenance.unknown_atomics.empty() || !provenance.rerun_target ||
        find_rerun(trace_, fault_.run, *provenance.rerun_target) !=
            trace_.warp(provenance.unknown_atomics.front().position.warp).run)
      return {};
    return add_missing_blocks(provenance.unknown_atomics);
  }

  // A counter that blocks add to as they arrive: which did not, and why the first of those did not.
  Result<> add_missing_blocks(std::span<const RecordedWrite> updates) {
    constexpr uint64_t kMaxBlockCount = 1 << 16;
    const Warp& sample = trace_.warp(updates.front().position.warp);
    const Dim3 grid = sample.grid_size;
    if (!sample.launch || grid.volume() > kMaxBlockCount || trace_.has_loss(sample.run, LossKind::kWritersNotKept))
      return {};
    std::set<unsigned> updating_blocks, missing_blocks;
    for (const RecordedWrite& write : updates)
      updating_blocks.insert(grid.to_linear_index(trace_.warp(write.position.warp).block));
    for (unsigned block = 0; block < grid.volume(); ++block)
      if (!updating_blocks.contains(block)) missing_blocks.insert(block);
    // A block that is still running may be waiting by design.
    for (const WarpId warp : trace_.get_launch_warps(start_.step_position.warp)) {
      CUDARR_TRY(stopped, trace_.find_stopped_warp(warp));
      if (stopped != nullptr) missing_blocks.erase(grid.to_linear_index(trace_.warp(warp).block));
    }
    if (missing_blocks.empty()) return {};
    diagnosis_.facts.emplace_back(CounterUpdates{updating_blocks, missing_blocks});
    return add_missing_block({*sample.launch, grid.to_coordinates(*missing_blocks.begin()), sample.index},
                             updates.front().lane);
  }

  Result<> add_missing_block(const WarpTarget& missing_warp, unsigned lane) {
    for (const RunId run : get_other_runs(trace_, fault_.run)) {
      for (const WarpId id : trace_.get_launch_warps(run, missing_warp.launch)) {
        if (trace_.warp(id).block != missing_warp.block || trace_.warp(id).index != missing_warp.warp) continue;
        CUDARR_TRY(steps, get_latest_steps(trace_, id, lane));
        if (steps.empty()) continue;
        CUDARR_TRY(code, trace_.get_code(trace_.warp(id).code));
        if ((*code)[steps.back().instruction].flow != Flow::kExit) continue;
        add_finding(*code, steps.back(), lane, chain::ExitWithoutUpdate{});
        return add_chain(steps.back().step_position, lane, ChainRole::kOtherThread, true);
      }
    }
    diagnosis_.chain.rerun_targets.emplace_back(missing_warp);
    return {};
  }

  Result<> add_writer(const RecordedWrite& write, const MemoryRead& read) {
    CUDARR_TRY(cursor, Cursor::open(trace_, write.position));
    CUDARR_TRY(stopped, trace_.find_stopped_warp(write.position.warp));
    CUDARR_TRY(steps, get_latest_steps(trace_, write.position.warp, write.lane));
    const Warp &warp = cursor.warp(), &reader = trace_.warp(read.position.warp);
    const Code& code = cursor.code();
    chain::PolledValueWrite statement{*read.value, read.position.warp};
    if (stopped != nullptr && stopped->valid.has(write.lane) && stopped->next[write.lane]) {
      statement.state = chain::WriterState::kStopped;
      statement.stopped_at = *stopped->next[write.lane];
    } else if (!steps.empty() && code[steps.back().instruction].flow == Flow::kExit) {
      statement.state = chain::WriterState::kExited;
    }
    add_finding(code, {write.position, cursor.step().instruction}, write.lane, statement);
    if (warp.launch != reader.launch) return {};
    CUDARR_TRY(branch, find_divergence_branch(write, read, code, steps));
    return branch ? add_chain(*branch, write.lane, ChainRole::kOtherThread, false) : Result<>();
  }

  // The branch at which the writer left the path to a write of another value, such as a lock's release. Other threads
  // show which instructions make those; if none does, any store will do.
  Result<std::optional<StepPosition>> find_divergence_branch(const RecordedWrite& write, const MemoryRead& read,
                                                             const Code& code,
                                                             std::span<const ExecutedStep> steps) const {
    std::set<InstructionIndex> releases;
    const CodeId writer_code = trace_.warp(write.position.warp).code;
    CUDARR_TRY(writes, find_writes(trace_, get_warps_sharing_memory(trace_, read.position.warp, read.location.space),
                                   {read.location, read.size, std::nullopt, read.lane}));
    for (const RecordedWrite& other : writes) {
      if (other.value == read.value || trace_.warp(other.position.warp).code != writer_code) continue;
      CUDARR_TRY(cursor, Cursor::open(trace_, other.position));
      releases.insert(cursor.step().instruction);
    }
    const auto is_release = [&](InstructionIndex at) {
      const auto writes_memory = [](const Access& access) { return access.kind != AccessKind::kRead; };
      return releases.empty() ? std::ranges::any_of(code[at].accesses, writes_memory) : releases.contains(at);
    };
    const auto find_reachable_releases = [&](std::span<const InstructionIndex> starts) {
      std::set<InstructionIndex> found;
      const std::vector<bool> reached =
          find_reachable_instructions(code, starts, [](InstructionIndex) { return false; });
      for (InstructionIndex at; at.value < reached.size(); at = at + 1)
        if (reached[at.value] && is_release(at)) found.insert(at);
      return found;
    };
    constexpr size_t kMaxBranches = 64;
    size_t branch_count = 0;
    for (size_t i = steps.size(); i-- > 0 && steps[i].step_position > write.position && branch_count < kMaxBranches;) {
      const Instruction& instruction = code[steps[i].instruction];
      if ((instruction.flow != Flow::kBranch && instruction.flow != Flow::kExit) ||
          (!instruction.guard && instruction.reads.empty()))
        continue;
      ++branch_count;
      std::vector<InstructionIndex> taken, others = get_successors(code, steps[i].instruction);
      if (i + 1 < steps.size()) taken = {steps[i + 1].instruction};
      std::erase_if(others, [&](InstructionIndex target) { return std::ranges::contains(taken, target); });
      // Leaving the loop that took the lock is no such branch.
      std::erase_if(others, [&](InstructionIndex target) { return target <= steps[i].instruction; });
      if (!std::ranges::includes(find_reachable_releases(taken), find_reachable_releases(others)))
        return steps[i].step_position;
    }
    return std::nullopt;
  }

  // The running threads of the block: first those that are at no barrier, by source location, then those at each
  // barrier.
  std::vector<ThreadGroup> group_running_threads(std::span<const Fault> faults) const {
    const auto block = trace_.get_block_warps(start_.step_position.warp);
    std::map<std::pair<std::optional<InstructionIndex>, LocationKey>, ThreadGroup> groups_by_key;
    for (const Fault& other : faults) {
      if (!other.lane || !std::ranges::contains(block, other.position->warp)) continue;
      const auto barrier = other.wait_state == WaitState::kAtBarrier ? other.instruction : std::nullopt;
      const LocationKey location = other.instruction ? get_location_key(code_, *other.instruction) : LocationKey{};
      const auto entry = groups_by_key.try_emplace({barrier, location}, other.instruction, barrier.has_value()).first;
      entry->second.threads[other.position->warp] |= LaneMask::only(*other.lane);
    }
    std::vector<ThreadGroup> groups;
    groups.reserve(groups_by_key.size());
    for (auto& [key, group] : groups_by_key) groups.push_back(std::move(group));
    return groups;
  }

  // Threads that have exited count as having arrived, so only those that were still running can be missing.
  Result<> add_barriers(std::span<const Fault> faults) {
    const std::vector<ThreadGroup> groups = group_running_threads(faults);
    size_t barrier_count = 0;
    for (const ThreadGroup& group : groups) {
      if (!group.is_at_barrier || ++barrier_count > kMaxBarrierWaits) continue;
      BarrierWait wait{&code_, group};
      for (const ThreadGroup& other : groups)
        if (&other != &group) wait.missing.push_back(other);
      diagnosis_.facts.emplace_back(std::move(wait));
    }
    if (fault_.wait_state != WaitState::kAtBarrier || barrier_count < 2) return {};
    return add_chain(start_.step_position, start_.lane, ChainRole::kBarrier, true);
  }

  const Trace& trace_;
  const Fault& fault_;
  const ChainStart& start_;
  const Code& code_;
  const HostView& host_;
  std::vector<ExecutedStep> wait_loop_steps_;  // The last iteration of the loop in the history, if it is short.
  HangDiagnosis diagnosis_;
};

}  // namespace

Result<HangDiagnosis> diagnose_hang(const Trace& trace, const Fault& fault, std::span<const Fault> faults,
                                    ChainStart start) {
  CUDARR_TRY(code, trace.get_code(*fault.code));
  CUDARR_TRY(host, HostView::create(trace, fault.run, fault.launch));
  return HangAnalyzer(trace, fault, start, *code, host).run(faults);
}

}  // namespace cudarr
