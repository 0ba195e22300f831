#include <map>

#include "common/byte_reader.h"
#include "common/byte_writer.h"
#include "schema/codec/codec.h"
#include "schema/messages/wire.h"
#include "schema/pages.h"

namespace cudarr {
namespace {

using wire::get;
using wire::get_all;
using wire::get_enum;
using wire::get_optional;
using wire::put;
using wire::put_all;
using wire::put_enum;
using wire::put_optional;

void put_warp(wire::Warps::Warp::Builder to, const Warp& warp) {
  to.setRun(warp.run.value);
  to.setDevice(warp.device);
  to.setLaunch(put_optional(warp.launch));
  to.setKernel(warp.kernel.value);
  to.setCode(warp.code.value);
  to.setGridX(warp.grid_size.x);
  to.setGridY(warp.grid_size.y);
  to.setGridZ(warp.grid_size.z);
  to.setThreadsX(warp.block_size.x);
  to.setThreadsY(warp.block_size.y);
  to.setThreadsZ(warp.block_size.z);
  to.setBlockX(warp.block.x);
  to.setBlockY(warp.block.y);
  to.setBlockZ(warp.block.z);
  to.setIndex(warp.index);
  to.setFromEntry(warp.from_entry);
  to.setStarted(put_optional(warp.started));
  if (!warp.windows) return;
  to.setHasWindows(true);
  to.setSharedWindow(warp.windows->shared.value);
  to.setLocalWindow(warp.windows->local.value);
}

// There can be millions of warps and marks, so they are constructed in the vector: copying what was just written field
// by field stalls.
void fill_warp(const wire::Warps::Warp::Reader& from, Warp& warp) {
  warp.run = RunId(from.getRun());
  warp.device = from.getDevice();
  if (from.getLaunch() != 0) warp.launch.emplace(from.getLaunch() - 1);
  warp.kernel = KernelId(from.getKernel());
  warp.code = CodeId(from.getCode());
  warp.grid_size = {from.getGridX(), from.getGridY(), from.getGridZ()};
  warp.block_size = {from.getThreadsX(), from.getThreadsY(), from.getThreadsZ()};
  warp.block = {from.getBlockX(), from.getBlockY(), from.getBlockZ()};
  warp.index = from.getIndex();
  warp.from_entry = from.getFromEntry();
  if (from.getStarted() != 0) warp.started.emplace(from.getStarted() - 1);
  if (from.getHasWindows())
    warp.windows.emplace(DeviceAddress(from.getSharedWindow()), DeviceAddress(from.getLocalWindow()));
}

// ---- Stops.

void put_range(wire::Range::Builder to, AddressRange range) {
  to.setStart(range.start.value);
  to.setSize(range.size);
}

AddressRange get_range(wire::Range::Reader from) { return {DeviceAddress(from.getStart()), from.getSize()}; }

void put_exception(wire::Stop::Exception::Builder to, const Exception& exception) {
  to.setKind(put_enum<wire::Stop::Exception::Kind>(exception.kind));
  to.setDriverName(put(exception.driver_name));
  to.setInstruction(put_optional(exception.instruction));
  to.setLanes(exception.lanes.bits);
  to.setMessage(put(exception.message));
}

Exception get_exception(wire::Stop::Exception::Reader from) {
  return {get_enum(from.getKind(), FaultKind::kRace),
          get(from.getDriverName()),
          get_optional<InstructionIndex>(from.getInstruction()),
          {from.getLanes()},
          get(from.getMessage())};
}

void put_registers(capnp::List<uint16_t>::Builder to, const std::vector<Register>& registers) {
  for (unsigned i = 0; i < registers.size(); ++i) to.set(i, wire::put_register(registers[i]));
}

void put_forecast(wire::Stop::Forecast::Builder to, const Forecast& forecast) {
  to.setLanes(forecast.lanes.bits);
  to.setOutcome(put_enum<wire::Stop::Forecast::Outcome>(forecast.outcome));
  to.setStepCount(forecast.step_count);
  to.setHead(forecast.head.value);
  to.setTail(forecast.tail.value);
  to.setHasExit(forecast.has_exit);
  put_all(to.initPolls(forecast.polls.size()), forecast.polls, [](auto to_poll, const PolledLoad& poll) {
    to_poll.setInstruction(poll.instruction.value);
    to_poll.setSpace(put_enum<wire::Space>(poll.location.space));
    to_poll.setAddress(poll.location.address.value);
    to_poll.setSize(poll.size);
    to_poll.setHasValue(poll.value.has_value());
    to_poll.setValue(poll.value.value_or(0));
  });
}

Forecast get_forecast(wire::Stop::Forecast::Reader from, MemoryBudget& budget) {
  Forecast forecast{.lanes = {from.getLanes()},
                    .outcome = get_enum(from.getOutcome(), ForecastOutcome::kUnknownCondition),
                    .step_count = from.getStepCount(),
                    .head = InstructionIndex(from.getHead()),
                    .tail = InstructionIndex(from.getTail()),
                    .has_exit = from.getHasExit()};
  get_all(from.getPolls(), budget, forecast.polls, [](auto poll) {
    return PolledLoad{InstructionIndex(poll.getInstruction()),
                      {get_enum(poll.getSpace(), Space::kGeneric), DeviceAddress(poll.getAddress())},
                      poll.getSize(),
                      poll.getHasValue() ? std::optional(poll.getValue()) : std::nullopt};
  });
  return forecast;
}

void put_stopped_warp(wire::Stop::StoppedWarp::Builder to, const StoppedWarp& warp) {
  to.setWarp(warp.warp.value);
  to.setValid(warp.valid.bits);
  to.setActive(warp.active.bits);
  to.setInDriver(warp.in_driver.bits);
  auto next = to.initNext(kLanes);
  for (unsigned lane = 0; lane < kLanes; ++lane) next.set(lane, put_optional(warp.next[lane]));
  put_registers(to.initClobbered(warp.clobbered.size()), warp.clobbered);
  put_registers(to.initMismatched(warp.mismatched.size()), warp.mismatched);
  if (!warp.forecasts.empty()) put_all(to.initForecasts(warp.forecasts.size()), warp.forecasts, put_forecast);
  to.setSharedSize(warp.shared_size);
  if (warp.exception) put_exception(to.initException(), *warp.exception);
  if (warp.calls.empty()) return;
  auto stacks = to.initCalls(warp.calls.size());
  for (unsigned lane = 0; lane < warp.calls.size(); ++lane) {
    auto calls = stacks.init(lane, warp.calls[lane].size());
    for (unsigned depth = 0; depth < calls.size(); ++depth) calls.set(depth, warp.calls[lane][depth].value);
  }
}

StoppedWarp get_stopped_warp(wire::Stop::StoppedWarp::Reader from, MemoryBudget& budget) {
  StoppedWarp warp{WarpId(from.getWarp()), {from.getValid()}, {from.getActive()}, {from.getInDriver()}};
  const auto next = from.getNext();
  if (next.size() != kLanes) wire::throw_invalid_message("a warp does not have 32 lanes");
  for (unsigned lane = 0; lane < kLanes; ++lane) warp.next[lane] = get_optional<InstructionIndex>(next[lane]);
  get_all(from.getClobbered(), budget, warp.clobbered, wire::get_register);
  get_all(from.getMismatched(), budget, warp.mismatched, wire::get_register);
  get_all(from.getForecasts(), budget, warp.forecasts, [&](auto forecast) { return get_forecast(forecast, budget); });
  warp.shared_size = from.getSharedSize();
  if (from.hasException()) warp.exception = get_exception(from.getException());
  get_all(from.getCalls(), budget, warp.calls, [&](auto stack) {
    std::vector<InstructionIndex> calls;
    get_all(stack, budget, calls, [](uint32_t call) { return InstructionIndex(call); });
    return calls;
  });
  return warp;
}

void put_images(wire::Stop::Builder root, const std::vector<MemoryImage>& images) {
  Bytes bytes;
  put_all(root.initImages(images.size()), images, [&](auto to, const MemoryImage& image) {
    to.setSpace(put_enum<wire::Space>(image.space));
    to.setWarp(image.warp.value);
    to.setLane(image.lane);
    to.setBank(image.bank);
    to.setAddress(image.address.value);
    to.setSize(image.bytes.size());
    append_bytes(bytes, image.bytes);
  });
  root.setImageBytes(put(bytes));
}

void get_images(wire::Stop::Reader root, MemoryBudget& budget, std::vector<MemoryImage>& images) {
  const capnp::Data::Reader all = root.getImageBytes();
  ByteReader byte_reader({all.begin(), all.size()});
  get_all(root.getImages(), budget, images, [&](auto from) {
    const auto bytes = byte_reader.read_bytes(from.getSize());
    if (byte_reader.failed()) wire::throw_invalid_message("the bytes of a memory image are missing");
    return MemoryImage{
        get_enum(from.getSpace(), Space::kGeneric), WarpId(from.getWarp()),           from.getLane(), from.getBank(),
        DeviceAddress(from.getAddress()),           Bytes(bytes.begin(), bytes.end())};
  });
}

// ---- Summaries.

std::vector<uint32_t> encode_run_lengths(std::span<const InstructionIndex> set) {
  std::vector<uint32_t> runs;
  uint32_t next = 0;
  for (const InstructionIndex instruction : set) {
    if (runs.empty() || instruction.value != next) runs.insert(runs.end(), {instruction.value - next, 0});
    ++runs.back();
    next = instruction.value + 1;
  }
  return runs;
}

std::vector<InstructionIndex> get_instruction_set(capnp::List<uint32_t>::Reader runs, MemoryBudget& budget) {
  std::vector<InstructionIndex> set;
  uint64_t next = 0;
  for (unsigned i = 0; i + 1 < runs.size(); i += 2) {
    next += runs[i];
    const uint32_t length = runs[i + 1];
    if (length > kMaxChunkSteps - set.size() || next + length > UINT32_MAX)
      wire::throw_invalid_message("a set is too large");
    for (const uint64_t end = next + length; next < end; ++next) set.emplace_back(next);
  }
  wire::consume_budget(budget, set.size(), sizeof(InstructionIndex));
  return set;
}

void put_flat_lists(wire::Summaries::Builder root, std::span<const ChunkSummary> summaries) {
  std::vector<ChunkSummary::AccessedRange> accessed_ranges;
  std::vector<ChunkSummary::Mark> marks;
  for (const ChunkSummary& summary : summaries) {
    accessed_ranges.insert(accessed_ranges.end(), summary.accessed_ranges.begin(), summary.accessed_ranges.end());
    uint32_t step = 0;
    for (const ChunkSummary::Mark& mark : summary.marks)
      marks.push_back({mark.step - std::exchange(step, mark.step), mark.barrier});
  }
  put_all(root.initAccessedRanges(accessed_ranges.size()), accessed_ranges,
          [](auto to, const ChunkSummary::AccessedRange& from) {
            to.setSpace(put_enum<wire::Space>(from.space));
            to.setWritten(from.written);
            to.setStart(from.range.start.value);
            to.setSize(from.range.size);
          });
  put_all(root.initMarks(marks.size()), marks, [](auto to, const ChunkSummary::Mark& from) {
    to.setDistance(from.step);
    to.setBarrier(put_optional(from.barrier));
  });
}

void fill_accessed_range(const wire::Summaries::AccessedRange::Reader& from,
                         ChunkSummary::AccessedRange& accessed_ranges) {
  accessed_ranges.space = get_enum(from.getSpace(), Space::kGeneric);
  accessed_ranges.written = from.getWritten();
  accessed_ranges.range = {DeviceAddress(from.getStart()), from.getSize()};
}

}  // namespace

Bytes encode(std::span<const FrameEntry> index) {
  return wire::write_root<wire::Index>([&](wire::Index::Builder to) {
    auto kinds = to.initKinds(index.size()), counts = to.initCounts(index.size());
    auto subjects = to.initSubjects(index.size()), sizes = to.initSizes(index.size());
    for (unsigned i = 0; i < index.size(); ++i) {
      const FrameLabel label = index[i].label;
      kinds.set(i, std::to_underlying(label.kind));
      counts.set(i, label.count);
      subjects.set(i, label.subject - (i == 0 ? 0 : index[i - 1].label.subject));
      sizes.set(i, index[i].size);
    }
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<FrameEntry>& index) {
  return wire::read_root<wire::Index>(frame, budget, [&](wire::Index::Reader from) {
    const auto kinds = from.getKinds(), counts = from.getCounts();
    const auto subjects = from.getSubjects(), sizes = from.getSizes();
    if (counts.size() != kinds.size() || subjects.size() != kinds.size() || sizes.size() != kinds.size())
      wire::throw_invalid_message("its lists differ in length");
    if (MemoryBudget(budget).consume(kinds.size(), sizeof(FrameEntry))) reserve_pages(index, kinds.size());
    unsigned i = 0;
    uint32_t subject = 0;
    get_all(kinds, budget, index, [&](uint16_t kind) {
      subject += subjects[i];
      const FrameLabel label{static_cast<FrameKind>(kind), counts[i], subject};
      return FrameEntry{label, sizes[i++]};
    });
  });
}

Bytes encode(std::span<const Warp> warps) {
  return wire::write_root<wire::Warps>([&](auto root) { put_all(root.initItems(warps.size()), warps, put_warp); });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<Warp>& warps) {
  return wire::read_root<wire::Warps>(frame, budget, [&](wire::Warps::Reader root) {
    const auto items = root.getItems();
    wire::consume_budget(budget, items.size(), sizeof(Warp));
    for (const auto& item : items) fill_warp(item, warps.emplace_back());
  });
}

Bytes encode(const Stop& stop) {
  return wire::write_root<wire::Stop>([&](wire::Stop::Builder root) {
    put_all(root.initWarps(stop.warps.size()), stop.warps, put_stopped_warp);
    std::vector<Registers> registers;
    registers.reserve(stop.warps.size());
    for (const StoppedWarp& warp : stop.warps) registers.push_back(warp.registers);
    root.setRegisters(put(pack_registers(registers)));
    if (stop.orphan) put_exception(root.initOrphan(), *stop.orphan);
    root.setOrphanKernel(put_optional(stop.orphan_kernel));
    root.setOrphanCode(put_optional(stop.orphan_code));
    root.setOrphanLaunch(put_optional(stop.orphan_launch));
    root.setOtherFaultedWarps(stop.other_faulted_warps);
    root.setLastStarted(put_optional(stop.last_started));
    if (stop.stack) put_range(root.initStack(), *stop.stack);
    put_images(root, stop.memory);
    put_all(root.initUnmapped(stop.unmapped.size()), stop.unmapped, put_range);
    put_all(root.initMappings(stop.mappings.size()), stop.mappings, put_range);
    root.setIsUnmappedInferred(stop.is_unmapped_inferred);
    put_all(root.initHostMappings(stop.host_mappings.size()), stop.host_mappings, [](auto to, const HostMapping& from) {
      put_range(to.initRange(), from.range);
      to.setName(put(from.name));
    });
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, Stop& stop) {
  return wire::read_root<wire::Stop>(frame, budget, [&](wire::Stop::Reader root) {
    stop = {.orphan_kernel = get_optional<KernelId>(root.getOrphanKernel()),
            .orphan_code = get_optional<CodeId>(root.getOrphanCode()),
            .orphan_launch = get_optional<LaunchId>(root.getOrphanLaunch()),
            .other_faulted_warps = root.getOtherFaultedWarps(),
            .last_started = get_optional<LaunchId>(root.getLastStarted())};
    get_all(root.getWarps(), budget, stop.warps, [&](auto from) { return get_stopped_warp(from, budget); });
    const capnp::Data::Reader packed = root.getRegisters();
    auto registers = unpack_registers({packed.begin(), packed.size()}, stop.warps.size(), budget);
    if (!registers) wire::throw_invalid_message(registers.error().message);
    for (size_t i = 0; i < stop.warps.size(); ++i) stop.warps[i].registers = std::move((*registers)[i]);
    if (root.hasOrphan()) stop.orphan = get_exception(root.getOrphan());
    if (root.hasStack()) stop.stack = get_range(root.getStack());
    get_images(root, budget, stop.memory);
    get_all(root.getUnmapped(), budget, stop.unmapped, get_range);
    get_all(root.getMappings(), budget, stop.mappings, get_range);
    stop.is_unmapped_inferred = root.getIsUnmappedInferred();
    get_all(root.getHostMappings(), budget, stop.host_mappings,
            [](auto from) { return HostMapping{get_range(from.getRange()), get(from.getName())}; });
  });
}

Bytes encode(std::span<const ChunkSummary> summaries) {
  return wire::write_root<wire::Summaries>([&](wire::Summaries::Builder root) {
    std::map<std::vector<uint32_t>, unsigned> set_indices;
    put_all(root.initItems(summaries.size()), summaries, [&](auto to, const ChunkSummary& summary) {
      to.setSet(set_indices.try_emplace(encode_run_lengths(summary.instructions), set_indices.size()).first->second);
      to.setRangeCount(summary.accessed_ranges.size());
      to.setMarks(summary.marks.size());
      to.setUnknownWrites(summary.unknown_writes);
      to.setPatched(summary.patched);
      to.setExited(summary.exited.bits);
    });
    auto sets = root.initSets(set_indices.size());
    for (const auto& [runs, number] : set_indices) {
      auto set = sets.init(number, runs.size());
      for (unsigned i = 0; i < runs.size(); ++i) set.set(i, runs[i]);
    }
    put_flat_lists(root, summaries);
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<ChunkSummary>& summaries, InstructionSets& sets) {
  return wire::read_root<wire::Summaries>(frame, budget, [&](wire::Summaries::Reader root) {
    std::vector<std::span<const InstructionIndex>> interned_sets;
    get_all(root.getSets(), budget, interned_sets,
            [&](auto runs) { return sets.intern(get_instruction_set(runs, budget)); });
    wire::FlatListReader accessed_ranges(root.getAccessedRanges(), budget);
    wire::FlatListReader marks(root.getMarks(), budget);
    get_all(root.getItems(), budget, summaries, [&](wire::Summaries::Summary::Reader from) {
      if (from.getSet() >= interned_sets.size()) wire::throw_invalid_message("a set of instructions is missing");
      ChunkSummary summary{.instructions = interned_sets[from.getSet()],
                           .unknown_writes = from.getUnknownWrites(),
                           .patched = from.getPatched(),
                           .exited = {from.getExited()}};
      accessed_ranges.fill_next(from.getRangeCount(), summary.accessed_ranges, fill_accessed_range);
      uint32_t step = 0;
      marks.fill_next(from.getMarks(), summary.marks, [&](const auto& stored, ChunkSummary::Mark& mark) {
        mark.step = step += stored.getDistance();
        if (stored.getBarrier() != 0) mark.barrier.emplace(stored.getBarrier() - 1);
      });
      return summary;
    });
  });
}

}  // namespace cudarr
