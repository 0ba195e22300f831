#include "postmortem/reexecution/history_inference.h"

#include <algorithm>

#include "postmortem/reexecution/step_recording.h"
#include "sass/target/abi.h"

namespace cudarr::reexecution {
namespace {

// Calls visit(write index, evidence) for each result of `step`, and stores the evidence.
void update_results(StepChunk& history, const Instruction& instruction, const Step& step, const auto& visit) {
  for (size_t index = 0; has_words(step) && index < instruction.writes.size(); ++index) {
    ResultEvidence evidence = get_result_evidence(instruction, step, history.words, index);
    visit(index, evidence);
    set_result_evidence(instruction, step, history.words, index, evidence);
  }
}

LaneMask find_lanes_with_unknown_values(const Code& code, const WarpRun& run) {
  LaneMask lanes;
  for (size_t index = 0; index < run.details.size(); ++index) {
    const Step& step = run.history.steps[index];
    const Instruction& instruction = code[step.instruction];
    lanes |= run.details[index].unknown_guard;
    for (size_t write = 0; has_words(step) && write < instruction.writes.size(); ++write)
      lanes |= step.executed & ~get_result_evidence(instruction, step, run.history.words, write).known;
  }
  return lanes;
}

}  // namespace

bool HistoryInference::has_time_for(const WarpRun& run) {
  constexpr size_t kShortStepCount = 2048;
  return run.history.steps.size() <= kShortStepCount || budget_.has_time_left();
}

void HistoryInference::add_step(const WarpRun& run, size_t step_index, unsigned lane, Trust trust) {
  const Step& step = run.history.steps[step_index];
  const StepDetails& details = run.details[step_index];
  const Instruction& instruction = model_.get_code()[step.instruction];
  StepValues& values = steps_[step_index];
  values.first_result = values.guard = std::nullopt;
  bool are_results_known = true;
  const auto assume_result = [&](Register reg, ValueId id) {
    const auto value = get_written_value(instruction, step, run.history.words, reg, lane);
    if (value) solver_.constrain(id, *value);
    are_results_known &= value.has_value();
  };
  if (!step.active.has(lane)) {
    for (const Register reg : instruction.writes) {
      if (!is_uniform(reg) || step.executed.empty()) continue;
      const ValueId id = solver_.overwrite(reg);
      if (trust == Trust::kAllResults) assume_result(reg, id);
    }
    return;
  }
  if (details.inferred_guard.has(lane)) solver_.add_decision(step.instruction, details.taken.has(lane));
  if (instruction.guard) values.guard = solver_.read(instruction.guard->predicate);
  if (instruction.accesses.size() == 1 && instruction.accesses.front().stored) {
    const Access& access = instruction.accesses.front();
    for (size_t word = 0; word < std::min<size_t>(access.size / 4, values.stored.size()); ++word)
      values.stored[word] = solver_.read(*access.stored + word);
  }
  // The driver's routines leave no steps.
  if (instruction.flow == Flow::kCall && may_call_outside(instruction) && step.executed.has(lane))
    for (unsigned number = 0; number < kFirstCalleeSaved.number; ++number) {
      if (number != kStackPointer.number) solver_.overwrite({RegisterKind::kGeneral, static_cast<uint8_t>(number)});
      if (number < 8) solver_.overwrite({RegisterKind::kPredicate, static_cast<uint8_t>(number)});
    }
  const auto results = solver_.add_instruction(step.instruction);
  if (!results || instruction.writes.empty() || !step.executed.has(lane)) return;
  values.first_result = results->first;
  const bool is_certain =
      results->are_inputs_known && !details.supplied.has(lane) &&
      (results->is_computed || reads_launch_state(instruction, model_.get_operation(step.instruction)));
  if (trust == Trust::kNoLoads && !is_certain) return;
  for (size_t index = 0; index < instruction.writes.size(); ++index)
    assume_result(instruction.writes[index], results->first + index);
  if (are_results_known) solver_.accept_results(*results);
}

bool HistoryInference::is_address_known(const Access& access) {
  const auto is_known = [&](std::optional<Register> reg, bool is_wide) {
    return !reg || (solver_.get_value(solver_.read(*reg)) && (!is_wide || solver_.get_value(solver_.read(*reg + 1))));
  };
  return is_known(access.base, access.wide_base) && is_known(access.uniform, access.wide_uniform);
}

bool HistoryInference::solve_thread(const WarpRun& run, const WarpEvidence& evidence, unsigned lane, Trust trust,
                                    bool uses_stores) {
  const Code& code = model_.get_code();
  solver_.reset();
  steps_.resize(run.history.steps.size());
  auto patch = run.history.patches.begin();
  auto forwarded = run.forwarded[lane].begin();
  // An address that depends on a load may be wrong. Then an earlier store to that space is not proved to be the last.
  std::map<Space, size_t> first_proved_stores;  // Step indices.
  const auto is_stored_word = [&](WordAccess store) {
    const Space space = code[run.history.steps[store.step].instruction].accesses.front().space;
    return store.word < steps_[store.step].stored.size() && !run.details[store.step].unknown_guard.has(lane) &&
           store.step >= first_proved_stores[space];
  };
  for (size_t index = 0; index < steps_.size(); ++index) {
    for (; patch != run.history.patches.end() && patch->before == index; ++patch) {
      if (!patch->lanes.has(lane) || patch->reason != PatchReason::kMissingSteps) continue;
      const ValueId id = solver_.overwrite(patch->reg);
      if (trust == Trust::kAllResults && patch->values.known.has(lane))
        solver_.constrain(id, patch->values.lanes[lane]);
    }
    bool is_address_proved = true;
    for (const Access& access : code[run.history.steps[index].instruction].accesses) {
      if (trust == Trust::kAllResults || !run.history.steps[index].executed.has(lane) || is_address_known(access))
        continue;
      is_address_proved = false;
      for (const Space space : {Space::kGlobal, Space::kShared, Space::kLocal, Space::kGeneric})
        if (access.kind != AccessKind::kRead &&
            (space == access.space || space == Space::kGeneric || access.space == Space::kGeneric))
          first_proved_stores[space] = index + 1;
    }
    add_step(run, index, lane, trust);
    for (; forwarded != run.forwarded[lane].end() && forwarded->load.step == index; ++forwarded) {
      const Instruction& load = code[run.history.steps[index].instruction];
      const auto written = std::ranges::find(load.writes, *load.accesses.front().loaded + forwarded->load.word);
      if (is_address_proved && steps_[index].first_result && written != load.writes.end() &&
          is_stored_word(forwarded->store))
        solver_.add_equality(steps_[forwarded->store.step].stored[forwarded->store.word],
                             *steps_[index].first_result + (written - load.writes.begin()));
    }
  }
  if (evidence.stopped_lanes.has(lane)) {
    for (const Register reg : list_comparable_registers(model_, *evidence.stopped, evidence.stopped->next[lane]))
      if (const auto value = evidence.stopped->registers.read(reg, lane))
        solver_.add_observation(solver_.read(reg), *value);
  }
  for (const ObservedStore& observed : evidence.stores[lane])
    if (uses_stores && is_stored_word(observed.store) && (observed.is_last || trust == Trust::kAllResults))
      solver_.add_observation(steps_[observed.store.step].stored[observed.store.word], observed.value);
  return solver_.solve();
}

void HistoryInference::resolve_guards(WarpRun& run, unsigned lane) {
  for (size_t index = 0; index < steps_.size(); ++index) {
    Step& step = run.history.steps[index];
    if (!run.details[index].unknown_guard.has(lane) || !steps_[index].guard) continue;
    const auto value = solver_.get_value(*steps_[index].guard);
    if (!value) continue;
    run.details[index].unknown_guard &= ~LaneMask::only(lane);
    if ((*value != 0) == model_.get_code()[step.instruction].guard->inverted) step.executed &= ~LaneMask::only(lane);
  }
}

LaneMask HistoryInference::recover_values(WarpRun& run, const WarpEvidence& evidence,
                                          std::map<ResultKey, LaneValues>& recovered) {
  const Code& code = model_.get_code();
  LaneMask contradicted;
  initial_registers_ = {};
  RegisterSet used;
  for (const Step& step : run.history.steps) used.add(code[step.instruction]);
  for (const unsigned lane : evidence.lanes& find_lanes_with_unknown_values(code, run)) {
    if (!has_time_for(run)) break;
    // Another block may have stored to the same word since.
    if (!solve_thread(run, evidence, lane, Trust::kAllResults, true) &&
        !solve_thread(run, evidence, lane, Trust::kAllResults, false)) {
      contradicted |= LaneMask::only(lane);
      continue;
    }
    resolve_guards(run, lane);
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = run.history.steps[index];
      StepDetails& details = run.details[index];
      if (!steps_[index].first_result || !step.executed.has(lane) || details.unknown_guard.has(lane)) continue;
      const Instruction& instruction = code[step.instruction];
      update_results(run.history, instruction, step, [&](size_t write, ResultEvidence& result) {
        const auto value = solver_.get_value(*steps_[index].first_result + write);
        if (!value || result.known.has(lane)) return;
        set_written_value(run.history, instruction, step, write, lane, *value);
        result.known |= get_affected_lanes(instruction.writes[write], LaneMask::only(lane));
        details.supplied |= LaneMask::only(lane);
        if (details.counts == StepDetails::kNoCounts) return;
        LaneValues& values = recovered[{evidence.warp, step.instruction, run.execution_counts[details.counts][lane],
                                        static_cast<uint32_t>(write)}];
        values.known |= LaneMask::only(lane);
        values.lanes[lane] = *value;
      });
    }
    for (const RegisterKind kind :
         {RegisterKind::kGeneral, RegisterKind::kUniform, RegisterKind::kPredicate, RegisterKind::kUniformPredicate}) {
      for (unsigned number = 0; number < get_register_count(kind); ++number) {
        const Register reg = Register{kind} + number;
        const auto id = used.has(reg) ? solver_.find_initial_value(reg) : std::nullopt;
        const auto value = id ? solver_.get_value(*id) : std::nullopt;
        if (!value) continue;
        LaneValues values{LaneMask::all()};
        values.lanes.fill(*value);
        initial_registers_.set(reg, get_affected_lanes(reg, LaneMask::only(lane)), values);
      }
    }
  }
  return contradicted;
}

void HistoryInference::confirm_values(WarpRun& run, const WarpEvidence& evidence) {
  for (const unsigned lane : evidence.lanes) {
    if (!has_time_for(run)) break;
    if (!evidence.stopped_lanes.has(lane) && evidence.stores[lane].empty()) continue;
    if (!solve_thread(run, evidence, lane, Trust::kNoLoads, true)) continue;
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = run.history.steps[index];
      // A result counts only if the instruction provably ran.
      if (!steps_[index].first_result || (steps_[index].guard && !solver_.get_value(*steps_[index].guard))) continue;
      const Instruction& instruction = model_.get_code()[step.instruction];
      update_results(run.history, instruction, step, [&](size_t write, ResultEvidence& result) {
        const ValueId id = *steps_[index].first_result + write;
        if (!result.known.has(lane) || !solver_.feeds_observation(id) ||
            solver_.get_value(id) !=
                get_written_value(instruction, step, run.history.words, instruction.writes[write], lane))
          return;
        const LaneMask lanes = get_affected_lanes(instruction.writes[write], LaneMask::only(lane));
        result.confirmed |= lanes;
        if (solver_.is_observed(id) && run.details[index].supplied.has(lane)) result.observed |= lanes;
      });
    }
  }
}

}  // namespace cudarr::reexecution
