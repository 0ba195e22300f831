#include "recorder/host_log/host_log.h"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "recorder/symbolize/sources.h"

namespace cudarr {
namespace {

using protocol::Lost;

// A refusal follows its submission at once, unless other threads timed out waiting for the driver's result.
constexpr size_t kRefusableSubmissions = 4096;

// Serials wrap around.
bool is_before(uint32_t serial, uint32_t other) { return static_cast<int32_t>(serial - other) < 0; }

// The first allocation that ends after the address.
auto find_first_overlap(auto& live, DeviceAddress address) {
  auto found = live.lower_bound(address);
  if (found != live.begin() && std::prev(found)->first + std::prev(found)->second.size > address) --found;
  return found;
}

std::pair<LossKind, const char*> describe_loss(Lost lost) {
  switch (lost) {
    case Lost::kDebugger:
      return {LossKind::kDebuggerNotAttached,
              "The program's libcuda has no debugger interface, so faults were not caught. Check that it loads the "
              "driver's libcuda.so.1 and not a stub."};
    case Lost::kLaunch:
      return {LossKind::kLaunchesNotLogged,
              "Some launches ran with no number and no history: the driver would not describe them, or they used a "
              "call that is deprecated or newer than cudarr."};
    case Lost::kArguments:
      return {LossKind::kLaunchArgumentsUnknown,
              "The driver did not give these kernels' parameter layouts, so their launches have no arguments. That "
              "needs a driver for CUDA 12.4 or newer."};
    case Lost::kGraphNode:
      return {LossKind::kGraphNodesNotLogged,
              "What ran in some graph nodes has no launch number and is not in the log: they are conditional or "
              "batches of memory operations, or the driver would not describe them."};
    case Lost::kCall:
      return {LossKind::kHostCallsNotLogged,
              "Some driver calls that may write memory are not in the log: decompression, batched copies of arrays, or "
              "calls that are newer than cudarr. All memory that was live then counts as written."};
    case Lost::kAllocation:
      return {LossKind::kHostCallsNotLogged,
              "Some driver calls that are newer than cudarr are not in the log. They may have allocated or freed "
              "memory, or changed a graph."};
    case Lost::kOverlap:
      return {LossKind::kLaunchOverlapNotRecorded,
              "Programmatic dependent launches are analysed as running after the previous kernel of their stream, and "
              "recording may serialise them, so a missing cudaGridDependencySynchronize is not found."};
    case Lost::kOrder:
      return {LossKind::kHostOrderNotLogged,
              "Some calls and graph nodes that can order streams, such as host callbacks and waits for a value, are "
              "not in the log."};
    case Lost::kStack:
      return {LossKind::kHostStacksNotKept,
              "The program made calls from too many call sites, so these events have no stack."};
    case Lost::kMark:
      return {LossKind::kLaunchStartsNotMarked,
              "The driver refused to mark the start of these launches in their streams, so the recorder could not "
              "determine which launch was running."};
    case Lost::kStreamWrite:
      return {LossKind::kStreamWritesFailed,
              "The driver refused the writes that configure what a traced kernel records, so history may be missing."};
    case Lost::kPython:
      return {LossKind::kPythonStacksUnknown,
              "The program's Python is not CPython 3.8 to 3.15, or is a debug or free-threaded build, so host stacks "
              "have no Python lines."};
    case Lost::kProfiler:
      return {LossKind::kProfilerRefused,
              "The program tried to start a CUPTI profiler, such as torch.profiler. The driver serves one tool at a "
              "time, so the profiler was refused and has no GPU data. Profile in a run without cudarr."};
    case Lost::kOtherTool:
      return {LossKind::kOtherToolPresent,
              "CUDA_INJECTION64_PATH is set, as it is under Nsight and compute-sanitizer. The driver serves one tool "
              "at a time, so faults may have been missed. Run without that tool."};
    case Lost::kTimer:
      return {LossKind::kLaunchesNotTimed,
              "CUPTI did not start, so launches have no durations. It is libcupti.so.13 of the CUDA toolkit or of "
              "`pip install nvidia-cuda-cupti`; set CUDA_HOME or LD_LIBRARY_PATH to find it."};
    case Lost::kCorruptRecord:
      break;
  }
  return {LossKind::kHostEventsDamaged, "The program overwrote the agent's memory, so these events could not be read."};
}

}  // namespace

void HostLog::add_record(protocol::LogRecord record) {
  std::visit([this](auto& alternative) { handle_record(std::move(alternative)); }, record);
}

void HostLog::complete_request(LaunchRequest& request) {
  for (const LoadedFunction& function : request.new_functions) kernel_symbols_.push_back(function.symbol);
  if (forwarding_) std::ranges::move(request.events, std::back_inserter(to_forward_));
  request.events = std::exchange(to_forward_, {});
  request.exported_allocation_count = exported_allocation_count_;
  request.allocations_unlogged =
      loss_counts_.contains(Lost::kAllocation) || loss_counts_.contains(Lost::kCorruptRecord);
}

void HostLog::add_dimensions(std::span<const RequiredDimensions> kernels) {
  for (const RequiredDimensions& dimensions : kernels) dimensions_[dimensions.kernel] = dimensions;
}

void HostLog::handle_record(Lost lost) {
  ++loss_counts_[lost];
  if (Loss{.kind = describe_loss(lost).first}.has_effect(kHidesWrites))
    handle_record(HostEvent{.payload = kUnloggedWrite});
}

EventNumber HostLog::add(HostEvent event, std::optional<EventNumber> opener) {
  if (forwarding_ && !std::holds_alternative<Launch>(event.payload) && !std::holds_alternative<Order>(event.payload))
    to_forward_.push_back(event);
  return window_.add(std::move(event), opener);
}

void HostLog::handle_record(const protocol::Object& object) {
  // Opened now, because a library that was compiled on the fly may be deleted before the run ends.
  objects_.push_back({object.path, Descriptor(open(object.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK))});
}

void HostLog::handle_record(protocol::PythonFunction function) {
  // Read now, because a script may be edited while it runs.
  if (!is_installed(function.file) && !scripts_.contains(function.file))
    scripts_[function.file] = capture_source({.path = function.file});
  python_functions_.push_back(std::move(function));
}

// Converts the frames' paths to trace paths, and returns the user's source files.
std::vector<SourceFile> HostLog::collect_sources(std::vector<HostStack>& stacks) const {
  std::map<std::string, std::string> paths;
  std::set<std::string> user_files;
  for (HostStack& stack : stacks) {
    for (HostFrame& frame : stack) {
      if (frame.file.empty()) continue;
      if (!frame.library) user_files.insert(frame.file);
      const auto [entry, is_new] = paths.try_emplace(frame.file);
      if (is_new) entry->second = to_trace_path(frame.file);
      frame.file = entry->second;
    }
  }
  std::vector<SourceFile> sources;
  for (const std::string& path : user_files) {
    auto source = scripts_.contains(path) ? scripts_.at(path) : capture_source({.path = path});
    if (source && !std::ranges::contains(sources, source->path, &SourceFile::path))
      sources.push_back(std::move(*source));
  }
  return sources;
}

void HostLog::handle_record(HostEvent event) {
  if (is_unlogged_write(event.payload)) {
    window_.mark_unlogged();
    if (forwarding_) to_forward_.push_back(std::move(event));
    return;
  }
  if (const auto* allocation = std::get_if<Allocation>(&event.payload))
    return allocation->parent ? add_suballocation(std::move(event))
                              : handle_record(protocol::Allocated{std::move(event)});
  if (const auto* free = std::get_if<Free>(&event.payload))
    return free->nested ? free_suballocations(event, free->address, 1)
                        : free_range({event, free->address, 1, window_.next()});
  const auto* order = std::get_if<Order>(&event.payload);
  const uint64_t stream = event.stream;
  if (order != nullptr && order->kind == OrderKind::kStreamCreate) {
    created_streams_[stream] = window_.add(std::move(event));
  } else if (order != nullptr && order->kind == OrderKind::kStreamDestroy) {
    const auto created = created_streams_.extract(stream);
    window_.add(std::move(event), created ? std::optional(created.mapped()) : std::nullopt);
  } else {
    add(std::move(event));
  }
}

void HostLog::handle_record(protocol::Submission submission) {
  Submitted submitted{.serial = submission.serial, .context = submission.context, .first = window_.next()};
  const size_t forwarded = to_forward_.size();
  for (HostEvent& event : submission.events) {
    if (auto* launch = std::get_if<Launch>(&event.payload)) {
      if (const auto required = dimensions_.find(launch->kernel); required != dimensions_.end())
        required->second.apply_to(*launch);
      submitted.launches.emplace_back(window_.next(), event);
    }
    handle_record(std::move(event));
  }
  if (submission.requested) to_forward_.resize(forwarded);
  recent_submissions_.push_back({.serial = submitted.serial, .first = submitted.first, .end = window_.next()});
  if (recent_submissions_.size() > kRefusableSubmissions) recent_submissions_.pop_front();

  if (!submission.mark || *submission.mark >= marks_.size() || loss_counts_.contains(Lost::kMark)) return;
  auto& queue = queues_[*submission.mark];
  const uint32_t reached = marks_[*submission.mark].load(std::memory_order_relaxed);
  while (reached != 0 && !queue.empty() && is_before(queue.front().serial, reached)) queue.pop_front();
  queue.push_back(std::move(submitted));
}

void HostLog::handle_record(protocol::Refused refused) {
  const auto is_refused = [refused](const Submitted& submitted) { return submitted.serial == refused.serial; };
  for (auto& [mark, queue] : queues_) std::erase_if(queue, is_refused);
  const auto found = std::find_if(recent_submissions_.rbegin(), recent_submissions_.rend(), is_refused);
  if (found == recent_submissions_.rend()) return;
  for (EventNumber number = found->first; number < found->end; number = number + 1) window_.remove_event(number);
  std::erase_if(live_,
                [&](const auto& live) { return live.second.event >= found->first && live.second.event < found->end; });
}

void HostLog::handle_record(protocol::Allocated allocated) {
  auto* allocation = std::get_if<Allocation>(&allocated.event.payload);
  if (allocation == nullptr) return handle_record(Lost::kCorruptRecord);
  const DeviceAddress address = allocation->address;
  const uint64_t size = allocation->size;
  // A program may look a variable or a graphics buffer up any number of times, and open an IPC handle again.
  const bool can_repeat = allocation->kind == MemoryKind::kVariable || allocation->kind == MemoryKind::kMapped;
  const auto same = live_.find(address);
  if (can_repeat && same != live_.end() && same->second.size == size && same->second.name == allocation->name &&
      find_pending_free(address) == nullptr)
    return;

  // Any overlapping allocation was freed: by a thread that has not logged it yet, or by a graph that runs again.
  auto old = find_first_overlap(live_, address);
  while (old != live_.end() && old->first < address + size) {
    const HostEvent* cause = find_pending_free(old->first);
    old = free_allocation(cause != nullptr ? *cause : allocated.event, old);
  }
  allocation->exported = exported_handles_.contains(allocated.handle);
  live_[address] = {add(allocated.event),
                    size,
                    allocated.owner,
                    allocation->name,
                    allocation->kind == MemoryKind::kPool,
                    allocated.handle,
                    allocation->exported};
}

void HostLog::handle_record(protocol::Exported exported) {
  for (auto live = find_first_overlap(live_, exported.address);
       live != live_.end() && live->first < exported.address + exported.size; ++live)
    export_allocation(*live);
  if (exported.handle == 0 || !exported_handles_.insert(exported.handle).second) return;
  for (auto& live : live_)
    if (live.second.handle == exported.handle) export_allocation(live);
}

void HostLog::export_allocation(AllocationMap::value_type& allocation) {
  auto& [address, live] = allocation;
  if (std::exchange(live.exported, true)) return;
  ++exported_allocation_count_;
  window_.mark_exported(live.event);
  for (auto suballocation = find_first_overlap(live_suballocations_, address);
       suballocation != live_suballocations_.end() && suballocation->first < address + live.size; ++suballocation)
    window_.mark_exported(suballocation->second.event);
  // The checks already have these allocations, and must take all of their bytes as written from now on.
  if (forwarding_) to_forward_.push_back({.payload = Memset{.destination = address, .size = live.size}});
}

void HostLog::add_suballocation(HostEvent event) {
  auto& suballocation = std::get<Allocation>(event.payload);
  const auto after = live_.upper_bound(suballocation.address);
  // An allocator that delegates to the driver's pools has no suballocations.
  if (after == live_.begin() || std::prev(after)->second.pooled) return;
  const auto& [start, parent] = *std::prev(after);
  if (suballocation.address - start >= parent.size) return;
  suballocation.parent = start;
  // A block of an expandable segment spans several mappings.
  for (auto outer = std::prev(after); outer != live_.end() && outer->first < suballocation.address + suballocation.size;
       ++outer)
    suballocation.exported |= outer->second.exported;
  free_suballocations(event, suballocation.address, suballocation.size);
  live_suballocations_[suballocation.address] = {add(event), suballocation.size};
}

// Frees all suballocations that overlap `size` bytes at `address`.
void HostLog::free_suballocations(const HostEvent& cause, DeviceAddress address, uint64_t size) {
  for (auto suballocation = find_first_overlap(live_suballocations_, address);
       suballocation != live_suballocations_.end() && suballocation->first < address + size;) {
    HostEvent event = cause;
    event.payload = Free{suballocation->first, true};
    add(std::move(event), suballocation->second.event);
    suballocation = live_suballocations_.erase(suballocation);
  }
}

const HostEvent* HostLog::find_pending_free(DeviceAddress address) const {
  for (const auto& [thread, pending_free] : pending_frees_)
    if (address - pending_free.address < pending_free.size) return &pending_free.cause;
  return nullptr;
}

void HostLog::handle_record(protocol::FreeBegan began) {
  const auto* free = std::get_if<Free>(&began.event.payload);
  if (free == nullptr) return handle_record(Lost::kCorruptRecord);
  pending_frees_[began.event.thread] = {began.event, free->address, began.size, window_.next()};
}

void HostLog::handle_record(protocol::FreeEnded ended) {
  const auto pending_free = pending_frees_.extract(ended.thread);
  if (pending_free && ended.freed) free_range(pending_free.mapped());
}

void HostLog::handle_record(const protocol::OwnerEnded& ended) {
  for (auto live = live_.begin(); live != live_.end();)
    live = live->second.owner == ended.owner ? free_allocation(ended.event, live) : std::next(live);
}

void HostLog::free_range(const PendingFree& pending_free) {
  auto live = live_.lower_bound(pending_free.address);
  while (live != live_.end() && live->first - pending_free.address < pending_free.size)
    live = live->second.event < pending_free.start_event ? free_allocation(pending_free.cause, live) : std::next(live);
}

HostLog::AllocationMap::iterator HostLog::free_allocation(HostEvent cause, AllocationMap::iterator allocation) {
  free_suballocations(cause, allocation->first, allocation->second.size);
  cause.payload = Free{.address = allocation->first};
  add(std::move(cause), allocation->second.event);
  return live_.erase(allocation);
}

std::vector<const HostLog::Submitted*> HostLog::find_started_submissions() const {
  std::vector<const Submitted*> submissions;
  // A stream whose mark was not written still shows an earlier launch, which would mislead.
  if (loss_counts_.contains(Lost::kMark)) return submissions;
  for (const auto& [mark, queue] : queues_) {
    const auto found = std::ranges::find(queue, marks_[mark].load(std::memory_order_relaxed), &Submitted::serial);
    if (found != queue.end()) submissions.push_back(&*found);
  }
  std::ranges::sort(submissions, {}, &Submitted::first);
  return submissions;
}

std::vector<StartedLaunches> HostLog::get_started_launches() const {
  std::vector<StartedLaunches> started;
  for (const Submitted* submitted : find_started_submissions()) {
    auto& launches = started.emplace_back(submitted->context).launches;
    for (const auto& [number, event] : submitted->launches) launches.push_back(std::get<Launch>(event.payload));
  }
  return started;
}

uint64_t HostLog::get_progress() const {
  uint64_t sum = 0;
  for (const auto& [mark, queue] : queues_) sum += marks_[mark].load(std::memory_order_relaxed);
  return sum;
}

FinishedLog HostLog::finish(RunId run) {
  for (const Submitted* submitted : find_started_submissions())
    for (const auto& [number, event] : submitted->launches) window_.restore(number, event);
  FinishedLog log{.events = window_.events()};

  std::map<StackId, StackId> renumbered;
  std::vector<protocol::Stack> used;
  for (HostEvent& event : log.events) {
    const StackId original_id = event.stack.value < stacks_.size() ? event.stack : StackId(0);
    const auto [entry, is_new] = renumbered.try_emplace(original_id, used.size());
    if (is_new) used.push_back(stacks_[original_id.value]);
    event.stack = entry->second;
    event.run = run;
  }
  ResolvedStacks resolved = resolve_stacks(used, objects_, python_functions_, kernel_symbols_);
  log.stacks = std::move(resolved.stacks);
  log.sources = collect_sources(log.stacks);

  const auto add_loss = [&](LossKind kind, uint64_t count, const char* detail) {
    if (count != 0) log.losses.push_back({run, kind, count, detail});
  };
  add_loss(
      LossKind::kHostEventsDropped, window_.get_dropped_count(),
      "The log keeps its first and latest events, live allocations and the last copies to them, and the launches that "
      "have history. These lay between them.");
  add_loss(LossKind::kHostLinesNotRead, resolved.unresolved_count,
           "Reading the program's debug information took too long, so these host frames have a function but no line.");
  for (const auto& [lost, count] : loss_counts_) add_loss(describe_loss(lost).first, count, describe_loss(lost).second);
  return log;
}

}  // namespace cudarr
