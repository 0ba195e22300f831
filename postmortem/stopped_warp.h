// Translates a warp of a snapshot into the terms of a trace.
#pragma once

#include "postmortem/snapshot.h"

namespace cudarr {

// The result has no exception yet, and no `next` for the lanes that are inside a driver routine.
Result<StoppedWarp> read_stopped_warp(const Snapshot& snapshot, const Code& code, const WarpState& state);

// The call from which `lane` entered a driver routine: `last_call` if that is known, or else the one that precedes the
// lane's return address in `registers`.
std::optional<InstructionIndex> find_driver_call(const Code& code, const Registers& registers, unsigned lane,
                                                 std::optional<InstructionIndex> last_call = std::nullopt);

// Makes every register of `lanes` unknown, including the uniform ones, unless `lanes` is empty.
void invalidate_registers(Registers& registers, LaneMask lanes);

// `error_instruction` is the one at `state.error_pc`. `running` is the kind for a warp that has not faulted.
std::optional<Exception> get_warp_exception(const Code& code, const WarpState& state, const StoppedWarp& stopped,
                                            std::optional<InstructionIndex> error_instruction,
                                            std::optional<FaultKind> running);

}  // namespace cudarr
