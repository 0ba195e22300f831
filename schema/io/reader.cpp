#include "schema/io/reader.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "schema/messages/messages.h"
#include "schema/pages.h"

namespace cudarr {

auto TraceReader::get_frames(FrameKind kind) const {
  return by_kind_[std::to_underlying(kind)] |
         std::views::transform([this](uint32_t number) -> const FrameEntry& { return file_.frames()[number]; });
}

template <class... Into>
Result<> TraceReader::load(const FrameEntry& frame, Into&... into) {
  CUDARR_TRY(contents, file_.read(frame));
  if (const auto decoded = decode(contents, budget_, into...); !decoded) return file_.damaged(frame, decoded.error());
  return {};
}

template <class T>
Result<> TraceReader::load_list(FrameKind kind, size_t count, std::vector<T>& items) {
  // `count` is not yet validated, so reserve it only if it fits the budget.
  if (MemoryBudget trial_budget = budget_; trial_budget.consume(count, sizeof(T))) reserve_pages(items, count);
  for (const FrameEntry& frame : get_frames(kind)) {
    const size_t first = items.size();
    CUDARR_CHECK(load(frame, items));
    if (items.size() - first != frame.label.count) return file_.damaged(frame, {"its count is wrong"});
    for (const T& item : std::span(items).subspan(first))
      if (const auto valid = validate(item, counts_); !valid) return file_.damaged(frame, valid.error());
  }
  return {};
}

// An error is cached too, so that a repeated call costs nothing and returns the same result.
template <class T, class Load>
Result<std::span<const T>> TraceReader::load_once(std::optional<Result<std::vector<T>>>& cached, Load load_into) {
  if (!cached) {
    std::vector<T> items;
    cached = load_into(items).transform([&] { return std::move(items); });
  }
  CUDARR_CHECK(*cached);
  return std::span<const T>(**cached);
}

Result<TraceReader> TraceReader::open(const std::filesystem::path& path) {
  CUDARR_TRY(file, FrameReader::open(path));
  TraceReader reader(std::move(file));
  reader.group_frames_by_kind();
  CUDARR_CHECK(reader.load_runs());
  CUDARR_CHECK(reader.load_list(FrameKind::kKernels, reader.counts_.kernels, reader.kernels_));
  CUDARR_CHECK(reader.load_list(FrameKind::kWarps, reader.counts_.warps, reader.warps_));
  CUDARR_CHECK(reader.load_list(FrameKind::kLosses, 0, reader.losses_));
  CUDARR_CHECK(reader.index_chunks());
  CUDARR_CHECK(reader.index_derived_frames());
  return reader;
}

void TraceReader::group_frames_by_kind() {
  reserve_pages(by_kind_[std::to_underlying(FrameKind::kSteps)], file_.frames().size());  // Most frames hold steps.
  for (const auto [number, frame] : std::views::enumerate(file_.frames()))
    if (frame.label.kind < FrameKind::kIndex) by_kind_[std::to_underlying(frame.label.kind)].push_back(number);
  const auto count_items = [&](FrameKind kind) {
    size_t count = 0;
    for (const FrameEntry& frame : get_frames(kind)) count += frame.label.count;
    return count;
  };
  counts_ = {.kernels = count_items(FrameKind::kKernels),
             .stacks = count_items(FrameKind::kStacks),
             .events = count_items(FrameKind::kEvents),
             .codes = get_frames(FrameKind::kCode).size(),
             .warps = count_items(FrameKind::kWarps)};
  codes_.resize(counts_.codes);
}

Result<> TraceReader::load_runs() {
  for (const FrameEntry& frame : get_frames(FrameKind::kRun)) {
    if (frame.label.subject > runs_.size()) return file_.damaged(frame, {"the run before it is missing"});
    if (frame.label.subject == runs_.size()) runs_.emplace_back();
    CUDARR_CHECK(load(frame, runs_[frame.label.subject]));
  }
  counts_.runs = runs_.size();
  if (runs_.empty()) return fail("{} is damaged or was truncated before anything was recorded", file_.path().string());
  return {};
}

Result<> TraceReader::index_chunks() {
  reserve_pages(first_chunk_, warps_.size() + 1);
  first_chunk_.resize(warps_.size() + 1);
  for (const FrameEntry& frame : get_frames(FrameKind::kSteps)) {
    if (frame.label.subject >= warps_.size()) return file_.damaged(frame, {"its warp is missing"});
    if (frame.label.count == 0 || frame.label.count > kMaxChunkSteps)
      return file_.damaged(frame, {"its count is wrong"});
    ++first_chunk_[frame.label.subject + 1];
    step_count_ += frame.label.count;
  }
  std::partial_sum(first_chunk_.begin(), first_chunk_.end(), first_chunk_.begin());
  reserve_pages(chunks_, first_chunk_.back());
  chunks_.resize(first_chunk_.back());
  std::vector<uint32_t> next = first_chunk_;
  for (const uint32_t number : by_kind_[std::to_underlying(FrameKind::kSteps)]) {
    const FrameLabel label = file_.frames()[number].label;
    const uint32_t chunk_index = next[label.subject]++;
    const WarpStep first = chunk_index == first_chunk_[label.subject]
                               ? WarpStep()
                               : chunks_[chunk_index - 1].first + chunks_[chunk_index - 1].step_count;
    chunks_[chunk_index] = {first, label.count, number};
  }
  return {};
}

Result<> TraceReader::index_derived_frames() {
  size_t summarized_count = 0;
  for (const uint32_t number : by_kind_[std::to_underlying(FrameKind::kSummaries)]) {
    summary_frames_.push_back({summarized_count, number});
    summarized_count += file_.frames()[number].label.count;
  }
  finished_ = !file_.cut_short() && summarized_count == chunks_.size();
  if (!finished_) return {};
  keyframes_.resize(chunks_.size(), kNoFrame);
  for (const uint32_t number : by_kind_[std::to_underlying(FrameKind::kKeyframe)]) {
    const FrameEntry& frame = file_.frames()[number];
    if (frame.label.subject >= chunks_.size()) return file_.damaged(frame, {"its chunk is missing"});
    keyframes_[frame.label.subject] = number;
  }
  return {};
}

Result<std::span<const HostEvent>> TraceReader::get_events() {
  return load_once(events_, [&](auto& events) { return load_list(FrameKind::kEvents, counts_.events, events); });
}

Result<std::span<const HostStack>> TraceReader::get_stacks() {
  return load_once(stacks_, [&](auto& stacks) { return load_list(FrameKind::kStacks, counts_.stacks, stacks); });
}

Result<std::span<const SourceFile>> TraceReader::get_sources() {
  return load_once(sources_, [&](auto& sources) -> Result<> {
    for (const FrameEntry& frame : get_frames(FrameKind::kSource)) CUDARR_CHECK(load(frame, sources.emplace_back()));
    return {};
  });
}

Result<std::span<const Stop>> TraceReader::get_stops() {
  return load_once(stops_, [&](auto& stops) -> Result<> {
    std::vector<bool> seen(runs_.size());
    for (const FrameEntry& frame : get_frames(FrameKind::kStop)) {
      const RunId run(frame.label.subject);
      if (run.value >= runs_.size() || seen[run.value]) return file_.damaged(frame, {"its run is missing or has two"});
      seen[run.value] = true;
      Stop& stop = stops.emplace_back();
      CUDARR_CHECK(load(frame, stop));
      stop.run = run;
      const auto valid = validate(stop, counts_, warps_, [&](CodeId id) { return get_code(id); });
      if (!valid) return file_.damaged(frame, valid.error());
    }
    return {};
  });
}

Result<const StoppedWarp*> TraceReader::find_stopped_warp(WarpId warp) {
  CUDARR_TRY(all, get_stops());
  if (all.empty()) return nullptr;
  if (stopped_.empty()) {
    stopped_.resize(warps_.size());
    for (Stop& stop : **stops_)
      for (StoppedWarp& one : stop.warps) stopped_[one.warp.value] = &one;
  }
  return stopped_[warp.value];
}

Result<const Code*> TraceReader::get_code(CodeId id) {
  auto& cached = codes_[id.value];
  if (!cached) {
    const FrameEntry frame = get_frames(FrameKind::kCode)[id.value];
    cached = std::make_unique<Result<Code>>();
    if (const auto loaded = load(frame, **cached); !loaded)
      *cached = std::unexpected(loaded.error());
    else if (const auto valid = validate(**cached); !valid)
      *cached = file_.damaged(frame, valid.error());
  }
  CUDARR_CHECK(*cached);
  return &**cached;
}

Result<PackedChunk> TraceReader::read_packed_chunk(WarpId warp, size_t index) const {
  CUDARR_TRY(bytes, file_.read(get_chunk_frame(warp, index)));
  return PackedChunk{get_chunks(warp)[index].step_count, std::move(bytes)};
}

Result<StepChunk> TraceReader::read_chunk(WarpId warp, size_t index) {
  CUDARR_TRY(warp_code, get_code(warps_[warp.value].code));
  CUDARR_TRY(packed, read_packed_chunk(warp, index));
  auto chunk = unpack_chunk(*warp_code, packed);
  if (!chunk) return file_.damaged(get_chunk_frame(warp, index), chunk.error());
  return chunk;
}

Result<bool> TraceReader::read_control_flow(WarpId warp, size_t index, std::vector<Step>& steps) {
  CUDARR_TRY(warp_code, get_code(warps_[warp.value].code));
  CUDARR_TRY(packed, read_packed_chunk(warp, index));
  auto after_gap = unpack_control_flow(*warp_code, packed, steps);
  if (!after_gap) return file_.damaged(get_chunk_frame(warp, index), after_gap.error());
  return after_gap;
}

Result<Registers> TraceReader::read_keyframe(WarpId warp, size_t index) const {
  const uint32_t number = keyframes_[get_chunk_number(warp, index)];
  if (number == kNoFrame) return file_.damaged(get_chunk_frame(warp, index), {"its keyframe is missing"});
  const FrameEntry& frame = file_.frames()[number];
  CUDARR_TRY(packed, file_.read(frame));
  auto registers = unpack_keyframe(packed);
  if (!registers) return file_.damaged(frame, registers.error());
  return registers;
}

Result<> TraceReader::load_summaries(SummaryFrame& from) {
  const FrameEntry& frame = file_.frames()[from.frame];
  CUDARR_TRY(contents, file_.read(frame));
  std::vector<ChunkSummary> loaded;
  MemoryBudget reread_budget = MemoryBudget::for_file(file_.size());  // Only the first read consumes the budget.
  if (const auto decoded = decode(contents, from.read_before ? reread_budget : budget_, loaded, sets_); !decoded)
    return file_.damaged(frame, decoded.error());
  if (loaded.size() != frame.label.count) return file_.damaged(frame, {"its count is wrong"});
  for (size_t number = from.first_chunk; ChunkSummary& summary : loaded) {
    summary.first = chunks_[number].first;
    summary.step_count = chunks_[number++].step_count;
  }
  summaries_loaded_ += loaded.size();
  from.loaded = std::move(loaded);
  from.read_before = true;
  return {};
}

Result<std::span<const ChunkSummary>> TraceReader::get_summaries(WarpId warp) {
  const size_t first = get_chunk_number(warp, 0), count = get_chunks(warp).size();
  if (count == 0) return {};
  is_summarized_.resize(warps_.size());
  if (!is_summarized_[warp.value]) CUDARR_CHECK(gather_summaries(warp));
  if (const auto merged = merged_summaries_.find(warp); merged != merged_summaries_.end()) return merged->second;
  const SummaryFrame& from = find_summary_frame(first);
  return std::span(from.loaded).subspan(first - from.first_chunk, count);
}

TraceReader::SummaryFrame& TraceReader::find_summary_frame(size_t chunk) {
  return std::ranges::upper_bound(summary_frames_, chunk, {}, &SummaryFrame::first_chunk)[-1];
}

Result<> TraceReader::gather_summaries(WarpId warp) {
  CUDARR_TRY(warp_code, get_code(warps_[warp.value].code));
  const size_t first = get_chunk_number(warp, 0), end = first + get_chunks(warp).size();
  for (size_t number = first; number < end; ++number) {
    SummaryFrame& from = find_summary_frame(number);
    if (from.loaded.empty()) CUDARR_CHECK(load_summaries(from));
    const ChunkSummary& summary = from.loaded[number - from.first_chunk];
    if (const auto valid = validate(summary, *warp_code); !valid)
      return file_.damaged(file_.frames()[from.frame], valid.error());
  }
  if (&find_summary_frame(first) != &find_summary_frame(end - 1)) {
    std::vector<ChunkSummary>& merged = merged_summaries_[warp];
    merged.reserve(end - first);
    for (size_t number = first; number < end; ++number) {
      SummaryFrame& from = find_summary_frame(number);
      merged.push_back(std::move(from.loaded[number - from.first_chunk]));
    }
  }
  is_summarized_[warp.value] = true;
  return {};
}

void TraceReader::trim_summaries() {
  constexpr size_t kMaxCachedSummaries = 8192;
  if (summaries_loaded_ <= kMaxCachedSummaries) return;
  for (SummaryFrame& frame : summary_frames_) frame.loaded = std::vector<ChunkSummary>();
  merged_summaries_.clear();
  is_summarized_.clear();
  summaries_loaded_ = 0;
}

}  // namespace cudarr
