// What cudarr knows of each SASS opcode, beyond what an Instruction says.
#pragma once

#include "sass/instruction.h"

namespace cudarr {

enum class Timing : uint8_t {
  kFixed,         // Results are ready after a stall that the compiler counts.
  kVariable,      // Operands are read and results written some time later; a scoreboard signals completion.
  kAsynchronous,  // wgmma: its registers are in use until a WARPGROUP.DEPBAR has waited for it.
};

// A kVariable instruction need not set a scoreboard of its own. Some units complete in order, and there a later
// instruction's scoreboard also covers the earlier ones.
Timing get_timing(const Instruction& instruction);

}  // namespace cudarr
