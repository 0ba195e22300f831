// The driver's sticky errors: after one of them the context is unusable, and later calls return the same code.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "schema/stop.h"

namespace cudarr {

struct StickyErrorType {
  CUresult code;
  std::string_view name;
  FaultKind kind;
};

// All but the last two are those after which cuda.h indicates that the process must be relaunched.
#define CUDARR_STICKY_ERROR(name, kind) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, FaultKind::kind}
inline constexpr auto kStickyErrorTypes = std::to_array<StickyErrorType>({
    CUDARR_STICKY_ERROR(ILLEGAL_ADDRESS, kIllegalAddress),
    CUDARR_STICKY_ERROR(MISALIGNED_ADDRESS, kMisalignedAddress),
    CUDARR_STICKY_ERROR(INVALID_ADDRESS_SPACE, kInvalidAddressSpace),
    CUDARR_STICKY_ERROR(ASSERT, kAssert),
    CUDARR_STICKY_ERROR(ILLEGAL_INSTRUCTION, kIllegalInstruction),
    CUDARR_STICKY_ERROR(INVALID_PC, kInvalidPc),
    CUDARR_STICKY_ERROR(HARDWARE_STACK_ERROR, kOther),  // An overflow or a corruption.
    CUDARR_STICKY_ERROR(LAUNCH_FAILED, kOther),
    CUDARR_STICKY_ERROR(LAUNCH_TIMEOUT, kOther),
    CUDARR_STICKY_ERROR(TENSOR_MEMORY_LEAK, kOther),
    CUDARR_STICKY_ERROR(CONTAINED, kOther),
    CUDARR_STICKY_ERROR(MPS_CLIENT_TERMINATED, kOther),
    CUDARR_STICKY_ERROR(EXTERNAL_DEVICE, kOther),
    CUDARR_STICKY_ERROR(ECC_UNCORRECTABLE, kOther),
    CUDARR_STICKY_ERROR(NVLINK_UNCORRECTABLE, kOther),
});
#undef CUDARR_STICKY_ERROR

// Null if `code` is not a sticky error.
inline const StickyErrorType* find_sticky_error_type(int32_t code) {
  const auto* type = std::ranges::find_if(
      kStickyErrorTypes, [code](const StickyErrorType& each) { return static_cast<int32_t>(each.code) == code; });
  return type != kStickyErrorTypes.end() ? type : nullptr;
}

}  // namespace cudarr
