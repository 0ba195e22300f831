#include "recorder/agent/launcher.h"

#include <algorithm>

#include "recorder/agent/green_contexts.h"
#include "recorder/agent/timer.h"

namespace cudarr::agent {
namespace {

using protocol::Lost;

bool enqueue_write(CUstream stream, StreamWrite write) {
  return get_driver().cuStreamWriteValue32(stream, write.address.value, write.value, CU_STREAM_WRITE_VALUE_DEFAULT) ==
         CUDA_SUCCESS;
}

bool enqueue_writes(CUstream stream, std::span<const StreamWrite> writes) {
  return std::ranges::all_of(writes, [stream](StreamWrite write) { return enqueue_write(stream, write); });
}

protocol::CommandResult execute_command(const protocol::Command& command, std::span<const Descriptor> files,
                                        Workspace& workspace, CUstream stream) {
  if (const auto* synchronize = std::get_if<protocol::Synchronize>(&command)) {
    CallSequence calls;
    if (!synchronize->entire_context) {
      calls(get_driver().cuStreamSynchronize, stream);
    } else if (active_capture_count != 0) {
      calls.fail("that would invalidate the capture of a graph");
    } else {
      calls(get_driver().cuCtxSynchronize);
    }
    return {.error = calls.error()};
  }
  if (const auto* allocate = std::get_if<protocol::Allocate>(&command)) return workspace.allocate(allocate->size);
  if (const auto* upload = std::get_if<Upload>(&command)) return workspace.upload(*upload);
  if (const auto* fill = std::get_if<protocol::Fill>(&command)) return workspace.fill(*fill);
  if (const auto* patch = std::get_if<CodePatch>(&command)) return workspace.patch(*patch);
  if (files.empty()) return {.error = "the program has too many open files"};
  return workspace.share(files[0], std::get<protocol::Share>(command).size);
}

}  // namespace

void Launcher::submit(Call& call, CUstream stream, CUcontext context, std::vector<WorkItem> work) {
  HostEvent event = log_.make_event({}, stream, true);
  CUcontext owner = get_owning_context(context);
  std::unique_lock lock(mutex_);
  wait_for_pending_submission(lock);
  const LaunchId first = next_launch_;
  auto requests = assign_launch_ids(work);
  // Work that the agent cannot describe may run kernels with probes, whose tables must be up to date.
  if (forwards_events_ && requests.empty() && std::ranges::any_of(work, is_unlogged_write, &WorkItem::what))
    requests.try_emplace(owner);
  const bool requested = !requests.empty();
  const LaunchReply reply = send_requests(std::move(requests), work, stream, event);
  const LaunchId end = next_launch_;

  if (++serial_ == 0) ++serial_;
  const uint32_t serial = pending_serial_ = serial_;
  const DeviceAddress marks = marking_ && first != end ? get_marks_address(owner) : DeviceAddress();
  const auto mark = marks.value != 0 ? std::optional(get_mark_index({context, event.stream})) : std::nullopt;
  protocol::Submission submission{
      .serial = serial, .mark = mark, .context = handle_to_integer(owner), .requested = requested};
  event.time = log_.get_elapsed_time();
  for (WorkItem& item : work) {
    HostEvent& added = submission.events.emplace_back(event);
    added.payload = std::move(item.what);
    if (item.function) added.device = item.function->description.device;
  }
  log_.write(std::move(submission));
  lock.unlock();

  const bool marked = mark && enqueue_write(stream, {marks + (*mark * sizeof serial), serial});
  const bool written_before = enqueue_writes(stream, reply.before);
  const bool accepted = call.forward();
  const bool written_after = enqueue_writes(stream, reply.after);
  if (!accepted) log_.write(protocol::Refused{serial});
  if (const uint32_t correlation = take_last_correlation()) log_.write(protocol::Correlated{serial, correlation});
  if (accepted && marking_ && !marked && first != end) log_.write(Lost::kMark);
  if (accepted && !(written_before && written_after)) log_.write(Lost::kStreamWrite);

  lock.lock();
  if (pending_serial_ != serial) return;
  if (!accepted) next_launch_ = first;
  pending_serial_ = 0;
  submission_ended_.notify_one();
}

// Submissions are serialized, so that a rejected launch's ID can be reused and each mark is adjacent to its launch. A
// launch can block until another thread has launched, so the wait has a timeout.
void Launcher::wait_for_pending_submission(std::unique_lock<std::mutex>& lock) {
  constexpr std::chrono::milliseconds kSubmissionTimeout{100};
  while (pending_serial_ != 0) {
    const uint32_t awaited = pending_serial_;
    if (!submission_ended_.wait_for(lock, kSubmissionTimeout, [&] { return pending_serial_ != awaited; })) return;
  }
}

// Returns a request for each context that has a kernel which is not finalized.
std::map<CUcontext, LaunchRequest> Launcher::assign_launch_ids(std::vector<WorkItem>& work) {
  std::map<CUcontext, LaunchRequest> requests;
  for (auto& [what, function] : work) {
    if (!function) continue;
    if (!std::exchange(function->is_registered, true)) {
      function->description.id = KernelId(finalized_kernels_.size());
      finalized_kernels_.push_back(false);
      requests[function->context].new_functions.push_back(function->description);
    }
    if (!finalized_kernels_[function->description.id.value]) requests.try_emplace(function->context);
    auto& launch = std::get<Launch>(what);
    launch.id = std::exchange(next_launch_, next_launch_ + 1);
    launch.kernel = function->description.id;
  }
  return requests;
}

LaunchReply Launcher::send_requests(std::map<CUcontext, LaunchRequest> requests, std::span<const WorkItem> work,
                                    CUstream stream, const HostEvent& cause) {
  LaunchReply merged_reply;
  for (const auto& [what, function] : requests.empty() ? std::span<const WorkItem>() : work)
    if (!function) requests.begin()->second.events.emplace_back(cause).payload = what;
  for (auto& [context, request] : requests) {
    for (const auto& [what, function] : work) {
      if (function && function->context == context) request.launches.push_back(std::get<Launch>(what));
      request.graph_frees_memory |= std::holds_alternative<Free>(what);
    }
    const LaunchReply reply = send_request(context, stream, std::move(request));
    std::ranges::copy(reply.before, std::back_inserter(merged_reply.before));
    std::ranges::copy(reply.after, std::back_inserter(merged_reply.after));
    for (const KernelId kernel : reply.finalized_kernels)
      if (kernel.value < finalized_kernels_.size()) finalized_kernels_[kernel.value] = true;
    // No call of the program made these, so they have no stack.
    for (const Allocation& variable : reply.variables)
      log_.write(protocol::Allocated{
          {.device = cause.device, .thread = cause.thread, .time = log_.get_elapsed_time(), .payload = variable},
          handle_to_integer(context)});
  }
  return merged_reply;
}

LaunchReply Launcher::send_request(CUcontext context, CUstream stream, LaunchRequest request) {
  request.context = handle_to_integer(context);
  request.ended_contexts = std::exchange(ended_contexts_, {});
  const ScopedAgentContext scope(context);
  for (bool sent = send_message(socket_, request); sent;) {
    std::vector<Descriptor> files;
    auto command = receive_message<protocol::Command>(socket_, &files);
    if (!command) break;
    if (auto* reply = std::get_if<LaunchReply>(&*command)) return std::move(*reply);
    sent = send_message(socket_, execute_command(*command, files, contexts_[context].workspace, stream));
  }
  return {};  // The recorder has exited, and this process is about to be killed.
}

DeviceAddress Launcher::get_marks_address(CUcontext context) {
  auto& [workspace, marks] = contexts_[context];
  if (!marks) {
    const ScopedAgentContext scope(context);
    const protocol::CommandResult shared = workspace.share(marks_, sizeof(protocol::Marks));
    marks = shared.error.empty() ? shared.address : DeviceAddress();
  }
  return *marks;
}

// A stream can still be running after the program has destroyed it, so it keeps its mark until that is the least
// recently used.
uint32_t Launcher::get_mark_index(StreamKey stream) {
  const auto [entry, is_new] = stream_marks_.try_emplace(stream, stream_marks_.size());
  entry->second.last_used = next_launch_.value;
  if (is_new && entry->second.index == std::tuple_size_v<protocol::Marks>) {
    const auto least_recently_used =
        std::ranges::min_element(stream_marks_, {}, [](auto& mark) { return mark.second.last_used; });
    entry->second.index = least_recently_used->second.index;
    stream_marks_.erase(least_recently_used);
  }
  return entry->second.index;
}

void Launcher::add_context(CUcontext context) {
  if (!marking_) return;
  const std::scoped_lock lock(mutex_);
  const ScopedAgentContext scope(context);
  contexts_[context].workspace.reserve();
}

void Launcher::remove_context(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  if (contexts_.erase(context) != 0) ended_contexts_.push_back(handle_to_integer(context));
}

}  // namespace cudarr::agent
