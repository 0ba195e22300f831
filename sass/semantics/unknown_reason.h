// Why a lane's value or a byte of memory is not known.
#pragma once

#include <cstdint>

namespace cudarr {

// Traces store the numbers, so a new reason goes just before kCount.
enum class UnknownReason : uint8_t {
  kNone,                    // The value is known. Memory has a reason for each byte.
  kUninitialized,           // Nothing has written it.
  kUnsupportedInstruction,  // It depends on an instruction form that has no semantics.
  kUnmodeledValue,          // The form is accepted, but its result has no model: a texture fetch, for example.
  kHardwareInput,           // It depends on a clock, an SM id or other state that the program does not determine.
  kUnavailableMemory,       // It was loaded from memory whose contents are not available.
  kDriverRoutine,           // A routine of the driver, such as malloc, returned it or may have overwritten it.
  kUnmapped,                // Only of a byte of memory: no mapping contains it, so an access faults.
  kMemoryLimit,             // It was loaded from memory that the emulator had no room to cache.
  kFaultingAccess,          // It was loaded by an access that faulted.
  kUnknownAddress,          // It was loaded from an unknown address.
  kMissingStore,            // A lost lane, or a store to an unknown address, might have changed it.
  kLostLane,                // It depends on a lane whose history has ended.
  kInactiveLane,            // It was read from a lane that did not execute the instruction.
  kOverwrittenMemory,       // It was loaded from memory that the launch has since overwritten.
  kConcurrentAccess,        // An atomic or volatile access returned it, in an order that was not recorded.
  kContradicted,            // With the memory as it is now, the history would contradict the stopped GPU.
  kBeforeHistory,           // It depends on a step before the first one that is known.
  kCount,
};

}  // namespace cudarr
