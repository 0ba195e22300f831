// The barriers of a block: BAR and B2R.
#pragma once

#include "emulator/cluster.h"

namespace cudarr::emulator {

void execute_block_barrier(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);
void read_barrier_result(Warp& warp, const DecodedInstruction& instruction, LaneMask lanes);

}  // namespace cudarr::emulator
