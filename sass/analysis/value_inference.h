// Static inference on a register's value: which pointer argument it derives from, and which floats it holds.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sass/analysis/liveness.h"
#include "sass/code.h"
#include "sass/semantics/operation.h"

namespace cudarr {

// Of one register. For a double it is the upper one; the 16-bit formats come in pairs.
enum class FloatFormat : uint8_t { kSingle, kDouble, kHalf, kBfloat16 };

// For each instruction, the registers that may hold bits of a floating-point result before it. Where
// infer_computed_format() says only what is certain, this errs towards more registers. All of `code` must be decoded.
std::vector<RegisterSet> find_float_results(const Code& code);

class ValueInference {
 public:
  // All of the code must be decoded.
  ValueInference(const Code& code, const KernelLayout& layout);

  // The offset in constant bank 0 of the argument that is the base of the address of `access` on every path.
  std::optional<uint32_t> find_base_argument(InstructionIndex at, const Access& access);
  // The format in which arithmetic left `reg` before the instruction. None for a constant, an integer or a mere copy.
  std::optional<FloatFormat> infer_computed_format(InstructionIndex at, Register reg);
  // The format in which the instruction's result in `reg` is used: none for an integer, `fallback` if no use is found.
  std::optional<FloatFormat> infer_used_format(InstructionIndex at, Register reg, FloatFormat fallback);

 private:
  struct Definitions {
    std::vector<InstructionIndex> found;
    bool from_caller = false, from_unknown = false;
  };
  struct Base;

  const sass::Operation& get_operation(InstructionIndex index);
  Definitions find_definitions(InstructionIndex at, Register reg, unsigned call_depth = 0) const;
  bool survives_call(const Instruction& call, Register reg, unsigned call_depth, Definitions& into) const;
  Base find_base(InstructionIndex at, Register reg);
  Base find_base(InstructionIndex at, const sass::Source& source, unsigned word);
  Base find_constant_base(unsigned bank, int64_t offset) const;
  Base find_result_base(InstructionIndex index, Register reg);
  void add_formats(InstructionIndex at, Register reg, bool permuted, std::vector<FloatFormat>& formats);

  const Code& code_;
  uint32_t parameter_base_;
  std::vector<std::vector<InstructionIndex>>
      predecessors_;  // A call counts as falling through to its next instruction.
  std::vector<bool> is_callee_;
  std::vector<InstructionIndex> shared_stores_;
  std::map<InstructionIndex, sass::Operation> operations_;  // Those that a search has reached.

  // The state of one search.
  std::vector<std::pair<InstructionIndex, Register>> search_stack_;
  unsigned visit_count_ = 0;
};

}  // namespace cudarr
