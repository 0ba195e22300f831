// Memory and machine code by reference.
//
// A reference is an address, "0x7f0000000100", as the stop's thread sees it. For another space or another thread it
// names both: "shared:0x400:33" or "constant3:0x10:1".
#pragma once

#include "cli/dap/target.h"

namespace cudarr::dap {

std::string format_hex_address(DeviceAddress address);
std::string format_memory_reference(const Target& target, ThreadPosition thread_position, const MemoryExtent& extent);
Result<DeviceAddress> parse_address(std::string_view text);  // Decimal, or hexadecimal after "0x".

// The bytes up to the first that was not recorded, and how many from there on were not.
struct MemoryRun {
  DeviceAddress address;
  Bytes bytes;
  uint64_t unknown_byte_count = 0;
  bool assumed = false;  // As in MemoryValue.
};
Result<MemoryRun> read_memory_run(Target& target, std::string_view reference, int64_t offset, uint64_t count);

struct ListedInstruction {
  DeviceAddress address;
  std::optional<std::string> text;  // Nothing where no code was recorded.
  std::string function;             // Only at its first instruction.
  std::string file;
  uint32_t line = 0;
};
Result<std::vector<ListedInstruction>> disassemble(Target& target, DeviceAddress base, int64_t first, uint64_t count);

}  // namespace cudarr::dap
