// .debug_frame. libdw cannot read it: it keeps rules in an array, and NVIDIA's register numbers run to 0x0b000000.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "sass/code.h"

namespace cudarr {

// NVIDIA's debug information numbers a register with its class in the top byte. Empty if `number` is no register.
std::optional<Register> decode_dwarf_register(uint64_t number);

class FrameTable {
 public:
  // The section must be relocated, and outlive this.
  explicit FrameTable(std::span<const uint8_t> debug_frame);

  // At least one rule, the first at the function's start.
  std::vector<UnwindRule> get_unwind_rules(const Code& code, const Function& function) const;

 private:
  struct Entry {
    std::span<const uint8_t> cie;  // The CIE after its id.
    std::span<const uint8_t> program;
  };
  std::map<DeviceAddress, Entry> entries_;
};

}  // namespace cudarr
