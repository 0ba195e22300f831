#include "replayer/memory/synchronization.h"

#include <algorithm>
#include <functional>
#include <map>

#include "replayer/memory/memory.h"
#include "replayer/summarize.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

bool is_cluster_barrier(const Instruction& instruction) {
  return instruction.flow == Flow::kBarrier && instruction.operands.empty();
}

bool is_synchronization(const Instruction& instruction) {
  if (instruction.flow == Flow::kBarrier) return !is_block_barrier(instruction);
  if (instruction.flow == Flow::kWarpSync && instruction.has_modifier("ARV")) return true;
  if (instruction.accesses.empty() || instruction.accesses[0].space == Space::kConstant) return false;
  return std::ranges::contains(instruction.accesses, AccessKind::kAtomic, &Access::kind) ||
         instruction.has_modifier("STRONG") || instruction.has_modifier("PHASECHK");
}

bool reads_rank(const Instruction& instruction) {
  return instruction.writes.size() == 1 && !instruction.operands.empty() &&
         instruction.operands.back().kind == OperandKind::kSpecial && instruction.operands.back().text == "SR_CgaCtaId";
}

// Tests whether a chunk has an instruction of some kind. Most chunks share their set of instructions with others.
class ChunkPredicate {
 public:
  ChunkPredicate(const Code& code, bool (*predicate)(const Instruction&)) : code_(code), predicate_(predicate) {}

  bool operator()(const ChunkSummary& summary) {
    const auto [found, added] = cache_.try_emplace(summary.instructions.data());
    if (added)
      found->second =
          std::ranges::any_of(summary.instructions, [&](InstructionIndex at) { return predicate_(code_[at]); });
    return found->second;
  }

 private:
  const Code& code_;
  bool (*predicate_)(const Instruction&);
  std::map<const InstructionIndex*, bool> cache_;
};

// The rank that some warp of the block read from the GPU.
Result<std::optional<uint32_t>> find_recorded_rank(const Trace& trace, const Code& code, WarpId own_warp) {
  ChunkPredicate has_read(code, reads_rank);
  for (const WarpId warp : trace.get_block_warps(own_warp)) {
    CUDARR_TRY(summaries, trace.get_summaries(warp));
    const auto summary = std::ranges::find_if(summaries, std::ref(has_read));
    if (summary == summaries.end()) continue;
    CUDARR_TRY(chunk, trace.get_chunk(warp, summary - summaries.begin()));
    for (const Step& step : chunk->steps)
      if (const Instruction& instruction = code[step.instruction]; reads_rank(instruction) && has_words(step))
        return get_written_value(instruction, step, chunk->words, instruction.writes[0], step.executed.lowest());
  }
  return std::nullopt;
}

}  // namespace

Result<BlockSynchronization> find_block_synchronization(const Trace& trace, WarpId warp) {
  CUDARR_TRY(code, trace.get_code(trace.warp(warp).code));
  ChunkPredicate has_synchronization(*code, is_synchronization), has_cluster_barrier(*code, is_cluster_barrier);
  BlockSynchronization found;
  for (const WarpId other : trace.get_block_warps(warp)) {
    CUDARR_TRY(summaries, trace.get_summaries(other));
    found.has_operations = found.has_operations || std::ranges::any_of(summaries, std::ref(has_synchronization));
    found.has_cluster_sync = found.has_cluster_sync ||
                             (found.has_operations && std::ranges::any_of(summaries, std::ref(has_cluster_barrier)));
  }
  return found;
}

Result<UnsynchronizedInterval> find_unsynchronized_interval(const Trace& trace, StepPosition position) {
  UnsynchronizedInterval interval{{}, WarpStep(trace.step_count(position.warp))};
  if (interval.last.value == 0) return interval;
  CUDARR_TRY(code, trace.get_code(trace.warp(position.warp).code));
  CUDARR_TRY(summaries, trace.get_summaries(position.warp));
  ChunkPredicate has_synchronization(*code, is_synchronization);
  std::vector<Step> steps;
  const auto narrow_interval = [&](size_t chunk) -> Result<> {
    if (!has_synchronization(summaries[chunk])) return {};
    CUDARR_CHECK(trace.read_control_flow(position.warp, chunk, steps));
    for (WarpStep at = summaries[chunk].first; const Step& step : steps) {
      if (!step.executed.empty() && is_synchronization((*code)[step.instruction])) {
        if (at < position.step) interval.first = std::max(interval.first, at + 1);
        if (at >= position.step) interval.last = std::min(interval.last, at);
      }
      at = at + 1;
    }
    return {};
  };
  const size_t current_chunk = trace.find_chunk_index(position);
  for (size_t chunk = current_chunk; chunk < summaries.size() && summaries[chunk].first < interval.last; ++chunk)
    CUDARR_CHECK(narrow_interval(chunk));
  for (size_t chunk = current_chunk; chunk-- > 0 && interval.first.value == 0;) CUDARR_CHECK(narrow_interval(chunk));
  return interval;
}

Result<std::optional<DeviceAddress>> find_shared_base(const Trace& trace, WarpId warp) {
  const Warp& warp_info = trace.warp(warp);
  if (warp_info.block == Dim3{}) return DeviceAddress();
  CUDARR_TRY(code, trace.get_code(warp_info.code));
  CUDARR_TRY(rank, find_recorded_rank(trace, *code, warp));
  if (rank) return DeviceAddress(uint64_t{*rank} << kClusterRankShift);
  if (std::ranges::any_of(code->instructions, is_cluster_barrier)) return std::nullopt;
  // Without a cluster barrier a block accesses only its own shared memory.
  uint64_t lowest = kMaxClusterBlocks;
  CUDARR_TRY(summaries, trace.get_summaries(warp));
  for (const ChunkSummary& summary : summaries)
    for (const ChunkSummary::AccessedRange& accessed_range : summary.accessed_ranges)
      if (accessed_range.space == Space::kShared)
        lowest = std::min(lowest, accessed_range.range.start.value >> kClusterRankShift);
  return DeviceAddress((lowest % kMaxClusterBlocks) << kClusterRankShift);
}

}  // namespace cudarr
