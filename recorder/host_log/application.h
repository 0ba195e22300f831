// A process under recording, through the link to the agent inside it.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/result.h"
#include "recorder/job/job.h"
#include "recorder/protocol/requests.h"
#include "schema/host.h"
#include "schema/io/writer.h"
#include "schema/stop.h"

namespace cudarr {

// The recorder's memory in a context. It is far from the program's, so that wild pointers do not hit it.
struct DeviceMemory {
  DeviceAddress address;
};
struct SharedMemory {  // Host memory that the GPU and the recorder both see, and that outlives the program.
  DeviceAddress address;
  std::span<uint8_t> bytes;
};

// Commands that the agent's thread executes while it waits for the reply to a LaunchRequest.
class AgentControl {
 public:
  virtual ~AgentControl() = default;
  // Each allocation starts at a multiple of 4 GiB, and ends before the next.
  virtual Result<DeviceMemory> allocate(uint64_t size) = 0;
  virtual Result<SharedMemory> share(uint64_t size) = 0;  // Filled with zeros.
  virtual Result<> upload(const Upload& upload) = 0;
  virtual Result<> fill(DeviceAddress address, uint64_t size, uint8_t byte) = 0;
  virtual Result<> patch(const CodePatch& patch) = 0;
  virtual Result<> synchronize() = 0;      // Waits for all that is queued in the stream of the launches.
  virtual Result<> synchronize_all() = 0;  // For their whole context. Refused while a stream is being captured.
};

// Called on the link's own thread, one call at a time, so the caller's thread stays free to handle the debugger API.
using LaunchHandler = std::function<LaunchReply(const LaunchRequest&, AgentControl&)>;

// The launches that a stream began last: one, or all the kernel nodes of one launch of a graph.
struct StartedLaunches {
  uint64_t context = 0;
  std::vector<Launch> launches;
};

struct FinishedLog {
  std::vector<HostEvent> events;
  std::vector<HostStack> stacks;  // Only those that the events name, from 0.
  std::vector<Loss> losses;
  std::vector<SourceFile> sources;
};

class Application {
 public:
  struct Options {
    DebuggerHandshake handshake;
    LaunchHandler on_launch;
    bool forward_events = false;      // In LaunchRequest::events.
    std::function<void()> on_change;  // Called from any thread when the process has ended.
    std::function<void(const protocol::LogRecord&)>
        on_record;  // Receives every record, including those that a long log evicts.
  };

  static Result<Application> attach(PendingClient client, Options options);
  Application(Application&&) noexcept;
  ~Application();

  const protocol::ConnectRequest& get_connect_request() const;
  std::string cuda_version() const;
  bool has_ended() const;
  std::optional<Exit> get_exit() const;  // Known only if it called exit() or _exit().
  bool has_events() const;
  std::optional<protocol::StickyError> get_sticky_error() const;
  std::vector<StartedLaunches> get_started_launches() const;  // The oldest first. They may have finished.
  uint64_t get_progress() const;                              // Changes whenever the GPU begins a launch.
  std::vector<HostMapping> read_host_mappings() const;

  // Whether a thread of the program waits, with SIGINT or SIGTERM, for a snapshot of the GPU.
  bool awaits_snapshot() const;
  void release_interrupts();

  // Protects `launch` from eviction, like the launches that have started. Any thread may call it, the handler's too.
  void pin_launch(LaunchId launch);

  // Reads every record that the agent has sent, and makes the agent flush the program's buffered output.
  void flush(std::chrono::milliseconds timeout);
  // Waits for the link's thread. Call it after the process has exited.
  void end();

  // After end(). Writes the host log with its stacks and losses, and returns the source files that the stacks name.
  // Paths are relative to the working directory where they can be.
  Result<std::vector<SourceFile>> write_log(TraceWriter& writer, RunId run);
  FinishedLog finish_log(RunId run);  // Like write_log(), but returns the data.

 private:
  struct State;
  explicit Application(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace cudarr
