#include "replayer/trace_builder.h"

#include <algorithm>
#include <map>
#include <set>

#include "replayer/cursor.h"
#include "schema/container/trace_file.h"

namespace cudarr {
namespace {

// Appends one trace to a builder, and assigns new ids to its objects.
class TraceAppender {
 public:
  TraceAppender(TraceBuilder& builder, const Trace& trace)
      : builder_(builder), trace_(trace), first_run_(builder.runs.size()), first_kernel_(builder.kernels.size()) {}

  Result<> append(std::span<const WarpSlice> retained) {
    builder_.runs.insert(builder_.runs.end(), trace_.runs().begin(), trace_.runs().end());
    for (Kernel kernel : trace_.kernels()) builder_.kernels.push_back(rebase_run_id(std::move(kernel)));
    for (Loss loss : trace_.losses()) builder_.losses.push_back(rebase_run_id(std::move(loss)));
    if (trace_.is_truncated()) builder_.losses.push_back(make_truncation_loss(RunId(first_run_)));
    CUDARR_CHECK(add_host_log());
    for (const WarpSlice& slice : retained) CUDARR_CHECK(add_warp(slice));
    CUDARR_TRY(stops, trace_.get_stops());
    for (const Stop& stop : stops) CUDARR_CHECK(add_stop(stop));
    return add_sources();
  }

 private:
  template <class T>
  T rebase_run_id(T item) const {
    item.run = item.run + first_run_;
    return item;
  }

  Result<> add_host_log() {
    CUDARR_TRY(stacks, trace_.get_stacks());
    CUDARR_TRY(events, trace_.get_events());
    for (HostEvent event : events) {
      event.stack = event.stack + builder_.stacks.size();
      if (auto* launch = std::get_if<Launch>(&event.payload)) launch->kernel = launch->kernel + first_kernel_;
      builder_.events.push_back(rebase_run_id(std::move(event)));
    }
    builder_.stacks.insert(builder_.stacks.end(), stacks.begin(), stacks.end());
    return {};
  }

  Result<CodeId> add_code(CodeId id) {
    const auto [found, added] = codes_.try_emplace(id, builder_.codes.size());
    if (added) {
      CUDARR_TRY(code, trace_.get_code(id));
      builder_.codes.push_back(*code);
    }
    return found->second;
  }

  Result<> add_warp(const WarpSlice& slice) {
    if (!warps_.try_emplace(slice.warp, builder_.warps.size()).second) return {};
    Warp warp = rebase_run_id(trace_.warp(slice.warp));
    CUDARR_TRY(code, add_code(warp.code));
    warp.code = code;
    warp.kernel = warp.kernel + first_kernel_;
    warp.from_entry = warp.from_entry && slice.first.value == 0;
    builder_.warps.push_back({warp, &trace_, slice});
    return {};
  }

  // The retained warp through which an image can be reached.
  std::optional<WarpId> find_owner_warp(const MemoryImage& image) const {
    if (image.space == Space::kGlobal) return WarpId();
    const auto sharing_warps = image.space == Space::kShared     ? trace_.get_block_warps(image.warp)
                               : image.space == Space::kConstant ? trace_.get_launch_warps(image.warp)
                                                                 : std::span(&image.warp, 1);
    for (const WarpId warp : sharing_warps)
      if (const auto retained = warps_.find(warp); retained != warps_.end()) return retained->second;
    return std::nullopt;
  }

  Result<> add_stop(const Stop& original) {
    Stop stop = rebase_run_id(original);
    if (stop.orphan_kernel) stop.orphan_kernel = *stop.orphan_kernel + first_kernel_;
    if (stop.orphan_code) {
      CUDARR_TRY(code, add_code(*stop.orphan_code));
      stop.orphan_code = code;
    }
    for (StoppedWarp& stopped : std::exchange(stop.warps, {})) {
      if (const auto retained = warps_.find(stopped.warp); retained != warps_.end())
        stop.warps.emplace_back(std::move(stopped)).warp = retained->second;
      else if (stopped.exception)
        ++stop.other_faulted_warps;
    }
    for (MemoryImage& image : std::exchange(stop.memory, {}))
      if (const auto warp = find_owner_warp(image)) stop.memory.emplace_back(std::move(image)).warp = *warp;
    builder_.stops.push_back(std::move(stop));
    return {};
  }

  // Adds the sources that the retained code or the host log refers to. Of two with one path, the first is used.
  Result<> add_sources() {
    std::set<std::string_view> referenced_paths;
    for (const Code& code : builder_.codes)
      for (const CodeFile& file : code.files) referenced_paths.insert(file.path);
    for (const HostStack& stack : builder_.stacks)
      for (const HostFrame& frame : stack) referenced_paths.insert(frame.file);
    for (const SourceFile& source : builder_.sources) referenced_paths.erase(source.path);
    CUDARR_TRY(sources, trace_.get_sources());
    for (const SourceFile& source : sources)
      if (referenced_paths.erase(source.path) != 0) builder_.sources.push_back(source);
    return {};
  }

  TraceBuilder& builder_;
  const Trace& trace_;
  size_t first_run_, first_kernel_;
  std::map<CodeId, CodeId> codes_;
  std::map<WarpId, WarpId> warps_;
};

StepChunk slice_chunk(const Code& code, const StepChunk& original, uint32_t first, uint32_t end, bool with_values) {
  StepChunk part{.after_gap = original.after_gap && first == 0};
  for (Step step : std::span(original.steps).subspan(first, end - first)) {
    step.values_known = step.values_known && with_values;
    const uint32_t old_word = std::exchange(step.first_word, part.words.size());
    if (has_words(step))
      part.words.insert(part.words.end(), original.words.begin() + old_word,
                        original.words.begin() + old_word + count_step_words(code[step.instruction], step));
    part.steps.push_back(step);
  }
  for (Patch patch : original.patches) {
    if (patch.before < first || patch.before >= end) continue;
    patch.before -= first;
    if (!with_values) patch.values = {};
    part.patches.push_back(patch);
  }
  return part;
}

// Patches that restore the register values left by the omitted earlier steps.
Result<std::vector<Patch>> make_initial_patches(const Trace& trace, StepPosition position) {
  CUDARR_TRY(cursor, Cursor::open(trace, position));
  std::vector<Patch> patches;
  for (const Register reg : cursor.registers().get_known_registers())
    patches.push_back({.reg = reg, .lanes = cursor.registers()[reg].known, .values = cursor.registers()[reg]});
  return patches;
}

Result<PackedChunk> copy_chunk(const TraceBuilder& builder, const TraceBuilder::RetainedWarp& retained, size_t index) {
  const Trace& from = *retained.from;
  const auto [warp, first, end] = retained.slice;
  const WarpStep start = from.get_chunk_start(warp, index);
  const bool drops_earlier_steps = first >= start && first.value > 0;
  CUDARR_TRY(packed, from.read_packed_chunk(warp, index));
  if (builder.with_values && !drops_earlier_steps && start + packed.step_count <= end) return std::move(packed);

  const Code& code = builder.codes[retained.warp.code.value];
  CUDARR_TRY(original, from.get_chunk(warp, index));
  StepChunk part = slice_chunk(code, *original, std::max(first, start) - start,
                               std::min(end, start + packed.step_count) - start, builder.with_values);
  if (drops_earlier_steps && builder.with_values) {
    CUDARR_TRY(patches, make_initial_patches(from, {warp, first}));
    part.patches.insert(part.patches.begin(), patches.begin(), patches.end());
  }
  return pack_chunk(code, part);
}

Result<> write_unfinished(const TraceBuilder& builder, const std::filesystem::path& path) {
  CUDARR_TRY(out, TraceWriter::create(path));
  for (size_t run = 0; run < builder.runs.size(); ++run) CUDARR_CHECK(out.set_run(RunId(run), builder.runs[run]));
  CUDARR_CHECK(out.add_kernels(builder.kernels));
  CUDARR_CHECK(out.add_stacks(builder.stacks));
  CUDARR_CHECK(out.add_events(builder.events));
  for (const SourceFile& source : builder.sources) CUDARR_CHECK(out.add_source(source));
  for (const Code& code : builder.codes) CUDARR_CHECK(out.add_code(code));
  for (const TraceBuilder::RetainedWarp& retained : builder.warps) {
    CUDARR_TRY(id, out.add_warp(retained.warp));
    const auto [warp, first, end] = retained.slice;
    if (first >= end) continue;
    for (size_t index = retained.from->find_chunk_index({warp, first});
         index <= retained.from->find_chunk_index({warp, end - 1}); ++index) {
      CUDARR_TRY(chunk, copy_chunk(builder, retained, index));
      CUDARR_CHECK(out.add_chunk(id, chunk));
    }
  }
  for (const Stop& stop : builder.stops) CUDARR_CHECK(out.add_stop(stop));
  CUDARR_CHECK(out.add_losses(builder.losses));
  return out.close();
}

}  // namespace

std::vector<WarpSlice> make_full_slices(const Trace& trace, std::span<const WarpId> warps) {
  std::vector<WarpSlice> slices;
  slices.reserve(warps.size());
  for (const WarpId warp : warps) slices.push_back({warp, WarpStep(), WarpStep(trace.step_count(warp))});
  return slices;
}

Result<> TraceBuilder::add(const Trace& trace, std::span<const WarpSlice> retained) {
  return TraceAppender(*this, trace).append(retained);
}

Result<> TraceBuilder::write(const std::filesystem::path& path) const {
  CUDARR_TRY(file, OutputFile::create({path, &kTraceFile}));
  CUDARR_CHECK(write_unfinished(*this, file.temporary_path()));
  CUDARR_CHECK(finish_trace(file.temporary_path()));
  return file.commit();
}

}  // namespace cudarr
