// The recorder's end of the link to the agent. protocol.h describes what passes over it.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>

#include "recorder/host_log/application.h"
#include "recorder/host_log/host_log.h"
#include "recorder/protocol/channel.h"

namespace cudarr {

// Memory in a file that can be sent to the agent.
struct SharedFile {
  static Result<SharedFile> create(uint64_t size);

  Descriptor file;
  Mapping mapping;
};

class AgentLink {
 public:
  // Sends the ConnectReply, and starts the link's thread.
  static Result<std::unique_ptr<AgentLink>> open(Descriptor connection, Application::Options options);
  ~AgentLink() { close(); }
  void close();  // Waits for that thread. The log and shared memory stay.

  bool is_disconnected() const;
  std::optional<Exit> get_exit() const;
  protocol::Ring& get_ring() const { return ring_.mapping.as<protocol::Ring>(); }
  void flush_output(std::chrono::milliseconds timeout);

  // Calls `use` with the log, which holds all that the agent has logged so far. Never waits for the agent.
  template <class Use>
  auto with_log(Use use) {
    const std::scoped_lock lock(log_mutex_);
    drain_ring();
    return use(log_);
  }

 private:
  AgentLink(Descriptor connection, Application::Options options, SharedFile ring, SharedFile marks);
  void run();
  bool handle_request();
  void drain_ring();

  Application::Options options_;
  Descriptor connection_, doorbell_, flush_socket_;
  uint32_t flush_count_ = 0;
  SharedFile ring_, marks_;
  std::vector<Mapping> shared_;

  std::mutex log_mutex_;
  HostLog log_;
  Bytes unread_;  // The start of a record whose end is not yet in the ring.

  std::thread thread_;
};

}  // namespace cudarr
