// Which registers hold a value that a thread may still read.
#pragma once

#include <bitset>
#include <span>
#include <utility>
#include <vector>

#include "sass/code.h"

namespace cudarr {

class RegisterSet {
 public:
  static constexpr size_t kSize = 4 * 256;
  static constexpr size_t get_bit_index(Register reg) {
    return (std::to_underlying(reg.kind) * size_t{256}) + reg.number;
  }

  bool has(Register reg) const { return bits_[get_bit_index(reg)]; }
  void add(Register reg) { bits_.set(get_bit_index(reg)); }
  void remove(Register reg) { bits_.reset(get_bit_index(reg)); }
  void add(std::span<const Register> registers) {
    for (const Register reg : registers) add(reg);
  }
  // Every register that the instruction reads, writes or is guarded by.
  void add(const Instruction& instruction);

  RegisterSet& operator|=(const RegisterSet& other) {
    bits_ |= other.bits_;
    return *this;
  }
  bool operator==(const RegisterSet&) const = default;

 private:
  std::bitset<kSize> bits_;
};

// Whether the instruction after it can be the next to run.
bool may_fall_through(const Instruction& instruction);

// Whether a call may go to code that the Code lacks, such as a driver routine.
bool may_call_outside(const Instruction& instruction);

// The registers that may be live before each instruction, following calls and returns. All must be decoded.
// This is a thread's view: it says nothing of uniform registers that other lanes of a divergent warp still need.
std::vector<RegisterSet> compute_live_registers(const Code& code);

}  // namespace cudarr
