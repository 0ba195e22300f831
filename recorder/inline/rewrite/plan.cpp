#include "recorder/inline/rewrite/plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "recorder/inline/rewrite/kernel_analysis.h"
#include "recorder/inline/rewrite/log_format.h"

namespace cudarr {
namespace {

// A segment that has run out of dead registers ends, unless it is so short that a spill costs less.
constexpr size_t kMinStepsWithoutSpill = 4;

bool is_row(Register reg) { return reg.kind == RegisterKind::kGeneral; }

// A word is a store of its own too, and must first be moved into a general register.
int get_logging_cost(Register reg) { return is_row(reg) ? 2 : 1; }

uint32_t compute_record_size(std::span<const Slot> slots) {
  size_t rows = 0, words = 2;
  for (const Slot& slot : slots) (is_row(slot.reg) ? rows : words) += slot.computed ? 0 : 1;
  return (rows + ((words + kLanes - 1) / kLanes)) * kRowBytes;
}

void assign_slot_offsets(Segment& segment) {
  segment.size = compute_record_size(segment.slots);
  int32_t row = -static_cast<int32_t>(segment.size), word = kLanesOffset - 4;
  segment.expanded_size = segment.size;
  for (Slot& slot : segment.slots) {
    if (slot.computed)
      slot.offset = -static_cast<int32_t>(segment.expanded_size += 4 * count_step_words(slot.reg));
    else
      slot.offset = is_row(slot.reg) ? std::exchange(row, row + kRowBytes) : std::exchange(word, word - 4);
  }
}

class Planner {
 public:
  Planner(const Code& code, const KernelAnalysis& analysis, Plan& plan)
      : code_(code), analysis_(analysis), plan_(plan) {}

  Result<> split_into_segments() {
    for (InstructionIndex next; next.value < code_.instructions.size();) {
      if (analysis_.starts_block[next.value]) delivered_ = {};
      CUDARR_TRY(segment, build_segment(next));
      next = next + segment.steps.size();
      add(std::move(segment));
      if (may_call_outside(code_[next - 1]) && next.value < code_.instructions.size()) add(build_routine_results(next));
    }
    return {};
  }

  // Gives segments the same registers where it can, so that the lane's offset is seldom recomputed.
  void allocate_scratch_registers() {
    std::vector<Register> ranked = analysis_.scratch_candidates;
    std::map<Register, size_t> free_counts;
    for (size_t i = 0; i < plan_.segments.size(); ++i)
      for (const Register reg : ranked) free_counts[reg] += is_free(reg, plan_.segments[i], used_[i]);
    std::ranges::stable_sort(ranked, std::greater(), [&](Register reg) { return free_counts[reg]; });
    for (size_t i = 0; i < plan_.segments.size(); ++i) allocate_scratch(plan_.segments[i], used_[i], ranked);
    propagate_lane_offsets();
  }

 private:
  void add(Segment segment) {
    assign_slot_offsets(segment);
    plan_.segments.push_back(std::move(segment));
    used_.push_back(current_used_);
  }

  bool is_free(Register reg, const Segment& segment, const RegisterSet& used) const {
    return !used.has(reg) && !plan_.live[segment.first.value].has(reg);
  }

  // An atomic prefix's values are logged after its last step, so a value that it overwrites stays unknown.
  bool is_overwritten_in_prefix(const Segment& segment, const Instruction& instruction) const {
    RegisterSet later;
    for (size_t i = segment.steps.size() + 1; i < segment.atomic_prefix_length; ++i)
      later.add(code_[segment.first + i].writes);
    return std::ranges::any_of(instruction.writes, [&](Register reg) { return later.has(reg); });
  }

  uint32_t add_slot(Segment& segment, Register reg, bool computed = false) {
    segment.slots.push_back({reg, computed});
    return value_slots_[reg] = segment.slots.size() - 1;
  }

  uint32_t get_or_add_slot(Segment& segment, Register reg) {
    const auto held = value_slots_.find(reg);
    return held != value_slots_.end() ? held->second : add_slot(segment, reg);
  }

  // Returns nullptr unless the operands that the record lacks cost no more to log than the results.
  std::shared_ptr<const sass::Operation> choose_arithmetic(const Instruction& instruction) const {
    int saved = 0;
    for (const Register reg : instruction.writes) saved += get_logging_cost(reg);
    for (const Register reg : instruction.reads) saved -= value_slots_.contains(reg) ? 0 : get_logging_cost(reg);
    // The program's values of the cursor's registers cannot be read at a stop.
    RegisterSet named;
    named.add(instruction);
    if (saved < 0 || named.has(plan_.cursor) || named.has(plan_.cursor + 1)) return nullptr;
    return lower_computed_instruction(instruction);
  }

  void add_step(Segment& segment, const Instruction& instruction) {
    const bool in_prefix = segment.steps.size() < segment.atomic_prefix_length;
    PlannedStep step;
    const auto& slots = segment.slots;
    if (instruction.guard) step.guard = get_or_add_slot(segment, instruction.guard->predicate);
    if (!in_prefix) step.arithmetic = choose_arithmetic(instruction);
    if (step.arithmetic) {
      for (const Register reg : instruction.reads) step.operands.push_back(get_or_add_slot(segment, reg));
    }
    step.logged = get_timing(instruction) != Timing::kAsynchronous &&
                  !(in_prefix && is_overwritten_in_prefix(segment, instruction));
    step.first_late = slots.size();
    // The program has waited for an asynchronous result by the time it reads it, so that is when it can be logged.
    for (const Register reg : instruction.reads)
      if (step.logged && !in_prefix && analysis_.written_asynchronously.has(reg) && !delivered_.has(reg))
        add_slot(segment, reg);
    step.first_write = slots.size();
    for (const Register reg : instruction.writes) {
      if (step.logged) add_slot(segment, reg, step.arithmetic != nullptr);
      // Lanes that a guard leaves out keep a value, which only a store would show.
      if (!step.logged || (step.arithmetic && instruction.guard)) value_slots_.erase(reg);
    }
    segment.steps.push_back(std::move(step));
    current_used_.add(instruction);
  }

  void track_async_results(const Segment& segment, const Instruction& instruction) {
    const PlannedStep& step = segment.steps.back();
    const size_t known = instruction.guard ? step.first_write : segment.slots.size();
    for (size_t i = step.first_late; i < known; ++i) delivered_.add(segment.slots[i].reg);
    if (!step.logged)
      for (const Register reg : instruction.writes) delivered_.remove(reg);
  }

  bool any_unused(const RegisterSet& used) const {
    return std::ranges::any_of(analysis_.scratch_candidates, [&](Register reg) { return !used.has(reg); });
  }

  bool any_free(const Segment& segment, const RegisterSet& used) const {
    return std::ranges::any_of(analysis_.scratch_candidates, [&](Register reg) { return is_free(reg, segment, used); });
  }

  bool fits_in_record(const Segment& segment) const {
    return compute_record_size(segment.slots) <= kMaxRecordBytes && any_unused(current_used_);
  }

  // Adds `instruction` to `segment`, unless it does not fit or is cheaper in the next segment.
  bool try_to_add(Segment& segment, const Instruction& instruction) {
    const RegisterSet used_before = current_used_;
    const size_t slots_before = segment.slots.size();
    add_step(segment, instruction);
    const bool starts_spilling = any_free(segment, used_before) && !any_free(segment, current_used_);
    if (fits_in_record(segment) && !(starts_spilling && segment.steps.size() > kMinStepsWithoutSpill)) {
      track_async_results(segment, instruction);
      return true;
    }
    current_used_ = used_before;
    segment.slots.resize(slots_before);
    segment.steps.pop_back();
    return false;
  }

  Result<Segment> build_segment(InstructionIndex first) {
    Segment segment{.first = first, .atomic_prefix_length = analysis_.atomic_prefix_length[first.value]};
    current_used_ = {};
    value_slots_.clear();
    for (uint32_t i = 0; i < segment.atomic_prefix_length; ++i) add_step(segment, code_[first + i]);
    for (InstructionIndex at = first + segment.atomic_prefix_length; at.value < code_.instructions.size();
         at = at + 1) {
      if (at != first && (analysis_.starts_block[at.value] || analysis_.atomic_prefix_length[at.value] > 0)) break;
      const auto site = plan_.probe_sites.find(at);
      if (at != first && site != plan_.probe_sites.end() && site->second.has_probe_before()) break;
      if (!try_to_add(segment, code_[at])) break;
      segment.terminated = ends_segment(code_[at]);
      if (segment.terminated || plan_.find_probe_after(segment) != nullptr) break;
    }
    if (segment.steps.empty() || !fits_in_record(segment))
      return fail("`{}` has too many operands to log", code_[first].text);
    return segment;
  }

  Segment build_routine_results(InstructionIndex next) {
    Segment segment{.first = next, .after_routine = true};
    current_used_ = {};
    for (Register reg = kFirstResult; reg <= kLastResult; reg = reg + 1) {
      if (!plan_.live[next.value].has(reg)) continue;
      segment.slots.push_back({reg});
      current_used_.add(reg);
    }
    return segment;
  }

  void allocate_scratch(Segment& segment, const RegisterSet& used, std::span<const Register> ranked) {
    std::vector<Register> free;
    for (const Register reg : ranked)
      if (free.size() < 2 && is_free(reg, segment, used)) free.push_back(reg);
    plan_.clobbered.add(free);
    segment.spilled = free.empty();
    if (segment.spilled) free.push_back(*std::ranges::find_if(ranked, [&](Register reg) { return !used.has(reg); }));
    segment.lane = free.front();
    segment.temporary = free.back();

    RegisterSet taken = plan_.live[segment.first.value];
    for (uint32_t i = 0; i < segment.atomic_prefix_length; ++i) taken.add(code_[segment.first + i]);
    for (uint8_t number = 0; number < sm90::kPredicateRegisterCount; ++number)
      if (!taken.has({RegisterKind::kPredicate, number})) segment.predicate = {RegisterKind::kPredicate, number};
  }

  void propagate_lane_offsets() {
    std::map<InstructionIndex, Segment*> starting;
    for (Segment& segment : plan_.segments) {
      if (segment.after_routine) continue;
      segment.lane_carried = segment.lane != segment.temporary && !analysis_.entered_indirectly[segment.first.value] &&
                             plan_.find_probe_before(segment) == nullptr;
      starting[segment.first] = &segment;
    }
    for (const Segment& from : plan_.segments) {
      const InstructionIndex next = from.first + from.steps.size();
      std::vector<InstructionIndex> successors =
          from.terminated ? code_[next - 1].targets : std::vector<InstructionIndex>();
      successors.push_back(next);
      for (const InstructionIndex successor : successors)
        if (const auto to = starting.find(successor); to != starting.end())
          to->second->lane_carried &=
              from.lane != from.temporary && from.lane == to->second->lane && plan_.find_probe_after(from) == nullptr;
    }
  }

  const Code& code_;
  const KernelAnalysis& analysis_;
  Plan& plan_;
  std::map<Register, uint32_t>
      value_slots_;                // The slots that have the present value of a register, in all active lanes.
  RegisterSet current_used_;       // By the segment that is being built.
  std::vector<RegisterSet> used_;  // By each segment.
  RegisterSet delivered_;          // Logged since the last asynchronous write, in this basic block.
};

// The two that the program uses least: a wait on a shared scoreboard also waits for the other side's instructions.
void choose_scoreboards(const KernelImage& kernel, const KernelAnalysis& analysis, Plan& plan) {
  std::array<uint64_t, sm90::kScoreboardCount> uses{};
  const std::vector<sm90::Word> words = sm90::words(kernel.machine_code);
  for (size_t i = 0; i < words.size(); ++i) {
    const bool long_lived = kernel.code.instructions[i].writes.empty();  // A group of asynchronous copies.
    if (const auto scoreboard = words[i].write_scoreboard())
      uses[*scoreboard] += analysis.frequency[i] * (long_lived ? 1000 : 4);
    if (const auto scoreboard = words[i].read_scoreboard()) uses[*scoreboard] += analysis.frequency[i];
  }
  std::array<unsigned, sm90::kScoreboardCount> order{};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](unsigned scoreboard) { return uses[scoreboard]; });
  plan.read_scoreboard = order[0];
  plan.write_scoreboard = order[1];
}

// A dead uniform register cannot be a scratch register, because inactive lanes may need it. So the cursor
// takes a pair for the whole kernel: an unused one, or else the one whose swapping in and out costs least.
Result<> choose_cursor(const Code& code, const KernelAnalysis& analysis, Plan& plan) {
  constexpr uint64_t kImpossible = ~uint64_t{0};
  std::array<uint64_t, 128> cost{};
  uint32_t prefix_remaining = 0;
  for (size_t i = 0; i < code.instructions.size(); ++i) {
    const Instruction& instruction = code.instructions[i];
    prefix_remaining = std::max(prefix_remaining - std::min(prefix_remaining, 1U), analysis.atomic_prefix_length[i]);
    const bool swappable =
        prefix_remaining == 0 && !ends_segment(instruction) && get_timing(instruction) != Timing::kAsynchronous;
    for (const auto* registers : {&instruction.reads, &instruction.writes})
      for (const Register reg : *registers)
        if (uint64_t& sum = cost[reg.number / 2]; reg.kind == RegisterKind::kUniform && sum != kImpossible)
          sum = swappable ? sum + analysis.frequency[i] : kImpossible;
  }
  const bool calls_outside = std::ranges::any_of(code.instructions, may_call_outside);
  const unsigned lowest = calls_outside ? sm90::kFirstPreservedUniform / 2 : 2;
  unsigned best = (sm90::kUniformRegisterCount / 2) - 1;
  for (unsigned pair = best; pair >= lowest; --pair)
    if (cost[pair] < cost[best]) best = pair;
  if (cost[best] == kImpossible) return fail("it leaves no pair of uniform registers for the log's cursor");
  plan.cursor = {RegisterKind::kUniform, static_cast<uint8_t>(2 * best)};
  plan.cursor_evicts = cost[best] > 0;
  return {};
}

Result<> choose_routine_registers(const KernelAnalysis& analysis, Plan& plan) {
  std::vector<Register> rest = analysis.scratch_candidates;
  const auto pair =
      std::ranges::adjacent_find(rest, [](Register a, Register b) { return a.number % 2 == 0 && b == a + 1; });
  if (pair == rest.end() || rest.size() < plan.routine.size())
    return fail("it has too few registers to use as scratch registers");
  std::rotate(rest.begin(), pair, pair + 2);
  std::copy_n(rest.begin(), plan.routine.size(), plan.routine.begin());
  plan.clobbered.add(plan.routine);
  for (uint8_t number = 0; number < sm90::kPredicateRegisterCount; ++number)
    plan.clobbered.add({RegisterKind::kPredicate, number});
  return {};
}

}  // namespace

const ProbeSite* Plan::find_probe_before(const Segment& segment) const {
  const auto site = segment.steps.empty() ? probe_sites.end() : probe_sites.find(segment.first);
  return site != probe_sites.end() && site->second.has_probe_before() ? &site->second : nullptr;
}

const ProbeSite* Plan::find_probe_after(const Segment& segment) const {
  const auto site =
      segment.steps.empty() ? probe_sites.end() : probe_sites.find(segment.first + segment.steps.size() - 1);
  return site != probe_sites.end() && site->second.has_probe_after() ? &site->second : nullptr;
}

Result<Plan> plan_tracing(const KernelImage& kernel, const Checks& checks, bool watching) {
  CUDARR_TRY(analysis, analyze_kernel(kernel));
  Plan plan{.live = compute_live_registers(kernel.code),
            .scratch_candidates = analysis.scratch_candidates,
            .probe_sites = find_probe_sites(kernel, checks, watching)};
  for (const Instruction& instruction : kernel.code.instructions)
    plan.written.insert(instruction.writes.begin(), instruction.writes.end());
  CUDARR_CHECK(choose_routine_registers(analysis, plan));
  CUDARR_CHECK(choose_cursor(kernel.code, analysis, plan));
  choose_scoreboards(kernel, analysis, plan);
  Planner planner(kernel.code, analysis, plan);
  CUDARR_CHECK(planner.split_into_segments());
  planner.allocate_scratch_registers();
  return plan;
}

}  // namespace cudarr
