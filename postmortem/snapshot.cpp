#include "postmortem/snapshot.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace cudarr {
namespace {

struct KnownException {
  uint32_t code;
  std::string_view name;  // In cudadebugger.h, after "CUDBG_EXCEPTION_".
  FaultKind kind;
};

constexpr KnownException kExceptions[] = {
    {4, "WARP_ILLEGAL_INSTRUCTION", FaultKind::kIllegalInstruction},
    {5, "WARP_OUT_OF_RANGE_ADDRESS", FaultKind::kOutOfRange},
    {6, "WARP_MISALIGNED_ADDRESS", FaultKind::kMisalignedAddress},
    {7, "WARP_INVALID_ADDRESS_SPACE", FaultKind::kInvalidAddressSpace},
    {8, "WARP_INVALID_PC", FaultKind::kInvalidPc},
    {9, "WARP_HARDWARE_STACK_OVERFLOW", FaultKind::kStackOverflow},
    {10, "DEVICE_ILLEGAL_ADDRESS", FaultKind::kIllegalAddress},
    {12, "WARP_ASSERT", FaultKind::kAssert},
    {14, "WARP_ILLEGAL_ADDRESS", FaultKind::kIllegalAddress},
    {17, "CLUSTER_OUT_OF_RANGE_ADDRESS", FaultKind::kOutOfRange},
    {18, "CLUSTER_BLOCK_NOT_PRESENT", FaultKind::kOther},
    {19, "WARP_STACK_CANARY", FaultKind::kOther},
    {20, "WARP_TMEM_ACCESS_CHECK", FaultKind::kOther},
    {21, "WARP_TMEM_LEAK", FaultKind::kOther},
    {22, "WARP_CALL_REQUIRES_NEWER_DRIVER", FaultKind::kOther},
    {23, "WARP_MISALIGNED_PC", FaultKind::kInvalidPc},
    {24, "WARP_PC_OVERFLOW", FaultKind::kInvalidPc},
    {25, "WARP_MISALIGNED_REG", FaultKind::kIllegalInstruction},
    {26, "WARP_ILLEGAL_INSTR_ENCODING", FaultKind::kIllegalInstruction},
    {27, "WARP_ILLEGAL_INSTR_PARAM", FaultKind::kIllegalInstruction},
    {28, "WARP_OUT_OF_RANGE_REGISTER", FaultKind::kIllegalInstruction},
    {29, "WARP_INVALID_CONST_ADDR_LDC", FaultKind::kOutOfRange},
    {30, "WARP_MMU_FAULT", FaultKind::kIllegalAddress},
    {31, "WARP_ARRIVE", FaultKind::kOther},
    {32, "CLUSTER_POISON", FaultKind::kOther},
    {33, "WARP_API_STACK_ERROR", FaultKind::kStackOverflow},
    {34, "WARP_BLOCK_NOT_PRESENT", FaultKind::kOther},
    {35, "WARP_USER_STACK_OVERFLOW", FaultKind::kStackOverflow},
    {36, "TMA_SYSCALL", FaultKind::kOther},  // Since CUDA 13.3.
};

}  // namespace

Exception describe_exception(ExceptionCode code) {
  const auto* known = std::ranges::find(kExceptions, std::to_underlying(code), &KnownException::code);
  if (known != std::end(kExceptions)) return {.kind = known->kind, .driver_name = std::string(known->name)};
  return {.driver_name = format_text("exception {}", std::to_underlying(code))};
}

bool Snapshot::read_generic(const WarpState& warp, unsigned lane, DeviceAddress address,
                            std::span<uint8_t> bytes) const {
  const auto grid = read_grid(warp.slot.device, warp.grid);
  const MemoryLocation location = resolve_generic_address(address, grid ? grid->windows : std::nullopt);
  if (location.space == Space::kShared) return read_shared(warp, location.address, bytes);
  if (location.space == Space::kLocal) return read_local(warp, lane, location.address, bytes);
  return read_global(address, bytes);
}

}  // namespace cudarr
