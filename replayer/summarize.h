// Computes from a warp's steps what finishing stores: the registers before each chunk, and each chunk's summary.
#pragma once

#include <functional>

#include "schema/io/reader.h"

namespace cudarr {

// Whether all threads of the block wait at it: its one operand, apart from predicates, is the barrier's number. One
// that also counts its threads orders only some, which are not known.
bool is_block_barrier(const Instruction& instruction);

// Whether some lane of steps[index] goes into a driver routine, which leaves no steps.
bool calls_driver(const Code& code, std::span<const Step> steps, size_t index);

// The registers before the warp's first chunk, or before one that follows a gap.
Result<Registers> get_initial_registers(TraceReader& reader, WarpId warp, size_t chunk);

// Calls `visit` for each chunk in turn.
using ChunkVisitor = std::function<Result<>(size_t chunk, const Registers& before, ChunkSummary summary)>;
Result<> summarize_warp(TraceReader& reader, WarpId warp, InstructionSets& sets, const ChunkVisitor& visit);

}  // namespace cudarr
