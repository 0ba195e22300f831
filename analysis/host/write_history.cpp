#include "analysis/host/write_history.h"

#include <algorithm>

#include "replayer/memory/launch_memory.h"
#include "schema/log_gap.h"

namespace cudarr {
namespace {

struct RowPosition {
  uint64_t row = 0, column = 0;
};

// Where `address` lies in what a copy or memset wrote; nothing if it did not write that byte.
std::optional<RowPosition> find_row_position(const HostEvent& event, DeviceAddress address) {
  const auto locate_in = [&](DeviceAddress start, uint64_t size, uint64_t rows, uint64_t pitch) {
    const uint64_t offset = address - start;
    const auto position = rows > 1 && pitch > 0 ? RowPosition{offset / pitch, offset % pitch} : RowPosition{0, offset};
    return address >= start && position.row < rows && position.column < size ? std::optional(position) : std::nullopt;
  };
  if (const auto* copy = std::get_if<Copy>(&event.payload))
    return locate_in(copy->destination, copy->size, copy->rows, copy->destination_pitch);
  if (const auto* fill = std::get_if<Memset>(&event.payload))
    return locate_in(fill->destination, fill->size, fill->rows, fill->pitch);
  return std::nullopt;
}

class HistorySearch {
 public:
  HistorySearch(const Trace& trace, const HostView& host, const AllocationLifetime& lifetime, AddressRange range,
                std::optional<uint64_t> value)
      : trace_(trace), host_(host), lifetime_(lifetime), range_(range), value_(value) {}

  Result<WriteHistory> run() && {
    const std::span<const HostEvent> events = host_.events();
    add_gap(events[host_.get_event_index()]);
    for (size_t index = host_.get_event_index(); index-- > lifetime_.allocation_event + 1;) {
      const HostEvent& event = events[index];
      if (event.run != host_.run()) continue;
      if (const auto* launch = std::get_if<Launch>(&event.payload))
        CUDARR_CHECK(add_launch(index, *launch));
      else if (writes_any_byte(event, range_))
        add_host_write(index);
      if (history_.write || history_.host_write || history_.conflict) break;
      add_gap(event);
    }
    return std::move(history_);
  }

 private:
  void add_gap(const HostEvent& event) {
    const LogGap* gap = event.gap_before.get();
    if (gap == nullptr) return;
    history_.dropped_launch_count += gap->launch_count;
    history_.has_uncounted_launches |= gap->uncounted;
    history_.has_missing_write |= gap->may_write(range_);
  }

  void add_host_write(size_t index) {
    const HostEvent& event = host_.events()[index];
    const auto* fill = value_ ? std::get_if<Memset>(&event.payload) : nullptr;
    bool partial = false;
    for (uint64_t byte = 0; byte < range_.size; ++byte) {
      const auto position = find_row_position(event, range_.start + byte);
      partial |= !position;
      if (position && fill != nullptr &&
          static_cast<uint8_t>(fill->value >> (8 * (position->column % fill->value_size))) !=
              static_cast<uint8_t>(*value_ >> (8 * byte))) {
        history_.conflict = index;
        return;
      }
    }
    history_.host_write = index;
    history_.partial = partial;
    history_.value_matches = fill != nullptr && !partial;
  }

  Result<> add_launch(size_t index, const Launch& launch) {
    const auto warps = trace_.get_launch_warps(host_.run(), launch.id);
    const WriteQuery query{{Space::kGlobal, range_.start}, static_cast<unsigned>(range_.size)};
    CUDARR_TRY(writes, find_writes(trace_, warps, query));
    std::erase_if(writes, [](const RecordedWrite& write) { return !write.last_of_warp; });
    if (const RecordedWrite* write = find_matching_write(writes, value_)) history_.write = *write;
    if (!history_.write && !writes.empty() && (!value_ || !writes.front().value)) history_.write = writes.front();
    if (history_.write) return {};

    CUDARR_TRY(complete, is_fully_recorded(trace_, warps));
    const bool has_pointer = find_pointer_argument(launch, lifetime_.allocation).has_value();
    const bool arguments_unknown = launch.arguments.empty() && lacks_arguments_;
    if (!complete && (has_pointer || arguments_unknown || !writes.empty() || is_variable())) {
      history_.candidates.push_back(index);
      history_.candidates_have_pointer &= has_pointer;
    } else if (!complete) {
      ++history_.other_launch_count;
    }
    // With a candidate, no earlier event is reported as the origin.
    CUDARR_TRY(loaded, writes.empty() && value_ && history_.candidates.empty() ? find_loaded_value(trace_, warps, query)
                                                                               : std::nullopt);
    if (!writes.empty() || (loaded && loaded != value_)) history_.conflict = index;
    return {};
  }

  bool is_variable() const { return lifetime_.allocation.kind == MemoryKind::kVariable; }

  const Trace& trace_;
  const HostView& host_;
  const AllocationLifetime& lifetime_;
  AddressRange range_;
  std::optional<uint64_t> value_;
  bool lacks_arguments_ = trace_.has_loss(host_.run(), LossKind::kLaunchArgumentsUnknown);
  WriteHistory history_;
};

}  // namespace

Result<WriteHistory> find_write_history(const Trace& trace, const HostView& host, const AllocationLifetime& lifetime,
                                        AddressRange range, std::optional<uint64_t> value) {
  return HistorySearch(trace, host, lifetime, range, value).run();
}

bool writes_any_byte(const HostEvent& event, AddressRange range) {
  if (const auto written = get_written_range(event); !written || !written->overlaps(range)) return false;
  for (uint64_t byte = 0; byte < range.size; ++byte)
    if (find_row_position(event, range.start + byte)) return true;
  return false;
}

std::optional<DeviceAddress> get_copy_source(const HostEvent& event, DeviceAddress address) {
  const auto* copy = std::get_if<Copy>(&event.payload);
  if (copy == nullptr || copy->kind != CopyKind::kDeviceToDevice || copy->source.value == 0) return std::nullopt;
  return find_row_position(event, address).transform([&](RowPosition position) {
    return copy->source + (position.row * copy->source_pitch) + position.column;
  });
}

const RecordedWrite* find_matching_write(std::span<const RecordedWrite> writes, std::optional<uint64_t> value) {
  const RecordedWrite* best = nullptr;
  for (const RecordedWrite& write : writes)
    if (value && write.value == value && (best == nullptr || write.last_of_warp > best->last_of_warp)) best = &write;
  return best;
}

}  // namespace cudarr
