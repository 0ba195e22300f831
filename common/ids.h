// Distinct types for things that are all integers.
#pragma once

#include <bit>
#include <compare>
#include <cstdint>
#include <vector>

namespace cudarr {

template <class Tag, class Integer>
struct Id {
  Integer value = 0;

  constexpr Id() = default;
  constexpr explicit Id(uint64_t number) : value(static_cast<Integer>(number)) {}
  constexpr auto operator<=>(const Id&) const = default;
  constexpr Id operator+(uint64_t distance) const { return Id(value + distance); }
  constexpr Id operator-(uint64_t distance) const { return Id(value - distance); }
  constexpr Integer operator-(Id other) const { return value - other.value; }
};

using RunId = Id<struct RunTag, uint32_t>;                     // One process, run once. From 0.
using LaunchId = Id<struct LaunchTag, uint64_t>;               // Counts a run's kernel launches from 1.
using KernelId = Id<struct KernelTag, uint32_t>;               // From 0, as are all below.
using CodeId = Id<struct CodeTag, uint32_t>;                   // A kernel's code and the functions that it calls.
using WarpId = Id<struct WarpTag, uint32_t>;                   // A recorded warp.
using StackId = Id<struct StackTag, uint32_t>;                 // A host call stack.
using InstructionIndex = Id<struct InstructionTag, uint32_t>;  // Into Code::instructions.
using WarpStep = Id<struct WarpStepTag, uint64_t>;             // Counts one warp's recorded steps.
using StepIndex = Id<struct StepTag, uint64_t>;                // A step's number, unique in the trace.
using CodeOffset = Id<struct CodeOffsetTag, uint32_t>;         // Bytes from the start of a code section.
using DeviceAddress = Id<struct DeviceAddressTag, uint64_t>;   // Global or code; in other spaces an offset.

using Bytes = std::vector<uint8_t>;

inline constexpr unsigned kLanes = 32;

// A set of lanes. Iterating gives their numbers, lowest first.
struct LaneMask {
  uint32_t bits = 0;

  static constexpr LaneMask all() { return {~0U}; }
  static constexpr LaneMask only(unsigned lane) { return {1U << lane}; }
  static constexpr LaneMask first(unsigned count) { return {count >= kLanes ? ~0U : (1U << count) - 1}; }

  constexpr bool has(unsigned lane) const { return (bits >> lane & 1) != 0; }
  constexpr bool empty() const { return bits == 0; }
  constexpr unsigned count() const { return std::popcount(bits); }
  constexpr unsigned lowest() const { return std::countr_zero(bits); }

  constexpr bool operator==(const LaneMask&) const = default;
  constexpr LaneMask operator~() const { return {~bits}; }
  constexpr LaneMask operator&(LaneMask other) const { return {bits & other.bits}; }
  constexpr LaneMask operator|(LaneMask other) const { return {bits | other.bits}; }
  constexpr LaneMask& operator&=(LaneMask other) { return *this = *this & other; }
  constexpr LaneMask& operator|=(LaneMask other) { return *this = *this | other; }

  struct Iterator {
    uint32_t remaining_bits;
    constexpr unsigned operator*() const { return std::countr_zero(remaining_bits); }
    constexpr void operator++() { remaining_bits &= remaining_bits - 1; }
    constexpr bool operator==(const Iterator&) const = default;
  };
  constexpr Iterator begin() const { return {bits}; }
  constexpr Iterator end() const { return {0}; }
};

// The size of a grid or block, or coordinates in one.
struct Dim3 {
  uint32_t x = 0, y = 0, z = 0;

  constexpr bool operator==(const Dim3&) const = default;
  constexpr uint64_t volume() const { return uint64_t{x} * y * z; }
  // The linear index of `coordinates` in this grid or block, with x varying fastest, and its inverse. No size may be 0.
  constexpr uint64_t to_linear_index(Dim3 coordinates) const {
    return coordinates.x + (uint64_t{x} * (coordinates.y + (uint64_t{y} * coordinates.z)));
  }
  constexpr Dim3 to_coordinates(uint64_t linear_index) const {
    return {static_cast<uint32_t>(linear_index % x), static_cast<uint32_t>(linear_index / x % y),
            static_cast<uint32_t>(linear_index / x / y)};
  }
};

}  // namespace cudarr
