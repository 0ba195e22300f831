// The agent's state in a process that is being recorded. It is never destroyed, because the runtime
// still calls the driver after static objects have been destroyed.
#pragma once

#include <unistd.h>

#include <atomic>

#include "recorder/agent/event_log.h"
#include "recorder/agent/functions.h"
#include "recorder/agent/graphs.h"
#include "recorder/agent/launcher.h"

namespace cudarr::agent {

class Session {
 public:
  // Before cuInit. The first time, asks the recorder to record this process.
  static void begin();
  static void on_process_exit(int status);
  static bool is_active() { return instance_.load(std::memory_order_acquire) != nullptr; }
  static Session& get() { return *instance_.load(std::memory_order_relaxed); }

 private:
  struct Files {
    Descriptor socket, flush_socket, marks, doorbell;
  };

  Session(Files files, Mapping ring, const protocol::ConnectReply& reply)
      : files_(std::move(files)),
        log(std::move(ring), files_.doorbell, reply.start_time),
        launcher(log, files_.socket, files_.marks, reply.forwards_events) {}
  static void connect();

  static inline constinit std::atomic<Session*> instance_;
  Files files_;
  pid_t process_ = getpid();

 public:
  EventLog log;
  FunctionRegistry functions{log};
  GraphRegistry graphs{functions, log};
  Launcher launcher;
};

inline EventLog& get_event_log() { return Session::get().log; }

}  // namespace cudarr::agent
