// Computes a probe's trials with cudarr's semantics.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "sass/semantics/operation.h"
#include "tests/forms/probe.h"

namespace cudarr::test {

class ProbeModel {
 public:
  // `probe` and `pool` must outlive the model.
  ProbeModel(const Probe& probe, OperandPool& pool);
  ~ProbeModel();

  bool is_supported() const;
  bool is_approximate() const { return operation_.exactness == sass::Exactness::kApproximate; }

  // These two require is_supported(). Bits that the semantics leave unknown are 0 in `known_bits`.
  void run_trial(size_t trial_index, TrialResult& result, TrialResult& known_bits);
  // Returns "R32=0x00000001 P2=1" for the inputs of one lane.
  std::string describe_inputs(size_t trial_index, unsigned lane);

 private:
  class Emulation;

  void load_inputs(size_t trial_index);

  const Probe& probe_;
  OperandPool& pool_;
  sass::Operation operation_;
  std::unique_ptr<sass::RegisterFile> registers_ = std::make_unique<sass::RegisterFile>();
  std::unique_ptr<Emulation> emulation_;  // For an operation without an evaluator.
};

}  // namespace cudarr::test
