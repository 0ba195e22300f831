// The driver functions that the agent calls for itself. They bypass the hooks, so they are not logged.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "recorder/agent/loader.h"
#include "recorder/agent/sticky_error.h"

namespace cudarr::agent {

template <class Signature>
class DriverFunction;

template <class... Parameters>
class DriverFunction<CUresult(Parameters...)> {
 public:
  explicit DriverFunction(const char* name) : name_(name), function_(find_in_driver(name)) {}

  const char* name() const { return name_; }
  CUresult operator()(Parameters... arguments) const {
    if (function_ == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    const CUresult result = reinterpret_cast<CUresult (*)(Parameters...)>(function_)(arguments...);
    if (result != CUDA_SUCCESS) log_sticky_error(result, name_);
    return result;
  }

 private:
  const char* name_;
  void* function_;
};

// cuda.h renames some functions to their current version. The second macro sees the name after that.
#define CUDARR_DRIVER_FUNCTION(name) CUDARR_DRIVER_SYMBOL(name)
#define CUDARR_DRIVER_SYMBOL(name) \
  DriverFunction<decltype(::name)> name { #name }  // NOLINT(bugprone-macro-parentheses)

struct Driver {
  CUDARR_DRIVER_FUNCTION(cuCtxFromGreenCtx);
  CUDARR_DRIVER_FUNCTION(cuCtxGetCurrent);
  CUDARR_DRIVER_FUNCTION(cuCtxGetDevice);
  CUDARR_DRIVER_FUNCTION(cuCtxGetDevice_v2);
  CUDARR_DRIVER_FUNCTION(cuCtxPopCurrent);
  CUDARR_DRIVER_FUNCTION(cuCtxPushCurrent);
  CUDARR_DRIVER_FUNCTION(cuCtxSynchronize);
  CUDARR_DRIVER_FUNCTION(cuDevicePrimaryCtxGetState);
  CUDARR_DRIVER_FUNCTION(cuDevicePrimaryCtxRelease);
  CUDARR_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  CUDARR_DRIVER_FUNCTION(cuDriverGetVersion);
  CUDARR_DRIVER_FUNCTION(cuFuncGetModule);
  CUDARR_DRIVER_FUNCTION(cuFuncGetName);
  CUDARR_DRIVER_FUNCTION(cuFuncGetParamInfo);
  CUDARR_DRIVER_FUNCTION(cuFuncLoad);
  CUDARR_DRIVER_FUNCTION(cuGetErrorName);
  CUDARR_DRIVER_FUNCTION(cuGraphChildGraphNodeGetGraph);
  CUDARR_DRIVER_FUNCTION(cuGraphGetEdges);
  CUDARR_DRIVER_FUNCTION(cuGraphGetNodes);
  CUDARR_DRIVER_FUNCTION(cuGraphKernelNodeGetParams);
  CUDARR_DRIVER_FUNCTION(cuGraphMemAllocNodeGetParams);
  CUDARR_DRIVER_FUNCTION(cuGraphMemFreeNodeGetParams);
  CUDARR_DRIVER_FUNCTION(cuGraphMemcpyNodeGetParams);
  CUDARR_DRIVER_FUNCTION(cuGraphMemsetNodeGetParams);
  CUDARR_DRIVER_FUNCTION(cuGraphNodeGetType);
  CUDARR_DRIVER_FUNCTION(cuKernelGetFunction);
  CUDARR_DRIVER_FUNCTION(cuKernelGetLibrary);
  CUDARR_DRIVER_FUNCTION(cuLaunchKernel);
  CUDARR_DRIVER_FUNCTION(cuMemAddressFree);
  CUDARR_DRIVER_FUNCTION(cuMemAddressReserve);
  CUDARR_DRIVER_FUNCTION(cuMemCreate);
  CUDARR_DRIVER_FUNCTION(cuMemGetAddressRange);
  CUDARR_DRIVER_FUNCTION(cuMemHostGetDevicePointer);
  CUDARR_DRIVER_FUNCTION(cuMemHostRegister);
  CUDARR_DRIVER_FUNCTION(cuMemMap);
  CUDARR_DRIVER_FUNCTION(cuMemRelease);
  CUDARR_DRIVER_FUNCTION(cuMemSetAccess);
  CUDARR_DRIVER_FUNCTION(cuMemUnmap);
  CUDARR_DRIVER_FUNCTION(cuMemcpyHtoDAsync);
  CUDARR_DRIVER_FUNCTION(cuMemsetD8Async);
  CUDARR_DRIVER_FUNCTION(cuModuleEnumerateFunctions);
  CUDARR_DRIVER_FUNCTION(cuModuleGetFunction);
  CUDARR_DRIVER_FUNCTION(cuModuleGetFunctionCount);
  CUDARR_DRIVER_FUNCTION(cuModuleLoadData);
  CUDARR_DRIVER_FUNCTION(cuPointerGetAttributes);
  CUDARR_DRIVER_FUNCTION(cuStreamCreate);
  CUDARR_DRIVER_FUNCTION(cuStreamGetCtx);
  CUDARR_DRIVER_FUNCTION(cuStreamIsCapturing);
  CUDARR_DRIVER_FUNCTION(cuStreamQuery);
  CUDARR_DRIVER_FUNCTION(cuStreamSynchronize);
  CUDARR_DRIVER_FUNCTION(cuStreamWriteValue32);
  CUDARR_DRIVER_FUNCTION(cuThreadExchangeStreamCaptureMode);
};

const Driver& get_driver();  // Requires that the program has loaded the driver.

inline uint64_t handle_to_integer(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

CUcontext get_current_context();
CUdevice get_current_device();

inline constinit std::atomic<int> active_capture_count;  // Graph captures in progress, in any stream.

// False if the stream is being captured into a graph, or the driver will reject it.
bool executes_immediately(CUstream stream);

// Makes driver calls until one fails, and stores the first error.
class CallSequence {
 public:
  template <class Signature, class... Arguments>
  bool operator()(const DriverFunction<Signature>& function, Arguments... arguments) {
    if (ok()) record_result(function.name(), function(arguments...));
    return ok();
  }

  void fail(std::string reason) { error_ = std::move(reason); }
  bool ok() const { return error_.empty(); }
  const std::string& error() const { return error_; }

 private:
  void record_result(const char* name, CUresult result);
  std::string error_;
};

// In its scope the thread may allocate, load and synchronize in `context` without invalidating an active capture.
class ScopedAgentContext {
 public:
  explicit ScopedAgentContext(CUcontext context);
  ScopedAgentContext(const ScopedAgentContext&) = delete;
  ~ScopedAgentContext();

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool pushed_ = false;
};

}  // namespace cudarr::agent
