// What the accesses of a re-executed block say about the memory of the stopped GPU.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "emulator/observer.h"
#include "postmortem/reexecution/byte_set.h"

namespace cudarr::reexecution {

// One 32-bit word that a lane moved between a register and memory.
struct WordAccess {
  uint32_t step = 0;  // Into the warp's retained steps.
  uint8_t word = 0;   // Into the registers of the access.
};

// A load of a word that the same thread had stored last.
struct ForwardedWord {
  WordAccess load, store;
};

// The last store to a word.
struct StoredWord {
  Space space = Space::kGlobal;
  DeviceAddress address;
  uint8_t warp = 0, lane = 0;
  WordAccess store;
  std::optional<uint32_t> value;
  uint32_t barrier_count = 0;        // Barriers that the warp had executed.
  uint32_t unknown_store_count = 0;  // Stores to unknown addresses that preceded it.
  bool is_contended = false;         // Another thread stored to it too, in an unknown order.
};

// Finds the bytes of global memory that a block reads and then overwrites.
class OverwriteTracker {
 public:
  void add_access(const emulator::LaneAccess& access);
  ByteSet& get_overwritten_bytes() { return overwritten_; }

 private:
  static constexpr size_t kWordCount = emulator::kPageBytes / 64;
  struct PageState {
    std::array<uint64_t, kWordCount> loaded{}, stored{};  // `loaded` before the first store.
  };

  std::unordered_map<uint64_t, PageState> pages_;
  ByteSet overwritten_;
};

class StoreTracker {
 public:
  struct Context {
    unsigned warp = 0;
    uint32_t barrier_count = 0;
    const sass::RegisterFile& registers;
    std::optional<uint32_t> step;          // Absent unless the step is retained and moves whole words of registers.
    std::optional<sass::Slot> first_slot;  // Of the registers that such a step stores.
  };
  // `forwarded` has a list for each lane.
  void add_access(const emulator::LaneAccess& access, const Context& context,
                  std::span<std::vector<ForwardedWord>, kLanes> forwarded);
  std::vector<StoredWord> list_last_stores() const;  // Without the contended ones.
  bool has_store_to_unknown_address(Space space) const;

 private:
  std::unordered_map<uint64_t, StoredWord> last_stores_;
  uint32_t unknown_store_count_ = 0;
  unsigned unknown_store_spaces_ = 0;  // A bit for each Space.
};

}  // namespace cudarr::reexecution
