// Lowers and evaluates single instructions from their text.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <memory>
#include <string_view>

#include "sass/decode/decoder.h"
#include "sass/semantics/lower.h"

namespace cudarr::sass {

// `immediate` is bits 32 to 63 of the encoding, which hold a floating-point immediate.
inline Operation lower_text(std::string_view text, uint32_t immediate = 0, std::string_view architecture = "sm_90") {
  Instruction instruction;
  decode_instruction({.text = text, .immediate = immediate}, instruction);
  return lower(instruction, get_target(architecture));
}

inline bool is_supported(std::string_view text) { return lower_text(text).family != Family::kUnsupported; }

// A warp whose registers start uninitialized. A predicate's value is 0 or 1.
class TestWarp {
 public:
  struct Assignment {
    std::string_view name;
    uint32_t value;
  };

  TestWarp(std::initializer_list<Assignment> assignments = {}) {
    for (const auto& [name, value] : assignments) set(name, value);
  }

  static Slot find_slot(std::string_view name) { return get_slot(parse_register(name).value()); }

  void set(std::string_view name, KnownBits bits, LaneMask lanes = LaneMask::all()) {
    for (const unsigned lane : lanes) registers->write_bits(find_slot(name), lane, bits, UnknownReason::kHardwareInput);
  }

  TestWarp& run(std::string_view text, uint32_t immediate = 0, LaneMask lanes = LaneMask::all()) {
    const Operation operation = lower_text(text, immediate);
    EXPECT_NE(operation.evaluator, nullptr) << text;
    if (operation.evaluator != nullptr) evaluate(operation, *registers, lanes);
    return *this;
  }

  KnownBits get_bits(std::string_view name, unsigned lane = 0) const {
    return registers->read_bits(find_slot(name), lane);
  }

  uint32_t get(std::string_view name, unsigned lane = 0) const {
    EXPECT_TRUE(get_bits(name, lane).is_known()) << name << " is unknown in lane " << lane;
    return get_bits(name, lane).value;
  }

  std::unique_ptr<RegisterFile> registers = std::make_unique<RegisterFile>();
};

}  // namespace cudarr::sass
