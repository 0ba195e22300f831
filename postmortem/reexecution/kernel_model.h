// A launch of a stopped GPU, in the emulator's terms.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "emulator/launch.h"
#include "emulator/program.h"
#include "postmortem/captured_block.h"
#include "sass/analysis/liveness.h"
#include "sass/semantics/operation.h"

namespace cudarr::reexecution {

std::vector<emulator::ExternalSymbol> list_external_symbols(const KernelImage& kernel);

// The global memory of a snapshot.
class SnapshotMemory final : public emulator::MemorySource {
 public:
  explicit SnapshotMemory(const Snapshot& snapshot) : snapshot_(snapshot) {}
  void read_page(DeviceAddress first, emulator::Page& page) const override;

 private:
  const Snapshot& snapshot_;
};

// What the blocks of one launch share.
class KernelModel {
 public:
  // `block` is any block of the launch. `snapshot` and `block.kernel` must outlive the model.
  KernelModel(const Snapshot& snapshot, const CapturedBlock& block);

  const Snapshot& get_snapshot() const { return snapshot_; }
  const Code& get_code() const { return program_.get_code(); }
  const emulator::Program& get_program() const { return program_; }
  const emulator::Launch& get_launch() const { return launch_; }
  uint32_t get_shared_size() const { return launch_.static_shared_size + launch_.dynamic_shared_size; }

  // With its constant operand as an immediate, if the snapshot has that constant.
  const sass::Operation& get_operation(InstructionIndex index);

  // The instructions that can directly precede `index` in a lane. It is incomplete if `has_unknown_predecessor`.
  std::span<const InstructionIndex> get_predecessors(InstructionIndex index) const {
    return predecessors_[index.value];
  }
  // Whether a lane can also get to `index` by a return, an indirect jump or the start of the kernel.
  bool has_unknown_predecessor(InstructionIndex index) const;
  // False only if no lane that is about to execute `from` can ever get to `target`.
  bool may_reach(InstructionIndex from, InstructionIndex target);
  bool may_repeat(InstructionIndex index);
  // Whether an instruction from `index` on may read the value of `reg`. False if the code has an undecoded instruction.
  bool is_live(Register reg, InstructionIndex index);

 private:
  std::vector<bool> find_ancestors(std::vector<InstructionIndex> pending, bool enters_callers) const;

  const Snapshot& snapshot_;
  emulator::Program program_;
  emulator::Launch launch_;
  std::vector<std::unique_ptr<sass::Operation>> operations_;
  std::vector<std::vector<InstructionIndex>> predecessors_;
  std::vector<InstructionIndex> assert_calls_;
  std::vector<bool> may_leave_function_;
  std::map<InstructionIndex, std::vector<bool>> ancestors_;
  std::optional<std::vector<RegisterSet>> live_registers_;
};

// Whether the results follow from the launch, the thread's position and the registers that the instruction reads.
bool reads_launch_state(const Instruction& instruction, const sass::Operation& operation);

// The predicates that must all be true for a branch or an exit to be taken; none if something else decides that.
std::vector<Guard> list_branch_conditions(const Instruction& instruction);

}  // namespace cudarr::reexecution
