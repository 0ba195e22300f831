// Builds the ordered log of host events from the agent's records, and tracks the progress of each stream.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "recorder/host_log/application.h"
#include "recorder/host_log/event_window.h"
#include "recorder/protocol/protocol.h"
#include "recorder/symbolize/stacks.h"

namespace cudarr {

class HostLog {
 public:
  explicit HostLog(const protocol::Marks& marks, bool forward_events = false)
      : marks_(marks), forwarding_(forward_events) {}

  void add_record(protocol::LogRecord record);
  void complete_request(LaunchRequest& request);  // Registers its functions, and adds the pending events to it.
  void add_dimensions(std::span<const RequiredDimensions> kernels);  // They apply to later submissions.
  void pin_launch(LaunchId launch) { window_.pin_launch(launch); }

  bool empty() const { return window_.next() == EventNumber(); }
  std::vector<StartedLaunches> get_started_launches() const;
  uint64_t get_progress() const;
  std::optional<protocol::StickyError> get_sticky_error() const { return sticky_error_; }

  FinishedLog finish(RunId run);

 private:
  struct Submitted {
    uint32_t serial = 0;
    uint64_t context = 0;
    EventNumber first, end;
    std::vector<std::pair<EventNumber, HostEvent>> launches;
  };
  struct LiveAllocation {
    EventNumber event;
    uint64_t size = 0;
    uint64_t owner = 0;
    std::string name;
    bool pooled = false;
    uint64_t handle = 0;
    bool exported = false;
  };
  struct PendingFree {
    HostEvent cause;
    DeviceAddress address;
    uint64_t size = 0;
    EventNumber start_event;  // It does not free what was allocated since.
  };
  using AllocationMap = std::map<DeviceAddress, LiveAllocation>;

  void handle_record(HostEvent event);
  void handle_record(const protocol::Object& object);
  void handle_record(protocol::PythonFunction function);
  void handle_record(const protocol::Correlated& /*unused*/) {}
  void handle_record(const protocol::Timings& /*unused*/) {}
  void handle_record(protocol::Stack stack) { stacks_.push_back(std::move(stack)); }
  void handle_record(protocol::Submission submission);
  void handle_record(protocol::Refused refused);
  void handle_record(const protocol::StickyError& error) { sticky_error_ = error; }
  void handle_record(protocol::Allocated allocated);
  void handle_record(protocol::FreeBegan began);
  void handle_record(protocol::FreeEnded ended);
  void handle_record(const protocol::OwnerEnded& ended);
  void handle_record(protocol::Exported exported);
  void handle_record(protocol::HandleCreated created) { exported_handles_.erase(created.handle); }
  void handle_record(protocol::Lost lost);

  std::vector<SourceFile> collect_sources(std::vector<HostStack>& stacks) const;
  EventNumber add(HostEvent event, std::optional<EventNumber> opener = {});
  void add_suballocation(HostEvent event);
  void export_allocation(AllocationMap::value_type& allocation);
  void free_suballocations(const HostEvent& cause, DeviceAddress address, uint64_t size);
  void free_range(const PendingFree& pending_free);
  AllocationMap::iterator free_allocation(HostEvent cause, AllocationMap::iterator allocation);
  const HostEvent* find_pending_free(DeviceAddress address) const;
  std::vector<const Submitted*> find_started_submissions() const;

  const protocol::Marks& marks_;
  bool forwarding_;
  std::vector<HostEvent> to_forward_;
  EventWindow window_;
  std::optional<protocol::StickyError> sticky_error_;
  std::map<protocol::Lost, uint64_t> loss_counts_;

  std::vector<HostObject> objects_;
  std::vector<protocol::PythonFunction> python_functions_;
  std::map<std::string, std::optional<SourceFile>> scripts_;  // By PythonFunction::file.
  std::vector<protocol::Stack> stacks_{1};
  std::vector<std::string> kernel_symbols_;
  std::map<KernelId, RequiredDimensions> dimensions_;

  AllocationMap live_, live_suballocations_;       // A caching allocator suballocates the second from the first.
  std::map<uint32_t, PendingFree> pending_frees_;  // By thread.
  std::set<uint64_t> exported_handles_;
  uint64_t exported_allocation_count_ = 0;
  std::map<uint64_t, EventNumber> created_streams_;

  // By mark: the submission that its stream began last, then those that wait.
  std::map<uint32_t, std::deque<Submitted>> queues_;
  std::deque<Submitted> recent_submissions_;  // Without their launches. The driver may yet refuse these.
};

}  // namespace cudarr
