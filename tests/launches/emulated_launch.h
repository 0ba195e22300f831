// Emulates a captured launch, and compares its stores with the GPU's.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "emulator/grid.h"
#include "tests/launches/loaded_kernel.h"

namespace cudarr::test {

struct DifferingWord {
  uint64_t address = 0;  // A multiple of 4.
  uint32_t before = 0, expected = 0, emulated = 0;
};

// Each byte that the emulator stored is counted once. If the whole grid ran, so is each that only the GPU changed.
struct Comparison {
  static constexpr size_t kMaxDifferingWordCount = 4;

  emulator::GridResult run;
  uint64_t equal_count = 0;
  uint64_t changed_count = 0;  // Those among the equal bytes that had another value before the launch.
  uint64_t differing_count = 0;
  // Unequal bytes that an atomic operation updated, when only some blocks ran: other blocks may update them too.
  uint64_t contended_count = 0;
  std::map<UnknownReason, uint64_t> unknown_counts;
  std::vector<DifferingWord> differing_words;
  std::vector<InstructionIndex> unsupported_instructions;  // All in the kernel, executed or not.

  bool is_completed() const { return run.status == emulator::RunStatus::kCompleted; }
  // Lost lanes are not wrong, since they are reported; a fault or a deadlock that the GPU did not have is.
  bool is_wrong() const {
    return differing_count != 0 || !(is_completed() || run.status == emulator::RunStatus::kIncomplete);
  }
  bool is_exact() const { return is_completed() && equal_count != 0 && differing_count == 0 && unknown_counts.empty(); }
};

struct EmulationOptions {
  emulator::GridOptions grid{.run = {.max_step_count = 100'000'000}, .thread_count = 1};
  // Returns the regions in the page at an address, without `after`. They are added to the launch.
  std::function<std::vector<CapturedRegion>(uint64_t)> fetch_page;
};

class EmulatedLaunch final : emulator::MemorySource, emulator::Observer {
 public:
  // Both arguments must outlive this. The `after` bytes of `launch` are not needed until compare_stores().
  EmulatedLaunch(const LoadedKernel& kernel, CapturedLaunch& launch, EmulationOptions options);

  Result<> run();
  Comparison compare_stores();

 private:
  void read_page(DeviceAddress first, emulator::Page& page) const override;
  void before_access(emulator::WarpEvent& event, const emulator::LaneAccess& access) override;
  void add_region(const CapturedRegion& region) const;
  void initialize_variables(emulator::Launch& launch);
  Result<> run_blocks(const emulator::Program& program, const emulator::Launch& launch);
  void compare_region(const CapturedRegion& region, std::span<const emulator::AddressRange> stores);

  const LoadedKernel& kernel_;
  CapturedLaunch& launch_;
  EmulationOptions options_;
  mutable std::mutex source_mutex_;
  mutable emulator::RegionSource source_;
  std::map<uint64_t, Bytes> relocated_regions_;  // Variables with the emulated code's addresses for the GPU's.
  emulator::GlobalMemory memory_{*this};
  std::set<uint64_t> atomic_words_;  // Addresses, multiples of 4.
  Comparison comparison_;
};

}  // namespace cudarr::test
