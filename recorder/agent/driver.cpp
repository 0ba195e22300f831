#include "recorder/agent/driver.h"

namespace cudarr::agent {

const Driver& get_driver() {
  static const Driver functions;
  return functions;
}

CUcontext get_current_context() {
  CUcontext context = nullptr;
  get_driver().cuCtxGetCurrent(&context);
  return context;
}

CUdevice get_current_device() {
  CUdevice device = 0;
  get_driver().cuCtxGetDevice(&device);
  return device;
}

bool executes_immediately(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return get_driver().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_NONE;
}

void CallSequence::record_result(const char* name, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  get_driver().cuGetErrorName(result, &text);
  fail(std::string(name) + " gave " + (text != nullptr ? text : "error " + std::to_string(result)));
}

ScopedAgentContext::ScopedAgentContext(CUcontext context) {
  get_driver().cuThreadExchangeStreamCaptureMode(&mode_);
  pushed_ = context != get_current_context() && get_driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

ScopedAgentContext::~ScopedAgentContext() {
  if (CUcontext popped = nullptr; pushed_) get_driver().cuCtxPopCurrent(&popped);
  get_driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

}  // namespace cudarr::agent
