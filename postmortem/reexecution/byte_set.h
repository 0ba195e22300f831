// A set of addresses of global memory.
#pragma once

#include <algorithm>
#include <bitset>
#include <unordered_map>

#include "emulator/global_memory.h"

namespace cudarr::reexecution {

class ByteSet {
 public:
  using PageBits = std::bitset<emulator::kPageBytes>;

  // Null if no byte of the page that contains `address` is in the set.
  const PageBits* find_page(uint64_t address) const {
    const auto found = pages_.find(address / emulator::kPageBytes);
    return found == pages_.end() ? nullptr : &found->second;
  }
  void insert(uint64_t address) { pages_[address / emulator::kPageBytes].set(address % emulator::kPageBytes); }
  void insert(const ByteSet& other) {
    for (const auto& [index, bits] : other.pages_) pages_[index] |= bits;
  }
  bool includes(const ByteSet& other) const {
    return std::ranges::all_of(other.pages_, [&](const auto& page) {
      const PageBits* bits = find_page(page.first * emulator::kPageBytes);
      return bits != nullptr && (page.second & ~*bits).none();
    });
  }

 private:
  std::unordered_map<uint64_t, PageBits> pages_;
};

}  // namespace cudarr::reexecution
