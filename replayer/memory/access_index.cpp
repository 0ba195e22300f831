#include "replayer/memory/access_index.h"

#include <algorithm>

#include "replayer/cursor.h"
#include "replayer/summarize.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

// Where the windows are unknown a generic address is taken to be global, and a store through one also counts as a store
// to an unknown address.
bool is_in_space(Space space, Space requested) {
  return space == requested || (space == Space::kGeneric && requested == Space::kGlobal);
}

bool may_reach(Space space, Space requested) {
  return requested != Space::kConstant && (space == requested || space == Space::kGeneric);
}

unsigned get_access_kinds(const ChunkSummary& summary, const MemoryQuery& query) {
  unsigned kinds =
      summary.unknown_writes && query.space != Space::kConstant ? unsigned{LaneMemoryAccess::kUnknownAddress} : 0;
  for (const ChunkSummary::AccessedRange& accessed_range : summary.accessed_ranges)
    if (is_in_space(accessed_range.space, query.space) && accessed_range.range.overlaps(query.range))
      kinds |= accessed_range.written ? LaneMemoryAccess::kStore | LaneMemoryAccess::kAtomic
                                      : unsigned{LaneMemoryAccess::kLoad};
  return kinds;
}

// A load with a predicate among its sources fills some lanes with zeros that were never in memory.
bool loads_only_memory_bytes(const Instruction& instruction) {
  return std::ranges::none_of(instruction.reads, [](Register reg) { return reg.kind >= RegisterKind::kPredicate; });
}

LaneMemoryAccess make_lane_access(const Cursor& cursor, const Access& access, unsigned lane, AddressRange range) {
  LaneMemoryAccess lane_access{.position = cursor.position(), .lane = static_cast<uint8_t>(lane), .range = range};
  lane_access.kind = access.kind == AccessKind::kRead    ? LaneMemoryAccess::kLoad
                     : access.kind == AccessKind::kWrite ? LaneMemoryAccess::kStore
                                                         : LaneMemoryAccess::kAtomic;
  lane_access.contended = lane_access.kind == LaneMemoryAccess::kAtomic || cursor.instruction().has_modifier("STRONG");
  lane_access.read_only = lane_access.kind == LaneMemoryAccess::kLoad && cursor.instruction().has_modifier("CONSTANT");
  if (lane_access.kind == LaneMemoryAccess::kStore)
    lane_access.bytes = cursor.get_stored_bytes(access, lane);
  else if (loads_only_memory_bytes(cursor.instruction()))
    lane_access.bytes = cursor.get_loaded_bytes(access, lane);
  return lane_access;
}

// Returns whether the access may write the query's space at an address that is not known.
bool add_access(const Cursor& cursor, const Access& access, LaneMask lanes, const MemoryQuery& query,
                std::vector<LaneMemoryAccess>& lane_accesses) {
  const bool constant = access.space == Space::kConstant && query.space == Space::kConstant;
  if (constant ? access.bank != query.bank : !may_reach(access.space, query.space)) return false;
  const LaneAddresses addresses = compute_lane_addresses(access, cursor.registers());
  for (const unsigned lane : lanes& addresses.known) {
    const MemoryLocation at = make_memory_location(access.space, addresses.lanes[lane], cursor.warp().windows);
    const AddressRange range{at.address, access.size};
    if (!is_in_space(at.space, query.space) || !range.overlaps(query.range)) continue;
    if (at.address.value % access.size != 0) continue;  // It faulted, so it moved nothing.
    lane_accesses.push_back(make_lane_access(cursor, access, lane, range));
  }
  const bool unresolved = access.space == Space::kGeneric && !cursor.warp().windows && query.space != Space::kGlobal;
  return access.kind != AccessKind::kRead && (unresolved || !(lanes & ~addresses.known).empty());
}

// The driver's routines (malloc, printf, assert) write only the heap and their own stack. With the device runtime,
// which launches kernels and copies memory, they may write anything but shared memory.
bool routine_may_write(const Cursor& cursor, const MemoryQuery& query) {
  if (query.space == Space::kShared) return false;
  const auto stack = cursor.registers().read(kStackPointer, query.lane);
  const bool is_disjoint = query.space == Space::kLocal ? stack && query.range.start.value >= *stack : query.allocated;
  return !is_disjoint || std::ranges::any_of(cursor.code().functions, [](const Function& function) {
    return function.symbol.contains("cudaCDP") || function.symbol.contains("cudaLaunchDevice");
  });
}

// Whether some lane of the step accesses a misaligned address or one that was unmapped at the stop.
bool has_faulting_access(const Cursor& cursor, const Stop& stop) {
  return std::ranges::any_of(cursor.instruction().accesses, [&](const Access& access) {
    if (access.space == Space::kConstant || !loads_only_memory_bytes(cursor.instruction())) return false;
    const LaneAddresses addresses = compute_lane_addresses(access, cursor.registers());
    for (const unsigned lane : cursor.step().executed & addresses.known) {
      const MemoryLocation at = make_memory_location(access.space, addresses.lanes[lane], cursor.warp().windows);
      const auto contains_address = [&](const AddressRange& unmapped_range) {
        return unmapped_range.contains(at.address);
      };
      if (at.address.value % access.size != 0) return true;
      if (is_in_space(at.space, Space::kGlobal) && std::ranges::any_of(stop.unmapped, contains_address)) return true;
    }
    return false;
  });
}

// The first such step, if it can concern that chunk. A warp that faults executes less than one more chunk.
Result<std::optional<WarpStep>> find_first_faulting_step(const Trace& trace, WarpId warp, size_t chunk) {
  CUDARR_TRY(stopped, trace.find_stopped_warp(warp));
  if (stopped == nullptr || chunk + 2 < trace.chunk_count(warp)) return std::nullopt;
  CUDARR_TRY(stops, trace.get_stops());
  const Stop& stop = *std::ranges::find(stops, trace.warp(warp).run, &Stop::run);
  const size_t first = std::max<size_t>(trace.chunk_count(warp), 2) - 2;
  CUDARR_TRY(cursor, Cursor::open(trace, {warp, trace.get_chunk_start(warp, first)}));
  while (!cursor.at_end()) {
    if (has_faulting_access(cursor, stop)) return cursor.position().step;
    CUDARR_CHECK(cursor.advance());
  }
  return std::nullopt;
}

void add_step(const Cursor& cursor, size_t in_chunk, const MemoryQuery& query,
              std::vector<LaneMemoryAccess>& lane_accesses) {
  const LaneMask lanes =
      cursor.step().executed & (query.space == Space::kLocal ? LaneMask::only(query.lane) : LaneMask::all());
  if (lanes.empty()) return;
  bool has_unknown_address =
      !cursor.instruction().decoded ||
      (calls_driver(cursor.code(), cursor.chunk().steps, in_chunk) && routine_may_write(cursor, query));
  for (const Access& access : cursor.instruction().accesses)
    has_unknown_address |= add_access(cursor, access, lanes, query, lane_accesses);
  if (has_unknown_address)
    lane_accesses.push_back(
        {.position = cursor.position(), .kind = LaneMemoryAccess::kUnknownAddress, .range = query.range});
}

}  // namespace

bool clip_run_to(AddressRange range, AddressRange& run) {
  if (range.start > run.start) run.size = std::min(run.size, range.start - run.start);
  if (!range.contains(run.start)) return false;
  run.size = std::min(run.size, range.size - (run.start - range.start));
  return true;
}

Bytes slice_run_bytes(std::span<const uint8_t> bytes, DeviceAddress start, AddressRange run) {
  const auto part = bytes.subspan(run.start - start, run.size);
  return {part.begin(), part.end()};
}

AccessCache::Key AccessCache::make_key(WarpId warp, size_t chunk, const MemoryQuery& query) {
  const unsigned lane = query.space == Space::kLocal ? query.lane : 0;
  return {warp, chunk, query.space, query.range.start, query.range.size, lane, query.bank, query.allocated};
}

LaneAccessList AccessCache::find(WarpId warp, size_t chunk, const MemoryQuery& query) const {
  const auto found = entries_.find(make_key(warp, chunk, query));
  return found != entries_.end() ? found->second : nullptr;
}

void AccessCache::add(WarpId warp, size_t chunk, const MemoryQuery& query, const LaneAccessList& lane_accesses) {
  constexpr size_t kMaxCacheBytes = 8 * kMiB, kEntryBytes = 256;
  if (bytes_ > kMaxCacheBytes) *this = {};
  bytes_ += kEntryBytes + (lane_accesses->capacity() * sizeof(LaneMemoryAccess));
  entries_.emplace(make_key(warp, chunk, query), lane_accesses);
}

Result<WarpAccessIndex> WarpAccessIndex::find(const Trace& trace, WarpId warp, const MemoryQuery& query) {
  WarpAccessIndex found(trace, warp, query);
  CUDARR_TRY(summaries, trace.get_summaries(warp));
  for (size_t chunk = 0; chunk < summaries.size(); ++chunk) {
    const ChunkSummary& summary = summaries[chunk];
    const unsigned kinds = get_access_kinds(summary, query);
    if (kinds != 0)
      found.candidates_.push_back({chunk, summary.first.value, summary.first.value + summary.step_count, kinds});
    found.kinds_ |= kinds;
  }
  return found;
}

Result<LaneAccessList> WarpAccessIndex::decode(const Candidate& candidate) const {
  CUDARR_TRY(cursor, Cursor::open(*trace_, {warp_, WarpStep(candidate.first)}));
  std::vector<LaneMemoryAccess> lane_accesses;
  for (uint64_t step = candidate.first; step < candidate.end; ++step) {
    if (step != candidate.first) CUDARR_CHECK(cursor.advance());
    add_step(cursor, step - candidate.first, query_, lane_accesses);
  }
  // A fault is imprecise, and the data that the warp transfers until it is raised is invalid.
  const bool may_be_invalid = !lane_accesses.empty() && query_.space != Space::kConstant;
  CUDARR_TRY(fault, may_be_invalid ? find_first_faulting_step(*trace_, warp_, candidate.chunk) : std::nullopt);
  for (LaneMemoryAccess& lane_access : lane_accesses)
    if (fault && lane_access.position.step >= *fault) lane_access.bytes.reset();
  std::erase_if(lane_accesses, [](const LaneMemoryAccess& lane_access) {
    return lane_access.kind == LaneMemoryAccess::kLoad && !lane_access.bytes;
  });
  return std::make_shared<const std::vector<LaneMemoryAccess>>(std::move(lane_accesses));
}

Result<> WarpAccessIndex::load_accesses(Candidate& candidate) const {
  if (query_.cache != nullptr) candidate.lane_accesses = query_.cache->find(warp_, candidate.chunk, query_);
  if (candidate.lane_accesses) return {};
  CUDARR_TRY(lane_accesses, decode(candidate));
  if (query_.cache != nullptr) query_.cache->add(warp_, candidate.chunk, query_, lane_accesses);
  candidate.lane_accesses = std::move(lane_accesses);
  return {};
}

Result<std::vector<const LaneMemoryAccess*>> WarpAccessIndex::find_nearest(const Search& search, AddressRange& run) {
  std::vector<const LaneMemoryAccess*> found;
  const auto get_in_search_order = [&](auto& items, size_t i) -> auto& {
    return items[search.backwards ? items.size() - 1 - i : i];
  };
  for (size_t i = 0; may_have(search.kinds) && found.empty() && i < candidates_.size(); ++i) {
    Candidate& candidate = get_in_search_order(candidates_, i);
    if ((candidate.kinds & search.kinds) == 0) continue;
    if (std::max(candidate.first, search.first) >= std::min(candidate.end, search.end)) continue;
    if (!candidate.lane_accesses) CUDARR_CHECK(load_accesses(candidate));
    for (size_t j = 0; j < candidate.lane_accesses->size(); ++j) {
      const LaneMemoryAccess& lane_access = get_in_search_order(*candidate.lane_accesses, j);
      if (!found.empty() && lane_access.position != found.front()->position) break;
      const uint64_t step = lane_access.position.step.value;
      if ((lane_access.kind & search.kinds) != 0 && step >= search.first && step < search.end &&
          clip_run_to(lane_access.range, run))
        found.push_back(&lane_access);
    }
  }
  return found;
}

}  // namespace cudarr
