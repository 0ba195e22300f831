// The inputs of a kernel launch, apart from global memory.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/ids.h"
#include "emulator/global_memory.h"

namespace cudarr::emulator {

inline constexpr unsigned kConstantBankCount = 18;

struct Launch {
  Dim3 grid_size{1, 1, 1};  // In blocks.
  Dim3 block_size{1, 1, 1};
  Dim3 cluster_size{1, 1, 1};
  // A block's valid shared addresses end at the sum of these two.
  uint32_t static_shared_size = 0;  // With the bytes that the driver reserves, as in KernelLayout::static_shared.
  uint32_t dynamic_shared_size = 0;

  // Offsets beyond the end of a bank read as unknown. If bank 0 is empty, it is built from the Target's offsets and
  // the other fields, and its remaining words are unknown.
  std::array<MemoryImage, kConstantBankCount> constant_banks;
  Bytes parameters;  // Used only to build bank 0.

  // Each of these three is read from bank 0 if it is absent here. If bank 0 is built, it gets a placeholder, so that
  // registers derived from it differ from a GPU's.
  std::optional<DeviceAddress> shared_window, local_window;  // The generic address of offset 0.
  std::optional<uint32_t> stack_top;                         // The initial stack pointer.
  // The valid local addresses. If absent, the kDefaultStackBytes below the initial stack pointer.
  std::optional<AddressRange> stack_range;
  static constexpr uint32_t kDefaultStackBytes = 512 << 10;

  // Inputs that are unknown unless given.
  std::optional<uint32_t> sm_index, sm_count;
  std::optional<uint64_t> start_clock;  // Clocks and timers then advance by 1 for each step of the cluster.
  std::optional<DeviceAddress> cooperative_workspace;  // The driver's counters for a grid-wide barrier.
  std::optional<AddressRange> heap;   // Unused addresses for the results of malloc, which differ from a GPU's.
  bool refuses_cancellation = false;  // Cluster launch control cancels no cluster; otherwise its response is unknown.
};

}  // namespace cudarr::emulator
