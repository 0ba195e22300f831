// A debugger session with the program's driver: its events, its modules, and stopping and resuming its GPUs.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common/system.h"
#include "cubin/module.h"
#include "recorder/debugger/api.h"
#include "schema/host.h"

namespace cudarr {

class Debugger {
 public:
  static Result<std::unique_ptr<Debugger>> attach(const DebuggerLibrary& library);
  ~Debugger();

  const DebuggerApi& api() const { return api_; }
  DebuggerHandshake handshake() const { return handshake_; }

  // Becomes readable when there are events, or after wake().
  int descriptor() const { return wakeup_.get(); }
  void wake() const;
  // Handles all pending events, which the program waits for. Returns whether the GPUs have stopped by themselves.
  Result<bool> process_events();

  // The rest may be called from any thread.
  std::vector<uint32_t> get_active_devices() const;
  std::vector<Device> devices() const;
  Result<uint32_t> get_context_device(uint64_t context) const;
  std::vector<uint64_t> list_modules(uint32_t device) const;
  Result<std::shared_ptr<const Module>> get_module(uint64_t handle);

  Result<> suspend() const;
  // Resuming after a fault would swallow it, and the program would see success. So look for faults first.
  Result<> resume() const;

 private:
  struct Image {
    uint32_t device = 0;
    uint64_t handle = 0, size = 0;
    std::shared_ptr<const Module> module;
  };

  explicit Debugger(CUDBGAPI table) : api_(table) {}
  Result<> handle_event(const CUDBGEvent& event);
  Result<> describe_device(uint32_t device);

  DebuggerApi api_;
  DebuggerHandshake handshake_;
  Descriptor wakeup_;
  bool initialized_ = false;

  mutable std::mutex mutex_;
  std::map<uint64_t, uint32_t> contexts_;
  std::map<uint64_t, Image> images_;  // By CUmodule.
  std::vector<Device> devices_;
};

}  // namespace cudarr
