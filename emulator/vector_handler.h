// Compiles a handler for each vector instruction set. All that it calls is inlined, so its slow paths must be noinline.
#pragma once

#include "emulator/decoded_program.h"
#include "sass/semantics/evaluator.h"

namespace cudarr::emulator {

#ifdef __x86_64__
template <Handler kHandler>
[[CUDARR_TARGET_AVX2, gnu::flatten]] void execute_avx2(Warp& warp, const DecodedInstruction& instruction,
                                                       LaneMask lanes) {
  kHandler(warp, instruction, lanes);
}

template <Handler kHandler>
[[CUDARR_TARGET_AVX512, gnu::flatten]] void execute_avx512(Warp& warp, const DecodedInstruction& instruction,
                                                           LaneMask lanes) {
  kHandler(warp, instruction, lanes);
}
#endif

// Returns the version of `kHandler` for this CPU.
template <Handler kHandler>
Handler get_vector_handler() {
#ifdef __x86_64__
  if (sass::get_instruction_set() == sass::InstructionSet::kAvx512) return execute_avx512<kHandler>;
  if (sass::get_instruction_set() == sass::InstructionSet::kAvx2) return execute_avx2<kHandler>;
#endif
  return kHandler;
}

}  // namespace cudarr::emulator
