// Builds a trace from parts of others, to merge recordings as additional runs or to reduce one.
//
//   TraceBuilder builder;
//   CUDARR_CHECK(builder.add(first, make_full_slices(first, first.get_ordered_warps())));
//   CUDARR_CHECK(builder.add(second, make_full_slices(second, second.block_warps(warp))));
//   CUDARR_CHECK(builder.write(first.path()));
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "replayer/trace.h"

namespace cudarr {

// The steps of a warp from `first` up to `end`.
struct WarpSlice {
  WarpId warp;
  WarpStep first, end;
};

std::vector<WarpSlice> make_full_slices(const Trace& trace, std::span<const WarpId> warps);

// The loss that a copy of a truncated file must record.
inline Loss make_truncation_loss(RunId run) {
  return {run, LossKind::kCutShort, 1, "The file was cut short, and what followed its last whole frame is lost."};
}

// All but the steps is held as values, which may be edited before writing. Ids index these lists.
struct TraceBuilder {
  struct RetainedWarp {
    Warp warp;
    const Trace* from = nullptr;  // Must outlive the builder.
    WarpSlice slice;              // In `from`.
  };

  std::vector<Run> runs;
  std::vector<Kernel> kernels;
  std::vector<HostStack> stacks;
  std::vector<HostEvent> events;
  std::vector<SourceFile> sources;
  std::vector<Code> codes;
  std::vector<RetainedWarp> warps;
  std::vector<Stop> stops;
  std::vector<Loss> losses;
  bool with_values = true;  // If not, each step keeps only its instruction and its lanes.

  // Appends each run of `trace`, with its complete host log and its stop, and with only these warps and their code.
  // A stopped warp's slice must reach its end, or else its final registers must be taken out.
  Result<> add(const Trace& trace, std::span<const WarpSlice> retained);

  // Writes a finished trace. The file is replaced atomically, so `path` may be one of the input traces.
  Result<> write(const std::filesystem::path& path) const;
};

}  // namespace cudarr
