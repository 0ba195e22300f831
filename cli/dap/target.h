// The debugger as an editor sees it: stopped in one thread, while any other thread and frame can be looked at.
//
// A Session has one position and one selected frame, and here they serve as scratch. Each request names its own
// FrameContext and brings the session there first. Only a command changes the stop.
#pragma once

#include <deque>
#include <sstream>

#include "cli/debugger/debugger.h"

namespace cudarr::dap {

// The handles of frames and variables until the next stop. None is reused, so a stale one is detected.
template <class T>
class Handles {
 public:
  int64_t add(T item) {
    items_.push_back(std::move(item));
    return first_ + std::ssize(items_) - 1;
  }
  T* find(int64_t handle) {
    return handle >= first_ && handle - first_ < std::ssize(items_) ? &items_[handle - first_] : nullptr;
  }
  void clear() {
    first_ += std::ssize(items_);
    items_.clear();
  }

 private:
  std::deque<T> items_;
  int64_t first_ = 1;
};

struct FrameContext {
  ThreadPosition position;
  size_t frame = 0;
};

// The same for a thread at every stop.
inline int64_t thread_id(ThreadPosition position) {
  return (int64_t{position.step_position.warp.value} * kLanes) + position.lane + 1;
}

struct ListedThread {
  int64_t id = 0;
  std::string name;
};

struct ListedFrame {
  int64_t id = 0;
  std::string name, file;
  uint32_t line = 0;
  std::optional<DeviceAddress> address;  // Nothing for a label that replaces missing frames.
};

// The result of a debugger command.
struct CommandOutcome {
  std::string output;
  Result<> result;
  std::optional<StopEvent> stop_event;  // Set if the stop is a new one.
  bool ended = false;                   // By `quit` or `kill`.
};

class Target {
 public:
  // The trace must outlive it.
  Target(const Trace& trace, std::vector<Fault> faults) : debugger_(trace, std::move(faults), output_, false) {}

  Debugger& debugger() { return debugger_; }
  Session& session() { return debugger_.session; }
  const Trace& trace() const { return debugger_.session.trace(); }
  ThreadPosition stop() const { return stop_; }

  CommandOutcome open();  // It must succeed before anything below is used.
  CommandOutcome execute(std::string_view command);

  Result<Scope> select_context(const FrameContext& frame_context);     // Valid until the next call.
  Result<FrameContext> find_thread_context(int64_t id);                // Where `cuda thread` would go from the stop.
  Result<FrameContext> find_frame_context(std::optional<int64_t> id);  // Without one, the stop's innermost.

  std::vector<ListedThread> list_threads() const;
  Result<std::vector<ListedFrame>> list_frames(int64_t thread);
  std::optional<size_t> find_fault_index(ThreadPosition position) const;  // Into Debugger::faults.

 private:
  CommandOutcome capture_outcome(const std::function<Result<>()>& command);

  std::ostringstream output_;
  Debugger debugger_;
  ThreadPosition stop_;
  std::map<int64_t, ThreadPosition> threads_;  // The threads inspected since the stop.
  std::map<int64_t, std::vector<ListedFrame>> stacks_;
  Handles<FrameContext> frames_;
};

}  // namespace cudarr::dap
