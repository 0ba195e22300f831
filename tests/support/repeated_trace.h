// A trace of any size for benchmarks, made by duplicating the launches of a real recording.
#pragma once

#include <filesystem>

#include "common/format.h"
#include "replayer/trace.h"
#include "schema/io/writer.h"
#include "tests/support/paths.h"

namespace cudarr::test {

// Writes all of `real` that is not a warp, a launch or a stop.
inline Result<> copy_static_data(const Trace& real, TraceWriter& writer) {
  CUDARR_CHECK(writer.set_run({}, real.runs()[0]));
  CUDARR_CHECK(writer.add_kernels(real.kernels()));
  CUDARR_TRY(stacks, real.get_stacks());
  CUDARR_CHECK(writer.add_stacks(stacks));
  CUDARR_TRY(sources, real.get_sources());
  for (const SourceFile& source : sources) CUDARR_CHECK(writer.add_source(source));
  for (CodeId id; id.value < real.code_count(); ++id.value) {
    CUDARR_TRY(code, real.get_code(id));
    CUDARR_CHECK(writer.add_code(*code));
  }
  return {};
}

// Writes a finished trace of at least `steps` steps. Its log is the real one up to the last launch, and then the
// launches over and over.
inline Result<> write_repeated(const Trace& real, const std::filesystem::path& path, uint64_t steps) {
  if (real.step_count() == 0 || real.runs().size() != 1) return fail("{} cannot be repeated", real.path().string());
  CUDARR_TRY(writer, TraceWriter::create(path));
  CUDARR_CHECK(copy_static_data(real, writer));
  CUDARR_TRY(real_events, real.get_events());
  std::vector<HostEvent> events(real_events.begin(), real_events.end()), launches;
  while (!events.empty() && !std::holds_alternative<Launch>(events.back().payload)) events.pop_back();
  for (const HostEvent& event : events)
    if (std::holds_alternative<Launch>(event.payload)) launches.push_back(event);

  for (uint64_t repetition = 0; repetition * real.step_count() < steps; ++repetition) {
    for (const WarpId id : real.get_ordered_warps()) {
      Warp warp = real.warp(id);
      if (warp.launch) warp.launch = *warp.launch + (repetition * launches.size());
      CUDARR_TRY(copy, writer.add_warp(warp));
      for (size_t index = 0; index < real.chunk_count(id); ++index) {
        CUDARR_TRY(chunk, real.read_packed_chunk(id, index));
        CUDARR_CHECK(writer.add_chunk(copy, chunk));
      }
    }
    if (repetition != 0) events.insert(events.end(), launches.begin(), launches.end());
    for (HostEvent& event : launches) std::get<Launch>(event.payload).id.value += launches.size();
  }
  CUDARR_CHECK(writer.add_events(events));
  const Loss notice{{}, LossKind::kRepeated, 1, "This is one real recording repeated, for benchmarks."};
  CUDARR_CHECK(writer.add_losses({&notice, 1}));
  CUDARR_CHECK(writer.close());
  return finish_trace(path);
}

// The fixture `name` repeated. It is cached in the build directory until the fixture changes.
inline Result<std::filesystem::path> get_repeated_trace(std::string_view name, uint64_t steps) {
  CUDARR_TRY(real, Trace::open(get_fixture_path(name)));
  std::filesystem::path path = get_build_path(format_text("{}-{}-steps.cdr", name, steps));
  if (const auto cached = Trace::open(path);
      cached && cached->is_finished() && last_write_time(path) > last_write_time(real.path()))
    return path;
  CUDARR_CHECK(write_repeated(real, path, steps));
  return path;
}

}  // namespace cudarr::test
