// The encoding of steps and registers in a trace. docs/trace-format.md specifies the bytes.
#pragma once

#include <span>
#include <vector>

#include "common/result.h"
#include "schema/limits.h"
#include "schema/steps.h"

namespace cudarr {

// An encoded chunk, whose size a recorder can check before it decides to retain it.
struct PackedChunk {
  uint32_t step_count = 0;
  Bytes bytes;
};

PackedChunk pack_chunk(const Code& code, const StepChunk& chunk);
Result<StepChunk> unpack_chunk(const Code& code, const PackedChunk& packed);
// Replaces `steps` with the chunk's, without `first_word`. Returns StepChunk::after_gap.
Result<bool> unpack_control_flow(const Code& code, const PackedChunk& packed, std::vector<Step>& steps);

// The registers of several warps, each predicted from the one before.
Bytes pack_registers(std::span<const Registers> warps);
Result<std::vector<Registers>> unpack_registers(std::span<const uint8_t> packed, size_t warps, MemoryBudget& budget);
Result<Registers> unpack_keyframe(std::span<const uint8_t> packed);  // The registers of one warp.

}  // namespace cudarr
