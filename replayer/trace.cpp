#include "replayer/trace.h"

#include <algorithm>
#include <list>
#include <map>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "common/strings.h"
#include "replayer/order/host_order.h"
#include "replayer/spilled_registers.h"
#include "replayer/step_order.h"
#include "replayer/store_targets.h"
#include "replayer/summarize.h"
#include "schema/io/gap_inference.h"
#include "schema/io/reader.h"
#include "schema/log_gap.h"
#include "schema/omissions.h"

namespace cudarr {
namespace {

// The reader holds each list in a vector that is not const.
template <class T>
std::span<T> to_mutable(std::span<const T> items) {
  return {const_cast<T*>(items.data()), items.size()};
}

// The chunks that were used most recently.
class ChunkCache {
 public:
  std::shared_ptr<const StepChunk> find(size_t number) {
    const auto found = by_number_.find(number);
    if (found == by_number_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, found->second);
    return recent_.front().second;
  }

  std::shared_ptr<const StepChunk> add(size_t number, StepChunk chunk) {
    bytes_ += estimate_size(chunk);
    shrink_to(kCapacityBytes);
    recent_.emplace_front(number, std::make_shared<const StepChunk>(std::move(chunk)));
    by_number_[number] = recent_.begin();
    return recent_.front().second;
  }

  void shrink_to(size_t bytes) {
    while (bytes_ > bytes && !recent_.empty()) {
      bytes_ -= estimate_size(*recent_.back().second);
      by_number_.erase(recent_.back().first);
      recent_.pop_back();
    }
  }

 private:
  static constexpr size_t kCapacityBytes = 24 * kMiB;
  using Entries = std::list<std::pair<size_t, std::shared_ptr<const StepChunk>>>;

  static size_t estimate_size(const StepChunk& chunk) {
    return 256 + std::span(chunk.steps).size_bytes() + std::span(chunk.words).size_bytes() +
           std::span(chunk.patches).size_bytes();
  }

  Entries recent_;
  std::unordered_map<size_t, Entries::iterator> by_number_;
  size_t bytes_ = 0;
};

// The data that finish_trace() would have stored for a warp.
struct DerivedWarpData {
  std::vector<ChunkSummary> summaries;
  std::vector<Bytes> keyframes;
};

std::vector<AllocationLifetime> compute_lifetimes(std::span<const HostEvent> events) {
  std::vector<AllocationLifetime> lifetimes;
  std::map<std::tuple<RunId, bool, DeviceAddress>, size_t> live;  // By run, by whether it has a parent, and by address.
  const auto end_lifetime = [&](auto entry, size_t event) {
    lifetimes[entry->second].free_event = event;
    return live.erase(entry);
  };
  const auto release = [&](RunId run, bool nested, DeviceAddress address, size_t event) {
    const auto found = live.find({run, nested, address});
    if (found == live.end()) return;
    const AddressRange range{address, lifetimes[found->second].allocation.size};
    end_lifetime(found, event);
    // Its suballocations are freed with it.
    for (auto suballocation = live.lower_bound({run, true, address});
         !nested && suballocation != live.end() && std::get<0>(suballocation->first) == run &&
         range.contains(std::get<2>(suballocation->first));)
      suballocation = end_lifetime(suballocation, event);
  };
  std::map<RunId, std::optional<uint64_t>> counts;  // Of allocations so far; nullopt after an uncounted gap.
  for (const auto [index, event] : std::views::enumerate(events)) {
    const auto add_to_count = [&](uint64_t added) {
      std::optional<uint64_t>& count = counts.try_emplace(event.run, 0).first->second;
      return count = count.transform([&](uint64_t before) { return before + added; });
    };
    if (event.gap_before) add_to_count(event.gap_before->allocation_count);
    if (event.gap_before && event.gap_before->uncounted) counts[event.run].reset();
    if (const auto* free = std::get_if<Free>(&event.payload)) release(event.run, free->nested, free->address, index);
    if (const auto* allocation = std::get_if<Allocation>(&event.payload)) {
      // A reused address implies a free, even if the log has none.
      release(event.run, allocation->parent.has_value(), allocation->address, index);
      live[{event.run, allocation->parent.has_value(), allocation->address}] = lifetimes.size();
      const auto parent = allocation->parent ? live.find({event.run, false, *allocation->parent}) : live.end();
      lifetimes.push_back(
          {.allocation = *allocation, .allocation_event = static_cast<size_t>(index), .number = add_to_count(1)});
      if (parent != live.end()) lifetimes.back().parent = parent->second;
    }
  }
  return lifetimes;
}

std::vector<std::string_view> split_source_lines(std::string_view text) {
  text = strip_byte_order_mark(text);
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines.push_back(line.ends_with('\r') ? line.substr(0, line.size() - 1) : line);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return lines;
}

}  // namespace

struct Trace::State {
  explicit State(TraceReader opened) : reader(std::move(opened)) {}

  StepOrder& get_step_order(const Trace& trace) { return order ? *order : order.emplace(trace, reader); }

  // Must run before anything reads the registers of a stop. Returns the warps that it changed.
  const std::set<WarpId>& repair_stops() {
    return repaired_warps ? *repaired_warps : repaired_warps.emplace(invalidate_spilled_registers(reader));
  }

  // Whether the file's keyframes and summaries of `warp` can be used.
  bool has_stored_derived(WarpId warp) { return !repair_stops().contains(warp) && reader.is_finished(); }

  Result<const DerivedWarpData*> derive(WarpId warp) {
    if (const auto cached = derived.find(warp); cached != derived.end()) return &cached->second;
    DerivedWarpData found;
    CUDARR_CHECK(summarize_warp(reader, warp, sets, [&](size_t, const Registers& before, ChunkSummary summary) {
      found.summaries.push_back(std::move(summary));
      found.keyframes.push_back(pack_registers({&before, 1}));
      return Result<>();
    }));
    return &derived.emplace(warp, std::move(found)).first->second;
  }

  struct Source {
    const SourceFile* file = nullptr;
    std::optional<std::vector<std::string_view>> lines;
  };

  // Null if the trace has no source of that path. Otherwise `lines` has a value.
  const Source* find_source(std::string_view path) {
    if (sources.empty())
      for (const SourceFile& file : reader.get_sources().value_or(std::span<const SourceFile>()))
        sources.try_emplace(file.path, Source{&file});
    const auto found = sources.find(path);
    if (found == sources.end()) return nullptr;
    if (!found->second.lines) found->second.lines = split_source_lines(found->second.file->text);
    return &found->second;
  }

  TraceReader reader;
  bool has_inferred_gaps = false;
  ChunkCache chunks;
  InstructionSets sets;
  std::map<WarpId, DerivedWarpData> derived;
  std::optional<std::set<WarpId>> repaired_warps;
  std::optional<StepOrder> order;
  std::optional<HostOrder> host_order;
  std::map<std::pair<KernelId, CodeId>, StoreTargets> store_targets;
  std::optional<std::vector<AllocationLifetime>> allocations;
  std::optional<std::vector<std::tuple<RunId, LaunchId, size_t>>> launches;  // Sorted.
  std::map<std::string_view, Source> sources;
};

Result<Trace> Trace::open(const std::filesystem::path& path) {
  CUDARR_TRY(reader, TraceReader::open(path));
  return Trace(std::make_unique<State>(std::move(reader)));
}

Trace::Trace(std::unique_ptr<State> state) : state_(std::move(state)) {}
Trace::Trace(Trace&&) noexcept = default;
Trace& Trace::operator=(Trace&&) noexcept = default;
Trace::~Trace() = default;

const std::filesystem::path& Trace::path() const { return state_->reader.file().path(); }
void Trace::set_path(std::filesystem::path path) { state_->reader.set_path(std::move(path)); }
uint64_t Trace::file_size() const { return state_->reader.file().size(); }
uint32_t Trace::format_version() const { return state_->reader.file().version(); }
bool Trace::is_truncated() const { return state_->reader.file().cut_short(); }
bool Trace::is_finished() const { return state_->reader.is_finished(); }

std::span<const Run> Trace::runs() const { return state_->reader.runs(); }
std::span<const Kernel> Trace::kernels() const { return state_->reader.kernels(); }
std::span<const Warp> Trace::warps() const { return state_->reader.warps(); }
std::span<const Loss> Trace::losses() const { return state_->reader.losses(); }

bool Trace::has_loss(LossKind kind) const { return std::ranges::contains(losses(), kind, &Loss::kind); }

bool Trace::has_loss(RunId run, LossKind kind) const {
  return std::ranges::any_of(losses(), [&](const Loss& loss) { return loss.run == run && loss.kind == kind; });
}

bool Trace::has_loss(RunId run, LossEffect effect) const {
  return is_truncated() ||
         std::ranges::any_of(losses(), [&](const Loss& loss) { return loss.run == run && loss.has_effect(effect); });
}

Result<std::span<const HostEvent>> Trace::get_events() const {
  CUDARR_TRY(all, state_->reader.get_events());
  if (!std::exchange(state_->has_inferred_gaps, true))
    infer_gaps(to_mutable(all), {losses(), kernels(), warps(), is_truncated()});
  return all;
}

Result<std::span<const HostStack>> Trace::get_stacks() const { return state_->reader.get_stacks(); }
Result<std::span<const Stop>> Trace::get_stops() const {
  state_->repair_stops();
  return state_->reader.get_stops();
}

Result<const StoppedWarp*> Trace::find_stopped_warp(WarpId warp) const {
  state_->repair_stops();
  return state_->reader.find_stopped_warp(warp);
}

size_t Trace::code_count() const { return state_->reader.code_count(); }
Result<const Code*> Trace::get_code(CodeId id) const { return state_->reader.get_code(id); }
Result<std::span<const SourceFile>> Trace::get_sources() const { return state_->reader.get_sources(); }

Result<const StoreTargets*> Trace::get_store_targets(WarpId id) const {
  const Warp& warp_info = warp(id);
  CUDARR_TRY(warp_code, get_code(warp_info.code));
  const auto [entry, added] = state_->store_targets.try_emplace({warp_info.kernel, warp_info.code});
  if (added) entry->second = find_store_targets(*warp_code, kernel(warp_info.kernel).layout);
  return &entry->second;
}

Result<std::span<const AllocationLifetime>> Trace::get_allocations() const {
  CUDARR_TRY(all, get_events());
  if (!state_->allocations) state_->allocations = compute_lifetimes(all);
  return *state_->allocations;
}

Result<std::optional<size_t>> Trace::find_launch(RunId run, LaunchId launch) const {
  CUDARR_TRY(all, get_events());
  auto& launches = state_->launches;
  if (!launches) {
    launches.emplace().reserve(all.size());
    for (const auto [index, event] : std::views::enumerate(all))
      if (const auto* one = std::get_if<Launch>(&event.payload)) launches->emplace_back(event.run, one->id, index);
    if (!std::ranges::is_sorted(*launches)) std::ranges::sort(*launches);
  }
  const auto found = std::ranges::lower_bound(*launches, std::tuple(run, launch, size_t{0}));
  if (found == launches->end() || std::get<0>(*found) != run || std::get<1>(*found) != launch) return std::nullopt;
  return std::get<2>(*found);
}

std::optional<std::string_view> Trace::get_source_line(std::string_view path, uint32_t line) const {
  const State::Source* source = state_->find_source(path);
  if (source == nullptr || line == 0 || line > source->lines->size() || is_line_omitted(*source->file, line))
    return std::nullopt;
  return (*source->lines)[line - 1];
}

uint32_t Trace::count_source_lines(std::string_view path) const {
  const State::Source* source = state_->find_source(path);
  return source == nullptr ? 0 : source->lines->size();
}

Result<TraceLists> Trace::get_mutable_lists() {
  CUDARR_TRY(all_events, get_events());
  CUDARR_TRY(all_sources, get_sources());
  CUDARR_TRY(all_stops, get_stops());
  state_->sources.clear();
  return TraceLists{to_mutable(kernels()), to_mutable(all_events), to_mutable(all_sources), to_mutable(all_stops)};
}

uint64_t Trace::step_count() const { return state_->reader.step_count(); }

uint64_t Trace::step_count(WarpId warp) const {
  const auto chunks = state_->reader.get_chunks(warp);
  return chunks.empty() ? 0 : chunks.back().first.value + chunks.back().step_count;
}

size_t Trace::chunk_count(WarpId warp) const { return state_->reader.get_chunks(warp).size(); }
WarpStep Trace::get_chunk_start(WarpId warp, size_t index) const {
  return state_->reader.get_chunks(warp)[index].first;
}

size_t Trace::find_chunk_index(StepPosition position) const {
  const auto chunks = state_->reader.get_chunks(position.warp);
  return std::ranges::upper_bound(chunks, position.step, {}, &TraceReader::Chunk::first) - chunks.begin() - 1;
}

Result<PackedChunk> Trace::read_packed_chunk(WarpId warp, size_t index) const {
  return state_->reader.read_packed_chunk(warp, index);
}

Result<std::span<const ChunkSummary>> Trace::get_summaries(WarpId warp) const {
  if (state_->has_stored_derived(warp)) return state_->reader.get_summaries(warp);
  CUDARR_TRY(derived, state_->derive(warp));
  return derived->summaries;
}

void Trace::trim_caches() const {
  state_->reader.trim_summaries();
  // A scan does not revisit chunks, and decodes faster into memory that it has just used.
  state_->chunks.shrink_to(kMiB / 2);
}

Result<std::shared_ptr<const StepChunk>> Trace::get_chunk(WarpId warp, size_t index) const {
  const size_t number = state_->reader.get_chunk_number(warp, index);
  if (auto cached = state_->chunks.find(number)) return cached;
  CUDARR_TRY(chunk, state_->reader.read_chunk(warp, index));
  return state_->chunks.add(number, std::move(chunk));
}

Result<> Trace::read_control_flow(WarpId warp, size_t index, std::vector<Step>& steps) const {
  return state_->reader.read_control_flow(warp, index, steps).transform([](bool) {});
}

Result<Registers> Trace::get_keyframe(WarpId warp, size_t index) const {
  TraceReader& reader = state_->reader;
  const bool stored = state_->has_stored_derived(warp);
  if (!reader.needs_keyframe(warp, index)) return get_initial_registers(reader, warp, index);
  if (stored) return reader.read_keyframe(warp, index);
  CUDARR_TRY(derived, state_->derive(warp));
  return unpack_keyframe(derived->keyframes[index]);
}

Result<StepIndex> Trace::get_step_number(StepPosition position) const {
  return state_->get_step_order(*this).get_step_number(*this, position);
}
Result<StepPosition> Trace::get_step_position(StepIndex number) const {
  return state_->get_step_order(*this).get_step_position(*this, number);
}
std::span<const WarpId> Trace::get_ordered_warps() const { return state_->get_step_order(*this).warps(); }
std::span<const WarpId> Trace::get_launch_warps(WarpId warp) const {
  return state_->get_step_order(*this).get_launch_warps(warp);
}
std::span<const WarpId> Trace::get_block_warps(WarpId warp) const {
  return state_->get_step_order(*this).get_block_warps(warp);
}

std::span<const WarpId> Trace::get_launch_warps(RunId run, LaunchId launch) const {
  return std::ranges::equal_range(get_ordered_warps(), std::pair(run, launch), {}, [&](WarpId id) {
    return std::pair(warp(id).run, warp(id).launch.value_or(LaunchId(UINT64_MAX)));
  });
}

Result<const HostOrder*> Trace::get_host_order() const {
  CUDARR_TRY(all, get_events());
  return state_->host_order ? &*state_->host_order : &state_->host_order.emplace(all);
}

Result<bool> Trace::happens_before(StepPosition earlier, StepPosition later) const {
  if (earlier.warp == later.warp) return earlier.step < later.step;
  StepOrder& order = state_->get_step_order(*this);
  if (order.is_same_block(earlier.warp, later.warp)) return order.precedes(*this, earlier, later);
  const Warp &first = warp(earlier.warp), &second = warp(later.warp);
  if (first.run != second.run || !first.launch || !second.launch || *first.launch >= *second.launch) return false;
  CUDARR_TRY(one, find_launch(first.run, *first.launch));
  CUDARR_TRY(other, find_launch(second.run, *second.launch));
  CUDARR_TRY(host, get_host_order());
  return one && other && host->happens_before(*one, *other);
}

Result<bool> Trace::is_same_phase(StepPosition one, StepPosition other) const {
  StepOrder& order = state_->get_step_order(*this);
  if (order.is_same_block(one.warp, other.warp)) return order.is_same_phase(*this, one, other);
  return order.get_launch_warps(one.warp).data() == order.get_launch_warps(other.warp).data();
}

}  // namespace cudarr
