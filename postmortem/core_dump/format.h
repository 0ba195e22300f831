// The layout of NVIDIA's GPU core dumps, which cudacoredump.h of CUDA 13.1 documents.
//
// A dump is an ELF file without segments. Each table is a section, whose sh_link and sh_info are the section and the
// row of its parent. New drivers only append fields to a row, so a field that a dump lacks reads as 0. kMinSize is a
// row's size in driver 525, without trailing padding. The structs end at the last field that cudarr uses.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/ids.h"

namespace cudarr::core_dump {

enum class SectionType : uint32_t {
  kManagedMemory = 0x80000001,
  kGlobalMemory,
  kLocalMemory,
  kSharedMemory,
  kRegisters,
  kModuleImage,
  kRelocatedModuleImage,
  kCallStack,
  kDevices,
  kContexts,
  kSms,
  kGrids,
  kBlocks,
  kWarps,
  kLanes,
  kModules,
  kPredicates,
  kParameters,
  kUniformRegisters,
  kUniformPredicates,
  kConstantBanks,  // Since driver 550.
  kMetadata,       // Since driver 565.
};

struct DeviceRow {
  static constexpr SectionType kType = SectionType::kDevices;
  static constexpr size_t kMinSize = 80, kMaxCount = 64;

  uint64_t name, internal_name, architecture;  // Offsets in the section .strtab.
  uint32_t id, pci_bus, pci_device, sm_count, warps_per_sm, lanes_per_warp, register_count, predicate_count;
  uint32_t sm_major, sm_minor;
};

struct ContextRow {
  static constexpr SectionType kType = SectionType::kContexts;
  static constexpr size_t kMinSize = 40, kMaxCount = 1024;

  uint64_t id, shared_window, local_window;
};

struct ModuleRow {
  static constexpr SectionType kType = SectionType::kModules;
  static constexpr size_t kMinSize = 8, kMaxCount = 1 << 18;

  uint64_t handle;
};

struct GridRow {
  static constexpr SectionType kType = SectionType::kGrids;
  static constexpr size_t kMinSize = 116, kMaxCount = 4096;

  uint64_t id, context, function, entry, module, parent, parameter_offset;
  uint32_t kernel_type, origin, status, register_count;
  Dim3 size, block_size;
  uint32_t is_blocking, host_thread;
  Dim3 cluster_size;
};

struct ConstantBankRow {
  static constexpr SectionType kType = SectionType::kConstantBanks;
  static constexpr size_t kMinSize = 16, kMaxCount = 64;

  uint64_t address;
  uint32_t size, bank;
};

struct SmRow {
  static constexpr SectionType kType = SectionType::kSms;
  static constexpr size_t kMinSize = 4, kMaxCount = 1024;

  uint32_t id, padding;
  uint32_t exception, has_error_pc;  // Since driver 555.
  uint64_t error_pc;
};

struct BlockRow {
  static constexpr SectionType kType = SectionType::kBlocks;
  static constexpr size_t kMinSize = 36, kMaxCount = 128;

  uint64_t grid;
  Dim3 index;
};

struct WarpRow {
  static constexpr SectionType kType = SectionType::kWarps;
  static constexpr size_t kMinSize = 36, kMaxCount = 64;

  uint64_t error_pc;
  uint32_t id, valid_lanes, active_lanes, is_broken, has_error_pc, padding0, register_count, padding1;
  uint32_t shared_size, padding2;  // Since driver 570.
  uint32_t lanes_in_driver;        // Since driver 575.
};

struct LaneRow {
  static constexpr SectionType kType = SectionType::kLanes;
  static constexpr size_t kMinSize = 48, kMaxCount = kLanes;

  uint64_t pc, pc_offset;
  uint32_t lane;
  Dim3 thread;
  uint32_t exception, call_depth, driver_call_depth;
};

struct CallFrameRow {
  static constexpr SectionType kType = SectionType::kCallStack;
  static constexpr size_t kMinSize = 20, kMaxCount = 1 << 16;

  uint64_t return_offset, return_address;
  uint32_t level;
};

struct MetadataRow {
  static constexpr SectionType kType = SectionType::kMetadata;
  static constexpr size_t kMinSize = 28, kMaxCount = 1;
  static constexpr uint32_t kSkipGlobal = 1 << 1, kSkipShared = 1 << 2, kSkipLocal = 1 << 3, kSkipConstant = 1 << 5;

  uint64_t generator;
  uint32_t driver_major, driver_minor, cuda_major, cuda_minor, flags, timestamp;
};

}  // namespace cudarr::core_dump
