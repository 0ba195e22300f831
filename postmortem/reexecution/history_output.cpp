#include "postmortem/reexecution/history_output.h"

#include <algorithm>

#include "sass/analysis/liveness.h"

namespace cudarr::reexecution {
namespace {

constexpr size_t kMaxChunkPatches = 1 << 16;

void end_unverified_lanes(const Code& code, WarpRun& run, LaneMask lanes, std::vector<Patch>& patches) {
  std::vector<Step>& steps = run.history.steps;
  std::map<size_t, LaneMask> ends;  // By the index of the first step that the lanes are removed from.
  for (const unsigned lane : lanes) {
    const auto last_shared = std::ranges::find_if(steps.rbegin(), steps.rend(), [&](const Step& step) {
      return step.active.has(lane) && !(step.active & ~lanes).empty();
    });
    const bool has_exited = last_shared != steps.rend() && code[last_shared->instruction].flow == Flow::kExit &&
                            last_shared->executed.has(lane);
    if (!has_exited) ends[std::max<size_t>(steps.rend() - last_shared, 1) - 1] |= LaneMask::only(lane);
  }
  for (const auto& [end, ending] : ends) {
    RegisterSet written;
    patches.push_back({.before = static_cast<uint32_t>(end), .reason = PatchReason::kMissingSteps});
    for (size_t index = 0; index < steps.size(); ++index) {
      if (index >= end) steps[index].active &= ~ending;
      steps[index].executed &= steps[index].active;
      for (const Register reg : code[steps[index].instruction].writes) {
        if (index >= end || is_uniform(reg) || written.has(reg)) continue;
        written.add(reg);
        patches.push_back({static_cast<uint32_t>(end), PatchReason::kMissingSteps, reg, ending});
      }
    }
  }
}

// A lane whose guard stayed unknown must not appear to have stored, branched or exited.
void remove_unknown_effects(const Code& code, WarpRun& run, std::vector<Patch>& patches) {
  for (uint32_t index = 0; index < run.details.size(); ++index) {
    Step& step = run.history.steps[index];
    const LaneMask lanes = run.details[index].unknown_guard & step.executed;
    if (lanes.empty() || !code[step.instruction].writes.empty()) continue;
    step.executed &= ~lanes;
    patches.push_back({.before = index, .reason = PatchReason::kMissingSteps});
  }
}

}  // namespace

void add_initial_registers(const Code& code, StepChunk& history, const StoppedWarp& stopped, const Registers& inferred,
                           LaneMask lanes) {
  const Registers unchanged = derive_registers_before(code, std::span(&history, 1), stopped.registers);
  for (const Register reg : inferred.get_known_registers())
    if (const LaneMask added = inferred[reg].known & ~unchanged[reg].known; !added.empty())
      history.patches.push_back({0, PatchReason::kInferred, reg, added, {added, inferred[reg].lanes}});
  // The other lanes may have run since the first step.
  for (const Register reg : unchanged.get_known_registers())
    if (const LaneMask known = unchanged[reg].known & get_affected_lanes(reg, lanes); !known.empty())
      history.patches.push_back({0, PatchReason::kObserved, reg, known, {known, unchanged[reg].lanes}});
}

void write_history(const Code& code, WarpRun& run, LaneMask unverified_lanes, CapturedWarp& warp) {
  std::vector<Patch> patches = std::move(run.history.patches);
  // If no lane is verified, the warp had exited, and its history just ends early.
  if (unverified_lanes != warp.warp.lanes()) end_unverified_lanes(code, run, unverified_lanes, patches);
  remove_unknown_effects(code, run, patches);
  std::ranges::stable_sort(patches, {}, &Patch::before);
  auto patch = patches.begin();
  for (uint32_t index = 0; index < run.history.steps.size(); ++index) {
    Step step = run.history.steps[index];
    if (step.active.empty()) continue;
    if (warp.steps.empty() || warp.steps.back().steps.size() == kMaxChunkSteps ||
        warp.steps.back().patches.size() >= kMaxChunkPatches)
      warp.steps.emplace_back();
    StepChunk& chunk = warp.steps.back();
    for (; patch != patches.end() && patch->before <= index; ++patch)
      chunk.patches.emplace_back(*patch).before = chunk.steps.size();
    const auto words =
        std::span(run.history.words).subspan(step.first_word, count_step_words(code[step.instruction], step));
    step.first_word = chunk.words.size();
    chunk.words.insert(chunk.words.end(), words.begin(), words.end());
    chunk.steps.push_back(step);
  }
  run = {};
}

}  // namespace cudarr::reexecution
