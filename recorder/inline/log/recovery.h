// Reads the history of a stopped block out of its logs, and turns the state of its warps back into the program's own.
#pragma once

#include "recorder/inline/log/streamed_warps.h"
#include "recorder/stop/stopped_block.h"

namespace cudarr {

struct RecoverySources {
  const DebuggerApi& api;
  const TracedCopy& copy;
  const LogMemory& memory;
  uint32_t rings = 0;
  Pool& pool;  // Drained since the GPU stopped.
  StreamedWarps& streamed;
};

Result<> recover_block(const RecoverySources& sources, StoppedBlock& block);

// The program's instruction at exactly `pc` in the copy.
std::optional<InstructionIndex> find_original_instruction(const TracedCopy& copy, DeviceAddress pc);

}  // namespace cudarr
