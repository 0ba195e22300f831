#include "sass/semantics/evaluator.h"

#include <cstdlib>
#include <string_view>

namespace cudarr::sass {

InstructionSet get_instruction_set() {
  static const InstructionSet kInstructionSet = [] {
#ifdef __x86_64__
    const char* variable = std::getenv("CUDARR_SIMD");
    const std::string_view limit = variable != nullptr ? variable : "";
    if (__builtin_cpu_supports("x86-64-v4") && limit != "baseline" && limit != "avx2") return InstructionSet::kAvx512;
    if (__builtin_cpu_supports("x86-64-v3") && limit != "baseline") return InstructionSet::kAvx2;
#endif
    return InstructionSet::kBaseline;
  }();
  return kInstructionSet;
}

}  // namespace cudarr::sass
