#include "schema/log_gap.h"
#include "schema/messages/wire.h"

namespace cudarr {
namespace {

using wire::get;
using wire::get_all;
using wire::get_enum;
using wire::put;
using wire::put_all;
using wire::put_enum;
using WireEvent = wire::Events::Event;

void put_dim(wire::Dim3::Builder to, Dim3 size) {
  to.setX(size.x);
  to.setY(size.y);
  to.setZ(size.z);
}

Dim3 get_dim(wire::Dim3::Reader from) { return {from.getX(), from.getY(), from.getZ()}; }

void put_rerun(wire::Run::Rerun::Builder rerun, const RerunPurpose& purpose) {
  if (const auto* warp = std::get_if<WarpRerun>(&purpose)) {
    auto to = rerun.initWarp();
    to.setLaunch(warp->launch.value);
    put_dim(to.initBlock(), warp->block);
    to.setWarp(warp->warp);
  } else if (const auto* memory = std::get_if<MemoryRerun>(&purpose)) {
    auto to = rerun.initMemory();
    to.setName(put(memory->allocation.name));
    to.setNumber(wire::put_optional(memory->allocation.number));
    to.setOrdinal(memory->allocation.ordinal);
    to.setSize(memory->allocation.size);
    to.setOffset(memory->offset);
    to.setReader(memory->reader.value);
    to.setDuringReader(memory->during_reader);
  } else {
    rerun.setRedacted();
  }
}

std::optional<RerunPurpose> get_rerun(wire::Run::Reader run) {
  const auto rerun = run.getRerun();
  if (rerun.isNone()) return parse_rerun_selection(get(run.getSelection()));
  if (rerun.isWarp()) {
    const auto from = rerun.getWarp();
    return WarpRerun{LaunchId(from.getLaunch()), get_dim(from.getBlock()), from.getWarp()};
  }
  if (!rerun.isMemory()) return RedactedRerun{};
  const auto from = rerun.getMemory();
  return MemoryRerun{
      {get(from.getName()), wire::get_optional<uint64_t>(from.getNumber()), from.getOrdinal(), from.getSize()},
      from.getOffset(),
      LaunchId(from.getReader()),
      from.getDuringReader()};
}

void put_payload(WireEvent::Builder event, const Launch& launch) {
  auto to = event.initLaunch();
  to.setId(launch.id.value);
  to.setKernel(launch.kernel.value);
  put_dim(to.initGrid(), launch.grid);
  put_dim(to.initBlock(), launch.block);
  to.setDynamicShared(launch.dynamic_shared);
  to.setArguments(put(launch.arguments));
  to.setGraph(launch.graph);
  to.setReplay(launch.replay);
}

void put_payload(WireEvent::Builder event, const Allocation& allocation) {
  auto to = event.initAllocation();
  to.setAddress(allocation.address.value);
  to.setSize(allocation.size);
  to.setKind(put_enum<wire::Events::MemoryKind>(allocation.kind));
  to.setName(put(allocation.name));
  to.setParent(wire::put_optional(allocation.parent));
  to.setExported(allocation.exported);
}

void put_payload(WireEvent::Builder event, const Free& free) {
  auto to = event.initFree();
  to.setAddress(free.address.value);
  to.setNested(free.nested);
}

void put_payload(WireEvent::Builder event, const Copy& copy) {
  auto to = event.initCopy();
  to.setKind(put_enum<wire::Events::CopyKind>(copy.kind));
  to.setDestination(copy.destination.value);
  to.setSource(copy.source.value);
  to.setSize(copy.size);
  to.setRows(copy.rows);
  to.setDestinationPitch(copy.destination_pitch);
  to.setSourcePitch(copy.source_pitch);
}

void put_payload(WireEvent::Builder event, const Memset& memset) {
  auto to = event.initMemset();
  to.setDestination(memset.destination.value);
  to.setSize(memset.size);
  to.setRows(memset.rows);
  to.setPitch(memset.pitch);
  to.setValue(memset.value);
  to.setValueSize(memset.value_size);
}

void put_payload(WireEvent::Builder event, const Order& order) {
  auto to = event.initOrder();
  to.setKind(put_enum<wire::Events::OrderKind>(order.kind));
  to.setEvent(order.event);
  to.setFlags(order.flags);
}

Launch get_launch(WireEvent::Launch::Reader from) {
  return {LaunchId(from.getId()),  KernelId(from.getKernel()), get_dim(from.getGrid()), get_dim(from.getBlock()),
          from.getDynamicShared(), get(from.getArguments()),   from.getGraph(),         from.getReplay()};
}

Allocation get_allocation(WireEvent::Allocation::Reader from) {
  return {DeviceAddress(from.getAddress()),
          from.getSize(),
          get_enum(from.getKind(), MemoryKind::kVariable),
          get(from.getName()),
          wire::get_optional<DeviceAddress>(from.getParent()),
          from.getExported()};
}

Copy get_copy(WireEvent::Copy::Reader from) {
  return {get_enum(from.getKind(), CopyKind::kHostToHost),
          DeviceAddress(from.getDestination()),
          DeviceAddress(from.getSource()),
          from.getSize(),
          from.getRows(),
          from.getDestinationPitch(),
          from.getSourcePitch()};
}

Memset get_memset(WireEvent::Memset::Reader from) {
  return {DeviceAddress(from.getDestination()),
          from.getSize(),
          from.getRows(),
          from.getPitch(),
          from.getValue(),
          from.getValueSize()};
}

decltype(HostEvent::payload) get_payload(WireEvent::Reader from) {
  switch (from.which()) {
    case WireEvent::LAUNCH:
      return get_launch(from.getLaunch());
    case WireEvent::ALLOCATION:
      return get_allocation(from.getAllocation());
    case WireEvent::FREE:
      return Free{DeviceAddress(from.getFree().getAddress()), from.getFree().getNested()};
    case WireEvent::COPY:
      return get_copy(from.getCopy());
    case WireEvent::MEMSET:
      return get_memset(from.getMemset());
    case WireEvent::ORDER:
      return Order{get_enum(from.getOrder().getKind(), OrderKind::kDeviceSynchronize), from.getOrder().getEvent(),
                   from.getOrder().getFlags()};
  }
  wire::throw_invalid_message(kNeedsNewerReader);
}

void put_gap(wire::Events::Gap::Builder to, const LogGap& gap) {
  to.setDropped(gap.dropped);
  to.setUncounted(gap.uncounted);
  to.setUnlogged(gap.unlogged);
  to.setFirstLaunch(gap.first_launch.value);
  to.setLaunchCount(gap.launch_count);
  to.setAllocationCount(gap.allocation_count);
  put_all(to.initWritten(gap.written.size()), gap.written, [](auto item, AddressRange range) {
    item.setStart(range.start.value);
    item.setSize(range.size);
  });
}

std::shared_ptr<LogGap> get_gap(wire::Events::Gap::Reader from, MemoryBudget& budget) {
  constexpr unsigned kMaxGapRanges = 256;
  // An absent gap reads as all zeros. Each access to a pointer, even hasGapBefore(), counts towards the traversal
  // limit.
  if (!from.getDropped() && !from.getUnlogged()) return nullptr;
  const auto written = from.getWritten();
  if (written.size() > kMaxGapRanges) wire::throw_invalid_message("a gap in the host log has too many ranges");
  wire::consume_budget(budget, 1, sizeof(LogGap));
  LogGap gap{from.getDropped(),     from.getUncounted(),      from.getUnlogged(), LaunchId(from.getFirstLaunch()),
             from.getLaunchCount(), from.getAllocationCount()};
  get_all(written, budget, gap.written,
          [](auto item) { return AddressRange{DeviceAddress(item.getStart()), item.getSize()}; });
  return std::make_shared<LogGap>(std::move(gap));
}

void put_kernel(wire::Kernels::Kernel::Builder to, const Kernel& kernel) {
  to.setRun(kernel.run.value);
  to.setSymbol(put(kernel.symbol));
  to.setRegisters(kernel.layout.registers);
  to.setParameterBase(kernel.layout.parameter_base);
  put_all(to.initParameters(kernel.layout.parameters.size()), kernel.layout.parameters, [](auto item, Parameter from) {
    item.setOffset(from.offset);
    item.setSize(from.size);
  });
  to.setStaticShared(kernel.layout.static_shared);
  to.setUntraced(put(kernel.untraced));
  if (!kernel.unread_arguments.empty()) to.setUnreadArguments(put(kernel.unread_arguments));
}

void put_host_frame(wire::Stacks::Frame::Builder to, const HostFrame& frame) {
  to.setFunction(put(frame.function));
  to.setFile(put(frame.file));
  to.setLine(frame.line);
  to.setObject(put(frame.object));
  to.setOffset(frame.offset);
  to.setLibrary(frame.library);
}

HostFrame get_host_frame(wire::Stacks::Frame::Reader from) {
  return {get(from.getFunction()), get(from.getFile()), from.getLine(),
          get(from.getObject()),   from.getOffset(),    from.getLibrary()};
}

}  // namespace

Bytes encode(const Run& run) {
  return wire::write_root<wire::Run>([&](wire::Run::Builder to) {
    to.setProgram(put(run.program));
    to.setProcess(run.process);
    to.setRank(wire::put_optional(run.rank));
    to.setStarted(run.started);
    to.setRecorderVersion(put(run.recorder_version));
    to.setDriverVersion(put(run.driver_version));
    to.setCudaVersion(put(run.cuda_version));
    put_all(to.initDevices(run.devices.size()), run.devices, [](auto item, const Device& device) {
      item.setName(put(device.name));
      item.setArchitecture(put(device.architecture));
    });
    to.setEngine(put_enum<wire::Run::Engine>(run.engine));
    to.setSelection(put(run.rerun ? format_rerun_selection(*run.rerun) : run.selection));
    to.setEnding(put_enum<wire::Run::Ending>(run.termination_reason));
    to.setStatus(run.status);
    to.setChecks(put(run.checks));
    to.setCheckedLaunchCount(wire::put_optional(run.checked_launch_count));
    if (run.rerun) put_rerun(to.getRerun(), *run.rerun);
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, Run& run) {
  return wire::read_root<wire::Run>(frame, budget, [&](wire::Run::Reader from) {
    run = {.program = get(from.getProgram()),
           .process = from.getProcess(),
           .rank = wire::get_optional<uint32_t>(from.getRank()),
           .started = from.getStarted(),
           .recorder_version = get(from.getRecorderVersion()),
           .driver_version = get(from.getDriverVersion()),
           .cuda_version = get(from.getCudaVersion()),
           .engine = get_enum(from.getEngine(), Engine::kCoreDump),
           .selection = get(from.getSelection()),
           .termination_reason = get_enum(from.getEnding(), TerminationReason::kEnded),
           .status = from.getStatus(),
           .checks = get(from.getChecks()),
           .checked_launch_count = wire::get_optional<uint64_t>(from.getCheckedLaunchCount()),
           .rerun = get_rerun(from)};
    if (run.rerun) run.selection.clear();
    get_all(from.getDevices(), budget, run.devices,
            [](auto item) { return Device{get(item.getName()), get(item.getArchitecture())}; });
  });
}

Bytes encode(std::span<const Kernel> kernels) {
  return wire::write_root<wire::Kernels>([&](auto to) { put_all(to.initItems(kernels.size()), kernels, put_kernel); });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<Kernel>& kernels) {
  return wire::read_root<wire::Kernels>(frame, budget, [&](auto root) {
    get_all(root.getItems(), budget, kernels, [&](wire::Kernels::Kernel::Reader from) {
      KernelLayout layout{from.getRegisters(), from.getParameterBase(), {}, from.getStaticShared()};
      get_all(from.getParameters(), budget, layout.parameters,
              [](auto item) { return Parameter{item.getOffset(), item.getSize()}; });
      return Kernel{RunId(from.getRun()), get(from.getSymbol()), std::move(layout), get(from.getUntraced()),
                    get(from.getUnreadArguments())};
    });
  });
}

Bytes encode(std::span<const HostStack> stacks) {
  return wire::write_root<wire::Stacks>([&](auto to) {
    auto items = to.initItems(stacks.size());
    for (unsigned i = 0; i < stacks.size(); ++i) put_all(items.init(i, stacks[i].size()), stacks[i], put_host_frame);
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<HostStack>& stacks) {
  return wire::read_root<wire::Stacks>(frame, budget, [&](auto root) {
    get_all(root.getItems(), budget, stacks, [&](auto frames) {
      HostStack stack;
      get_all(frames, budget, stack, get_host_frame);
      return stack;
    });
  });
}

Bytes encode(std::span<const HostEvent> events) {
  return wire::write_root<wire::Events>([&](auto root) {
    uint64_t time = 0;
    put_all(root.initItems(events.size()), events, [&](WireEvent::Builder to, const HostEvent& event) {
      to.setRun(event.run.value);
      to.setDevice(event.device);
      to.setThread(event.thread);
      to.setStream(event.stream);
      to.setTime(event.time - std::exchange(time, event.time));
      to.setAsynchronous(event.asynchronous);
      to.setStack(event.stack.value);
      if (event.gap_before) put_gap(to.initGapBefore(), *event.gap_before);
      std::visit([&](const auto& what) { put_payload(to, what); }, event.payload);
    });
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<HostEvent>& events) {
  return wire::read_root<wire::Events>(frame, budget, [&](auto root) {
    uint64_t time = 0;
    get_all(root.getItems(), budget, events, [&](WireEvent::Reader from) {
      time += from.getTime();
      return HostEvent{RunId(from.getRun()),
                       from.getDevice(),
                       from.getThread(),
                       from.getStream(),
                       time,
                       from.getAsynchronous(),
                       StackId(from.getStack()),
                       get_payload(from),
                       get_gap(from.getGapBefore(), budget)};
    });
  });
}

Bytes encode(const SourceFile& source) {
  return wire::write_root<wire::Source>([&](auto to) {
    to.setPath(put(source.path));
    to.setText(put(source.text));
    to.setEdited(source.edited);
    if (!source.omitted_lines.empty()) to.setOmittedLines(put(source.omitted_lines));
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, SourceFile& source) {
  constexpr size_t kBytesPerLine = 64;  // The cost of indexing one source line, in replay and as an SQL row.
  return wire::read_root<wire::Source>(frame, budget, [&](auto from) {
    source = {get(from.getPath()), get(from.getText()), from.getEdited(), get(from.getOmittedLines())};
    // Compilers and Python count a lone CR as a line end.
    if (!source.text.contains('\n')) std::ranges::replace(source.text, '\r', '\n');
    wire::consume_budget(budget, std::ranges::count(source.text, '\n'), kBytesPerLine);
  });
}

Bytes encode(std::span<const Loss> losses) {
  return wire::write_root<wire::Losses>([&](auto root) {
    put_all(root.initItems(losses.size()), losses, [](auto to, const Loss& loss) {
      to.setRun(loss.run.value);
      to.setName(put(std::string(loss.name())));
      to.setCount(loss.count);
      to.setDetail(put(loss.detail));
    });
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, std::vector<Loss>& losses) {
  return wire::read_root<wire::Losses>(frame, budget, [&](auto root) {
    get_all(root.getItems(), budget, losses, [](auto from) {
      return Loss::from_name(RunId(from.getRun()), get(from.getName()), from.getCount(), get(from.getDetail()));
    });
  });
}

}  // namespace cudarr
