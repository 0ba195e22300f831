#include "schema/io/writer.h"

#include <vector>

#include "schema/io/frame_file.h"
#include "schema/messages/messages.h"

namespace cudarr {

struct TraceWriter::State {
  FrameWriter frames;
  uint32_t code_count = 0;
  std::vector<bool> stopped;  // For each warp.
};

Result<TraceWriter> TraceWriter::create(const std::filesystem::path& path) {
  CUDARR_TRY(frames, FrameWriter::create(path));
  return TraceWriter(std::make_unique<State>(std::move(frames)));
}

TraceWriter::TraceWriter(std::unique_ptr<State> state) : state_(std::move(state)) {}
TraceWriter::TraceWriter(TraceWriter&&) noexcept = default;
TraceWriter& TraceWriter::operator=(TraceWriter&&) noexcept = default;
TraceWriter::~TraceWriter() = default;

Result<> TraceWriter::set_run(RunId id, const Run& run) {
  return state_->frames.add({.kind = FrameKind::kRun, .subject = id.value}, encode(run));
}

Result<> TraceWriter::add_kernels(std::span<const Kernel> kernels) {
  return add_list(state_->frames, FrameKind::kKernels, kernels);
}

Result<> TraceWriter::add_stacks(std::span<const HostStack> stacks) {
  return add_list(state_->frames, FrameKind::kStacks, stacks);
}

Result<> TraceWriter::add_events(std::span<const HostEvent> events) {
  return add_list(state_->frames, FrameKind::kEvents, events);
}

Result<> TraceWriter::add_losses(std::span<const Loss> losses) {
  return add_list(state_->frames, FrameKind::kLosses, losses);
}

Result<> TraceWriter::add_source(const SourceFile& source) {
  return state_->frames.add({FrameKind::kSource}, encode(source));
}

Result<CodeId> TraceWriter::add_code(const Code& code) {
  CUDARR_CHECK(state_->frames.add({FrameKind::kCode}, encode(code)));
  return CodeId(state_->code_count++);
}

Result<WarpId> TraceWriter::add_warp(const Warp& warp) {
  CUDARR_CHECK(add_list(state_->frames, FrameKind::kWarps, std::span(&warp, 1)));
  state_->stopped.push_back(false);
  return WarpId(state_->stopped.size() - 1);
}

Result<> TraceWriter::add_chunk(WarpId warp, const PackedChunk& chunk) {
  if (warp.value >= state_->stopped.size() || state_->stopped[warp.value])
    return fail("cannot add steps to warp {}: they must follow the warp and come before its stop", warp.value);
  if (chunk.step_count > kMaxChunkSteps) return fail("cannot add a chunk of more than {} steps", kMaxChunkSteps);
  if (chunk.step_count == 0) return {};
  return state_->frames.add({FrameKind::kSteps, static_cast<uint16_t>(chunk.step_count), warp.value}, chunk.bytes);
}

Result<> TraceWriter::add_stop(const Stop& stop) {
  for (const StoppedWarp& warp : stop.warps)
    if (warp.warp.value < state_->stopped.size()) state_->stopped[warp.warp.value] = true;
  return state_->frames.add({.kind = FrameKind::kStop, .subject = stop.run.value}, encode(stop));
}

uint64_t TraceWriter::size() const { return state_->frames.size(); }
Result<> TraceWriter::close() { return state_->frames.close(); }

}  // namespace cudarr
