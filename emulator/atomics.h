// Atomic operations on memory.
#pragma once

#include "emulator/memory_access.h"
#include "sass/semantics/atomic_operation.h"

namespace cudarr::emulator {

// Combines each element of `bytes` with that of `operand`. An element becomes unknown if an input that it depends on
// is. Both have a reason for each byte.
void combine_elements(sass::AtomicOperation operation, sass::AtomicType type, std::span<uint8_t> bytes,
                      std::span<UnknownReason> reasons, const uint8_t* operand, const UnknownReason* operand_reasons);

// Executes the atomic `operation` of Family::kMemory for a checked access.
void update_rows(Warp& warp, const sass::Operation& operation, const LaneAccess& access);

}  // namespace cudarr::emulator
