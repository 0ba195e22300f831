#include "analysis/host/writes.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "analysis/lane_operands.h"
#include "replayer/memory/access_index.h"
#include "sass/semantics/lower.h"
#include "sass/semantics/memory_operation.h"

namespace cudarr {
namespace {

constexpr size_t kMaxWritesPerWarp = 4;
constexpr size_t kMaxExaminedAtomics = 2048;  // For each warp. Compare-and-swaps fail repeatedly in a spin loop.

uint64_t read_integer_at(const std::array<uint8_t, 16>& bytes, uint64_t offset, unsigned size) {
  uint64_t value = 0;
  std::memcpy(&value, &bytes[offset], size);
  return value;
}

// Returns whether the atomic may have changed the bytes.
bool read_atomic(const Cursor& cursor, const LaneMemoryAccess& lane_access, unsigned size, RecordedWrite& write) {
  const sass::Operation operation = sass::lower(cursor.instruction(), cursor.code());
  const auto* atomic = operation.find_attributes<sass::MemoryAttributes>();
  if (atomic == nullptr || lane_access.range.size != size || size > sizeof(uint64_t)) return true;
  const auto old_value =
      lane_access.bytes.transform([&](const auto& bytes) { return read_integer_at(bytes, 0, size); });
  const bool is_compare_and_swap = atomic->kind == sass::MemoryKind::kCompareAndSwap;
  if (!is_compare_and_swap && atomic->kind != sass::MemoryKind::kAtomic) return true;
  const sass::Source& source = operation.sources[is_compare_and_swap ? 1 : 0];
  const auto operand = read_source_value(cursor, source, lane_access.lane);
  if (is_compare_and_swap) {
    const auto expected = read_source_value(cursor, operation.sources[0], lane_access.lane);
    if (!old_value || !expected) return false;  // It is not known to have succeeded.
    if (old_value != expected) return false;
  }
  if (is_compare_and_swap || atomic->operation == sass::AtomicOperation::kExchange) {
    write.value = operand;
    write.literal = source.is_immediate();
    if (source.kind == sass::SourceKind::kRegister) write.source = sass::get_register(source.slot);
  } else if (atomic->operation == sass::AtomicOperation::kAdd && operand == 0) {
    return false;
  } else if (old_value && operand && size == sass::get_element_size(atomic->type)) {
    write.value = sass::apply_atomic(atomic->operation, atomic->type, *old_value, *operand);
  }
  return !old_value || write.value != old_value;
}

void read_store(const Cursor& cursor, const LaneMemoryAccess& lane_access, const WriteQuery& query,
                RecordedWrite& write) {
  const uint64_t offset = query.location.address - lane_access.range.start;
  if (!lane_access.bytes || offset + query.size > std::min<uint64_t>(lane_access.range.size, lane_access.bytes->size()))
    return;
  write.value = read_integer_at(*lane_access.bytes, offset, query.size);
  for (const Access& access : cursor.instruction().accesses) {
    if (access.kind != AccessKind::kWrite) continue;
    write.literal = access.stores_zero;
    if (access.stored) write.source = *access.stored + (offset / 4);
  }
}

// The steps before this one are not proved to follow the reader.
uint64_t find_first_step_after(const Trace& trace, WarpId warp, std::optional<StepPosition> reader) {
  const uint64_t steps = trace.step_count(warp);
  if (!reader) return steps;
  if (warp == reader->warp) return reader->step.value;
  const auto all = std::views::iota(uint64_t{0}, steps);
  return std::ranges::partition_point(
             all,
             [&](uint64_t step) { return !trace.happens_before(*reader, {warp, WarpStep(step)}).value_or(false); }) -
         all.begin();
}

Result<> add_writes(const Trace& trace, WarpId warp, const WriteQuery& query, std::vector<RecordedWrite>& writes) {
  constexpr unsigned kKinds = LaneMemoryAccess::kStore | LaneMemoryAccess::kAtomic;
  const Space space = query.location.space == Space::kGeneric ? Space::kGlobal : query.location.space;
  AddressRange byte{query.location.address, 1};
  CUDARR_TRY(access_index, WarpAccessIndex::find(trace, warp, {space, byte, query.lane}));
  if (!access_index.may_have(kKinds)) return {};
  const size_t first = writes.size();
  uint64_t end = find_first_step_after(trace, warp, query.reader);
  for (size_t examined = 0; examined < kMaxExaminedAtomics && writes.size() - first < kMaxWritesPerWarp; ++examined) {
    CUDARR_TRY(found, access_index.find_nearest({kKinds, 0, end, true}, byte));
    if (found.empty()) break;
    const StepPosition position = found.front()->position;
    end = position.step.value;
    CUDARR_TRY(cursor, Cursor::open(trace, position));
    CUDARR_TRY(ordered, query.reader ? trace.happens_before(position, *query.reader) : false);
    const size_t earlier = writes.size();
    for (const LaneMemoryAccess* lane_access : found | std::views::reverse) {
      RecordedWrite write{
          position, lane_access->lane, lane_access->kind == LaneMemoryAccess::kAtomic, lane_access->contended,
          ordered,  earlier == first};
      if (!write.atomic) read_store(cursor, *lane_access, query, write);
      if (!write.atomic || read_atomic(cursor, *lane_access, query.size, write)) writes.push_back(write);
    }
    if (ordered && writes.size() > earlier) break;
  }
  return {};
}

}  // namespace

Result<std::vector<RecordedWrite>> find_writes(const Trace& trace, std::span<const WarpId> warps,
                                               const WriteQuery& query) {
  std::vector<RecordedWrite> writes;
  for (const WarpId warp : warps) CUDARR_CHECK(add_writes(trace, warp, query, writes));
  return writes;
}

Result<std::optional<uint64_t>> find_loaded_value(const Trace& trace, std::span<const WarpId> warps,
                                                  const WriteQuery& query) {
  for (const WarpId warp : warps) {
    AddressRange byte{query.location.address, 1};
    CUDARR_TRY(access_index, WarpAccessIndex::find(trace, warp, {Space::kGlobal, byte}));
    if (!access_index.may_have(LaneMemoryAccess::kLoad)) continue;
    CUDARR_TRY(loads, access_index.find_nearest(
                          {LaneMemoryAccess::kLoad, 0, find_first_step_after(trace, warp, query.reader), true}, byte));
    for (const LaneMemoryAccess* load : loads) {
      const uint64_t offset = query.location.address - load->range.start;
      if (load->bytes && offset + query.size <= std::min<uint64_t>(load->range.size, load->bytes->size()))
        return read_integer_at(*load->bytes, offset, query.size);
    }
  }
  return std::nullopt;
}

std::span<const WarpId> get_warps_sharing_memory(const Trace& trace, const WarpId& warp, Space space) {
  if (space == Space::kLocal) return {&warp, 1};
  return space == Space::kShared ? trace.get_block_warps(warp) : trace.get_launch_warps(warp);
}

}  // namespace cudarr
