#include "recorder/debugger/debugger.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <set>

namespace cudarr {
namespace {

constexpr uint32_t kRequiredCapabilities = CUDBG_DEBUGGER_CAPABILITY_SUSPEND_EVENTS;
constexpr uint32_t kFlushPrintfOnSuspend = 1 << 6;  // Not in the header of CUDA 13.0.
constexpr uint32_t kRequestedCapabilities = kRequiredCapabilities | CUDBG_DEBUGGER_CAPABILITY_LAZY_FUNCTION_LOADING |
                                            CUDBG_DEBUGGER_CAPABILITY_REPORT_EXCEPTIONS_IN_EXITED_WARPS |
                                            CUDBG_DEBUGGER_CAPABILITY_NO_CONTEXT_PUSH_POP_EVENTS |
                                            kFlushPrintfOnSuspend;

}  // namespace

Result<std::unique_ptr<Debugger>> Debugger::attach(const DebuggerLibrary& library) {
  std::unique_ptr<Debugger> debugger(new Debugger(library.table));
  debugger->wakeup_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!debugger->wakeup_) return fail("cannot wait for the driver: {}", describe_errno());

  const DebuggerApi& api = debugger->api_;
  CUDBGCapabilityFlags supported{};
  CUDARR_CHECK(CUDARR_CALL(api, getSupportedDebuggerCapabilities, &supported));
  if ((supported & kRequiredCapabilities) != kRequiredCapabilities)
    return fail("cannot record: this driver does not report when the GPU stops");
  debugger->handshake_ = {library.revision, supported & kRequestedCapabilities};

  // A GPU that drives a display does not prevent debugging of the others.
  if (const auto status = api.invoke(&CUDBGAPI_st::initialize); status != CUDBG_ERROR_SOME_DEVICES_WATCHDOGGED)
    CUDARR_CHECK(DebuggerApi::check("initialize", status));
  debugger->initialized_ = true;
  const CUDBGNotifyNewEventCallback notify = [](CUDBGEventCallbackData* data) {
    static_cast<const Debugger*>(data->userData)->wake();
  };
  CUDARR_CHECK(CUDARR_CALL(api, setNotifyNewEventCallback, notify, static_cast<void*>(debugger.get())));
  return debugger;
}

Debugger::~Debugger() {
  if (initialized_) api_.invoke(&CUDBGAPI_st::finalize);
}

void Debugger::wake() const { eventfd_write(wakeup_.get(), 1); }

Result<bool> Debugger::process_events() {
  eventfd_t wakes = 0;
  eventfd_read(wakeup_.get(), &wakes);
  bool stopped = false, needs_acknowledgement = false;
  for (const auto queue : {CUDBG_EVENT_QUEUE_TYPE_SYNC, CUDBG_EVENT_QUEUE_TYPE_ASYNC}) {
    for (;;) {
      CUDBGEvent event{};
      const CUDBGResult status = api_.invoke(&CUDBGAPI_st::getNextEvent, queue, &event);
      if (status == CUDBG_ERROR_NO_EVENT_AVAILABLE) break;
      CUDARR_CHECK(DebuggerApi::check("getNextEvent", status));
      if (event.kind == CUDBG_EVENT_INVALID) break;
      needs_acknowledgement |= queue == CUDBG_EVENT_QUEUE_TYPE_SYNC;
      stopped |= event.kind == CUDBG_EVENT_ALL_DEVICES_SUSPENDED;
      CUDARR_CHECK(handle_event(event));
    }
  }
  if (needs_acknowledgement) CUDARR_CHECK(CUDARR_CALL(api_, acknowledgeSyncEvents));
  return stopped;
}

Result<> Debugger::handle_event(const CUDBGEvent& event) {
  const std::scoped_lock lock(mutex_);
  const auto& cases = event.cases;
  // The fields are packed, so they are copied before anything takes a reference to them.
  switch (event.kind) {
    case CUDBG_EVENT_CTX_CREATE:
      contexts_[uint64_t{cases.contextCreate.context}] = cases.contextCreate.dev;
      CUDARR_CHECK(describe_device(cases.contextCreate.dev));
      // An event for each launch would more than double what a launch costs.
      return CUDARR_CALL(api_, setKernelLaunchNotificationMode, CUDBG_KNL_LAUNCH_NOTIFY_DEFER);
    case CUDBG_EVENT_CTX_DESTROY:
      contexts_.erase(uint64_t{cases.contextDestroy.context});
      return {};
    case CUDBG_EVENT_ELF_IMAGE_LOADED:
      images_[uint64_t{cases.elfImageLoaded.module}] = {cases.elfImageLoaded.dev, cases.elfImageLoaded.handle,
                                                        cases.elfImageLoaded.size};
      return {};
    case CUDBG_EVENT_FUNCTIONS_LOADED:
      if (const auto image = images_.find(uint64_t{cases.functionsLoaded.module}); image != images_.end())
        image->second.module.reset();
      return {};
    case CUDBG_EVENT_ELF_IMAGE_UNLOADED:
      images_.erase(uint64_t{cases.elfImageUnloaded.module});
      return {};
    case CUDBG_EVENT_INTERNAL_ERROR:
      return DebuggerApi::check("that starts CUDA in the program", cases.internalError.errorType);
    default:
      return {};
  }
}

Result<> Debugger::describe_device(uint32_t device) {
  std::array<char, 256> name{}, architecture{};
  CUDARR_CHECK(CUDARR_CALL(api_, getDeviceName, device, name.data(), name.size() - 1));
  CUDARR_CHECK(CUDARR_CALL(api_, getSmType, device, architecture.data(), architecture.size() - 1));
  devices_.resize(std::max<size_t>(devices_.size(), device + 1));
  devices_[device] = {name.data(), architecture.data()};
  return {};
}

std::vector<uint32_t> Debugger::get_active_devices() const {
  const std::scoped_lock lock(mutex_);
  std::set<uint32_t> devices;
  for (const auto& [context, device] : contexts_) devices.insert(device);
  return {devices.begin(), devices.end()};
}

std::vector<Device> Debugger::devices() const {
  const std::scoped_lock lock(mutex_);
  return devices_;
}

Result<uint32_t> Debugger::get_context_device(uint64_t context) const {
  const std::scoped_lock lock(mutex_);
  const auto found = contexts_.find(context);
  if (found == contexts_.end())
    return fail("the driver did not start its debugger for this program. A profiler or sanitizer in it would do that.");
  return found->second;
}

std::vector<uint64_t> Debugger::list_modules(uint32_t device) const {
  const std::scoped_lock lock(mutex_);
  std::vector<uint64_t> handles;
  for (const auto& [handle, image] : images_)
    if (image.device == device) handles.push_back(handle);
  return handles;
}

Result<std::shared_ptr<const Module>> Debugger::get_module(uint64_t handle) {
  const std::scoped_lock lock(mutex_);
  const auto found = images_.find(handle);
  if (found == images_.end()) return fail("the driver did not show its module to the debugger");
  Image& image = found->second;
  if (!image.module) {
    Bytes bytes(image.size);
    CUDARR_CHECK(CUDARR_CALL(api_, getElfImageByHandle, image.device, image.handle, CUDBG_ELF_IMAGE_TYPE_RELOCATED,
                             static_cast<void*>(bytes.data()), image.size));
    CUDARR_TRY(module, Module::open_relocated(std::move(bytes)));
    image.module = std::make_shared<const Module>(std::move(module));
  }
  return image.module;
}

Result<> Debugger::suspend() const {
  for (const uint32_t device : get_active_devices())
    if (const auto status = api_.invoke(&CUDBGAPI_st::suspendDevice, device); status != CUDBG_ERROR_SUSPENDED_DEVICE)
      CUDARR_CHECK(DebuggerApi::check("suspendDevice", status));
  return {};
}

Result<> Debugger::resume() const {
  for (const uint32_t device : get_active_devices())
    if (const auto status = api_.invoke(&CUDBGAPI_st::resumeDevice, device); status != CUDBG_ERROR_RUNNING_DEVICE)
      CUDARR_CHECK(DebuggerApi::check("resumeDevice", status));
  return {};
}

}  // namespace cudarr
