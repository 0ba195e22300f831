// Appends to a trace. Every call writes complete frames, so a truncated file still opens.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "common/result.h"
#include "schema/codec/codec.h"
#include "schema/host.h"
#include "schema/steps.h"
#include "schema/stop.h"

namespace cudarr {

// Ids number the objects of each kind in the order of addition. Add an object before any that refers to it.
class TraceWriter {
 public:
  static Result<TraceWriter> create(const std::filesystem::path& path);
  TraceWriter(TraceWriter&&) noexcept;
  TraceWriter& operator=(TraceWriter&&) noexcept;
  ~TraceWriter();

  Result<> set_run(RunId id, const Run& run);  // May be called again; the last call takes effect.
  Result<> add_kernels(std::span<const Kernel> kernels);
  Result<> add_stacks(std::span<const HostStack> stacks);
  Result<> add_events(std::span<const HostEvent> events);
  Result<> add_source(const SourceFile& source);
  Result<CodeId> add_code(const Code& code);
  Result<WarpId> add_warp(const Warp& warp);
  Result<> add_chunk(WarpId warp, const PackedChunk& chunk);  // A warp's chunks come in order; warps may interleave.
  Result<> add_stop(const Stop& stop);                        // After all the chunks of its warps.
  Result<> add_losses(std::span<const Loss> losses);

  uint64_t size() const;  // Bytes so far.
  Result<> close();       // Writes the index.

 private:
  struct State;
  explicit TraceWriter(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace cudarr
