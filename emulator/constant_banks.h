// Constant memory, and the values that the driver puts there for a launch.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/result.h"
#include "emulator/decoded_program.h"
#include "emulator/launch.h"

namespace cudarr::emulator {

struct ConstantValue {
  uint64_t bits = 0;
  UnknownReason reason = UnknownReason::kNone;
};

// Reads `size` bytes, at most 8.
inline ConstantValue read_constant(const Launch& launch, unsigned bank_index, uint64_t offset, unsigned size) {
  if (bank_index >= kConstantBankCount || offset + size > launch.constant_banks[bank_index].bytes.size())
    return {.reason = UnknownReason::kUnavailableMemory};
  const MemoryImage& bank = launch.constant_banks[bank_index];
  ConstantValue value;
  std::memcpy(&value.bits, &bank.bytes[offset], size);
  if (!bank.reasons.empty()) value.reason = find_reason(&bank.reasons[offset], size);
  return value;
}

// Writes the low word of `value` to `lanes` of a row.
inline void write_constant(sass::RegisterFile& registers, sass::Slot slot, ConstantValue value, LaneMask lanes) {
  if (value.reason == UnknownReason::kNone)
    registers.fill_row(slot, value.bits, lanes);
  else
    registers.set_unknown(slot, lanes, value.reason);
}

// Checks `launch`, and returns it with bank 0, the windows, the stack and the addresses of external symbols filled in.
Result<Launch> prepare_launch(const DecodedProgram& program, Launch launch);

}  // namespace cudarr::emulator
