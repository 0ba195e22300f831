#include "recorder/agent/functions.h"

#include <algorithm>
#include <cstring>

#include "recorder/agent/driver.h"
#include "recorder/agent/green_contexts.h"
#include "recorder/agent/mode.h"

namespace cudarr::agent {
namespace {

// The driver has no call that counts parameters. cuFuncGetParamInfo fails for the index after the last.
std::optional<std::vector<Parameter>> get_parameters(CUfunction function) {
  std::vector<Parameter> parameters;
  for (;;) {
    size_t offset = 0, size = 0;
    const CUresult result = get_driver().cuFuncGetParamInfo(function, parameters.size(), &offset, &size);
    if (result == CUDA_ERROR_NOT_SUPPORTED) return std::nullopt;
    if (result != CUDA_SUCCESS) return parameters;
    parameters.push_back({static_cast<uint32_t>(offset), static_cast<uint32_t>(size)});
  }
}

Bytes copy_packed_arguments(void** extra) {
  constexpr size_t kMaxArgumentBytes = 1 << 16;  // More than the driver accepts.
  const uint8_t* buffer = nullptr;
  const size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const uint8_t*>(extra[1]);
    } else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) {
      size = static_cast<const size_t*>(extra[1]);
    } else {
      return {};
    }
  }
  if (buffer == nullptr || size == nullptr || *size > kMaxArgumentBytes) return {};
  return {buffer, buffer + *size};
}

Bytes copy_arguments(const CUDA_KERNEL_NODE_PARAMS& values, std::span<const Parameter> parameters) {
  if (values.kernelParams == nullptr) return values.extra != nullptr ? copy_packed_arguments(values.extra) : Bytes{};
  Bytes bytes(parameters.empty() ? 0 : parameters.back().offset + parameters.back().size);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto [offset, size] = parameters[i];
    if (values.kernelParams[i] == nullptr || offset + size > bytes.size()) return {};
    std::memcpy(bytes.data() + offset, values.kernelParams[i], size);
  }
  return bytes;
}

void load_all_if_small(CUmodule module) {
  unsigned count = 0;
  if (get_driver().cuModuleGetFunctionCount(&count, module) != CUDA_SUCCESS ||
      count > protocol::kSmallModuleKernelCount)
    return;
  std::vector<CUfunction> functions(count);
  if (get_driver().cuModuleEnumerateFunctions(functions.data(), count, module) != CUDA_SUCCESS) return;
  for (CUfunction function : functions) get_driver().cuFuncLoad(function);
}

}  // namespace

std::optional<WorkItem> FunctionRegistry::describe_launch(const CUDA_KERNEL_NODE_PARAMS& values) {
  auto* handle = values.func != nullptr ? values.func : reinterpret_cast<CUfunction>(values.kern);
  auto function = find({get_owning_context(values.ctx != nullptr ? values.ctx : get_current_context()), handle});
  if (!function) return std::nullopt;
  return WorkItem{Launch{.grid = {values.gridDimX, values.gridDimY, values.gridDimZ},
                         .block = {values.blockDimX, values.blockDimY, values.blockDimZ},
                         .dynamic_shared = values.sharedMemBytes,
                         .arguments = copy_arguments(values, function->parameters)},
                  std::move(function)};
}

std::shared_ptr<Function> FunctionRegistry::find(Key key) {
  if (key.first == nullptr || key.second == nullptr) return nullptr;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = by_handle_.find(key); known != by_handle_.end()) return known->second;
  }
  return load(key);
}

// Loading can wait for the GPU, so it holds no lock.
std::shared_ptr<Function> FunctionRegistry::load(Key key) {
  auto [context, handle] = key;
  const ScopedAgentContext scope(context);
  auto function = std::make_shared<Function>(context);
  if (get_driver().cuFuncGetModule(&function->module, handle) != CUDA_SUCCESS) {
    auto* kernel = reinterpret_cast<CUkernel>(key.second);
    if (get_driver().cuKernelGetFunction(&handle, kernel) != CUDA_SUCCESS) return nullptr;
    if (CUlibrary library = nullptr; get_driver().cuKernelGetLibrary(&library, kernel) == CUDA_SUCCESS)
      set_library(handle, library);
  }
  get_driver().cuFuncLoad(handle);
  get_driver().cuFuncGetModule(&function->module, handle);
  if (get_mode() == Mode::kRecord) load_all_if_small(function->module);
  const char* name = nullptr;
  get_driver().cuFuncGetName(&name, handle);
  function->description = {.device = static_cast<uint32_t>(get_current_device()),
                           .context = handle_to_integer(context),
                           .module = handle_to_integer(function->module),
                           .symbol = name != nullptr ? name : ""};
  if (auto parameters = get_parameters(handle)) {
    function->parameters = std::move(*parameters);
  } else {
    log_.write(protocol::Lost::kArguments);
  }

  const std::scoped_lock lock(mutex_);
  auto& known = loaded_[{context, handle}];
  if (!known || known->module != function->module || known->description.symbol != function->description.symbol)
    known = std::move(function);
  return by_handle_[key] = known;
}

void FunctionRegistry::set_library(const void* function_or_module, CUlibrary library) {
  const std::scoped_lock lock(mutex_);
  libraries_[function_or_module] = library;
}

void FunctionRegistry::remove_owner(const void* context_module_or_library) {
  const std::scoped_lock lock(mutex_);
  const auto is_removed = [&](const void* handle) {
    const auto library = libraries_.find(handle);
    return handle == context_module_or_library ||
           (library != libraries_.end() && library->second == context_module_or_library);
  };
  std::erase_if(loaded_, [&](const auto& entry) {
    return is_removed(entry.first.first) || is_removed(entry.first.second) || is_removed(entry.second->module);
  });
  std::erase_if(libraries_, [&](const auto& entry) { return entry.second == context_module_or_library; });
  by_handle_.clear();
}

}  // namespace cudarr::agent
