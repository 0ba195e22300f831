// A stopped GPU, whether a core dump holds it or the debugger API reads it.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cubin/module.h"
#include "schema/host.h"
#include "schema/stop.h"

namespace cudarr {

// A value of the driver's CUDBGException_t.
enum class ExceptionCode : uint32_t { kNone = 0 };

Exception describe_exception(ExceptionCode code);

// `sm` and `warp` are the hardware's numbers.
struct WarpSlot {
  uint32_t device = 0, sm = 0, warp = 0;

  bool operator==(const WarpSlot&) const = default;
};

// A warp that has a lane that has not exited.
struct WarpState {
  WarpSlot slot;
  uint64_t grid = 0;  // Unique on its device.
  Dim3 block;
  Dim3 thread;  // Of its lowest valid lane.
  LaneMask valid, active, in_driver;
  std::array<DeviceAddress, kLanes> pc{};  // The next instruction of each valid lane.
  bool broken = false;                     // At a trap or a breakpoint.
  ExceptionCode exception = ExceptionCode::kNone;
  LaneMask exception_lanes;
  std::optional<DeviceAddress> error_pc;

  bool has_faulted() const { return exception != ExceptionCode::kNone || error_pc; }
  unsigned get_leader_lane() const { return (active.empty() ? valid : active).lowest() % kLanes; }
  bool is_same_block(const WarpState& other) const {
    return slot.device == other.slot.device && grid == other.grid && block == other.block;
  }
  uint32_t get_warp_index(Dim3 block_size) const { return block_size.to_linear_index(thread) / kLanes; }
};

// An SM keeps its exception after the warp that raised it has exited.
struct SmException {
  WarpSlot slot;  // Without a warp.
  ExceptionCode exception = ExceptionCode::kNone;
  std::optional<DeviceAddress> error_pc;
};

// A running launch. No dimension is 0.
struct GridInfo {
  uint32_t device = 0;
  uint64_t id = 0, context = 0, module = 0;
  DeviceAddress entry;
  Dim3 size, block_size;
  Dim3 cluster_size{1, 1, 1};
  std::optional<AddressWindows> windows;  // Absent if only constant bank 0 has them.
};

// The kinds of memory that a snapshot lacks, so that every read of them fails.
struct AbsentMemory {
  bool global = false, shared = false, local = false, constant = false;
};

// Everything is read on demand. The functions that read memory may be called from several threads at once. They return
// false unless the snapshot has every byte of `bytes`, whose contents are then unspecified.
class Snapshot {
 public:
  virtual ~Snapshot() = default;

  virtual AbsentMemory get_absent_memory() const = 0;

  virtual std::vector<uint32_t> get_active_devices() const = 0;  // Those that have a context.
  virtual Result<uint32_t> count_sms(uint32_t device) const = 0;
  virtual Result<std::vector<SmException>> read_exceptions(uint32_t device) const = 0;
  virtual Result<std::vector<uint32_t>> find_sms_with_broken_warps(uint32_t device) const = 0;
  // The warps of every block that is resident on `sm`.
  virtual Result<std::vector<WarpState>> read_warps(uint32_t device, uint32_t sm) const = 0;

  // A live GPU knows only the grids that have a resident warp.
  virtual Result<std::vector<GridInfo>> list_grids(uint32_t device) const = 0;
  virtual Result<GridInfo> read_grid(uint32_t device, uint64_t id) const = 0;
  virtual std::vector<uint64_t> list_modules(uint32_t device) const = 0;
  // `handle` is GridInfo::module, or is from list_modules().
  virtual Result<std::shared_ptr<const Module>> get_module(uint64_t handle) const = 0;

  // Of the valid lanes. Lanes that are `in_driver` have the values of the driver's routine.
  virtual Result<Registers> read_registers(const WarpState& warp) const = 0;
  // The return addresses of `lane`, innermost first.
  virtual Result<std::vector<DeviceAddress>> read_call_stack(const WarpState& warp, unsigned lane) const = 0;
  // The valid bytes of the block's shared memory, including those that the driver reserves; nullopt if unknown.
  virtual std::optional<uint32_t> read_shared_size(const WarpState& warp) const = 0;
  // The valid range of each thread's local memory; nullopt if unknown.
  virtual std::optional<AddressRange> read_stack_range(const WarpState& warp) const = 0;

  // The known parts of a constant bank, in order of address and disjoint. Bank 0 always has the launch's arguments.
  virtual std::vector<MemoryImage> read_constant_bank(const GridInfo& grid, unsigned bank) const = 0;
  virtual bool read_global(DeviceAddress address, std::span<uint8_t> bytes) const = 0;
  virtual bool read_shared(const WarpState& warp, DeviceAddress address, std::span<uint8_t> bytes) const = 0;
  virtual bool read_local(const WarpState& warp, unsigned lane, DeviceAddress address,
                          std::span<uint8_t> bytes) const = 0;
  // This resolves `address` with GridInfo::windows.
  virtual bool read_generic(const WarpState& warp, unsigned lane, DeviceAddress address,
                            std::span<uint8_t> bytes) const;

  // The driver's mappings of global memory, in order of address and disjoint. They are not allocations: each is
  // usually a multiple of 2 MiB. Empty if global memory is absent, or if the snapshot cannot list them.
  virtual std::span<const AddressRange> get_mappings() const = 0;
};

}  // namespace cudarr
