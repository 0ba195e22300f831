// The protocol between the agent and the recorder.
//
// The log is sent as LogRecords through a ring in shared memory. That costs the program no system call, and a record
// that is in the ring reaches the recorder even if the program is stuck or killed immediately afterwards. What needs a
// reply goes through the socket: the agent sends a LaunchRequest, then executes Commands until one is the reply. A
// second socket carries requests to flush, which must get through while the first is waiting on a stopped GPU.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "recorder/protocol/encoding.h"
#include "recorder/protocol/requests.h"

namespace cudarr::protocol {

inline constexpr const char* kDirectoryVariable =
    "CUDARR_JOB_DIRECTORY";  // The job's own, which only its user can enter.
inline constexpr const char* kSocketName = "socket";
inline constexpr const char* kCuptiVariable = "CUDARR_CUPTI";  // The library to load, if launches are only to be timed.

// The kernels of a module that has no more than this are loaded together, so that they can be disassembled together.
inline constexpr unsigned kSmallModuleKernelCount = 32;

inline constexpr uint64_t kCodeBlockSize = 8 << 20;  // The recorder allocates memory for code in multiples of this.

inline uint64_t get_monotonic_time() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The first message of a process that starts CUDA.
struct ConnectRequest {
  uint32_t process = 0;
  std::optional<uint32_t> rank;
  int32_t cuda_version = 0;  // 13000 for 13.0.
};

// The reply, if the process is to be recorded.
struct ConnectReply {
  enum File : uint8_t { kRing, kMarks, kDoorbell, kFlushSocket, kFileCount };  // The descriptors that are sent with it.

  uint32_t recorder = 0;  // Its process.
  DebuggerHandshake handshake;
  uint64_t start_time = 0;       // By now().
  bool forwards_events = false;  // Application::Options::forward_events.
};

struct Ring {
  static constexpr size_t kSize = 1 << 20;

  alignas(64) std::atomic<uint64_t> written;  // Both count bytes from the start of the run.
  alignas(64) std::atomic<uint64_t> consumed;
  std::atomic<uint32_t> exit_status;  // Plus 1, once the process exits. Not a record, since a signal handler may exit.
  // A handler of an interrupt increments the first, and waits until the recorder has copied it to the second.
  std::atomic<uint32_t> snapshots_requested, snapshots_taken;
  alignas(64) std::array<uint8_t, kSize> bytes;
};

// The signals before whose delivery the recorder takes a snapshot of the GPU.
constexpr bool is_interrupt(int signal_number) { return signal_number == SIGINT || signal_number == SIGTERM; }

// A word for each stream, in which the GPU writes the serial of a Submission as it begins it.
using Marks = std::array<std::atomic<uint32_t>, 4096>;

// A program or library. They count from 0 in the order of their log records.
struct Object {
  std::string path;
};

struct ReturnAddress {
  static constexpr uint32_t kNoObject = ~0U;

  uint64_t offset = 0;  // An address as the object's own tables have it.
  uint32_t object = kNoObject;
};

// They count from 0 in the order of their log records.
struct PythonFunction {
  std::string file, name;
};

struct PythonFrame {
  uint32_t function = 0, line = 0;
};

// Stacks count from 1 in the order of their log records. Stack 0 is empty.
struct Stack {
  std::vector<ReturnAddress> frames;
  std::vector<PythonFrame> python;  // These lie further out.
};

// The events of one launch of a kernel or a graph, logged before the driver sees it.
struct Submission {
  uint32_t serial = 0;           // Never 0. Unlike a LaunchId, it is not used again after a refusal.
  std::optional<uint32_t> mark;  // Into Marks.
  uint64_t context = 0;
  bool requested = false;  // A LaunchRequest has included it.
  std::vector<HostEvent> events;
};

struct Refused {
  uint32_t serial = 0;
};

// CUPTI's number for the call that made a submission.
struct Correlated {
  uint32_t serial = 0, correlation = 0;
};

inline uint64_t hash_symbol(std::string_view symbol) { return std::hash<std::string_view>()(symbol); }

struct Timing {
  uint32_t correlation = 0;
  uint64_t symbol_hash = 0;  // With `grid`, it distinguishes the kernels of one launch of a graph.
  Dim3 grid, block;
  uint64_t start = 0, end = 0;  // Nanoseconds.
};

struct Timings {
  std::vector<Timing> kernels;
};

struct Allocated {
  HostEvent event;
  uint64_t owner = 0;   // The context, module or library whose end frees it, if any.
  uint64_t handle = 0;  // The physical allocation that cuMemMap mapped, if any.
};

// Another process or device was given access to the allocations that overlap `size` bytes at `address`, or to every
// mapping of a physical allocation.
struct Exported {
  DeviceAddress address;
  uint64_t size = 0;
  uint64_t handle = 0;
};

// The driver reuses the handles of physical allocations.
struct HandleCreated {
  uint64_t handle = 0;
};

// A thread is about to free the allocations that begin in `size` bytes from the address of its Free. Another thread
// may be given the same memory before this one logs FreeEnded.
struct FreeBegan {
  HostEvent event;
  uint64_t size = 1;
};

struct FreeEnded {
  uint32_t thread = 0;
  bool freed = false;
};

struct OwnerEnded {
  HostEvent event;  // Gives the thread, stack and time; its `payload` is unused.
  uint64_t owner = 0;
};

enum class Lost : uint8_t {
  kDebugger,
  kLaunch,
  kArguments,
  kGraphNode,
  kCall,
  kAllocation,
  kOrder,
  kOverlap,
  kStack,
  kMark,
  kStreamWrite,
  kPython,
  kProfiler,
  kOtherTool,
  kTimer,
  kCorruptRecord,
};

// The first error of sticky_errors.h that a driver call returned, be it the program's call or the agent's.
struct StickyError {
  int32_t code = 0;
  std::array<char, 64> function{};  // Padded with zeros.
};

using LogRecord =
    std::variant<HostEvent, Object, Stack, Submission, Refused, Allocated, FreeBegan, FreeEnded, OwnerEnded,
                 PythonFunction, Correlated, Timings, Exported, HandleCreated, StickyError, Lost>;

inline constexpr uint64_t kMemoryPage = 2 << 20;
inline constexpr uint64_t kMemoryWindow = uint64_t{1} << 32;

// Both sizes are multiples of a page, and less than a window.
struct Allocate {
  uint64_t size = 0;
};
struct Share {  // Comes with the file to map.
  uint64_t size = 0;
};
struct Fill {
  DeviceAddress address;
  uint64_t size = 0;
  uint8_t byte = 0;
};
struct Synchronize {
  bool entire_context = false;
};

using Command = std::variant<LaunchReply, Allocate, Share, Upload, Fill, CodePatch, Synchronize>;

struct CommandResult {
  DeviceAddress address;
  std::string error;  // Empty on success.
};

struct Flush {  // Sent back when it is done.
  uint32_t serial = 0;
};

template <>
inline constexpr auto kMembers<Launch> =
    std::tuple(&Launch::id, &Launch::kernel, &Launch::grid, &Launch::block, &Launch::dynamic_shared, &Launch::arguments,
               &Launch::graph, &Launch::replay);
template <>
inline constexpr auto kMembers<Allocation> = std::tuple(&Allocation::address, &Allocation::size, &Allocation::kind,
                                                        &Allocation::name, &Allocation::parent, &Allocation::exported);
template <>
inline constexpr auto kMembers<HostEvent> =
    std::tuple(&HostEvent::device, &HostEvent::thread, &HostEvent::stream, &HostEvent::time, &HostEvent::asynchronous,
               &HostEvent::stack, &HostEvent::payload);
template <>
inline constexpr auto kMembers<LoadedFunction> =
    std::tuple(&LoadedFunction::id, &LoadedFunction::device, &LoadedFunction::context, &LoadedFunction::module,
               &LoadedFunction::symbol);
template <>
inline constexpr auto kMembers<LaunchRequest> =
    std::tuple(&LaunchRequest::new_functions, &LaunchRequest::launches, &LaunchRequest::context,
               &LaunchRequest::ended_contexts, &LaunchRequest::events, &LaunchRequest::graph_frees_memory);
template <>
inline constexpr auto kMembers<LaunchReply> =
    std::tuple(&LaunchReply::before, &LaunchReply::after, &LaunchReply::finalized_kernels, &LaunchReply::variables);
template <>
inline constexpr auto kMembers<Upload> = std::tuple(&Upload::address, &Upload::bytes);
template <>
inline constexpr auto kMembers<Object> = std::tuple(&Object::path);
template <>
inline constexpr auto kMembers<Stack> = std::tuple(&Stack::frames, &Stack::python);
template <>
inline constexpr auto kMembers<PythonFunction> = std::tuple(&PythonFunction::file, &PythonFunction::name);
template <>
inline constexpr auto kMembers<Timings> = std::tuple(&Timings::kernels);
template <>
inline constexpr auto kMembers<Submission> = std::tuple(&Submission::serial, &Submission::mark, &Submission::context,
                                                        &Submission::requested, &Submission::events);
template <>
inline constexpr auto kMembers<Allocated> = std::tuple(&Allocated::event, &Allocated::owner, &Allocated::handle);
template <>
inline constexpr auto kMembers<FreeBegan> = std::tuple(&FreeBegan::event, &FreeBegan::size);
template <>
inline constexpr auto kMembers<OwnerEnded> = std::tuple(&OwnerEnded::event, &OwnerEnded::owner);
template <>
inline constexpr auto kMembers<CommandResult> = std::tuple(&CommandResult::address, &CommandResult::error);

}  // namespace cudarr::protocol
