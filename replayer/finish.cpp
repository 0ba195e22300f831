// Finishing writes a new file beside the old one and then renames it, so a failure leaves the old file unchanged.
#include <algorithm>
#include <atomic>
#include <thread>

#include "replayer/summarize.h"
#include "replayer/trace.h"
#include "replayer/trace_builder.h"
#include "schema/container/trace_file.h"
#include "schema/io/barriers.h"
#include "schema/io/frame_file.h"
#include "schema/messages/messages.h"

namespace cudarr {
namespace {

constexpr size_t kSummariesPerFrame = 512;  // Few enough that one warp's are quick to reach.
constexpr size_t kStepsPerBatch = 100'000;
constexpr size_t kMaxFinishThreads = 16;

template <class Predicate>
Result<> copy_frames(const FrameReader& from, FrameWriter& to, Predicate should_copy) {
  for (const FrameEntry& frame : from.frames()) {
    if (!should_copy(frame.label.kind)) continue;
    CUDARR_TRY(contents, from.read(frame));
    CUDARR_CHECK(to.add(frame.label, contents));
  }
  return {};
}

// A recorder writes the lists that opening needs an item at a time. Merged, they are smaller and faster to read.
Result<> copy_recording(const TraceReader& reader, FrameWriter& out) {
  using enum FrameKind;
  for (size_t run = 0; run < reader.runs().size(); ++run)
    CUDARR_CHECK(out.add({.kind = kRun, .subject = static_cast<uint32_t>(run)}, encode(reader.runs()[run])));
  CUDARR_CHECK(add_list(out, kKernels, reader.kernels()));
  CUDARR_CHECK(copy_frames(reader.file(), out, [](FrameKind kind) { return kind >= kStacks && kind <= kCode; }));
  CUDARR_CHECK(add_list(out, kWarps, reader.warps()));
  std::vector<Loss> losses(reader.losses().begin(), reader.losses().end());
  if (reader.file().cut_short()) losses.push_back(make_truncation_loss(RunId()));
  CUDARR_CHECK(add_list(out, kLosses, std::span<const Loss>(losses)));
  return copy_frames(reader.file(), out,
                     [](FrameKind kind) { return kind == kSteps || kind == kStop || kind > kIndex; });
}

using Frames = std::vector<std::pair<FrameLabel, Bytes>>;

// Consecutive warps, which one thread works through.
struct Batch {
  WarpId first, end;
  Result<Frames> frames;
};

std::vector<Batch> make_batches(const TraceReader& reader) {
  std::vector<Batch> batches;
  size_t chunks = kSummariesPerFrame, steps = 0;
  for (WarpId warp; warp.value < reader.warps().size(); ++warp.value) {
    const auto warp_chunks = reader.get_chunks(warp);
    if (warp_chunks.empty()) continue;
    if (chunks + warp_chunks.size() > kSummariesPerFrame || steps >= kStepsPerBatch) {
      batches.push_back({warp});
      chunks = steps = 0;
    }
    batches.back().end = warp + 1;
    chunks += warp_chunks.size();
    steps += warp_chunks.back().first.value + warp_chunks.back().step_count;
  }
  return batches;
}

// Whether a warp has so many barriers that they are worth counting in the index.
bool should_index_barriers(std::span<const ChunkSummary> summaries) {
  size_t barriers = 0;
  for (const ChunkSummary& summary : summaries) {
    if (has_gap(summary)) return false;
    barriers += summary.marks.size();
  }
  return summaries.size() > 1 && barriers > kBarriersPerFrame;
}

// Splits the summaries of consecutive warps into frames.
class SummaryFrames {
 public:
  explicit SummaryFrames(Frames& frames) : frames_(frames) {}

  void add_warp(std::vector<ChunkSummary> summaries) {
    if (const bool is_indexed = should_index_barriers(summaries); is_indexed || is_indexed_) {
      flush();
      is_indexed_ = is_indexed;
    }
    for (ChunkSummary& summary : summaries) {
      mark_count_ += summary.marks.size();
      pending_.push_back(std::move(summary));
      if (pending_.size() == kSummariesPerFrame || (is_indexed_ && mark_count_ >= kBarriersPerFrame)) flush();
    }
  }

  void flush() {
    if (pending_.empty()) return;
    const FrameLabel label{FrameKind::kSummaries, static_cast<uint16_t>(pending_.size()),
                           is_indexed_ ? mark_count_ + 1 : 0};
    frames_.emplace_back(label, encode(pending_));
    pending_.clear();
    mark_count_ = 0;
  }

 private:
  Frames& frames_;
  std::vector<ChunkSummary> pending_;
  uint32_t mark_count_ = 0;
  bool is_indexed_ = false;
};

Result<Frames> build_derived_frames(TraceReader& reader, const Batch& batch) {
  Frames frames;
  InstructionSets sets;
  SummaryFrames summary_frames(frames);
  for (WarpId warp = batch.first; warp < batch.end; ++warp.value) {
    std::vector<ChunkSummary> summaries;
    const auto visit = [&](size_t chunk, const Registers& before, ChunkSummary summary) -> Result<> {
      summaries.push_back(std::move(summary));
      if (!reader.needs_keyframe(warp, chunk)) return {};
      const auto number = static_cast<uint32_t>(reader.get_chunk_number(warp, chunk));
      frames.emplace_back(FrameLabel{.kind = FrameKind::kKeyframe, .subject = number}, pack_registers({&before, 1}));
      return {};
    };
    CUDARR_CHECK(summarize_warp(reader, warp, sets, visit));
    summary_frames.add_warp(std::move(summaries));
  }
  summary_frames.flush();
  return frames;
}

// Other threads compute the keyframes and summaries while this one copies the steps.
Result<> write_finished(TraceReader& reader, FrameWriter& out) {
  // With the codes and the stops loaded, reading steps changes nothing in the reader.
  for (WarpId warp; warp.value < reader.warps().size(); ++warp.value) {
    CUDARR_CHECK(reader.get_code(reader.warps()[warp.value].code));
    CUDARR_CHECK(reader.find_stopped_warp(warp));
  }
  std::vector<Batch> batches = make_batches(reader);
  std::atomic<size_t> next = 0;
  const auto process_batches = [&](const std::stop_token& stop) {
    for (size_t index = 0; !stop.stop_requested() && (index = next++) < batches.size();)
      batches[index].frames = build_derived_frames(reader, batches[index]);
  };
  std::vector<std::jthread> threads;
  try {
    while (threads.size() + 1 <
           std::min<size_t>({batches.size(), std::thread::hardware_concurrency(), kMaxFinishThreads}))
      threads.emplace_back(process_batches);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
  }
  CUDARR_CHECK(copy_recording(reader, out));
  process_batches({});
  for (std::jthread& thread : threads) thread.join();
  for (const Batch& batch : batches) {
    CUDARR_CHECK(batch.frames);
    for (const auto& [label, contents] : *batch.frames) CUDARR_CHECK(out.add(label, contents));
  }
  return {};
}

}  // namespace

Result<> finish_trace(const std::filesystem::path& path) {
  CUDARR_TRY(reader, TraceReader::open(path));
  if (reader.is_finished() && reader.step_count() != 0) return {};
  CUDARR_TRY(file, OutputFile::create({path, &kTraceFile}));
  CUDARR_TRY(out, FrameWriter::create(file.temporary_path()));
  CUDARR_CHECK(write_finished(reader, out));
  CUDARR_CHECK(out.close());
  return file.commit();
}

}  // namespace cudarr
