// An open trace: what every view of it (prompt, SQL, report) starts from.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "common/result.h"
#include "schema/host.h"
#include "schema/io/writer.h"
#include "schema/steps.h"
#include "schema/stop.h"
#include "schema/summary.h"

namespace cudarr {

// The position just before a step of a warp. If `step` equals the warp's step count, the position after its last step.
struct StepPosition {
  WarpId warp;
  WarpStep step;

  auto operator<=>(const StepPosition&) const = default;
};

// An allocation and the events that created and freed it, as indexes into the host log.
struct AllocationLifetime {
  Allocation allocation;
  size_t allocation_event = 0;
  std::optional<size_t> free_event;
  std::optional<size_t> parent;    // Index of the allocation from which a caching allocator suballocated it.
  std::optional<uint64_t> number;  // Counts the run's allocations from 1, dropped ones too, as --watch does.
};

// The lists from which a copy for sharing omits data.
struct TraceLists {
  std::span<Kernel> kernels;
  std::span<HostEvent> events;
  std::span<SourceFile> sources;
  std::span<Stop> stops;
};

class HostOrder;
struct StoreTargets;

// Parts are read on first use. Every id and index in what these functions return has been checked, so callers
// index with them freely. Not for use from several threads at once.
class Trace {
 public:
  static Result<Trace> open(const std::filesystem::path& path);
  Trace(Trace&&) noexcept;
  Trace& operator=(Trace&&) noexcept;
  ~Trace();

  const std::filesystem::path& path() const;
  void set_path(std::filesystem::path path);  // For a temporary trace: that of the file from which it was made.
  uint64_t file_size() const;
  uint32_t format_version() const;
  bool is_truncated() const;
  bool is_finished() const;

  std::span<const Run> runs() const;  // At least one.
  std::span<const Kernel> kernels() const;
  std::span<const Warp> warps() const;
  std::span<const Loss> losses() const;
  bool has_loss(LossKind kind) const;  // In any run.
  bool has_loss(RunId run, LossKind kind) const;
  bool has_loss(RunId run, LossEffect effect) const;  // A file that was truncated has every effect.
  const Warp& warp(WarpId id) const { return warps()[id.value]; }
  const Kernel& kernel(KernelId id) const { return kernels()[id.value]; }

  Result<std::span<const HostEvent>> get_events() const;
  Result<std::span<const HostStack>> get_stacks() const;
  Result<std::span<const AllocationLifetime>> get_allocations() const;
  Result<std::optional<size_t>> find_launch(RunId run, LaunchId launch) const;  // Into events().
  Result<std::span<const Stop>> get_stops() const;                              // At most one for each run.
  Result<const StoppedWarp*> find_stopped_warp(WarpId warp) const;              // Null if it was not stopped.

  size_t code_count() const;
  Result<const Code*> get_code(CodeId id) const;
  Result<const StoreTargets*> get_store_targets(WarpId warp) const;  // Of the warp's kernel.
  Result<std::span<const SourceFile>> get_sources() const;
  // Line `line` of a source, from 1, without its end or a BOM; nullopt if the trace lacks it.
  std::optional<std::string_view> get_source_line(std::string_view path, uint32_t line) const;
  uint32_t count_source_lines(std::string_view path) const;  // With those that a copy for sharing omits.

  // Edits change what this object returns, and not the file. They must keep ids, indices and allocations as they are.
  // Invalidates the results of get_source_line().
  Result<TraceLists> get_mutable_lists();

  uint64_t step_count() const;
  uint64_t step_count(WarpId warp) const;
  size_t chunk_count(WarpId warp) const;
  WarpStep get_chunk_start(WarpId warp, size_t index) const;
  size_t find_chunk_index(
      StepPosition position) const;  // The chunk that holds the step; at the warp's end, its last. It must have one.
  Result<PackedChunk> read_packed_chunk(WarpId warp, size_t index) const;
  Result<std::span<const ChunkSummary>> get_summaries(WarpId warp) const;  // One for each chunk.
  void trim_caches() const;  // Bounds the memory of a long scan. Invalidates the results of get_summaries().
  Result<std::shared_ptr<const StepChunk>> get_chunk(WarpId warp, size_t index) const;  // Through a bounded cache.
  // A chunk's instructions and masks (no `first_word`), many times faster than get_chunk(). Replaces what `steps`
  // holds.
  Result<> read_control_flow(WarpId warp, size_t index, std::vector<Step>& steps) const;
  Result<Registers> get_keyframe(WarpId warp, size_t index) const;  // Before that chunk's first step and its patches.

  // The total order of all steps: by launch, by block, from barrier to barrier, and then by warp.
  Result<StepIndex> get_step_number(StepPosition position) const;  // Of a position before a step.
  Result<StepPosition> get_step_position(StepIndex number) const;
  // Whether the recording proves that one step came before another. If neither did, their numbers mean nothing.
  Result<bool> happens_before(StepPosition earlier, StepPosition later) const;
  // Whether it proves that no barrier lies between two positions of one launch.
  Result<bool> is_same_phase(StepPosition one, StepPosition other) const;
  Result<const HostOrder*> get_host_order() const;

  // Recorded warps by launch, by block and by index: all, those of one warp's launch, and those of its block.
  std::span<const WarpId> get_ordered_warps() const;
  std::span<const WarpId> get_launch_warps(WarpId warp) const;
  std::span<const WarpId> get_launch_warps(RunId run, LaunchId launch) const;
  std::span<const WarpId> get_block_warps(WarpId warp) const;

 private:
  struct State;
  explicit Trace(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// Adds keyframes, summaries and the order of steps to a trace that a recorder has written.
Result<> finish_trace(const std::filesystem::path& path);

}  // namespace cudarr
