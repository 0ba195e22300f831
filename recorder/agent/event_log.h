// The agent's side of the log. Its mutex is never held across a driver call, which may not return.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "recorder/agent/call.h"
#include "recorder/agent/mode.h"
#include "recorder/agent/python.h"
#include "recorder/protocol/channel.h"
#include "recorder/protocol/protocol.h"

namespace cudarr::agent {

using EventPayload = decltype(HostEvent::payload);

class EventLog {
 public:
  EventLog(Mapping ring, const Descriptor& doorbell, uint64_t start_time);

  // Creates an event with the calling thread's ID and stack, and the current time.
  HostEvent make_event(EventPayload what, CUstream stream, bool asynchronous);
  uint64_t get_elapsed_time() const { return protocol::get_monotonic_time() - start_time_; }
  void write(const protocol::LogRecord& record);
  void record_exit_status(int status) { ring_.as<protocol::Ring>().exit_status = (status & 0xff) + 1; }

  uint64_t get_event_id(CUevent event);
  void remove_event(CUevent event);
  void remove_stream(CUstream stream);

 private:
  uint64_t get_stream_id(CUstream stream);
  StackId get_stack_id();
  uint32_t get_function_id(Python::Frame frame);
  uint32_t get_object_id(const std::string& name);
  void write_locked(const protocol::LogRecord& record);
  void wake_recorder() const;

  std::mutex mutex_;
  Mapping ring_;
  const Descriptor& doorbell_;
  uint64_t start_time_;
  Bytes encoded_;
  bool with_stacks_ = get_mode() == Mode::kRecord;
  Python python_;

  uint32_t thread_count_ = 0;
  uint64_t stream_count_ = 0, event_count_ = 0;
  std::unordered_map<CUstream, uint64_t> stream_ids_;
  std::unordered_map<CUevent, uint64_t> event_ids_;
  std::unordered_map<std::string, StackId> stack_ids_;  // Keyed by return addresses and Python digest.
  std::map<std::pair<std::string, std::string>, uint32_t> function_ids_;
  std::map<std::string, uint32_t> object_ids_;
};

}  // namespace cudarr::agent
