// Turns the text of one instruction into an Instruction.
#pragma once

#include <optional>
#include <string_view>

#include "sass/instruction.h"

namespace cudarr::sass {

struct DisassemblyLine {
  std::string_view text;   // "@P0 BRA 0x130"
  uint64_t offset = 0;     // The instruction's offset, from the same base as branch targets in `text`.
  uint32_t immediate = 0;  // Bits 32 to 63 of the encoding, where a floating-point number lies.
};

// Fills in all but the address, which must be there already, the function, the source location and the targets. Returns
// the address that the instruction names as its target, if it names one.
//
// A call reads only the registers that it names, not its arguments. Before sm_90 the text leaves out the descriptor
// that a global access reads, and so does `reads`.
//
// An instruction that is guarded by !PT never runs: it has no guard, operands or effects.
std::optional<DeviceAddress> decode_instruction(const DisassemblyLine& line_info, Instruction& instruction);

}  // namespace cudarr::sass
