// Prints comparisons of emulated launches with the GPU.
#pragma once

#include <string>

#include "tests/launches/emulated_launch.h"

namespace cudarr::test {

// One line; more follow if the comparison is not exact.
std::string describe_comparison(const Comparison& comparison, const std::string& symbol, const Code& code);

struct ComparisonTotals {
  unsigned exact_count = 0, unknown_count = 0, wrong_count = 0, error_count = 0;  // Launches.
  uint64_t equal_byte_count = 0, step_count = 0;

  void add_comparison(const Comparison& comparison);
  std::string to_string() const;
  int get_exit_status() const { return wrong_count + error_count == 0 ? 0 : 1; }
};

// Prints each instruction of one warp, with the registers that it wrote in one lane.
class StepPrinter final : public emulator::Observer {
 public:
  StepPrinter(const Code& code, Dim3 block_index, unsigned thread_index)
      : code_(code), block_index_(block_index), thread_index_(thread_index) {}
  void after_instruction(emulator::WarpEvent& event) override;

 private:
  const Code& code_;
  Dim3 block_index_;
  unsigned thread_index_;
};

}  // namespace cudarr::test
