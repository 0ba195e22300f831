// The one reader of traces. It trusts nothing in the file: every id and index in what it returns has been checked.
// Opening reads the index and the small lists that describe the warps; the rest is read once, on first use.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "schema/codec/codec.h"
#include "schema/io/frame_file.h"
#include "schema/messages/validate.h"

namespace cudarr {

class TraceReader {
 public:
  static Result<TraceReader> open(const std::filesystem::path& path);

  const FrameReader& file() const { return file_; }
  void set_path(std::filesystem::path path) { file_.set_path(std::move(path)); }
  bool is_finished() const { return finished_; }  // It has keyframes and summaries.

  std::span<const Run> runs() const { return runs_; }
  std::span<const Kernel> kernels() const { return kernels_; }
  std::span<const Warp> warps() const { return warps_; }
  std::span<const Loss> losses() const { return losses_; }
  uint64_t step_count() const { return step_count_; }
  size_t code_count() const { return codes_.size(); }

  Result<std::span<const HostEvent>> get_events();
  Result<std::span<const HostStack>> get_stacks();
  Result<std::span<const SourceFile>> get_sources();
  Result<std::span<const Stop>> get_stops();
  Result<const StoppedWarp*> find_stopped_warp(WarpId warp);
  Result<const Code*> get_code(CodeId id);
  // Makes `lanes` of `reg` unknown in the loaded stops. find_stopped_warp(warp) must have returned the warp.
  void invalidate_stopped_register(WarpId warp, Register reg, LaneMask lanes) {
    stopped_[warp.value]->registers.set(reg, lanes, {});
  }

  // Chunks are numbered warp by warp.
  struct Chunk {
    WarpStep first;
    uint32_t step_count = 0;
    uint32_t frame = 0;
  };
  std::span<const Chunk> get_chunks(WarpId warp) const {
    return std::span(chunks_).subspan(first_chunk_[warp.value],
                                      first_chunk_[warp.value + 1] - first_chunk_[warp.value]);
  }
  size_t get_chunk_number(WarpId warp, size_t index) const { return first_chunk_[warp.value] + index; }

  Result<PackedChunk> read_packed_chunk(WarpId warp, size_t index) const;
  Result<StepChunk> read_chunk(WarpId warp, size_t index);
  Result<bool> read_control_flow(WarpId warp, size_t index, std::vector<Step>& steps);  // Returns StepChunk::after_gap.

  // A warp begins with no known registers at the kernel's entry, and for one chunk a keyframe would save nothing.
  bool needs_keyframe(WarpId warp, size_t index) const {
    return index != 0 || (!warps_[warp.value].from_entry && get_chunks(warp).size() > 1);
  }
  // Both need a finished trace.
  Result<Registers> read_keyframe(WarpId warp, size_t index) const;
  Result<std::span<const ChunkSummary>> get_summaries(WarpId warp);
  void trim_summaries();  // Invalidates the spans that get_summaries() has returned.

 private:
  static constexpr uint32_t kNoFrame = UINT32_MAX;
  struct SummaryFrame {
    size_t first_chunk = 0;
    uint32_t frame = 0;
    bool read_before = false;
    std::vector<ChunkSummary> loaded;
  };

  explicit TraceReader(FrameReader file) : file_(std::move(file)), budget_(MemoryBudget::for_file(file_.size())) {}
  const FrameEntry& get_chunk_frame(WarpId warp, size_t index) const {
    return file_.frames()[get_chunks(warp)[index].frame];
  }
  void group_frames_by_kind();
  Result<> index_chunks();
  Result<> index_derived_frames();
  Result<> load_runs();
  Result<> load_summaries(SummaryFrame& from);
  SummaryFrame& find_summary_frame(size_t chunk);
  Result<> gather_summaries(WarpId warp);

  template <class... Into>
  Result<> load(const FrameEntry& frame, Into&... into);
  template <class T>
  Result<> load_list(FrameKind kind, size_t count, std::vector<T>& items);
  template <class T, class Load>
  Result<std::span<const T>> load_once(std::optional<Result<std::vector<T>>>& cached, Load load_into);
  auto get_frames(FrameKind kind) const;

  FrameReader file_;
  MemoryBudget budget_;
  TraceCounts counts_;
  uint64_t step_count_ = 0;
  bool finished_ = false;
  std::array<std::vector<uint32_t>, std::to_underlying(FrameKind::kIndex)> by_kind_;  // Into file_.frames().

  std::vector<Run> runs_;
  std::vector<Kernel> kernels_;
  std::vector<Warp> warps_;
  std::vector<Loss> losses_;
  std::vector<Chunk> chunks_;
  std::vector<uint32_t> first_chunk_;  // For each warp, and one more.
  std::vector<uint32_t> keyframes_;    // For each chunk, its keyframe's frame.

  std::optional<Result<std::vector<HostEvent>>> events_;
  std::optional<Result<std::vector<HostStack>>> stacks_;
  std::optional<Result<std::vector<SourceFile>>> sources_;
  std::optional<Result<std::vector<Stop>>> stops_;
  std::vector<StoppedWarp*> stopped_;
  std::vector<std::unique_ptr<Result<Code>>> codes_;

  std::vector<SummaryFrame> summary_frames_;
  std::map<WarpId, std::vector<ChunkSummary>> merged_summaries_;  // Of warps whose summaries lie in several frames.
  size_t summaries_loaded_ = 0;
  std::vector<bool> is_summarized_;  // For each warp, whether its summaries have been read and checked.
  InstructionSets sets_;
};

}  // namespace cudarr
