// Moves the program's instructions into a traced copy, and relocates their code addresses.
#pragma once

#include <vector>

#include "common/result.h"
#include "recorder/inline/rewrite/assembler.h"
#include "recorder/inline/rewrite/plan.h"

namespace cudarr {

// A range of the original code, and its offset in the mirror.
struct MirroredRange {
  DeviceAddress start, end;
  uint64_t offset = 0;  // From the copy's start.
};

class Relocator {
 public:
  Relocator(Assembler& out, const KernelImage& kernel, const Plan& plan);

  Label label(InstructionIndex index) const { return labels_[index.value]; }  // Of the first of a segment.
  const sm90::Word& word(InstructionIndex index) const { return words_[index.value]; }

  // Comes first in the copy. Emits nothing for code without indirect jumps.
  Result<> emit_mirror();
  const std::vector<MirroredRange>& mirrored_ranges() const { return ranges_; }
  // Returns the position at which the instruction runs. A call that leaves the Code returns to whatever comes next.
  Position emit(InstructionIndex index);

 private:
  void emit_for_ranges(InstructionIndex index, std::span<const MirroredRange> ranges);
  void emit_outside_call(InstructionIndex index);

  Assembler& out_;
  const Code& code_;
  const Plan& plan_;
  std::vector<sm90::Word> words_;
  std::vector<Label> labels_;
  std::vector<MirroredRange> ranges_;
  bool has_callees_ = false;  // In sections of their own, which a call through a pointer may reach.
  Label after_collective_;
};

// A predicate that is neither live before the instruction nor named by it.
std::optional<Register> find_dead_predicate(const Plan& plan, const Code& code, InstructionIndex index);

}  // namespace cudarr
