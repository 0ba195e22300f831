// The conventions of compiled code that are the same in every GPU generation. Those that differ are in target.h.
#pragma once

#include <cstdint>

#include "sass/instruction.h"

namespace cudarr {

// The calling convention.
inline constexpr Register kStackPointer = {RegisterKind::kGeneral, 1};
inline constexpr Register kFirstArgument = {RegisterKind::kGeneral, 4};
inline constexpr Register kLastArgument = {RegisterKind::kGeneral, 23};  // The range includes kReturnAddress.
inline constexpr Register kFirstResult = kFirstArgument;
inline constexpr Register kLastResult = {RegisterKind::kGeneral, 15};
inline constexpr Register kFirstCalleeSaved = {RegisterKind::kGeneral, 16};
inline constexpr Register kReturnAddress = {RegisterKind::kGeneral, 20};  // A register pair.

// A thread's stack lies below this address of local memory.
inline constexpr uint32_t kLocalAddressLimit = 1 << 24;

// Constant memory.
inline constexpr unsigned kVariableBank = 3;  // Holds the __constant__ variables.
inline constexpr unsigned kAddressBank = 4;   // Holds the addresses of the variables and functions of a module.
inline constexpr uint64_t kConstantBankBytes = 0x10000;

// A shared-memory address holds the block's rank in its cluster from this bit on. Without clusters the rank is 0.
inline constexpr unsigned kClusterRankShift = 24;
inline constexpr uint64_t kMaxClusterBlocks = 16;

// Returns the offset of `address` in its block's shared memory.
constexpr uint64_t get_shared_offset(DeviceAddress address) {
  return address.value & ((uint64_t{1} << kClusterRankShift) - 1);
}

}  // namespace cudarr
