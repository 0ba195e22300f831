// Hooks for modules, contexts, streams and events. The driver reuses a handle once its object is destroyed.
#include "recorder/agent/green_contexts.h"
#include "recorder/agent/handlers.h"
#include "recorder/agent/session.h"

namespace cudarr::agent {
namespace {

void log_order(Order order, CUstream stream, bool asynchronous = false) {
  get_event_log().write(get_event_log().make_event(order, stream, asynchronous));
}

void on_owner_destroyed(const void* owner) {
  Session::get().functions.remove_owner(owner);
  get_event_log().write(
      protocol::OwnerEnded{get_event_log().make_event({}, CU_STREAM_LEGACY, false), handle_to_integer(owner)});
}

// The log has waits for a whole device, but a green context waits only for its own streams.
void log_context_wait(CUcontext context, CUdevice device) {
  if (get_owning_context(context) != context) return get_event_log().write(Lost::kOrder);
  HostEvent event = get_event_log().make_event(Order{OrderKind::kDeviceSynchronize}, CU_STREAM_LEGACY, false);
  event.device = static_cast<uint32_t>(device);
  get_event_log().write(event);
}

void on_context_destroyed(CUcontext context) {
  remove_polled_context(context);
  Session::get().launcher.remove_context(context);
  on_owner_destroyed(context);
}

bool has_primary_context(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  return get_driver().cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active != 0;
}

// Returns null if it is not active. Retaining it is the only way to get its handle.
CUcontext get_primary_context(CUdevice device) {
  CUcontext context = nullptr;
  if (has_primary_context(device) && get_driver().cuDevicePrimaryCtxRetain(&context, device) == CUDA_SUCCESS)
    get_driver().cuDevicePrimaryCtxRelease(device);
  return context;
}

}  // namespace

void get_kernel_function(Call& call, CUfunction* function, CUkernel kernel) {
  if (CUlibrary library = nullptr; call.forward() && get_driver().cuKernelGetLibrary(&library, kernel) == CUDA_SUCCESS)
    Session::get().functions.set_library(*function, library);
}

void get_library_module(Call& call, CUmodule* module, CUlibrary library) {
  if (call.forward()) Session::get().functions.set_library(*module, library);
}

void unload(Call& call, void* module_or_library) {
  if (call.forward()) on_owner_destroyed(module_or_library);
}

void create_context(Call& call, CUcontext* context) {
  if (!call.forward()) return;
  add_polled_context(*context);
  Session::get().launcher.add_context(*context);
}

void retain_primary_context(Call& call, CUcontext* context, CUdevice device) {
  if (!has_primary_context(device)) create_context(call, context);
}

void destroy_context(Call& call, CUcontext context) {
  poll_context(context);
  if (call.forward()) on_context_destroyed(context);
}

void release_primary_context(Call& call, CUdevice device) {
  CUcontext context = get_primary_context(device);
  poll_context(context);
  if (call.forward() && context != nullptr && !has_primary_context(device)) on_context_destroyed(context);
}

void reset_primary_context(Call& call, CUdevice device) {
  CUcontext context = get_primary_context(device);
  poll_context(context);
  if (call.forward() && context != nullptr) on_context_destroyed(context);
}

// A green context retains its primary context for its whole lifetime.
void create_green_context(Call& call, CUgreenCtx* handle, CUdevResourceDesc /*resources*/, CUdevice device) {
  const bool was_active = has_primary_context(device);
  if (!call.forward()) return;
  GreenContext context{.handle = *handle, .primary = get_primary_context(device), .device = device};
  if (context.primary == nullptr || get_driver().cuCtxFromGreenCtx(&context.converted, *handle) != CUDA_SUCCESS) return;
  add_green_context(context);
  if (was_active) return;
  add_polled_context(context.primary);
  Session::get().launcher.add_context(context.primary);
}

// It is removed first, because another thread can be given its handle as soon as the driver has destroyed it.
void destroy_green_context(Call& call, CUgreenCtx handle) {
  const auto context = remove_green_context(handle);
  if (!context) return;
  if (!call.forward()) return add_green_context(*context);
  if (!has_primary_context(context->device)) on_context_destroyed(context->primary);
}

void create_stream(Call& call, CUstream* stream, unsigned flags) {
  if (!call.forward()) return;
  get_event_log().remove_stream(*stream);
  log_order({.kind = OrderKind::kStreamCreate, .flags = flags}, *stream);
}

void create_green_stream(Call& call, CUstream* stream, void* /*context*/, unsigned flags) {
  create_stream(call, stream, flags);
}

void destroy_stream(Call& call) {
  const HostEvent event = get_event_log().make_event(Order{.kind = OrderKind::kStreamDestroy}, call.stream(), false);
  get_event_log().remove_stream(call.stream());
  if (call.forward()) get_event_log().write(event);
}

void destroy_event(Call&, CUevent event) { get_event_log().remove_event(event); }

void record_event(Call& call, CUevent event) {
  if (call.forward() && executes_immediately(call.stream()))
    log_order({OrderKind::kEventRecord, get_event_log().get_event_id(event)}, call.stream(), true);
}

// Waiting for a captured event brings the stream into that capture, so the capture status is checked after the call.
void stream_wait_event(Call& call, CUstream /*stream*/, CUevent event) {
  if (call.forward() && executes_immediately(call.stream()))
    log_order({OrderKind::kStreamWaitEvent, get_event_log().get_event_id(event)}, call.stream(), true);
}

void wait_for_stream(Call& call) {
  if (call.forward()) log_order({OrderKind::kStreamSynchronize}, call.stream());
}

void wait_for_event(Call& call, CUevent event) {
  if (call.forward()) log_order({OrderKind::kEventSynchronize, get_event_log().get_event_id(event)}, CU_STREAM_LEGACY);
}

void wait_for_context(Call& call) {
  if (call.forward()) log_context_wait(get_current_context(), get_current_device());
}

void wait_for_given_context(Call& call, CUcontext context) {
  if (context == nullptr) return wait_for_context(call);
  if (!call.forward()) return;
  CUdevice device = 0;
  if (get_driver().cuCtxGetDevice_v2(&device, context) != CUDA_SUCCESS) return get_event_log().write(Lost::kOrder);
  log_context_wait(context, device);
}

}  // namespace cudarr::agent
