// The Snapshot of a GPU that the debugger has stopped.
#pragma once

#include "postmortem/snapshot.h"
#include "recorder/debugger/debugger.h"

namespace cudarr {

// It caches nothing, so it stays valid from one stop to the next.
class LiveSnapshot final : public Snapshot {
 public:
  explicit LiveSnapshot(Debugger& debugger) : debugger_(debugger), api_(debugger.api()) {}

  AbsentMemory get_absent_memory() const override { return {}; }
  std::span<const AddressRange> get_mappings() const override { return {}; }
  std::vector<uint32_t> get_active_devices() const override { return debugger_.get_active_devices(); }
  std::vector<uint64_t> list_modules(uint32_t device) const override { return debugger_.list_modules(device); }
  Result<std::shared_ptr<const Module>> get_module(uint64_t handle) const override {
    return debugger_.get_module(handle);
  }

  Result<uint32_t> count_sms(uint32_t device) const override;
  Result<std::vector<SmException>> read_exceptions(uint32_t device) const override;
  Result<std::vector<uint32_t>> find_sms_with_broken_warps(uint32_t device) const override;
  Result<std::vector<WarpState>> read_warps(uint32_t device, uint32_t sm) const override;
  Result<std::vector<GridInfo>> list_grids(uint32_t device) const override;
  Result<GridInfo> read_grid(uint32_t device, uint64_t id) const override;
  Result<Registers> read_registers(const WarpState& warp) const override;
  Result<std::vector<DeviceAddress>> read_call_stack(const WarpState& warp, unsigned lane) const override;
  std::optional<uint32_t> read_shared_size(const WarpState& warp) const override;
  std::optional<AddressRange> read_stack_range(const WarpState& warp) const override;
  std::vector<MemoryImage> read_constant_bank(const GridInfo& grid, unsigned bank) const override;
  bool read_global(DeviceAddress address, std::span<uint8_t> bytes) const override;
  bool read_shared(const WarpState& warp, DeviceAddress address, std::span<uint8_t> bytes) const override;
  bool read_local(const WarpState& warp, unsigned lane, DeviceAddress address, std::span<uint8_t> bytes) const override;
  bool read_generic(const WarpState& warp, unsigned lane, DeviceAddress address,
                    std::span<uint8_t> bytes) const override;

 private:
  Debugger& debugger_;
  const DebuggerApi& api_;
};

}  // namespace cudarr
