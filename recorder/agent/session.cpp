#include "recorder/agent/session.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "common/strings.h"
#include "recorder/agent/flush.h"
#include "recorder/agent/library_hooks.h"
#include "recorder/agent/signals.h"
#include "recorder/agent/timer.h"

namespace cudarr::agent {
namespace {

using protocol::ConnectReply;

// The program's own files get the numbers that they would have had, and it is unlikely to dup2() over these.
Descriptor move_to_high_descriptor(Descriptor file) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  Descriptor moved(fcntl(file.get(), F_DUPFD_CLOEXEC, static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1024)) - 32));
  return moved ? std::move(moved) : std::move(file);
}

// The driver reads these in cuInit. The flag comes last, because it indicates that the others are valid.
bool enable_debugger(const ConnectReply& reply) {
  const std::array<std::pair<const char*, uint32_t>, 5> values{{
      {"cudbgApiClientPid", reply.recorder},
      {"cudbgApiClientRevision", reply.handshake.revision},
      {"cudbgSessionId", 0},
      {"cudbgDebuggerCapabilities", reply.handshake.capabilities},
      {"cudbgIpcFlag", 1},
  }};
  return std::ranges::all_of(values, [](const auto& value) {
    auto* variable = static_cast<uint32_t*>(find_in_driver(value.first));
    if (variable != nullptr) *variable = value.second;
    return variable != nullptr;
  });
}

std::optional<uint32_t> parse_environment_integer(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? std::nullopt : parse_integer<uint32_t>(text);
}

// Reads the rank that torchrun, Open MPI, MPICH or srun sets. Launchers can nest. A job of size 1 has no rank.
std::optional<uint32_t> get_job_rank() {
  for (const auto& [rank, size] : {std::pair("RANK", "WORLD_SIZE"),
                                   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                   {"PMI_RANK", "PMI_SIZE"},
                                   {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}})
    if (parse_environment_integer(rank) && parse_environment_integer(size) > 1) return parse_environment_integer(rank);
  return std::nullopt;
}

}  // namespace

void Session::on_process_exit(int status) {
  // The child of a vfork() shares the session without owning it.
  if (!is_active() || get().process_ != getpid()) return;
  get().log.record_exit_status(status);
  flush_timer();
}

void Session::begin() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, connect);
}

void Session::connect() {
  const char* directory = get_job_directory();
  if (directory == nullptr) return;
  Descriptor socket = connect_to(std::string(directory) + "/" + protocol::kSocketName);
  protocol::ConnectRequest request{.process = static_cast<uint32_t>(getpid()), .rank = get_job_rank()};
  get_driver().cuDriverGetVersion(&request.cuda_version);
  std::vector<Descriptor> files;
  const auto reply =
      socket && send_message(socket, request) ? receive_message<ConnectReply>(socket, &files) : std::nullopt;
  if (!reply || files.size() != ConnectReply::kFileCount) return;
  Mapping ring(files[ConnectReply::kRing], sizeof(protocol::Ring));
  if (!ring) return;
  auto& shared_ring = ring.as<protocol::Ring>();

  auto* session = new Session({.socket = move_to_high_descriptor(std::move(socket)),
                               .flush_socket = move_to_high_descriptor(std::move(files[ConnectReply::kFlushSocket])),
                               .marks = move_to_high_descriptor(std::move(files[ConnectReply::kMarks])),
                               .doorbell = move_to_high_descriptor(std::move(files[ConnectReply::kDoorbell]))},
                              std::move(ring), *reply);
  // A forked child cannot use the driver that it inherits. It leaves the session unmodified, including its locks.
  pthread_atfork(nullptr, nullptr, [] {
    if (Session* inherited = instance_.exchange(nullptr)) inherited->files_ = {};
  });
  delay_interrupts(shared_ring);
  start_flush_thread(session->files_.flush_socket);

  if (get_mode() == Mode::kProfile) {
    start_timer(session->log);
  } else if (!enable_debugger(*reply)) {
    session->log.write(protocol::Lost::kDebugger);
  }
  // After CUPTI's own handlers, so as to run before them.
  on_exit([](int status, void*) { on_process_exit(status); }, nullptr);
  if (was_profiler_refused()) session->log.write(protocol::Lost::kProfiler);
  if (std::getenv("CUDA_INJECTION64_PATH") != nullptr) session->log.write(protocol::Lost::kOtherTool);
  instance_ = session;
}

}  // namespace cudarr::agent

// Python's os._exit() and the children of multiprocessing exit through this function, which skips the exit handlers.
extern "C" [[gnu::visibility("default")]] void _exit(int status) {
  cudarr::agent::Session::on_process_exit(status);
  _Exit(status);
}
