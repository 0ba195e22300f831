#include "recorder/inline/rewrite/probes.h"

#include <algorithm>

namespace cudarr {

using namespace sm90;
using enum Comparison;

namespace {

constexpr uint32_t kMinusOne = ~0U;
constexpr unsigned kWindowBits = 24;  // Of the generic addresses of shared and of local memory.

// With the signs masked, adding `carry` to a NaN, and to nothing else, sets its sign bit.
struct NanTest {
  uint32_t signs, carry;
};

NanTest get_nan_test(FloatFormat format) {
  constexpr NanTest kTests[] = {
      {0x80000000, 0x007fffff}, {0x80000000, 0x000fffff}, {0x80008000, 0x03ff03ff}, {0x80008000, 0x007f007f}};
  return kTests[std::to_underlying(format)];
}

Global make_global_operand(Register pair, size_t offset = 0) { return {pair, kZero, static_cast<int32_t>(offset)}; }

// Moves the registers that need no saving to the front.
void prefer_free(std::vector<Register>& registers, const RegisterSet& taken) {
  std::ranges::stable_partition(registers, [&](Register reg) { return !taken.has(reg); });
}

}  // namespace

void Probes::select_scratch(const Scratch& scratch) {
  scratch_ = scratch;
  std::tie(a_, b_, c_, d_, e_) = std::tuple_cat(scratch.registers);
  std::tie(executing_, out_of_bounds_, other_allocation_, temporary_predicate_) = std::tuple_cat(scratch.predicates);
}

void Probes::begin_probe(InstructionIndex index, InstructionIndex next) {
  index_ = index;
  next_ = next;
  Plan& plan = copy_.plan;
  RegisterSet named, taken = plan.live[next.value];
  named.add(code_[index]);
  taken |= named;

  Scratch scratch;
  std::vector<Register> registers = plan.scratch_candidates, predicates;
  const auto free_pair = std::ranges::adjacent_find(registers, [&](Register low, Register high) {
    return low.number % 2 == 0 && high == low + 1 && !taken.has(low) && !taken.has(high);
  });
  const Register pair = free_pair != registers.end() ? *free_pair : plan.routine[0];
  std::erase_if(registers, [&](Register reg) { return reg == pair || reg == pair + 1; });
  prefer_free(registers, taken);
  scratch.registers = {pair, pair + 1, registers[0], registers[1], registers[2]};
  for (Register predicate{RegisterKind::kPredicate}; predicate.number < kPredicateRegisterCount;
       predicate = predicate + 1)
    if (!named.has(predicate)) predicates.push_back(predicate);
  prefer_free(predicates, taken);
  std::copy_n(predicates.begin(), scratch.predicates.size(), scratch.predicates.begin());
  scratch.saves_predicates = taken.has(scratch.predicates.back());
  for (const Register reg : scratch.registers)
    if (taken.has(reg)) scratch.saved.add(reg);
  plan.clobbered.add(scratch.registers);
  select_scratch(scratch);

  for (const Register reg : scratch.registers)
    if (const auto spill_offset = find_spill_slot(reg)) out_.emit(store_local(*spill_offset, reg));
  if (!scratch.saves_predicates) return;
  out_.emit(save_predicates(e_));
  out_.emit(store_local(spill_slot::kProbePredicates, e_));
}

void Probes::restore() {
  if (scratch_.saves_predicates) {
    out_.emit(load_local(e_, spill_slot::kProbePredicates));
    out_.emit(restore_predicates(e_));
  }
  restore_registers();
}

void Probes::restore_registers() {
  for (const Register reg : scratch_.registers)
    if (const auto spill_offset = find_spill_slot(reg)) out_.emit(load_local(reg, *spill_offset));
  out_.wait_until_idle();
}

void Probes::end_probe(Position first) {
  ProbeRange range{.begin = first, .end = out_.position(), .next = next_};
  range.in_use.assign(scratch_.registers.begin(), scratch_.registers.end());
  range.in_use.insert(range.in_use.end(), scratch_.predicates.begin(), scratch_.predicates.end());
  copy_.probes.push_back(std::move(range));
}

// Returns the spill slot that holds the program's value of `reg`, or nullopt if the register does.
std::optional<uint32_t> Probes::find_spill_slot(Register reg) const {
  if (copy_.plan.is_cursor(reg)) return spill_slot::kUniforms + (4 * (reg.number - copy_.plan.cursor.number));
  if (!scratch_.saved.has(reg)) return std::nullopt;
  return spill_slot::kProbe + (4 * (std::ranges::find(scratch_.registers, reg) - scratch_.registers.begin()));
}

Input Probes::load_program_value(Register reg, Register temporary) {
  const auto spill_offset = find_spill_slot(reg);
  if (spill_offset) out_.emit(load_local(temporary, *spill_offset));
  return spill_offset ? temporary : reg;
}

void Probes::load_table_address(uint32_t offset) {
  out_.emit(move(a_, offset));
  out_.emit(move(b_, high_half(options_.tables)));
}

void Probes::and_predicate(Register predicate, Source a, Comparison comparison, Input b) {
  out_.emit(compare(predicate, a, comparison, b, Guard{predicate}));
}

// Sets executing_. A load can have a second condition among its operands.
void Probes::find_executing_lanes() {
  const Instruction& instruction = code_[index_];
  out_.emit(compare(executing_, kZero, kEqual, 0, instruction.guard));
  for (const Operand& operand : instruction.operands)
    if (operand.kind == OperandKind::kRegister && operand.reg.kind == RegisterKind::kPredicate && !operand.written)
      out_.emit(compare(executing_, kZero, kNotEqual, 0).only_if(Guard{operand.reg, !operand.inverted}));
}

// Leaves the address in c_ and d_.
void Probes::compute_address(const Access& access) {
  out_.emit(move(c_, access.base ? load_program_value(*access.base, c_) : 0));
  out_.emit(move(d_, access.wide_base ? load_program_value(*access.base + 1, d_) : 0));
  if (access.uniform) {
    out_.emit(add_low(c_, temporary_predicate_, c_, load_program_value(*access.uniform, e_)));
    out_.emit(
        add_high(d_, d_, access.wide_uniform ? load_program_value(*access.uniform + 1, e_) : 0, temporary_predicate_));
  }
  if (access.offset != 0) {
    out_.emit(add_low(c_, temporary_predicate_, c_, static_cast<uint32_t>(access.offset)));
    out_.emit(add_high(d_, d_, static_cast<uint32_t>(access.offset >> 32), temporary_predicate_));
  }
  if (get_checked_size(access) != access.size) out_.emit(logic(c_, c_, -uint32_t{access.size}, kZero, kA & kB));
}

// A copy that fills up with zeros has their number in its address's lowest bits, and may read as little as a byte.
uint32_t Probes::get_checked_size(const Access& access) const {
  return code_[index_].has_modifier("ZFILL") ? 1 : access.size;
}

void Probes::branch_to_stub(std::optional<FaultKind> kind, Register violation_predicate, Label resume) {
  stubs_.push_back({out_.new_label(), resume, next_, scratch_, kind, violation_predicate});
  out_.emit(any_lane(temporary_predicate_, violation_predicate));
  out_.branch(stubs_.back().start, Guard{temporary_predicate_});
}

void Probes::stop_if(FaultKind kind, Register violation_predicate) {
  const Label resume = out_.new_label();
  branch_to_stub(kind, violation_predicate, resume);
  out_.bind(resume);
}

// Points a_ and b_ at the entry for the address in c_ and d_, or clears `found`. Preserves c_.
void Probes::look_up_allocation(Register found) {
  out_.emit(shift_pair_right(a_, c_, d_, probe::kPageBits - 2));
  out_.emit(move(b_, high_half(options_.tables)));
  out_.emit(shift_right(d_, c_, probe::kGranuleBits - 2));
  out_.emit(logic(a_, a_, 4 * (probe::kPages - 1), kZero, kA & kB));
  out_.emit(logic(d_, d_, 4 * (probe::kGranules - 1), kZero, kA & kB));
  out_.emit(load_global(e_, make_global_operand(a_)));
  out_.emit(compare(temporary_predicate_, e_, kGreaterOrEqual, probe::kGranuleTables));
  out_.emit(add(a_, e_, d_));
  out_.emit(load_global(e_, make_global_operand(a_)).only_if(Guard{temporary_predicate_}));
  and_predicate(found, e_, kNotEqual, 0);
  out_.emit(move(a_, e_));
}

// Given the access's entry and its offset in c_, leaves executing_ set in the lanes that read only unwritten bytes.
void Probes::check_written(const Access& access) {
  out_.emit(load_global(a_, make_global_operand(a_, offsetof(probe::Entry, written)), Scope::kWeak, 2));
  out_.emit(compare(executing_, kZero, kNotEqual, 0).only_if(Guard{out_of_bounds_}));
  out_.emit(move(e_, (1U << get_checked_size(access)) - 1));
  out_.emit(shift_right(d_, c_, 5));
  out_.emit(shift_left(e_, e_, c_));
  and_predicate(executing_, b_, kNotEqual, 0);
  out_.emit(multiply_add(a_, d_, 4, a_));
  const bool reads = access.kind != AccessKind::kWrite && !code_[index_].has_modifier("EXCH");
  // Other SMs set bits too, so this SM's cache is not to be trusted.
  if (reads) out_.emit(load_global(d_, make_global_operand(a_), Scope::kGpu).only_if(Guard{executing_}));
  if (access.kind != AccessKind::kRead) out_.emit(atomic_or(make_global_operand(a_), e_).only_if(Guard{executing_}));
  out_.emit(reads ? logic(d_, d_, e_, kZero, kA & kB) : move(d_, 1));
  and_predicate(executing_, d_, kEqual, 0);
}

// In the lanes of other_allocation_, the argument does not point into the allocation that contains the access. That is
// a violation if it points into another.
void Probes::check_neighbour(uint32_t argument) {
  const Label done = out_.new_label();
  out_.emit(any_lane(temporary_predicate_, other_allocation_));
  out_.branch(done, Guard{temporary_predicate_, true});
  out_.emit(read_constant(c_, Constant::kBlockSizeX, argument));
  out_.emit(read_constant(d_, Constant::kBlockSizeX, argument + 4));
  look_up_allocation(other_allocation_);
  out_.emit(load_global(e_, make_global_operand(a_, offsetof(probe::Entry, size))));
  and_predicate(other_allocation_, e_, kNotEqual, 0);
  out_.emit(compare(out_of_bounds_, kZero, kEqual, 0).only_if(Guard{other_allocation_}));
  out_.bind(done);
}

void Probes::check_allocation(const ProbeSite& site) {
  find_executing_lanes();
  compute_address(site.access);
  look_up_allocation(executing_);
  out_.emit(load_global(d_, make_global_operand(a_, offsetof(probe::Entry, start))));
  out_.emit(load_global(e_, make_global_operand(a_, offsetof(probe::Entry, size))));
  out_.emit(multiply_add(c_, d_, kMinusOne, c_));
  if (site.base_argument) {
    // A pointer to an allocation's end belongs to it too.
    out_.emit(read_constant(b_, Constant::kBlockSizeX, *site.base_argument));
    out_.emit(multiply_add(d_, d_, kMinusOne, b_));
    out_.emit(move(b_, high_half(options_.tables)));
    out_.emit(compare(other_allocation_, d_, kGreater, e_, Guard{executing_}));
  }
  out_.emit(add(d_, c_, get_checked_size(site.access) - 1));
  out_.emit(compare(out_of_bounds_, d_, kGreaterOrEqual, e_, Guard{executing_}));

  if (options_.checks.uninit) check_written(site.access);
  if (site.base_argument) check_neighbour(*site.base_argument);
  if (options_.checks.bounds) stop_if(FaultKind::kOutOfBounds, out_of_bounds_);
  if (options_.checks.uninit && site.access.kind != AccessKind::kWrite) stop_if(FaultKind::kUninitialised, executing_);
}

// Clears executing_ in the lanes where none of the words holds a NaN.
void Probes::filter_nan_lanes(const Access& access, std::span<const FloatWord> words) {
  Source found = kZero;
  for (const FloatWord& word : words) {
    const NanTest test = get_nan_test(word.format);
    out_.emit(logic(c_, load_program_value(word.reg, c_).reg, ~test.signs, kZero, kA & kB));
    out_.emit(add(c_, c_, test.carry));
    out_.emit(logic(d_, c_, access.size == 2 ? test.signs & 0xffff : test.signs, found, (kA & kB) | kC));
    found = d_;
  }
  and_predicate(executing_, d_, kNotEqual, 0);
}

// Leaves the grid's id in c_.
void Probes::load_nan_flag_address() {
  out_.emit(read_constant(c_, Constant::kGridId));
  load_table_address(probe::kControl + offsetof(probe::Control, loaded_nan));
  out_.emit(logic(d_, c_, probe::Control::kGrids - 1, kZero, kA & kB));
  out_.emit(multiply_add(a_, d_, 4, a_));
}

void Probes::check_stored_nans(const ProbeSite& site) {
  find_executing_lanes();
  if (site.access.space == Space::kGeneric) {
    compute_address(site.access);
    out_.emit(shift_pair_right(c_, c_, d_, kWindowBits));
    for (const Constant window : {Constant::kSharedWindow, Constant::kLocalWindow}) {
      out_.emit(read_constant(a_, window, 0, 2));
      out_.emit(shift_pair_right(a_, a_, b_, kWindowBits));
      and_predicate(executing_, c_, kNotEqual, a_);
    }
  }
  filter_nan_lanes(site.access, site.stored);
  stop_if(FaultKind::kNan, executing_);
}

// If temporary_predicate_ is set, the NaN that is about to be stored is no violation. The first such store is reported
// to the recorder. Preserves temporary_predicate_.
void Probes::record_passed_nan() {
  const DeviceAddress report = options_.memory.pool + offsetof(PoolControl, nan_passing_copy);
  load_table_address(probe::kControl + offsetof(probe::Control, nan_passed));
  out_.emit(load_global(d_, make_global_operand(a_), Scope::kGpu));
  out_.emit(compare(out_of_bounds_, d_, kEqual, 0, Guard{temporary_predicate_}));
  out_.emit(move(c_, options_.number + 1));
  out_.emit(store_global(make_global_operand(a_), c_, 1, Scope::kGpu).only_if(Guard{out_of_bounds_}));
  out_.emit(move(a_, low_half(report)));
  out_.emit(move(b_, high_half(report)));
  out_.emit(store_global(make_global_operand(a_), c_, 1, Scope::kSystem).only_if(Guard{out_of_bounds_}));
}

// The instruction may overwrite its address, so the probe after it gets the lanes through local memory.
void Probes::record_watched_lanes(const Access& access) {
  find_executing_lanes();
  compute_address(access);
  load_table_address(probe::kControl);
  out_.emit(load_global(e_, make_global_operand(a_, offsetof(probe::Control, watched_high))));
  and_predicate(executing_, d_, kEqual, e_);
  out_.emit(load_global(d_, make_global_operand(a_, offsetof(probe::Control, watched_low))));
  out_.emit(load_global(e_, make_global_operand(a_, offsetof(probe::Control, watched_size))));
  out_.emit(add(c_, c_, access.size - 1U));
  out_.emit(multiply_add(c_, d_, kMinusOne, c_));
  out_.emit(add(e_, e_, access.size - 1U));
  and_predicate(executing_, c_, kLess, e_);
  out_.emit(vote(c_, executing_));
  out_.emit(store_local(spill_slot::kWatchedLanes, c_));
}

void Probes::emit_before(const Segment& segment) {
  const ProbeSite* site = copy_.plan.find_probe_before(segment);
  if (site == nullptr) return;
  const Position first = out_.position();
  begin_probe(segment.first, segment.first);
  if (site->looks_up) check_allocation(*site);
  if (!site->stored.empty()) check_stored_nans(*site);
  if (site->watched) record_watched_lanes(site->access);
  restore();
  end_probe(first);
}

void Probes::emit_after(const Segment& segment) {
  const ProbeSite* site = copy_.plan.find_probe_after(segment);
  if (site == nullptr) return;
  const Position first = out_.position();
  const InstructionIndex next = segment.first + segment.steps.size();
  const Label done = out_.new_label();
  begin_probe(next - 1, next);
  if (!site->loaded.empty()) {
    find_executing_lanes();
    filter_nan_lanes(site->access, site->loaded);
    load_nan_flag_address();
    out_.emit(store_global(make_global_operand(a_), c_, 1, Scope::kGpu).only_if(Guard{executing_}));
  }
  if (site->watched) {
    out_.emit(load_local(c_, spill_slot::kWatchedLanes));
    out_.emit(compare(executing_, c_, kNotEqual, 0));
    branch_to_stub(std::nullopt, executing_, done);
  }
  restore();
  out_.bind(done);
  end_probe(first);
}

void Probes::emit_stop(const Stub& stub) {
  load_table_address(probe::kControl);
  out_.emit(load_global(c_, make_global_operand(a_, offsetof(probe::Control, armed))));
  out_.emit(test_bits(temporary_predicate_, c_, 1U << std::to_underlying(*stub.kind), kZero, kA & kB));
  out_.branch(stub.resume, Guard{temporary_predicate_, true});
  if (stub.kind == FaultKind::kNan) {
    load_nan_flag_address();
    out_.emit(load_global(d_, make_global_operand(a_), Scope::kGpu));
    out_.emit(compare(temporary_predicate_, c_, kEqual, d_));
    record_passed_nan();
    out_.branch(stub.resume, Guard{temporary_predicate_});
  }
  restore_registers();  // The predicates stay as they are, and identify the faulting lanes.
}

void Probes::emit_stubs() {
  for (const Stub& stub : stubs_) {
    out_.bind(stub.start);
    const Position first = out_.position();
    next_ = stub.next;
    select_scratch(stub.scratch);
    if (!stub.kind) {
      restore();
      routines_.call_snapshot(stub.resume);
      end_probe(first);
      continue;
    }
    emit_stop(stub);
    end_probe(first);
    // The exception, a misaligned store, takes effect some instructions later.
    const Position raised = out_.position();
    const Label wait = out_.new_label();
    out_.emit(store_local(spill_slot::kWatchedLanes + 1, kStackPointer));
    out_.bind(wait);
    out_.branch(wait);
    copy_.probes.push_back({.begin = raised,
                            .end = out_.position(),
                            .next = next_,
                            .in_use = {scratch_.predicates.begin(), scratch_.predicates.end()},
                            .violation = stub.kind,
                            .violation_predicate = stub.violation_predicate});
  }
}

}  // namespace cudarr
