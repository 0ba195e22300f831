#include "postmortem/reexecution/reexecution.h"

#include <algorithm>
#include <numeric>

#include "postmortem/reexecution/backward_walk.h"
#include "postmortem/reexecution/history_inference.h"
#include "postmortem/reexecution/history_output.h"
#include "postmortem/reexecution/step_selection.h"
#include "sass/target/abi.h"

namespace cudarr::reexecution {
namespace {

constexpr unsigned kMaxRoundCount = 16;
constexpr unsigned kMaxRecoveryCount = 4;

class BlockReexecution {
 public:
  BlockReexecution(KernelModel& model, CapturedBlock& block, TimeBudget& budget)
      : model_(model), block_(block), budget_(budget), inference_(model, budget) {}

  Result<BlockOutcome> run() && {
    CUDARR_TRY(is_consistent, find_consistent_run());
    BlockOutcome outcome{.unsupported_instruction = run_.unsupported_instruction};
    for (const unsigned index : order_warps()) {
      CapturedWarp& warp = block_.warps[index];
      const bool is_contradicted = is_consistent && !contradicted_[index].empty();
      if (is_consistent && !is_contradicted && (get_running_lanes(index) & ~evidence_[index].stopped_lanes).empty()) {
        outcome.shortened_warp_count += run_.warps[index].step_count > run_.warps[index].history.steps.size() ? 1 : 0;
        for (const emulator::Fault& fault : run_.faults)
          if (fault.group.block_index == block_.index && fault.group.warp_index == index)
            outcome.faults.emplace_back(index, fault.group.instruction);
        inference_.confirm_values(run_.warps[index], evidence_[index]);
        write_history(model_.get_code(), run_.warps[index], warp.warp.lanes() & ~evidence_[index].lanes, warp);
        warp.warp.from_entry = true;
      } else if (warp.stopped) {
        ++(is_contradicted ? outcome.contradicted_warp_count
           : is_timed_out_ ? outcome.timed_out_warp_count
                           : outcome.unknown_path_warp_count);
        CUDARR_CHECK(infer_suffix(index));
      }
    }
    return outcome;
  }

 private:
  // Those with an exception come first, in case the time runs out.
  std::vector<unsigned> order_warps() const {
    std::vector<unsigned> order(block_.warps.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_partition(
        order, [&](unsigned warp) { return block_.warps[warp].stopped && block_.warps[warp].stopped->exception; });
    return order;
  }

  LaneMask get_valid_lanes(unsigned warp) const {
    return block_.warps[warp].stopped ? block_.warps[warp].stopped->valid : LaneMask();
  }

  LaneMask get_running_lanes(unsigned warp) const {
    const auto& stopped = block_.warps[warp].stopped;
    return stopped ? stopped->valid & (stopped->active | stopped->in_driver) : LaneMask();
  }

  // While some lanes are in a driver routine, the driver lists the others as exited, wherever they are.
  LaneMask get_exited_lanes(unsigned warp) const {
    const auto& stopped = block_.warps[warp].stopped;
    return stopped && !stopped->in_driver.empty() ? LaneMask()
                                                  : block_.warps[warp].warp.lanes() & ~get_valid_lanes(warp);
  }

  Result<std::optional<BlockRun>> run_within_budget(const RunRequest& request) {
    CUDARR_TRY(run, budget_.has_time_left() ? run_block(model_, block_, request, budget_) : std::optional<BlockRun>());
    is_timed_out_ = !run;
    return run;
  }

  // Returns whether `run_` is free of loads that are known to be stale.
  Result<bool> find_consistent_run() {
    bool may_shrink = true;
    for (unsigned round = 0, recovery_count = 0; round < kMaxRoundCount; ++round) {
      CUDARR_TRY(run, run_within_budget({hypothesis_}));
      if (!run) return false;
      run_ = std::move(*run);
      if (!hypothesis_.overwritten.includes(run_.overwritten)) {
        hypothesis_.overwritten.insert(run_.overwritten);
        hypothesis_.recovered.clear();
        continue;
      }
      if (find_contradictions() && distrust_loads()) continue;
      // A lane that missed its stop in an earlier run went on to overwrite more than the hardware had.
      if (may_shrink && is_complete() && !run_.stores.has_store_to_unknown_address(Space::kGlobal) &&
          !run_.overwritten.includes(hypothesis_.overwritten)) {
        hypothesis_.overwritten = std::move(run_.overwritten);
        may_shrink = false;
        continue;
      }
      CUDARR_TRY(has_steps, retain_steps());
      CUDARR_TRY(ambiguous, find_ambiguous_lanes());
      if (!has_steps || is_timed_out_) return false;
      if (collect_evidence(ambiguous) && distrust_loads()) continue;
      const auto previous = hypothesis_.recovered;
      for (const unsigned warp : order_warps())
        if (contradicted_[warp].empty())
          contradicted_[warp] = inference_.recover_values(run_.warps[warp], evidence_[warp], hypothesis_.recovered);
      if (distrust_loads()) continue;
      if (hypothesis_.recovered == previous || !budget_.has_time_left() || ++recovery_count > kMaxRecoveryCount ||
          !needs_recovered_values() || round + 2 >= kMaxRoundCount)
        return true;
    }
    return false;
  }

  // Whether another run could compute more than the threads' own inference has.
  bool needs_recovered_values() const {
    return std::ranges::any_of(run_.warps, [](const WarpRun& warp) { return warp.has_unknown_effect; });
  }

  bool is_complete() const {
    for (unsigned warp = 0; warp < run_.warps.size(); ++warp)
      if (!contradicted_[warp].empty() || !run_.warps[warp].lost.empty()) return false;
    return true;
  }

  bool find_contradictions() {
    contradicted_.assign(run_.warps.size(), {});
    for (unsigned index = 0; index < run_.warps.size(); ++index) {
      const WarpRun& warp = run_.warps[index];
      contradicted_[index] =
          ((get_valid_lanes(index) & ~warp.matched) | (get_exited_lanes(index) & ~warp.exited)) & ~warp.lost;
    }
    return std::ranges::any_of(contradicted_, [](LaneMask lanes) { return !lanes.empty(); });
  }

  // Trusts less of the memory, first for the contradicted lanes and then for all. Returns false if nothing is left to
  // doubt, or if that would cost the history of the faulting warps for the sake of others.
  bool distrust_loads() {
    bool has_changed = false, is_fault_contradicted = false;
    for (unsigned warp = 0; warp < contradicted_.size(); ++warp) {
      const LaneMask lanes = contradicted_[warp] | stale_stores_[warp];
      if (lanes.empty()) continue;
      has_changed |= !(lanes & ~hypothesis_.distrusted[warp]).empty();
      hypothesis_.distrusted[warp] |= lanes;
      const auto& stopped = block_.warps[warp].stopped;
      is_fault_contradicted |= !contradicted_[warp].empty() && stopped && stopped->exception;
    }
    if (!has_changed && is_fault_contradicted && !hypothesis_.memory_reason) {
      hypothesis_.memory_reason = UnknownReason::kContradicted;
      for (unsigned warp = 0; warp < contradicted_.size(); ++warp) hypothesis_.distrusted[warp] = LaneMask::all();
      has_changed = true;
    }
    if (has_changed) hypothesis_.recovered.clear();
    return has_changed;
  }

  Result<bool> retain_steps() {
    if (!run_.exceeds_step_limit) return true;
    const std::vector<StepSelection> selections = select_steps(model_.get_code(), block_, run_);
    run_ = {};
    CUDARR_TRY(run, run_within_budget({.hypothesis = hypothesis_, .selections = selections}));
    if (run) run_ = std::move(*run);
    return run.has_value();
  }

  // The first visit that matches is not proved to be the stop if a later one matches too.
  Result<std::vector<LaneMask>> find_ambiguous_lanes() {
    std::vector<LaneMask> ambiguous(run_.warps.size());
    if (std::ranges::all_of(run_.warps, [](const WarpRun& warp) { return warp.incomplete.empty(); })) return ambiguous;
    const uint64_t step_count = std::transform_reduce(run_.warps.begin(), run_.warps.end(), uint64_t{0}, std::plus(),
                                                      [](const WarpRun& warp) { return warp.step_count; });
    CUDARR_TRY(
        run, run_within_budget({.hypothesis = hypothesis_, .repeat_search_step_count = (2 * step_count) + (1 << 20)}));
    for (size_t warp = 0; run && warp < ambiguous.size(); ++warp)
      ambiguous[warp] = run_.warps[warp].incomplete & run->warps[warp].repeated;
    return ambiguous;
  }

  std::optional<uint32_t> read_stored_word(const StoredWord& word) const {
    const Snapshot& snapshot = model_.get_snapshot();
    std::array<uint8_t, sizeof(uint32_t)> bytes{};
    const auto resident = std::ranges::find_if(block_.warps, [](const CapturedWarp& warp) { return bool(warp.state); });
    const auto& state = block_.warps[word.warp].state;
    const bool is_read =
        word.space == Space::kGlobal ? snapshot.read_global(word.address, bytes)
        : word.space == Space::kLocal
            ? state && snapshot.read_local(*state, word.lane, word.address, bytes)
            : resident != block_.warps.end() && block_.grid.cluster_size.volume() == 1 &&
                  snapshot.read_shared(*resident->state, DeviceAddress(get_shared_offset(word.address)), bytes);
    return is_read ? std::optional(std::bit_cast<uint32_t>(bytes)) : std::nullopt;
  }

  // A store that follows a fault of its warp may not have been performed.
  uint32_t find_first_doubtful_step(unsigned warp) const {
    const WarpRun& run = run_.warps[warp];
    const auto& stopped = block_.warps[warp].stopped;
    auto first = run.first_fault_step.value_or(run.history.steps.size());
    if (!stopped || !stopped->exception || run.first_fault_step) return first;
    for (uint32_t index = 0; index < run.history.steps.size(); ++index)
      if (run.history.steps[index].instruction == stopped->exception->instruction) first = index;
    return first;
  }

  // Returns whether a stored word differs from the snapshot's.
  bool collect_evidence(std::span<const LaneMask> ambiguous) {
    evidence_.assign(run_.warps.size(), {});
    std::vector<uint32_t> first_doubtful_steps;
    bool is_shared_memory_final = is_complete() && !run_.stores.has_store_to_unknown_address(Space::kShared);
    for (unsigned index = 0; index < evidence_.size(); ++index) {
      const CapturedWarp& warp = block_.warps[index];
      WarpEvidence& evidence = evidence_[index];
      evidence.warp = index;
      evidence.stopped = warp.stopped ? &*warp.stopped : nullptr;
      evidence.stopped_lanes = run_.warps[index].matched & ~ambiguous[index];
      evidence.lanes = evidence.stopped_lanes | (run_.warps[index].exited & get_exited_lanes(index));
      is_shared_memory_final &= evidence.lanes == warp.warp.lanes();
      first_doubtful_steps.push_back(find_first_doubtful_step(index));
    }
    const bool is_global_memory_final = is_complete() && !run_.stores.has_store_to_unknown_address(Space::kGlobal);
    bool has_stale_store = false;
    for (const StoredWord& word : run_.stores.list_last_stores()) {
      const WarpRun& run = run_.warps[word.warp];
      if (!evidence_[word.warp].lanes.has(word.lane) || word.store.step >= first_doubtful_steps[word.warp] ||
          (word.space == Space::kShared && !is_shared_memory_final) ||
          (word.space == Space::kLocal && run_.stores.has_store_to_unknown_address(Space::kLocal)) ||
          (word.space == Space::kGlobal && stale_stores_[word.warp].has(word.lane)) ||
          run.details[word.store.step].unknown_guard.has(word.lane))
        continue;
      const auto value = read_stored_word(word);
      if (!value) continue;
      if (word.value && word.value != value) {
        has_stale_store = true;
        stale_stores_[word.warp] |= LaneMask::only(word.lane);
      } else {
        evidence_[word.warp].stores[word.lane].push_back(
            {word.store, *value, word.space != Space::kGlobal || is_global_memory_final});
      }
    }
    return has_stale_store;
  }

  Result<> infer_suffix(unsigned index) {
    CapturedWarp& warp = block_.warps[index];
    const auto& exception = warp.stopped->exception;
    const bool is_reported = exception && exception->kind != FaultKind::kAssert;
    const PathSuffix suffix =
        infer_path_suffix(model_, index, *warp.stopped, is_reported ? exception->instruction : std::nullopt);
    if (suffix.instructions.empty()) return {};
    Hypothesis hypothesis{.memory_reason = UnknownReason::kBeforeHistory};
    CUDARR_TRY(run, run_block(model_, block_, {hypothesis, &suffix}, budget_));
    if (!run || run->warps[index].matched != suffix.lanes) return {};
    WarpRun& history = run->warps[index];
    const WarpEvidence evidence{index, &*warp.stopped, suffix.lanes, suffix.lanes};
    if (!inference_.recover_values(history, evidence, hypothesis.recovered).empty()) return {};
    add_initial_registers(model_.get_code(), history.history, *warp.stopped, inference_.get_initial_registers(),
                          suffix.lanes);
    inference_.confirm_values(history, evidence);
    write_history(model_.get_code(), history, {}, warp);
    return {};
  }

  KernelModel& model_;
  CapturedBlock& block_;
  TimeBudget& budget_;
  HistoryInference inference_;
  Hypothesis hypothesis_;
  BlockRun run_;
  bool is_timed_out_ = false;
  // By warp.
  std::vector<LaneMask> contradicted_;
  std::vector<LaneMask> stale_stores_ = std::vector<LaneMask>(block_.warps.size());  // A word that they stored differs.
  std::vector<WarpEvidence> evidence_;
};

}  // namespace

Result<BlockOutcome> reexecute_block(KernelModel& model, CapturedBlock& block, TimeBudget& budget) {
  return BlockReexecution(model, block, budget).run();
}

}  // namespace cudarr::reexecution
