#include "replayer/cursor.h"

#include <algorithm>
#include <cstring>
#include <ranges>

namespace cudarr {
namespace {

using AccessBytes = std::array<uint8_t, 16>;

// The bytes of an access, from consecutive registers.
template <class Read>
std::optional<AccessBytes> gather_access_bytes(std::optional<Register> first, unsigned size, Read read) {
  if (!first || size == 0 || size > sizeof(AccessBytes)) return std::nullopt;
  std::array<uint32_t, 4> words{};
  for (unsigned i = 0; i * 4 < size; ++i) {
    const std::optional<uint32_t> word = read(*first + i);
    if (!word) return std::nullopt;
    words[i] = *word;
  }
  if (size < 4) words[0] &= (1U << (8 * size)) - 1;
  return std::bit_cast<AccessBytes>(words);
}

std::optional<InstructionIndex> find_first_active_instruction(std::span<const Step> steps, unsigned lane) {
  const auto found = std::ranges::find_if(steps, [&](const Step& step) { return step.active.has(lane); });
  return found != steps.end() ? std::optional(found->instruction) : std::nullopt;
}

bool follows_gap(const ChunkSummary& summary) {
  return !summary.marks.empty() && summary.marks[0].step == 0 && !summary.marks[0].barrier;
}

// Looks back from just before step `end` of the chunk, where the patches of that step have already taken effect.
std::optional<Definition> find_definition_in_chunk(const Code& code, const StepChunk& chunk, WarpStep first, size_t end,
                                                   Register reg, unsigned lane) {
  auto patch = std::make_reverse_iterator(std::ranges::upper_bound(chunk.patches, end, {}, &Patch::before));
  for (size_t at = end;; --at) {
    for (; patch != chunk.patches.rend() && patch->before == at; ++patch)
      if (patch->reg == reg && patch->lanes.has(lane)) return Definition{first + at, patch->reason};
    if (at == 0) return std::nullopt;
    const Step& step = chunk.steps[at - 1];
    if (get_changed_lanes(step, reg).has(lane) && std::ranges::contains(code[step.instruction].writes, reg))
      return Definition{first + (at - 1)};
  }
}

}  // namespace

Result<Cursor> Cursor::open(const Trace& trace, StepPosition step_position) {
  if (step_position.warp.value >= trace.warps().size())
    return fail("the trace has no warp {}", step_position.warp.value);
  Cursor cursor;
  cursor.trace_ = &trace;
  cursor.warp_ = &trace.warp(step_position.warp);
  CUDARR_TRY(code, trace.get_code(cursor.warp_->code));
  cursor.code_ = code;
  cursor.position_ = {step_position.warp};
  cursor.step_count_ = trace.step_count(step_position.warp);
  CUDARR_CHECK(cursor.seek(step_position.step));
  return cursor;
}

Result<> Cursor::seek(WarpStep step) {
  if (step.value > step_count_) return fail("the warp has no step {}: it has {}", step.value, step_count_);
  if (step_count_ == 0) return add_stopped_registers();
  const WarpStep first = position_.step - index_in_chunk_;
  if (chunk_ == nullptr || step < first || (step - first >= chunk_->steps.size() && step != position_.step)) {
    CUDARR_CHECK(enter_chunk(trace_->find_chunk_index({position_.warp, step}), false));
  } else if (step < position_.step) {
    CUDARR_CHECK(enter_chunk(chunk_index_, false));
  }
  return run_to(index_in_chunk_ + (step - position_.step));
}

Result<> Cursor::advance() {
  if (index_in_chunk_ + 1 < chunk_->steps.size() || position_.step.value + 1 == step_count_)
    return run_to(index_in_chunk_ + 1);
  CUDARR_CHECK(enter_chunk(chunk_index_ + 1, true));
  return run_to(0);
}

// Goes to the start of a chunk. All that can fail comes first, so a failure leaves the cursor where it was.
Result<> Cursor::enter_chunk(size_t chunk_index, bool from_last_step) {
  const bool is_same_chunk = chunk_ != nullptr && chunk_index == chunk_index_;
  CUDARR_TRY(chunk, is_same_chunk ? chunk_ : trace_->get_chunk(position_.warp, chunk_index));
  if (from_last_step && !chunk->after_gap) {
    registers_.apply(instruction(), step(), chunk_->words);
    keyframe_ = nullptr;
  } else {
    if (!is_same_chunk || keyframe_ == nullptr) {
      CUDARR_TRY(keyframe, trace_->get_keyframe(position_.warp, chunk_index));
      keyframe_ = std::make_shared<const Registers>(std::move(keyframe));
    }
    registers_ = *keyframe_;
  }
  chunk_ = std::move(chunk);
  chunk_index_ = chunk_index;
  index_in_chunk_ = next_patch_ = 0;
  position_.step = trace_->get_chunk_start(position_.warp, chunk_index);
  return {};
}

Result<> Cursor::run_to(size_t index_in_chunk) {
  const StepChunk& chunk = *chunk_;
  position_.step.value += index_in_chunk - index_in_chunk_;
  for (;; ++index_in_chunk_) {
    for (; next_patch_ < chunk.patches.size() && chunk.patches[next_patch_].before == index_in_chunk_; ++next_patch_)
      registers_.apply(chunk.patches[next_patch_]);
    if (index_in_chunk_ == index_in_chunk) break;
    registers_.apply(instruction(), step(), chunk.words);
  }
  return at_end() ? add_stopped_registers() : Result<>();
}

Result<> Cursor::add_stopped_registers() {
  CUDARR_TRY(stopped, trace_->find_stopped_warp(position_.warp));
  if (stopped != nullptr) registers_.fill_from(stopped->registers);
  return {};
}

Result<std::optional<InstructionIndex>> Cursor::find_next_instruction(unsigned lane) const {
  if (!warp().lanes().has(lane)) return std::nullopt;
  if (!at_end()) {
    if (const auto next = find_first_active_instruction(std::span(chunk_->steps).subspan(index_in_chunk_), lane))
      return next;
    CUDARR_TRY(summaries, trace_->get_summaries(position_.warp));
    if (std::ranges::any_of(summaries.first(chunk_index_ + 1), [&](const auto& one) { return one.exited.has(lane); }))
      return std::nullopt;
    std::vector<Step> steps;
    for (size_t index = chunk_index_ + 1; index < summaries.size(); ++index) {
      if (follows_gap(summaries[index])) return std::nullopt;
      CUDARR_CHECK(trace_->read_control_flow(position_.warp, index, steps));
      if (const auto next = find_first_active_instruction(steps, lane)) return next;
    }
  }
  CUDARR_TRY(stopped, trace_->find_stopped_warp(position_.warp));
  return stopped != nullptr && stopped->valid.has(lane) ? stopped->next[lane] : std::nullopt;
}

std::optional<uint32_t> Cursor::get_written(Register reg, unsigned lane) const {
  return get_written_value(instruction(), step(), chunk_->words, reg, lane);
}

std::optional<AccessBytes> Cursor::get_loaded_bytes(const Access& access, unsigned lane) const {
  if (!step().executed.has(lane)) return std::nullopt;
  return gather_access_bytes(access.loaded, access.size, [&](Register reg) { return get_written(reg, lane); });
}

std::optional<AccessBytes> Cursor::get_stored_bytes(const Access& access, unsigned lane) const {
  if (!step().executed.has(lane)) return std::nullopt;
  if (access.stores_zero && access.size <= sizeof(AccessBytes)) return AccessBytes{};
  return gather_access_bytes(access.stored, access.size, [&](Register reg) { return registers_.read(reg, lane); });
}

std::optional<LaneAccess> Cursor::get_lane_access(const Access& access, unsigned lane) const {
  if (!step().executed.has(lane)) return std::nullopt;
  const auto location = locate_access(access, registers_, lane, warp().windows);
  if (!location) return std::nullopt;
  return LaneAccess{*location, access.size, get_loaded_bytes(access, lane), get_stored_bytes(access, lane)};
}

Result<std::optional<Definition>> find_last_definition(const Trace& trace, StepPosition before, Register reg,
                                                       unsigned lane) {
  if (trace.chunk_count(before.warp) == 0) return std::nullopt;
  CUDARR_TRY(code, trace.get_code(trace.warp(before.warp).code));
  CUDARR_TRY(summaries, trace.get_summaries(before.warp));
  const auto writes = [&](InstructionIndex index) { return std::ranges::contains((*code)[index].writes, reg); };
  for (size_t index = trace.find_chunk_index(before) + 1; index-- > 0;) {
    const ChunkSummary& summary = summaries[index];
    if (!summary.patched && !follows_gap(summary) && std::ranges::none_of(summary.instructions, writes)) continue;
    CUDARR_TRY(chunk, trace.get_chunk(before.warp, index));
    const size_t end = std::min<uint64_t>(before.step - summary.first, summary.step_count);
    if (const auto found = find_definition_in_chunk(*code, *chunk, summary.first, end, reg, lane)) return found;
    if (chunk->after_gap) break;
  }
  return std::nullopt;
}

}  // namespace cudarr
