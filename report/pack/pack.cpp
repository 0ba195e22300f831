// The compressed size of a trace is hard to predict, so this writes it, measures it and retries with less data.
#include "report/pack/pack.h"

#include <algorithm>
#include <map>

#include "analysis/fault/diagnosis.h"
#include "analysis/fault/faults.h"
#include "common/plural.h"
#include "cubin/debug_image.h"
#include "report/pack/host_log_reduction.h"
#include "report/pack/source_excerpt.h"
#include "report/slice/chain_formatter.h"

namespace cudarr {
namespace {

constexpr uint64_t kMinStepCount = 256;

// What is omitted, in this order, if the trace is still too large with the minimum step count.
enum ReductionLevel : uint8_t { kNoReduction, kMemory, kHostLog, kVariables, kSources };

struct Candidate {
  WarpId warp;
  bool essential = false;       // It has the primary fault, or that fault's chain passes through it.
  std::optional<WarpStep> end;  // Truncation retains the steps before this one or, if absent, the first steps.
};

class Packer {
 public:
  Packer(const Trace& trace, const PackOptions& options, std::span<const Fault> faults,
         const std::filesystem::path& path)
      : trace_(trace), options_(options), faults_(faults), path_(path) {}

  Result<uint64_t> pack() {
    CUDARR_CHECK(rank_warps());
    CUDARR_TRY(size, write_attempt(options_.max_size, kNoReduction));
    if (size <= options_.max_size) return size;
    for (const ReductionLevel level : {kNoReduction, kMemory, kHostLog, kVariables, kSources}) {
      CUDARR_TRY(min_size, write_attempt(0, level));
      if (min_size <= options_.max_size) return fill_available_size(min_size, level);
      size = min_size;
    }
    return size;
  }

 private:
  // ---- Ranking the warps

  bool is_selected(const Warp& warp) const {
    const Selection& selection = options_.selection;
    return selection.has_kernel(trace_.kernel(warp.kernel).symbol) && selection.has_warp(warp.index) &&
           (warp.launch ? selection.has_launch(*warp.launch) : selection.launches.empty()) &&
           selection.has_block(warp.grid_size, warp.block);
  }

  Result<> add_candidate(WarpId warp, std::optional<WarpStep> needed = {}, bool essential = false) {
    if (!options_.selection.empty() && !is_selected(trace_.warp(warp))) return {};
    CUDARR_TRY(stopped, trace_.find_stopped_warp(warp));
    const WarpStep end(trace_.step_count(warp));
    const auto [found, added] = ranks_.try_emplace(warp, candidates_.size());
    if (added) candidates_.push_back({warp, essential, stopped != nullptr ? std::optional(end) : std::nullopt});
    std::optional<WarpStep>& retained_end = candidates_[found->second].end;
    if (needed) retained_end = std::max(retained_end.value_or(WarpStep()), std::min(*needed + 1, end));
    return {};
  }

  Result<> rank_by_faults() {
    std::set<RunId> explained;
    for (const Fault& fault : faults_) {
      if (!explained.insert(fault.run).second || !fault.position) continue;
      CUDARR_CHECK(add_candidate(fault.position->warp, fault.position->step, true));
      CUDARR_TRY(diagnosis, diagnose_fault(trace_, fault, faults_));
      const Chain shown_chain = select_shown_links(std::move(diagnosis.chain));
      for (const Link& link : shown_chain.links)
        if (link.step_position) CUDARR_CHECK(add_candidate(link.step_position->warp, link.step_position->step, true));
    }
    for (const Fault& fault : faults_)
      for (const auto& step_position : {fault.position, fault.counterpart.value_or(Counterpart()).position})
        if (step_position) CUDARR_CHECK(add_candidate(step_position->warp, step_position->step));
    // The value and the ordering of a shared memory read depend on every warp of the block.
    for (const Candidate& needed : std::vector(candidates_))
      for (const WarpId warp : trace_.get_block_warps(needed.warp)) CUDARR_CHECK(add_candidate(warp));
    return {};
  }

  Result<> rank_warps() {
    CUDARR_CHECK(rank_by_faults());
    std::set<RunId> faulted;
    // The report of a check violation states the coverage of all steps, so such a run retains every warp.
    for (const Fault& fault : faults_)
      if (!fault.counterpart) faulted.insert(fault.run);
    for (const WarpId warp : trace_.get_ordered_warps()) {
      CUDARR_TRY(stopped, trace_.find_stopped_warp(warp));
      if (stopped != nullptr || !options_.selection.empty() || !faulted.contains(trace_.warp(warp).run))
        CUDARR_CHECK(add_candidate(warp));
    }
    if (candidates_.empty() && !options_.selection.empty())
      return fail("{} has no warp that matches {}. `cudarr info` lists what it holds.", trace_.path().string(),
                  options_.selection.options);
    if (!candidates_.empty()) candidates_.front().essential = true;
    return {};
  }

  // ---- Dividing the size budget

  Result<uint64_t> get_compressed_size(WarpId warp) {
    if (const auto known = compressed_sizes_.find(warp); known != compressed_sizes_.end()) return known->second;
    uint64_t bytes = 1;
    for (size_t index = 0; index < trace_.chunk_count(warp); ++index) {
      CUDARR_TRY(chunk, trace_.read_packed_chunk(warp, index));
      bytes += chunk.bytes.size();
    }
    return compressed_sizes_[warp] = bytes;
  }

  // About `budget` bytes of steps. The essential warps share it evenly, and the others get what those leave.
  Result<std::vector<WarpSlice>> select_slices(uint64_t budget) {
    std::vector<WarpSlice> slices;
    uint64_t remaining_essential_count = std::ranges::count(candidates_, true, &Candidate::essential);
    used_budget_ = 0;
    for (const Candidate& candidate : candidates_) {
      CUDARR_TRY(bytes, get_compressed_size(candidate.warp));
      const uint64_t steps = trace_.step_count(candidate.warp);
      const uint64_t share =
          std::min(bytes, (budget - used_budget_) / (candidate.essential ? remaining_essential_count-- : 1));
      const auto max_step_count = static_cast<uint64_t>(static_cast<long double>(steps) * share / bytes);
      if (!candidate.essential && share < bytes && max_step_count < kMinStepCount) break;
      const uint64_t count = share == bytes ? steps : std::clamp(max_step_count, std::min(kMinStepCount, steps), steps);
      const WarpStep end = std::max(candidate.end.value_or(WarpStep()), WarpStep(count));
      slices.push_back({candidate.warp, end - count, end});
      used_budget_ += share;
    }
    return slices;
  }

  // Adds as many steps as fit. `min_size` is the file size with the minimum step count.
  Result<uint64_t> fill_available_size(uint64_t min_size, ReductionLevel level) {
    const uint64_t available_size = options_.max_size - min_size;
    for (uint64_t budget = available_size;;) {
      CUDARR_TRY(size, write_attempt(budget, level));
      if (size <= options_.max_size || budget == 0) return size;
      budget = static_cast<uint64_t>(0.95L * used_budget_ * available_size / (size - min_size));
    }
  }

  // ---- One attempt

  Result<uint64_t> write_attempt(uint64_t budget, ReductionLevel level) {
    CUDARR_TRY(slices, select_slices(budget));
    TraceBuilder builder;
    CUDARR_CHECK(builder.add(trace_, slices));
    add_warp_losses(builder, slices);
    omit_private_data(builder);
    apply_reductions(builder, level);
    CUDARR_CHECK(redact(builder, options_.redactions, faults_));
    CUDARR_CHECK(builder.write(path_));
    CUDARR_TRY(written, Trace::open(path_));
    return written.file_size();
  }

  static void add_loss(TraceBuilder& builder, LossKind kind, uint64_t count, std::string detail) {
    if (count > 0) builder.losses.push_back({RunId(), kind, count, std::move(detail)});
  }

  void add_warp_losses(TraceBuilder& builder, std::span<const WarpSlice> slices) const {
    const uint64_t unselected_count = trace_.warps().size() - candidates_.size(),
                   dropped_count = candidates_.size() - slices.size();
    const uint64_t truncated_count = std::ranges::count_if(
        slices, [&](const WarpSlice& slice) { return slice.end - slice.first < trace_.step_count(slice.warp); });
    add_loss(builder, LossKind::kPackedUnwanted, unselected_count,
             format_text("Packing left out {} that {}.", format_count(unselected_count, "warp"),
                         options_.selection.empty() ? "the report does not need" : "the selection did not name"));
    add_loss(builder, LossKind::kPackedWarps, dropped_count,
             format_text("To fit, packing left out {}.", format_count(dropped_count, "warp")));
    add_loss(builder, LossKind::kPackedSteps, truncated_count,
             format_text("To fit, packing shortened the history of {}.", format_count(truncated_count, "warp")));
  }

  void omit_private_data(TraceBuilder& builder) const {
    SharedContents contents{{builder.kernels, builder.events, builder.sources, builder.stops}};
    for (const Code& code : builder.codes) contents.codes.push_back(&code);
    for (const TraceBuilder::RetainedWarp& retained : builder.warps) contents.warps.push_back(retained.warp);
    const uint64_t line_count = omit_source_lines(contents, options_.source_policy);
    const uint64_t byte_count = omit_unread_arguments(contents);
    std::erase_if(builder.sources, [](const SourceFile& source) { return list_retained_lines(source).empty(); });
    if (!options_.redactions.contains(Redaction::kSource))
      add_loss(
          builder, LossKind::kPackedSourceLines, line_count,
          format_text("Packing left out {} of source outside the recorded kernels and the calls that the report cites. "
                      "--all-sources keeps them.",
                      format_count(line_count, "line")));
    if (!options_.redactions.contains(Redaction::kValues) &&
        !std::ranges::contains(builder.losses, LossKind::kPackedArguments, &Loss::kind))
      add_loss(builder, LossKind::kPackedArguments, byte_count,
               format_text("Packing left out {} of kernel arguments that no recorded code reads at a fixed offset.",
                           format_count(byte_count, "byte")));
    // Traces from earlier releases hold lines of PTX.
    for (Code& code : builder.codes) {
      if (code.debug_image.empty()) continue;
      const auto image = ElfImage::open(std::exchange(code.debug_image, {}));
      if (image) code.debug_image = strip_debug_image(*image, code);
    }
  }

  static void apply_reductions(TraceBuilder& builder, ReductionLevel level) {
    uint64_t images = 0, modules = 0;
    if (level >= kMemory)
      for (Stop& stop : builder.stops) images += std::exchange(stop.memory, {}).size();
    add_loss(builder, LossKind::kPackedMemory, images,
             "To fit, packing left out the memory that was read from the stopped GPU.");
    if (level >= kHostLog) shorten_host_log(builder);
    if (level >= kVariables)
      for (Code& code : builder.codes) modules += std::exchange(code.debug_image, {}).empty() ? 0 : 1;
    add_loss(builder, LossKind::kPackedVariables, modules, "To fit, packing left out the description of variables.");
    if (level >= kSources)
      add_loss(builder, LossKind::kPackedSources, std::exchange(builder.sources, {}).size(),
               "To fit, packing left out the sources.");
  }

  const Trace& trace_;
  const PackOptions& options_;
  std::span<const Fault> faults_;
  const std::filesystem::path& path_;
  std::vector<Candidate> candidates_;
  std::map<WarpId, size_t> ranks_;  // Into candidates_.
  std::map<WarpId, uint64_t> compressed_sizes_;
  uint64_t used_budget_ = 0;  // Of the last budget.
};

}  // namespace

Result<uint64_t> pack_trace(const Trace& trace, const PackOptions& options, const std::filesystem::path& path) {
  CUDARR_TRY(faults, find_faults(trace));
  return Packer(trace, options, faults, path).pack();
}

}  // namespace cudarr
