// Assigns launch IDs, consults the recorder before launches, and marks their start in the stream.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "recorder/agent/functions.h"
#include "recorder/agent/workspace.h"

namespace cudarr::agent {

class Launcher {
 public:
  Launcher(EventLog& log, const Descriptor& socket, const Descriptor& marks, bool forwards_events)
      : log_(log), socket_(socket), marks_(marks), forwards_events_(forwards_events) {}

  // Forwards `call`, which submits `work` to a stream of `context`. That may be the handle of a green context.
  void submit(Call& call, CUstream stream, CUcontext context, std::vector<WorkItem> work);

  void add_context(CUcontext context);
  void remove_context(CUcontext context);

 private:
  struct Context {
    Workspace workspace;
    std::optional<DeviceAddress> marks;  // Set on first use, to 0 if they could not be shared.
  };
  using StreamKey = std::pair<CUcontext, uint64_t>;

  void wait_for_pending_submission(std::unique_lock<std::mutex>& lock);
  std::map<CUcontext, LaunchRequest> assign_launch_ids(std::vector<WorkItem>& work);
  LaunchReply send_requests(std::map<CUcontext, LaunchRequest> requests, std::span<const WorkItem> work,
                            CUstream stream, const HostEvent& cause);
  LaunchReply send_request(CUcontext context, CUstream stream, LaunchRequest request);
  DeviceAddress get_marks_address(CUcontext context);
  uint32_t get_mark_index(StreamKey stream);

  EventLog& log_;
  const Descriptor &socket_, &marks_;
  bool forwards_events_;
  bool marking_ = get_mode() == Mode::kRecord;

  std::mutex mutex_;
  std::condition_variable submission_ended_;
  uint32_t pending_serial_ = 0;  // The serial of the submission that the driver has yet to accept or refuse.
  uint32_t serial_ = 0;
  LaunchId next_launch_{1};
  std::vector<bool> finalized_kernels_;  // By KernelId.
  std::map<CUcontext, Context> contexts_;
  std::vector<uint64_t> ended_contexts_;

  struct Mark {
    uint32_t index = 0;
    uint64_t last_used = 0;  // By LaunchId.
  };
  std::map<StreamKey, Mark> stream_marks_;
};

}  // namespace cudarr::agent
