// The library that the driver loads through CUDA_INJECTION64_PATH. It stops the program before each launch, with CUPTI
// callbacks, and lets capture_launches read the GPU. Launches in graphs are not reported.
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <ranges>

#include "recorder/protocol/channel.h"
#include "tests/launches/injection_protocol.h"

// The second macro sees `name` after cuda.h has added its version suffix.
#define CUDARR_CALL(library, name, ...) CUDARR_CALL_VERSIONED(library, name, __VA_ARGS__)
#define CUDARR_CALL_VERSIONED(library, name, ...) \
  reinterpret_cast<decltype(&(name))>(dlsym(library, #name))(__VA_ARGS__)

namespace cudarr::test {
namespace {

struct LaunchCall {
  CUfunction function;
  CUstream stream;
  LaunchShape shape;
  void** arguments;
  void** extra = nullptr;
};

LaunchShape get_shape(const auto& call) {
  return {.grid = {call.gridDimX, call.gridDimY, call.gridDimZ},
          .block = {call.blockDimX, call.blockDimY, call.blockDimZ},
          .dynamic_shared_bytes = call.sharedMemBytes};
}

LaunchCall parse_launch_call(const CUpti_CallbackData& data) {
  const std::string_view name = data.functionName;
  if (name.starts_with("cuLaunchKernelEx")) {
    const auto& call = *static_cast<const cuLaunchKernelEx_params*>(data.functionParams);
    LaunchShape shape = get_shape(*call.config);
    for (const CUlaunchAttribute& attribute : std::span(call.config->attrs, call.config->numAttrs))
      if (const auto& size = attribute.value.clusterDim; attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        shape.cluster = {size.x, size.y, size.z};
    return {call.f, call.config->hStream, shape, call.kernelParams, call.extra};
  }
  if (name.starts_with("cuLaunchCooperativeKernel")) {
    const auto& call = *static_cast<const cuLaunchCooperativeKernel_params*>(data.functionParams);
    return {call.f, call.hStream, get_shape(call), call.kernelParams};
  }
  const auto& call = *static_cast<const cuLaunchKernel_params*>(data.functionParams);
  return {call.f, call.hStream, get_shape(call), call.kernelParams, call.extra};
}

class Injection {
 public:
  explicit Injection(Descriptor socket) : socket_(std::move(socket)) {}

  void add_module(const CUpti_ModuleResourceData& module) {
    const std::scoped_lock lock(modules_mutex_);
    modules_.emplace_back(module.pCubin, module.pCubin + module.cubinSize);
  }

  // launch_mutex_ is held from here until finish_launch(), so that no other thread's launch runs in between.
  void start_launch(LaunchCall call) {
    launch_mutex_.lock();
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUDARR_CALL(driver_, cuStreamIsCapturing, call.stream, &status);
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) return;
    // The runtime passes a CUkernel as a CUfunction.
    if (CUDARR_CALL(driver_, cuFuncGetModule, &module_, call.function) != CUDA_SUCCESS)
      CUDARR_CALL(driver_, cuKernelGetFunction, &call.function, reinterpret_cast<CUkernel>(call.function));
    const char* symbol = "";
    size_t stack_bytes = 0;
    CUDARR_CALL(driver_, cuFuncLoad, call.function);
    CUDARR_CALL(driver_, cuFuncGetModule, &module_, call.function);
    CUDARR_CALL(driver_, cuFuncGetName, &symbol, call.function);
    CUDARR_CALL(driver_, cuCtxGetLimit, &stack_bytes, CU_LIMIT_STACK_SIZE);
    call.shape.stack_bytes = stack_bytes;
    symbol_ = symbol;
    send_message(socket_, LaunchEvent{symbol_, call.shape, copy_parameters(call)});
    serve_requests();
  }

  void finish_launch(CUresult result) {
    if (std::exchange(is_launch_awaited_, false)) {
      send_message(socket_, int{result != CUDA_SUCCESS ? result : CUDARR_CALL(driver_, cuCtxSynchronize)});
      serve_requests();
    }
    launch_mutex_.unlock();
  }

 private:
  Bytes copy_parameters(const LaunchCall& call) const {
    Bytes parameters;
    size_t offset = 0, size = 0;
    for (size_t i = 0; call.arguments != nullptr; ++i) {
      if (CUDARR_CALL(driver_, cuFuncGetParamInfo, call.function, i, &offset, &size) != CUDA_SUCCESS) break;
      parameters.resize(std::max(parameters.size(), offset + size));
      std::memcpy(parameters.data() + offset, call.arguments[i], size);
    }
    const uint8_t* buffer = nullptr;
    for (void** option = call.extra; option != nullptr && *option != CU_LAUNCH_PARAM_END; option += 2) {
      if (*option == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const uint8_t*>(option[1]);
      if (*option == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const size_t*>(option[1]);
    }
    return buffer != nullptr ? Bytes(buffer, buffer + size) : parameters;
  }

  // The module that was loaded last among those with a code section for the kernel.
  Bytes find_cubin() {
    const std::scoped_lock lock(modules_mutex_);
    const std::string section = ".text." + symbol_;
    for (const Bytes& cubin : std::views::reverse(modules_))
      if (memmem(cubin.data(), cubin.size(), section.c_str(), section.size() + 1) != nullptr) return cubin;
    return {};
  }

  void serve_requests() {
    using enum InjectionRequestType;
    for (bool is_synchronized = false; const auto request = receive_message<InjectionRequest>(socket_);) {
      is_launch_awaited_ = request->type == kRunLaunch;
      if (request->type == kRunLaunch || request->type == kResume) return;
      if (!std::exchange(is_synchronized, true)) CUDARR_CALL(driver_, cuCtxSynchronize);
      if (request->type == kReadCubin) {
        send_message(socket_, find_cubin());
      } else if (request->type == kReadMemory) {
        Bytes bytes(request->range.size);
        if (CUDARR_CALL(driver_, cuMemcpyDtoH, bytes.data(), request->range.address, bytes.size()) != CUDA_SUCCESS)
          bytes.clear();
        send_message(socket_, bytes);
      } else {
        CUdeviceptr address = 0;
        size_t size = 0;
        const CUresult result =
            request->type == kFindVariable
                ? CUDARR_CALL(driver_, cuModuleGetGlobal, &address, &size, module_, request->symbol.c_str())
                : CUDARR_CALL(driver_, cuMemGetAddressRange, &address, &size, request->range.address);
        send_message(socket_, MemoryRange{address, result == CUDA_SUCCESS ? size : 0});
      }
    }
  }

  Descriptor socket_;
  void* driver_ = dlopen("libcuda.so.1", RTLD_NOW);
  std::mutex modules_mutex_;
  std::vector<Bytes> modules_;
  std::recursive_mutex launch_mutex_;  // Guards the members below.
  std::string symbol_;
  CUmodule module_ = nullptr;
  bool is_launch_awaited_ = false;
};

void handle_callback(void* context, CUpti_CallbackDomain domain, CUpti_CallbackId, const void* data) {
  auto& injection = *static_cast<Injection*>(context);
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    const void* module = static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor;
    injection.add_module(*static_cast<const CUpti_ModuleResourceData*>(module));
  } else if (const auto& call = *static_cast<const CUpti_CallbackData*>(data); call.callbackSite == CUPTI_API_ENTER) {
    injection.start_launch(parse_launch_call(call));
  } else {
    injection.finish_launch(*static_cast<const CUresult*>(call.functionReturnValue));
  }
}

bool subscribe_to_cupti(Injection* injection) {
  void* cupti = dlopen("libcupti.so.13", RTLD_NOW);
  CUpti_SubscriberHandle subscriber = nullptr;
  if (cupti == nullptr || CUDARR_CALL(cupti, cuptiSubscribe, &subscriber, handle_callback, injection) != CUPTI_SUCCESS)
    return false;
  CUDARR_CALL(cupti, cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED);
  for (const CUpti_CallbackId id :
       {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
        CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
        CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz})
    CUDARR_CALL(cupti, cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  return true;
}

}  // namespace
}  // namespace cudarr::test

extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  using namespace cudarr::test;
  const char* socket = std::getenv(kSocketVariable);
  if (socket == nullptr) return 1;
  // It is never destroyed: callbacks arrive until the process ends.
  auto* injection = new Injection(cudarr::Descriptor(static_cast<int>(std::strtol(socket, nullptr, 10))));
  unsetenv(kSocketVariable);  // Child processes are not captured.
  if (!subscribe_to_cupti(injection)) fputs("cannot use libcupti.so.13: add it to LD_LIBRARY_PATH\n", stderr);
  return 1;
}
