#include "recorder/state/history.h"

#include <algorithm>

namespace cudarr {
namespace {

// Thousands of warps may each have a chunk open.
constexpr size_t kMaxOpenWords = 32 << 10;
constexpr size_t kTypicalCompression = 16;

void drop_first_steps(StepChunk& chunk, uint32_t count) {
  const auto first_with_words = std::ranges::find_if(chunk.steps.begin() + count, chunk.steps.end(), has_words);
  const uint32_t words = first_with_words == chunk.steps.end() ? chunk.words.size() : first_with_words->first_word;
  chunk.steps.erase(chunk.steps.begin(), chunk.steps.begin() + count);
  chunk.words.erase(chunk.words.begin(), chunk.words.begin() + words);
  std::erase_if(chunk.patches, [&](const Patch& patch) { return patch.before < count; });
  for (Step& step : chunk.steps) step.first_word -= std::min(step.first_word, words);
  for (Patch& patch : chunk.patches) patch.before -= count;
  chunk.after_gap = false;
}

}  // namespace

uint32_t as_word(Register reg, const LaneValues& values) {
  if (reg.kind != RegisterKind::kPredicate) return values.lanes[0];
  uint32_t mask = 0;
  for (const unsigned lane : values.known) mask |= (values.lanes[lane] & 1) << lane;
  return mask;
}

std::span<uint32_t> WarpHistory::add_step(InstructionIndex instruction, LaneMask active, LaneMask executed,
                                          bool values_known) {
  if (open_.steps.size() == kMaxChunkSteps || open_.words.size() >= kMaxOpenWords) pack();
  for (Patch& patch : patches_) {
    patch.before = open_.steps.size();
    open_.patches.push_back(patch);
  }
  patches_.clear();

  const Instruction& decoded = kernel_->code()[instruction];
  const uint32_t first_word = open_.words.size();
  open_.steps.push_back({instruction, active, executed, values_known, first_word});
  if (has_words(open_.steps.back())) open_.words.resize(first_word + count_step_words(decoded));
  ++step_count_;
  return std::span(open_.words).subspan(first_word);
}

void WarpHistory::add_gap() {
  pack();
  patches_.clear();
  open_.after_gap = step_count_ > 0;
}

void WarpHistory::pack() {
  if (open_.steps.empty()) return;
  packed_.push_back(pack_chunk(kernel_->code(), open_));
  open_ = {};
}

uint64_t WarpHistory::estimate_size() const {
  uint64_t total = open_.words.size() * sizeof(uint32_t) / kTypicalCompression;
  for (const PackedChunk& chunk : packed_) total += chunk.bytes.size();
  return total;
}

Result<std::vector<StepChunk>> WarpHistory::unpack_chunks() {
  pack();
  std::vector<StepChunk> chunks;
  for (const PackedChunk& packed : packed_) {
    CUDARR_TRY(chunk, unpack_chunk(kernel_->code(), packed));
    chunks.push_back(std::move(chunk));
  }
  return chunks;
}

Result<> WarpHistory::retain_last_steps(uint64_t count) {
  pack();
  if (step_count_ <= count) return {};
  warp.from_entry = false;
  for (; step_count_ - packed_.front().step_count >= count; packed_.pop_front())
    step_count_ -= packed_.front().step_count;
  CUDARR_TRY(first, unpack_chunk(kernel_->code(), packed_.front()));
  drop_first_steps(first, step_count_ - count);
  packed_.front() = pack_chunk(kernel_->code(), first);
  step_count_ = count;
  return {};
}

}  // namespace cudarr
