#include "postmortem/conversion/stop_history.h"

#include <algorithm>

#include "analysis/host/arguments.h"
#include "postmortem/chunk_replay.h"
#include "postmortem/reexecution/forward_run.h"
#include "postmortem/reexecution/grid_search.h"
#include "postmortem/reexecution/reexecution.h"
#include "postmortem/stop_memory.h"

namespace cudarr {
namespace {

using reexecution::BlockOutcome;
using reexecution::KernelModel;

bool has_decoded_code(const KernelImage& kernel) {
  return !kernel.code.instructions.empty() && !kernel.code[kernel.code.entry].text.empty();
}

// The warp of a re-executed block that best explains an exception without an owner.
struct OrphanOwner {
  CapturedBlock block;
  BlockOutcome outcome;
  unsigned warp = 0;
  uint64_t distance = 0;  // Of its address from the nearest pointer argument; the maximum if the access faults.
};

class HistoryBuilder {
 public:
  HistoryBuilder(const Snapshot& snapshot, CapturedStop& stop, const HistoryOptions& options)
      : snapshot_(snapshot), stop_(stop), options_(options), budget_(options.timeout, options.report_progress) {}

  Result<> add() {
    for (CapturedBlock& block : stop_.blocks) {
      if (!has_decoded_code(*block.kernel)) continue;
      if (!stop_.is_fault) reexecution::add_forecasts(get_model(block), block, budget_);
      CUDARR_TRY(outcome, reexecution::reexecute_block(get_model(block), block, budget_));
      add_losses(block, outcome);
    }
    const CapturedKernel* kernel = stop_.orphan ? stop_.orphan->kernel : nullptr;
    if (kernel == nullptr || !kernel->grid || !stop_.orphan->exception.instruction || !has_decoded_code(kernel->image))
      return {};
    return find_orphan_owner(*stop_.orphan);
  }

 private:
  KernelModel& get_model(const CapturedBlock& block) {
    return models_.try_emplace(block.kernel, snapshot_, block).first->second;
  }

  Result<> find_orphan_owner(const OrphanException& orphan) {
    const GridInfo& grid = *orphan.kernel->grid;
    CUDARR_TRY(states, snapshot_.read_warps(orphan.slot.device, orphan.slot.sm));
    std::vector<uint64_t> resident_blocks;
    for (const WarpState& state : states)
      if (state.grid == grid.id) resident_blocks.push_back(grid.size.to_linear_index(state.block));
    std::ranges::sort(resident_blocks);
    resident_blocks.erase(std::ranges::unique(resident_blocks).begin(), resident_blocks.end());
    const auto is_proved = [&] { return owner_ && owner_->distance == UINT64_MAX; };
    for (const uint64_t index : resident_blocks)
      if (!is_proved()) CUDARR_CHECK(try_block(orphan, grid.size.to_coordinates(index), states));
    if (!is_proved()) {
      CUDARR_TRY(any_block, read_block(snapshot_, *orphan.kernel, {}, {}));
      CUDARR_TRY(index,
                 search_grid(get_model(any_block), orphan.kernel->image, *orphan.exception.instruction, budget_));
      CUDARR_TRY(all_states, index ? read_all_warps(snapshot_) : std::vector<WarpState>());
      if (index) CUDARR_CHECK(try_block(orphan, *index, all_states));
    }
    if (!owner_) {
      if (!budget_.has_time_left()) add_timeout_loss("The search for the block that faulted");
      return {};
    }
    CapturedWarp& warp = owner_->block.warps[owner_->warp];
    if (!warp.stopped) warp.stopped = StoppedWarp{.shared_size = get_model(owner_->block).get_shared_size()};
    warp.stopped->exception = orphan.exception;
    add_losses(owner_->block, owner_->outcome);
    stop_.losses.push_back({{},
                            LossKind::kFaultingWarpInferred,
                            1,
                            "The faulting warp had exited, so the GPU did not name it. Re-execution found a warp that "
                            "makes such an access, and others may have too."});
    stop_.blocks.push_back(std::move(owner_->block));
    stop_.orphan.reset();
    return {};
  }

  Result<> try_block(const OrphanException& orphan, Dim3 index, std::vector<WarpState> states) {
    const GridInfo& grid = *orphan.kernel->grid;
    std::erase_if(states, [&](const WarpState& state) {
      return state.slot.device != grid.device || state.grid != grid.id || state.block != index;
    });
    CUDARR_TRY(block, read_block(snapshot_, *orphan.kernel, index, states));
    CUDARR_TRY(outcome, reexecution::reexecute_block(get_model(block), block, budget_));
    const InstructionIndex instruction = *orphan.exception.instruction;
    std::vector<uint64_t> pointers;
    for (const MemoryImage& image : snapshot_.read_constant_bank(block.grid, 0))
      for (const ArgumentWord& word : list_argument_words(block.kernel->layout, image))
        if (looks_like_pointer(word.value)) pointers.push_back(word.value);
    OrphanOwner best{};
    for (const CapturedWarp& warp : block.warps) {
      const bool faults = std::ranges::contains(outcome.faults, std::pair(warp.warp.index, instruction));
      const uint64_t distance =
          faults ? UINT64_MAX : measure_suspicious_distance(block, warp, orphan.exception, pointers);
      if (distance > best.distance) std::tie(best.warp, best.distance) = std::pair(warp.warp.index, distance);
    }
    if (best.distance > (owner_ ? owner_->distance : 0))
      owner_ = OrphanOwner{std::move(block), std::move(outcome), best.warp, best.distance};
    return {};
  }

  // Without mappings no global access is known to fault. Returns how many pages the address of an exited warp was
  // from the nearest of `pointers`, which are the launch's pointer arguments.
  uint64_t measure_suspicious_distance(const CapturedBlock& block, const CapturedWarp& warp, const Exception& exception,
                                       std::span<const uint64_t> pointers) const {
    if (!snapshot_.get_absent_memory().global || warp.stopped || exception.kind != FaultKind::kIllegalAddress) return 0;
    uint64_t max_distance = 0;
    const Code& code = block.kernel->code;
    replay_last_steps(code, warp.steps, {}, [&](const Step& step, const Registers& registers) {
      if (step.instruction != exception.instruction || pointers.empty()) return;
      for (const uint64_t address :
           list_global_addresses(code[step.instruction], registers, step.executed, warp.warp.windows)) {
        const auto get_distance = [&](uint64_t pointer) {
          return (std::max(pointer, address) / kMappingBytes) - (std::min(pointer, address) / kMappingBytes);
        };
        max_distance = std::max(max_distance, get_distance(std::ranges::min(pointers, {}, get_distance)));
      }
    });
    return max_distance;
  }

  void add_timeout_loss(std::string_view activity) {
    stop_.losses.push_back({{},
                            LossKind::kReexecutionStopped,
                            1,
                            budget_.was_interrupted()
                                ? format_text("{} was interrupted.", activity)
                                : format_text("{} was stopped after {} s. --history-timeout allows more.", activity,
                                              options_.timeout.count())});
  }

  void add_losses(const CapturedBlock& block, const BlockOutcome& outcome) {
    if (outcome.timed_out_warp_count > 0 &&
        !std::ranges::contains(stop_.losses, LossKind::kReexecutionStopped, &Loss::kind))
      add_timeout_loss("The history has only what the stopped registers imply: re-execution");
    const auto add = [&](LossKind kind, unsigned count, const std::string& detail) {
      if (count == 0) return;
      auto loss = std::ranges::find(stop_.losses, kind, &Loss::kind);
      if (loss == stop_.losses.end()) loss = stop_.losses.insert(loss, {{}, kind, 0, detail});
      loss->count += count;
    };
    add(LossKind::kHistoryContradicted, outcome.contradicted_warp_count,
        "Some warps have only the steps that their stopped registers imply: re-execution contradicted the GPU. "
        "`cudarr record --engine inline` logs what they execute.");
    add(LossKind::kHistoryInferred, outcome.unknown_path_warp_count,
        format_text(
            "Some warps have only the steps that their stopped registers imply: {}. "
            "`cudarr record --engine inline` logs what they execute.",
            outcome.unsupported_instruction
                ? format_text("cudarr cannot execute {}", block.kernel->code[*outcome.unsupported_instruction].text)
                : "their earlier path depends on unknown values"));
    add(LossKind::kHistoryShortened, outcome.shortened_warp_count,
        "The history is long, so the trace has its start, its end, and the steps on which the fault depends.");
  }

  const Snapshot& snapshot_;
  CapturedStop& stop_;
  const HistoryOptions& options_;
  reexecution::TimeBudget budget_;
  std::map<const KernelImage*, KernelModel> models_;
  std::optional<OrphanOwner> owner_;
};

}  // namespace

void add_history(const Snapshot& snapshot, CapturedStop& stop, const HistoryOptions& options) {
  if (const auto added = HistoryBuilder(snapshot, stop, options).add(); !added)
    stop.losses.push_back(
        {{}, LossKind::kHistoryLost, 1, format_text("There is no history: {}.", added.error().message)});
}

}  // namespace cudarr
