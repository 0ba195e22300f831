#include "recorder/debugger/live_snapshot.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "postmortem/stop_memory.h"
#include "recorder/debugger/warps.h"
#include "sass/target/target.h"

namespace cudarr {

Result<uint32_t> LiveSnapshot::count_sms(uint32_t device) const { return cudarr::count_sms(api_, device); }

Result<std::vector<SmException>> LiveSnapshot::read_exceptions(uint32_t device) const {
  return cudarr::read_exceptions(api_, device);
}

Result<std::vector<uint32_t>> LiveSnapshot::find_sms_with_broken_warps(uint32_t device) const {
  return cudarr::find_sms_with_broken_warps(api_, device);
}

Result<std::vector<WarpState>> LiveSnapshot::read_warps(uint32_t device, uint32_t sm) const {
  return cudarr::read_warps(api_, device, sm);
}

Result<std::vector<GridInfo>> LiveSnapshot::list_grids(uint32_t device) const {
  std::vector<GridInfo> grids;
  CUDARR_TRY(sm_count, count_sms(device));
  for (uint32_t sm = 0; sm < sm_count; ++sm) {
    CUDARR_TRY(warps, read_warps(device, sm));
    for (const WarpState& warp : warps) {
      if (std::ranges::contains(grids, warp.grid, &GridInfo::id)) continue;
      CUDARR_TRY(grid, read_grid(device, warp.grid));
      grids.push_back(grid);
    }
  }
  return grids;
}

Result<GridInfo> LiveSnapshot::read_grid(uint32_t device, uint64_t id) const {
  return cudarr::read_grid(api_, device, id);
}

Result<Registers> LiveSnapshot::read_registers(const WarpState& warp) const {
  return cudarr::read_registers(api_, warp);
}

Result<std::vector<DeviceAddress>> LiveSnapshot::read_call_stack(const WarpState& warp, unsigned lane) const {
  const WarpSlot slot = warp.slot;
  uint32_t depth = 0;
  CUDARR_CHECK(CUDARR_CALL(api_, readCallDepth, slot.device, slot.sm, slot.warp, lane, &depth));
  std::vector<DeviceAddress> addresses(depth);
  for (uint32_t level = 0; level < depth; ++level)
    CUDARR_CHECK(CUDARR_CALL(api_, readVirtualReturnAddress, slot.device, slot.sm, slot.warp, lane, level,
                             &addresses[level].value));
  return addresses;
}

std::optional<uint32_t> LiveSnapshot::read_shared_size(const WarpState& warp) const {
  CUDBGWarpResources resources{};
  if (!CUDARR_CALL(api_, readWarpResources, warp.slot.device, warp.slot.sm, warp.slot.warp, &resources))
    return std::nullopt;
  return uint32_t{resources.sharedMemSize};
}

// The API does not give the stack's size, but it refuses to read below the stack.
std::optional<AddressRange> LiveSnapshot::read_stack_range(const WarpState& warp) const {
  uint32_t top = kLocalAddressLimit;
  if (const auto& offsets = get_target(debugger_.devices().at(warp.slot.device).architecture).launch_constants)
    top = read_constant_word<uint32_t>(
        cudarr::read_constant_bank(api_, warp.slot.device, warp.grid, 0).value_or(Bytes()), offsets->stack_top);
  const auto is_readable = [&](uint32_t word) {
    std::array<uint8_t, 4> bytes{};
    return read_local(warp, warp.get_leader_lane(), DeviceAddress(4 * word), bytes);
  };
  if (top <= kLocalAddressLimit / 2 || top > kLocalAddressLimit || !is_readable((top / 4) - 1)) return std::nullopt;
  const auto words = std::views::iota(kLocalAddressLimit / 8, top / 4);
  const uint32_t bottom = 4 * *std::ranges::partition_point(words, std::not_fn(is_readable));
  return AddressRange{DeviceAddress(bottom), top - bottom};
}

std::vector<MemoryImage> LiveSnapshot::read_constant_bank(const GridInfo& grid, unsigned bank) const {
  auto bytes = cudarr::read_constant_bank(api_, grid.device, grid.id, bank);
  if (!bytes) return {};
  return {{.space = Space::kConstant, .bank = static_cast<uint8_t>(bank), .bytes = std::move(*bytes)}};
}

bool LiveSnapshot::read_global(DeviceAddress address, std::span<uint8_t> bytes) const {
  return CUDARR_CALL(api_, readGlobalMemory, address.value, bytes.data(), bytes.size()).has_value();
}

bool LiveSnapshot::read_shared(const WarpState& warp, DeviceAddress address, std::span<uint8_t> bytes) const {
  const WarpSlot slot = warp.slot;
  return CUDARR_CALL(api_, readSharedMemory, slot.device, slot.sm, slot.warp, address.value, bytes.data(), bytes.size())
      .has_value();
}

bool LiveSnapshot::read_local(const WarpState& warp, unsigned lane, DeviceAddress address,
                              std::span<uint8_t> bytes) const {
  const WarpSlot slot = warp.slot;
  return CUDARR_CALL(api_, readLocalMemory, slot.device, slot.sm, slot.warp, lane, address.value, bytes.data(),
                     bytes.size())
      .has_value();
}

bool LiveSnapshot::read_generic(const WarpState& warp, unsigned lane, DeviceAddress address,
                                std::span<uint8_t> bytes) const {
  const WarpSlot slot = warp.slot;
  return CUDARR_CALL(api_, readGenericMemory, slot.device, slot.sm, slot.warp, lane, address.value, bytes.data(),
                     bytes.size())
      .has_value();
}

}  // namespace cudarr
