// The resources that the agent holds in one context for the recorder. Use them inside a ScopedAgentContext.
#pragma once

#include <vector>

#include "recorder/agent/driver.h"
#include "recorder/protocol/channel.h"
#include "recorder/protocol/protocol.h"

namespace cudarr::agent {

class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  ~Workspace();  // Once the context has ended.

  // For a new context: reserves the resources for patching kernels, before the program can exhaust GPU memory.
  void reserve();

  protocol::CommandResult allocate(uint64_t size);
  protocol::CommandResult share(const Descriptor& file, uint64_t size);
  protocol::CommandResult upload(const Upload& upload);
  protocol::CommandResult fill(const protocol::Fill& fill);
  protocol::CommandResult patch(const CodePatch& patch);

 private:
  CUstream get_stream(CallSequence& calls);
  CUfunction get_patch_kernel(CallSequence& calls);

  CUstream stream_ = nullptr;
  CUfunction patch_kernel_ = nullptr;
  // Has kCodeBlockSize bytes. The first allocation of that size consumes it.
  std::optional<CUmemGenericAllocationHandle> reserved_memory_;
  std::vector<std::pair<CUdeviceptr, uint64_t>> allocated_;
  std::vector<Mapping> shared_;
};

}  // namespace cudarr::agent
