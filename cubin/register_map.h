// .nv_debug_info_reg_sass. DWARF puts a variable in a PTX register; this says where that is at each instruction.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sass/instruction.h"

namespace cudarr {

// The location of 32 bits of a PTX register, or of all of a smaller one.
struct RegisterLocation {
  unsigned part = 0;      // 0 for the lowest bits.
  CodeOffset start, end;  // From the function's start: the instruction that writes it, as a rule, and its last use.
  std::optional<Register> reg;  // The register that holds it or, if it is spilled, the one that `offset` counts from.
  bool high_half = false;
  bool spilled = false;  // To local memory.
  int32_t offset = 0;
};

class RegisterMap {
 public:
  // The section must outlive this.
  explicit RegisterMap(std::span<const uint8_t> section);

  std::span<const RegisterLocation> find_locations(std::string_view function, std::string_view ptx_register) const;

 private:
  std::map<std::pair<std::string_view, std::string_view>, std::vector<RegisterLocation>> locations_;
};

}  // namespace cudarr
