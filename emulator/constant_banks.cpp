#include "emulator/constant_banks.h"

#include <algorithm>
#include <bit>

#include "sass/target/abi.h"

namespace cudarr::emulator {
namespace {

constexpr uint64_t kMaxBlockThreads = 1024, kMaxSharedBytes = 1 << 20, kMaxStackBytes = 1 << 20;
constexpr uint64_t kLocalAddressCount = 1 << 24;

// Placeholders, in a range where the driver allocates nothing.
constexpr uint32_t kDefaultStackTop = 0xfffdc0;
constexpr uint64_t kDefaultSharedWindow = 0x6f00'0000'0000, kDefaultLocalWindow = 0x6f01'0000'0000;
constexpr uint64_t kDefaultParameterBank = 0x6f02'0000'0000, kDefaultVariableBank = 0x6f03'0000'0000;
constexpr uint64_t kDefaultRoutineBase = 0x6f04'0000'0000;

Result<> check_sizes(const Launch& launch) {
  const auto [x, y, z] = launch.block_size;
  if (std::max({x, y, z}) > kMaxBlockThreads || launch.block_size.volume() - 1 >= kMaxBlockThreads)
    return fail("the block size ({},{},{}) is not between 1 and {} threads", x, y, z, kMaxBlockThreads);
  const Dim3 grid = launch.grid_size, cluster = launch.cluster_size;
  if (grid.x - 1 >= INT32_MAX || grid.y - 1 >= UINT16_MAX || grid.z - 1 >= UINT16_MAX)
    return fail("the grid size ({},{},{}) is out of range", grid.x, grid.y, grid.z);
  if (std::max({cluster.x, cluster.y, cluster.z}) > kMaxClusterBlocks || cluster.volume() - 1 >= kMaxClusterBlocks ||
      grid.x % cluster.x != 0 || grid.y % cluster.y != 0 || grid.z % cluster.z != 0) {
    return fail("the cluster size ({},{},{}) is not between 1 and {} blocks, or does not divide the grid size",
                cluster.x, cluster.y, cluster.z, kMaxClusterBlocks);
  }
  if (const uint64_t size = uint64_t{launch.static_shared_size} + launch.dynamic_shared_size; size > kMaxSharedBytes)
    return fail("the shared memory size of {} bytes exceeds {}", size, kMaxSharedBytes);
  if (launch.parameters.size() > kConstantBankBytes)
    return fail("the parameter size of {} bytes exceeds {}", launch.parameters.size(), kConstantBankBytes);
  for (const MemoryImage& bank : launch.constant_banks)
    if (!bank.reasons.empty() && bank.reasons.size() != bank.bytes.size())
      return fail("a constant bank has {} bytes but {} reasons", bank.bytes.size(), bank.reasons.size());
  return {};
}

// Stores `size` known bytes. The bank grows as needed, by unknown bytes.
void write_bank(MemoryImage& bank, size_t offset, const void* data, size_t size) {
  if (size == 0) return;
  bank.reasons.resize(bank.bytes.size(), UnknownReason::kNone);
  bank.bytes.resize(std::max(bank.bytes.size(), offset + size));
  bank.reasons.resize(bank.bytes.size(), UnknownReason::kUnavailableMemory);
  std::memcpy(&bank.bytes[offset], data, size);
  std::fill_n(&bank.reasons[offset], size, UnknownReason::kNone);
}

void build_launch_bank(const Target& target, Launch& launch) {
  const DriverConstantOffsets& offsets = *target.driver_constants;
  MemoryImage& bank = launch.constant_banks[0];
  const auto write_value = [&](uint16_t offset, const auto& value) {
    if (offset != 0) write_bank(bank, offset, &value, sizeof value);
  };
  write_bank(bank, target.launch_constants->block_size, &launch.block_size, sizeof(Dim3));
  write_value(target.launch_constants->grid_size, launch.grid_size);
  write_value(target.launch_constants->stack_top, *launch.stack_top);
  write_value(offsets.windows.shared, *launch.shared_window);
  write_value(offsets.windows.local, *launch.local_window);
  write_value(offsets.dynamic_shared_size, launch.dynamic_shared_size);
  if (target.reserved_shared_size != 0) write_value(offsets.reserved_shared_size, target.reserved_shared_size);
  write_value(offsets.parameter_window, kDefaultParameterBank + offsets.parameter_window_start);
  write_value(offsets.launch_bank_window, kDefaultParameterBank);
  write_value(offsets.variable_window, kDefaultVariableBank);
  if (launch.sm_count) write_value(offsets.sm_count, *launch.sm_count);
  if (launch.cooperative_workspace)
    write_value(offsets.cooperative_workspace, std::rotl(launch.cooperative_workspace->value, 32));
  if (offsets.cluster) {
    const Dim3 grid = launch.grid_size, size = launch.cluster_size;
    // A reciprocal that was rounded down would give the previous cluster to a cluster's first block.
    const auto get_reciprocal = [](uint32_t divisor) {
      const float nearest = 1.0F / static_cast<float>(divisor);
      return std::bit_cast<uint32_t>(nearest) + (double{nearest} * divisor < 1 ? 1 : 0);
    };
    write_value(offsets.cluster->cluster_size, size);
    write_value(offsets.cluster->reciprocal_size,
                Dim3{get_reciprocal(size.x), get_reciprocal(size.y), get_reciprocal(size.z)});
    write_value(offsets.cluster->cluster_count, Dim3{grid.x / size.x, grid.y / size.y, grid.z / size.z});
    write_value(offsets.cluster->block_count, static_cast<uint32_t>(size.volume()));
    write_value(offsets.cluster->is_explicit, size.volume() > 1 ? 1U : 0U);
  }
  write_bank(bank, offsets.parameters, launch.parameters.data(), launch.parameters.size());
  // Code loads whole words, and pairs of them, also where the last parameter is smaller.
  const uint64_t padding = 0;
  write_bank(bank, offsets.parameters + launch.parameters.size(), &padding, -launch.parameters.size() % sizeof padding);
}

}  // namespace

Result<Launch> prepare_launch(const DecodedProgram& program, Launch launch) {
  const Target& target = program.target;
  if (!target.launch_constants || !target.driver_constants)
    return fail("the emulator does not support the architecture \"{}\"", program.code.architecture);
  if (program.code.entry.value >= program.code.instructions.size()) return fail("the kernel has no entry instruction");
  CUDARR_CHECK(check_sizes(launch));

  const auto read_or = [&](uint16_t offset, unsigned size, uint64_t otherwise) {
    const ConstantValue value = read_constant(launch, 0, offset, size);
    return offset != 0 && value.reason == UnknownReason::kNone ? value.bits : otherwise;
  };
  const WindowOffsets windows = target.driver_constants->windows;
  if (!launch.shared_window) launch.shared_window.emplace(read_or(windows.shared, 8, kDefaultSharedWindow));
  if (!launch.local_window) launch.local_window.emplace(read_or(windows.local, 8, kDefaultLocalWindow));
  if (!launch.stack_top) launch.stack_top = read_or(target.launch_constants->stack_top, 4, kDefaultStackTop);
  if (!launch.stack_range) {
    const uint32_t size = std::min(*launch.stack_top, Launch::kDefaultStackBytes);
    launch.stack_range = {DeviceAddress(*launch.stack_top - size), size};
  }
  if (const auto [first, size] = *launch.stack_range; size > kMaxStackBytes || first.value > kLocalAddressCount - size)
    return fail("the stack range of {} bytes from {:#x} is not in local memory", size, first.value);
  if (launch.constant_banks[0].bytes.empty()) build_launch_bank(target, launch);

  for (const ExternalSymbol& symbol : program.external_symbols) {
    if (!symbol.bank_offset || *symbol.bank_offset >= kConstantBankBytes) continue;
    const ConstantValue entry = read_constant(launch, kAddressBank, *symbol.bank_offset, 8);
    if (entry.reason == UnknownReason::kNone && entry.bits != 0) continue;
    const DeviceAddress address =
        symbol.address.value_or(DeviceAddress(kDefaultRoutineBase + (*symbol.bank_offset * kInstructionBytes)));
    write_bank(launch.constant_banks[kAddressBank], *symbol.bank_offset, &address, sizeof address);
  }
  return launch;
}

}  // namespace cudarr::emulator
