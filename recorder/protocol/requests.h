// The messages that the agent and the recorder exchange about a launch.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "schema/host.h"

namespace cudarr {

// What the agent sets in the driver before cuInit, so that it talks to this process's debugger session.
struct DebuggerHandshake {
  uint32_t revision = 0;
  uint32_t capabilities = 0;
};

// A kernel as one context has loaded it. A function that is unloaded and loaded again is a new one.
struct LoadedFunction {
  KernelId id;  // In order of first launch.
  uint32_t device = 0;
  uint64_t context = 0;  // The CUcontext and CUmodule, as debugger events name them.
  uint64_t module = 0;
  std::string symbol;
};

// The event for a write whose address the agent does not know. It reaches the checks, but never the log.
inline constexpr Memset kUnloggedWrite{.size = UINT64_MAX};

inline bool is_unlogged_write(const decltype(HostEvent::payload)& what) {
  const auto* memset = std::get_if<Memset>(&what);
  return memset != nullptr && memset->size == kUnloggedWrite.size;
}

// The agent's request before it passes launches to the driver: one, or the kernel nodes of a graph. With
// Application::Options::forward_events, one without launches precedes work that the agent cannot describe.
struct LaunchRequest {
  std::vector<LoadedFunction> new_functions;
  std::vector<Launch> launches;
  uint64_t context = 0;
  // Contexts that ended since the last request, with all that was allocated and shared for them. The driver may have
  // given one's handle to a new context, even to `context`.
  std::vector<uint64_t> ended_contexts;
  // With Application::Options::forward_events: each Allocation, Free, Copy and Memset since the last request, in the
  // log's order, and then those among the nodes of the graph that is being launched.
  std::vector<HostEvent> events;
  bool graph_frees_memory = false;    // So `events` end with memory freed that the launches may use.
  bool allocations_unlogged = false;  // The program may have memory that `events` never showed. Set by the HostLog.
  uint64_t exported_allocation_count = 0;  // So far. Set by the HostLog.
};

struct Upload {
  DeviceAddress address;
  Bytes bytes;
};
struct CodePatch {  // Stores one instruction, which only a kernel can do.
  DeviceAddress address;
  std::array<uint64_t, 2> instruction;
};
// A word written in the launch's stream, before or after the launches.
struct StreamWrite {
  DeviceAddress address;
  uint32_t value = 0;
};

// Of a kernel whose block size the driver takes from its module: one with __block_size__, or of cuTile. A launch of it
// passes a block of one thread, and a grid that may count clusters.
struct RequiredDimensions {
  KernelId kernel;
  Dim3 block, grid_scale;

  // Gives a launch of `kernel` the dimensions with which the GPU runs it.
  void apply_to(Launch& launch) const {
    launch.block = block;
    launch.grid = {launch.grid.x * grid_scale.x, launch.grid.y * grid_scale.y, launch.grid.z * grid_scale.z};
  }
};

struct LaunchReply {
  std::vector<StreamWrite> before, after;
  std::vector<KernelId> finalized_kernels;     // The agent sends no more requests before launches of these.
  std::vector<Allocation> variables;           // Logged just before the launches, unless they are in the log already.
  std::vector<RequiredDimensions> dimensions;  // Of new functions. For the HostLog; the agent does not get them.
};

}  // namespace cudarr
