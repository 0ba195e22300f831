// Reading the warps of a stopped GPU.
#pragma once

#include <optional>
#include <vector>

#include "postmortem/snapshot.h"
#include "recorder/debugger/api.h"

namespace cudarr {

Result<uint32_t> count_sms(const DebuggerApi& api, uint32_t device);
Result<std::vector<SmException>> read_exceptions(const DebuggerApi& api, uint32_t device);
Result<std::vector<uint32_t>> find_sms_with_broken_warps(const DebuggerApi& api, uint32_t device);
Result<std::vector<WarpState>> read_warps(const DebuggerApi& api, uint32_t device, uint32_t sm);
Result<std::optional<WarpState>> read_warp(const DebuggerApi& api,
                                           WarpSlot slot);  // Returns nullopt if the slot is empty.
Result<GridInfo> read_grid(const DebuggerApi& api, uint32_t device, uint64_t id);

Result<LaneValues> read_register(const DebuggerApi& api, WarpSlot slot, Register reg, LaneMask lanes);
Result<Registers> read_registers(const DebuggerApi& api, const WarpState& warp);
Result<Bytes> read_global(const DebuggerApi& api, DeviceAddress address, size_t size);
Result<Bytes> read_constant_bank(const DebuggerApi& api, uint32_t device, uint64_t grid, unsigned bank);

}  // namespace cudarr
