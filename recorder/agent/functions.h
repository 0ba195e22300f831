// The agent's registry of the kernels that the program launches.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "recorder/agent/event_log.h"

namespace cudarr::agent {

struct Function {
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  LoadedFunction description;
  std::vector<Parameter> parameters;

  bool is_registered = false;  // Only the Launcher uses this and `description.id`, under its lock.
};

// One GPU operation of a launch: the kernel itself, or a node of a graph.
struct WorkItem {
  EventPayload what;
  std::shared_ptr<Function> function;  // For a Launch.
};

class FunctionRegistry {
 public:
  explicit FunctionRegistry(EventLog& log) : log_(log) {}

  // Loads the kernel if the driver loads it lazily. Returns nullopt if the driver does not recognize the handle.
  std::optional<WorkItem> describe_launch(const CUDA_KERNEL_NODE_PARAMS& values);

  // Unloading a library unloads its code, but the driver does not report the library of a function or module.
  void set_library(const void* function_or_module, CUlibrary library);
  void remove_owner(const void* context_module_or_library);

 private:
  using Key = std::pair<CUcontext, CUfunction>;

  std::shared_ptr<Function> find(Key key);
  std::shared_ptr<Function> load(Key key);

  EventLog& log_;
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Function>> loaded_;
  std::map<Key, std::shared_ptr<Function>> by_handle_;  // Keyed by the program's handle, which may be a CUkernel.
  std::map<const void*, CUlibrary> libraries_;
};

}  // namespace cudarr::agent
