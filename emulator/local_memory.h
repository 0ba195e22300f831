// The stacks of one warp. As in the hardware, the words of all lanes at one address are adjacent.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sass/semantics/register_file.h"

namespace cudarr::emulator {

class LocalMemory {
 public:
  struct Word {
    sass::LaneRow values;
    sass::LaneRow reasons;  // Each byte is the UnknownReason of that byte of the value.
    // The bits that are known although their byte is not. Compilers spill words in which only some bits hold
    // predicates.
    sass::LaneRow known_bits;
  };

  // Makes all bytes below `end_address` unknown, with `reason`.
  void reset(uint64_t end_address, UnknownReason reason) {
    words_.clear();
    end_word_ = (end_address + 3) / 4;
    initial_reason_ = reason;
  }

  // `address` must be below the end. The reference is valid until a lower address is accessed.
  Word& get_word(uint64_t address) {
    const uint64_t depth = end_word_ - 1 - (address / 4);
    if (depth >= words_.size()) [[unlikely]]
      grow(depth + 1);
    return words_[depth];
  }

  void read(unsigned lane, uint64_t address, std::span<uint8_t> bytes, UnknownReason* reasons);
  void write(unsigned lane, uint64_t address, std::span<const uint8_t> bytes, const UnknownReason* reasons);

 private:
  void grow(size_t word_count);

  std::vector<Word> words_;  // From the top of the stack downwards.
  uint64_t end_word_ = 0;
  UnknownReason initial_reason_ = UnknownReason::kUninitialized;
};

}  // namespace cudarr::emulator
