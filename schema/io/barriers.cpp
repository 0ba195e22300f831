#include "schema/io/barriers.h"

#include <algorithm>
#include <ranges>

#include "schema/io/frame_file.h"
#include "schema/messages/messages.h"

namespace cudarr {

bool has_gap(const ChunkSummary& summary) {
  return std::ranges::any_of(summary.marks, [](const ChunkSummary::Mark& mark) { return !mark.barrier; });
}

WarpBarriers::WarpBarriers(std::span<const ChunkSummary> summaries) {
  Segment all;
  for (const ChunkSummary& summary : summaries) add_marks(summary, all);
  count_ = all.steps.size();
  if (count_ != 0) segments_.push_back(std::move(all));
}

void WarpBarriers::add_marks(const ChunkSummary& summary, Segment& segment) {
  for (const ChunkSummary::Mark& mark : summary.marks) {
    (mark.barrier ? segment.steps : gaps_).push_back(summary.first.value + mark.step);
    segment.last_instruction = mark.barrier;
  }
}

Result<const WarpBarriers::Segment*> WarpBarriers::load_segment(size_t index) {
  Segment& segment = segments_[index];
  if (!segment.steps.empty()) return &segment;
  CUDARR_TRY(summaries, index_->read_summaries(warp_, segment));
  segment.steps.reserve((index + 1 < segments_.size() ? segments_[index + 1].first_barrier : count_) -
                        segment.first_barrier);
  for (const ChunkSummary& summary : summaries) add_marks(summary, segment);
  return &segment;
}

size_t WarpBarriers::find_segment(uint64_t barrier) const {
  return std::ranges::upper_bound(segments_, barrier, {}, &Segment::first_barrier) - segments_.begin() - 1;
}

Result<uint64_t> WarpBarriers::count_passed(uint64_t step) {
  const auto later =
      std::ranges::upper_bound(segments_, step, {}, [](const Segment& one) { return one.step_bounds.min_step; });
  if (later == segments_.begin()) return 0;
  CUDARR_TRY(segment, load_segment(later - segments_.begin() - 1));
  return segment->first_barrier + (std::ranges::upper_bound(segment->steps, step) - segment->steps.begin());
}

Result<uint64_t> WarpBarriers::get_barrier_step(uint64_t barrier) {
  CUDARR_TRY(segment, load_segment(find_segment(barrier)));
  return segment->steps[barrier - segment->first_barrier];
}

WarpBarriers::StepBounds WarpBarriers::get_step_bounds(uint64_t barrier) const {
  const Segment& segment = segments_[find_segment(barrier)];
  if (segment.steps.empty()) return segment.step_bounds;
  const uint64_t step = segment.steps[barrier - segment.first_barrier];
  return {step, step};
}

Result<std::optional<InstructionIndex>> WarpBarriers::get_last_instruction() {
  if (segments_.empty()) return std::nullopt;
  CUDARR_TRY(segment, load_segment(segments_.size() - 1));
  return segment->last_instruction;
}

std::vector<BarrierIndex::CountedFrame>& BarrierIndex::get_counted_frames() {
  if (counted_frames_) return *counted_frames_;
  counted_frames_.emplace();
  size_t chunks = 0;
  for (const auto [number, frame] : std::views::enumerate(reader_->file().frames())) {
    if (frame.label.kind != FrameKind::kSummaries) continue;
    if (frame.label.subject != 0 && frame.label.count != 0)
      counted_frames_->push_back({chunks, static_cast<uint32_t>(number)});
    chunks += frame.label.count;
  }
  return *counted_frames_;
}

Result<std::vector<ChunkSummary>> BarrierIndex::read_summaries(WarpId warp, const WarpBarriers::Segment& segment) {
  CountedFrame& from = get_counted_frames()[segment.counted_frame];
  const FrameReader& file = reader_->file();
  const FrameEntry& frame = file.frames()[from.frame];
  CUDARR_TRY(code, reader_->get_code(reader_->warps()[warp.value].code));
  CUDARR_TRY(contents, file.read(frame));
  std::vector<ChunkSummary> summaries;
  MemoryBudget reread_budget = MemoryBudget::for_file(file.size());  // Only the first read consumes the budget.
  if (const auto decoded = decode(contents, from.read_before ? reread_budget : budget_, summaries, sets_); !decoded)
    return file.damaged(frame, decoded.error());
  from.read_before = true;
  if (summaries.size() != frame.label.count) return file.damaged(frame, {"its count is wrong"});
  size_t barriers = 0;
  for (auto [summary, chunk] : std::views::zip(summaries, reader_->get_chunks(warp).subspan(segment.first_chunk))) {
    summary.first = chunk.first;
    summary.step_count = chunk.step_count;
    if (const auto valid = validate(summary, *code); !valid) return file.damaged(frame, valid.error());
    if (has_gap(summary)) return file.damaged(frame, {"it counts barriers across missing steps"});
    barriers += summary.marks.size();
  }
  if (barriers + 1 != frame.label.subject) return file.damaged(frame, {"its count of barriers is wrong"});
  return summaries;
}

std::optional<WarpBarriers> BarrierIndex::find(WarpId warp) {
  const auto chunks = reader_->get_chunks(warp);
  if (!reader_->is_finished() || chunks.size() < 2) return std::nullopt;
  WarpBarriers found;
  found.index_ = this;
  found.warp_ = warp;
  const size_t first = reader_->get_chunk_number(warp, 0);
  auto next = std::ranges::lower_bound(get_counted_frames(), first, {}, &CountedFrame::first_chunk);
  for (uint32_t index = 0; index < chunks.size(); ++next) {
    if (next == get_counted_frames().end() || next->first_chunk != first + index) return std::nullopt;
    const FrameLabel label = reader_->file().frames()[next->frame].label;
    if (label.count > chunks.size() - index) return std::nullopt;
    const TraceReader::Chunk& last = chunks[index + label.count - 1];
    const WarpBarriers::StepBounds step_bounds{chunks[index].first.value, last.first.value + last.step_count};
    if (label.subject > 1)
      found.segments_.push_back(
          {found.count_, step_bounds, static_cast<uint32_t>(next - get_counted_frames().begin()), index});
    found.count_ += label.subject - 1;
    index += label.count;
  }
  return found;
}

}  // namespace cudarr
