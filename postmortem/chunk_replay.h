// Replays steps that are not yet in a trace.
#pragma once

#include <algorithm>
#include <span>

#include "schema/steps.h"

namespace cudarr {

// Runs a chunk over `registers`, and calls `visit` just before each step.
void replay_chunk(const Code& code, const StepChunk& chunk, Registers& registers, const auto& visit) {
  auto patch = chunk.patches.begin();
  for (uint32_t i = 0; i < chunk.steps.size(); ++i) {
    for (; patch != chunk.patches.end() && patch->before == i; ++patch) registers.apply(*patch);
    visit(chunk.steps[i]);
    registers.apply(code[chunk.steps[i].instruction], chunk.steps[i], chunk.words);
  }
}

// Calls `visit(step, registers)` just before each step that follows the last gap. `chunks` end with `final_registers`.
void replay_last_steps(const Code& code, std::span<const StepChunk> chunks, const Registers& final_registers,
                       const auto& visit) {
  while (std::ranges::any_of(chunks.subspan(std::min<size_t>(1, chunks.size())), &StepChunk::after_gap))
    chunks = chunks.subspan(1);
  Registers registers = derive_registers_before(code, chunks, final_registers);
  for (const StepChunk& chunk : chunks)
    replay_chunk(code, chunk, registers, [&](const Step& step) { visit(step, registers); });
}

}  // namespace cudarr
