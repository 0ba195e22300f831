// Compares the histories that cudarr recovers from the dumps of collect.sh with the inline engine's recordings.
//
// Each lane is compared on its own, because diverged lanes may run in another order. A history that starts at the
// kernel's entry is aligned by position. A suffix is aligned with the visit of the lane's stop PC whose recorded
// registers are closest to the stopped ones.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace cudarr::test::planted {

enum class DumpVariant : uint8_t {
  kWhole,
  kMemoryRemoved,  // Edited to have no memory sections, as with the skip flags.
  kInputChanged,   // Edited to have a flipped bit in some of the words that the kernel loaded.
};

// A value is one register that one step wrote in one lane.
struct ValueCounts {
  uint64_t total = 0;
  uint64_t different = 0;
  uint64_t on_different_path = 0;  // Of a step that is not the recorded one.
  uint64_t excluded = 0;           // Different, but also between any two runs: see RegisterResult::varying.
  uint64_t unchecked = 0;          // The recording lacks the value.

  bool is_correct() const { return different + on_different_path == 0; }
};

struct Comparison {
  std::array<ValueCounts, 4> values;  // By Evidence.
  ValueCounts inferred_registers;     // Those before the first step of a suffix.
  uint64_t dump_count = 0;
  uint64_t whole_history_count = 0, suffix_count = 0, different_path_count = 0;  // In lanes.
  uint64_t convergence_count = 0;        // Lanes that are compared only up to a BRA.DIV whose outcome differs.
  uint64_t unmatched_stop_count = 0;     // Suffixes for which no recorded visit has exactly the stopped registers.
  uint64_t correct_fault_count = 0;      // Dumps in which each reported thread and address is a planted one.
  uint64_t wrong_fault_count = 0;        // In the remaining dumps no thread is reported.
  std::vector<std::string> differences;  // The first of each kind in each dump.
};

// Compares each dump in `directory`, or only those of `kernel_names` if there are any. Throws if a file is unreadable.
Comparison compare_dumps(const std::filesystem::path& directory, DumpVariant variant,
                         const std::filesystem::path& listing_directory,
                         const std::vector<std::string>& kernel_names = {});

}  // namespace cudarr::test::planted
