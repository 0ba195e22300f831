#include "replayer/store_targets.h"

#include <algorithm>

#include "sass/analysis/value_inference.h"

namespace cudarr {
namespace {

// Origins relies on these, and code from a trace is not trusted.
bool is_analyzable(const Instruction& instruction) {
  return instruction.decoded && std::ranges::all_of(instruction.accesses, [](const Access& access) {
           return (!access.wide_base || access.base) && (!access.wide_uniform || access.uniform);
         });
}

}  // namespace

StoreTargets find_store_targets(const Code& code, const KernelLayout& layout) {
  if (!std::ranges::all_of(code.instructions, is_analyzable)) return {.has_unknown_target = true};
  StoreTargets targets;
  ValueInference origins(code, layout);
  for (InstructionIndex index; index.value < code.instructions.size(); index = index + 1) {
    for (const Access& access : code[index].accesses) {
      if (access.kind == AccessKind::kRead || (access.space != Space::kGlobal && access.space != Space::kGeneric))
        continue;
      const auto argument = access.size > 0 ? origins.find_base_argument(index, access) : std::nullopt;
      targets.has_unknown_target = !argument;
      if (!argument) return targets;
      targets.argument_offsets.insert(*argument - layout.parameter_base);
    }
  }
  return targets;
}

}  // namespace cudarr
