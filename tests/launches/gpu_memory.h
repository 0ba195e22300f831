// Reads the memory of a stopped program in large chunks, since each copy may wait for the GPU's other processes.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "tests/launches/injected_program.h"

namespace cudarr::test {

class GpuMemory {
 public:
  explicit GpuMemory(const InjectedProgram& program) : program_(program) {}

  void add_allocation(MemoryRange range) { allocations_[range.address] = {range}; }
  // Returns the contents of an allocation, which the two functions below then leave out.
  CapturedRegion capture_allocation(MemoryRange range);
  // The allocations that the 64-bit words of `roots` point into, directly or not, if they have at most `max_bytes`.
  std::optional<std::vector<CapturedRegion>> capture_reachable(std::vector<Bytes> roots, uint64_t max_bytes);
  // The parts of allocations in the page at `first`.
  std::vector<CapturedRegion> fetch_page(uint64_t first);
  // Sets `after` in each of `regions`.
  void read_results(std::vector<CapturedRegion>& regions);

 private:
  struct Allocation {
    MemoryRange range;
    bool is_captured = false;
  };

  Allocation* find_allocation(uint64_t address);
  Bytes read_range(MemoryRange range);  // It lies in one allocation.

  const InjectedProgram& program_;
  std::map<uint64_t, Allocation> allocations_;  // By address.
  std::map<uint64_t, Bytes> chunks_;            // By address.
};

}  // namespace cudarr::test
