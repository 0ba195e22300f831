#include "sass/analysis/value_inference.h"

#include <algorithm>

#include "sass/semantics/float_operation.h"
#include "sass/semantics/integer_operation.h"
#include "sass/semantics/lower.h"
#include "sass/semantics/matrix.h"
#include "sass/semantics/memory_operation.h"
#include "sass/semantics/warp_operation.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

// A search that exceeds one of these limits has no result.
constexpr unsigned kMaxVisits = 200, kMaxCallDepth = 3, kMaxLookAhead = 400;

bool has_kind(const sass::Operation& operation, sass::IntegerKind kind) {
  const auto* attributes = operation.find_attributes<sass::IntegerAttributes>();
  return attributes != nullptr && attributes->kind == kind;
}

bool has_kind(const sass::Operation& operation, sass::FloatOperation kind) {
  const auto* attributes = operation.find_attributes<sass::FloatAttributes>();
  return attributes != nullptr && attributes->kind == kind;
}

// The sources that may be copied to the result unchanged, apart from a negation.
std::span<const sass::Source> get_copied_sources(const sass::Operation& operation) {
  using enum sass::IntegerKind;
  if (has_kind(operation, kSelect) || has_kind(operation, sass::FloatOperation::kSelect))
    return std::span(operation.sources).first(2);
  const bool copies = has_kind(operation, kMove) || has_kind(operation, kBroadcast) ||
                      operation.find_attributes<sass::ShuffleAttributes>() != nullptr;
  return std::span(operation.sources).first(copies ? 1 : 0);
}

bool multiplies_by(const sass::Operation& operation, uint32_t factor) {
  return has_kind(operation, sass::IntegerKind::kMultiplyAdd) && operation.sources[1].is_immediate() &&
         operation.sources[1].get_immediate() == factor;
}

// The sources that an addition takes unchanged: neither scaled nor shifted.
std::span<const sass::Source> get_added_sources(const sass::Operation& operation) {
  using enum sass::IntegerKind;
  const std::span<const sass::Source> sources = operation.sources;
  if (has_kind(operation, kAdd) || multiplies_by(operation, 1)) return sources.first(3);
  if (has_kind(operation, kShiftAdd)) return sources.subspan(1, 1);
  return sources.subspan(2, has_kind(operation, kMultiplyAdd) || has_kind(operation, kMultiplyWide) ? 1 : 0);
}

const sass::MatrixArithmetic* find_matrix_arithmetic(const sass::Operation& operation) {
  if (const auto* multiply = operation.find_attributes<sass::MatrixMultiply>()) return &multiply->arithmetic;
  if (const auto* multiply = operation.find_attributes<sass::QuadPairMultiply>()) return &multiply->arithmetic;
  const auto* warpgroup = operation.find_attributes<sass::WarpgroupMultiply>();
  return warpgroup != nullptr ? &warpgroup->multiply.arithmetic : nullptr;
}

std::optional<FloatFormat> to_register_format(sass::FloatFormat format) {
  if (format == sass::kF32 || format == sass::kTF32) return FloatFormat::kSingle;
  if (format == sass::kF64) return FloatFormat::kDouble;
  if (format == sass::kF16) return FloatFormat::kHalf;
  return format == sass::kBF16 ? std::optional(FloatFormat::kBfloat16) : std::nullopt;
}

// The format of the results of floating-point arithmetic, or of its inputs.
std::optional<FloatFormat> get_arithmetic_format(const sass::Operation& operation, bool input) {
  if (const sass::MatrixArithmetic* matrix = find_matrix_arithmetic(operation)) {
    // Unless all are doubles, the inputs have several formats.
    if (matrix->accumulator_type == sass::ElementType::kF64) return FloatFormat::kDouble;
    if (input || matrix->accumulator_type == sass::ElementType::kS32) return std::nullopt;
    return matrix->accumulator_type == sass::ElementType::kF16 ? FloatFormat::kHalf : FloatFormat::kSingle;
  }
  const auto* attributes = operation.find_attributes<sass::FloatAttributes>();
  if (attributes == nullptr) return std::nullopt;
  const auto source = to_register_format(attributes->source_formats[0]);
  const auto result = to_register_format(attributes->result_format);
  switch (attributes->kind) {
    using enum sass::FloatOperation;
    case kSelect:
    case kToInteger:
    case kFromInteger:
      return std::nullopt;
    case kSetValue:
    case kSetPredicates:
    case kTestExtremum:
    case kCheckDivision:
      return input ? source : std::nullopt;
    default:
      if (!source || !result || attributes->function >= sass::SpecialFunction::kReciprocalHighWord) return std::nullopt;
      return input ? source : result;
  }
}

// The lower word of a double has no format.
std::optional<FloatFormat> get_register_format(std::optional<FloatFormat> format, Register reg) {
  return format == FloatFormat::kDouble && reg.number % 2 == 0 ? std::nullopt : format;
}

// Whether `operation` moves the bytes of its sources about or stores them, so that they may be floats.
bool moves_bytes(const sass::Operation& operation) {
  using enum sass::IntegerKind;
  const sass::MatrixArithmetic* matrix = find_matrix_arithmetic(operation);
  const auto* memory = operation.find_attributes<sass::MemoryAttributes>();
  return has_kind(operation, kPermute) || has_kind(operation, kShift) || has_kind(operation, kLogic) ||
         multiplies_by(operation, 1 << 16) || (memory != nullptr && memory->kind == sass::MemoryKind::kStore) ||
         (matrix != nullptr && matrix->accumulator_type != sass::ElementType::kS32);
}

// Returns the access with which `instruction` moves registers to or from shared memory, if it has one of `kind`.
const Access* find_shared_transfer(const Instruction& instruction, AccessKind kind) {
  const auto access = std::ranges::find_if(instruction.accesses, [&](const Access& each) {
    return each.space == Space::kShared && each.kind == kind && (kind == AccessKind::kRead ? each.loaded : each.stored);
  });
  return access != instruction.accesses.end() ? &*access : nullptr;
}

bool reads_a_register(const Instruction& instruction) {
  return std::ranges::any_of(instruction.reads, [](Register reg) { return reg.kind <= RegisterKind::kUniform; });
}

// What an instruction does to floating-point results.
struct FloatEffect {
  std::optional<FloatFormat> format;  // Of the results that it computes.
  bool may_compute = false;           // Its results may be floats of another format.
  bool consumes = false;              // Its results are no floats, although its sources are.
};

FloatEffect get_float_effect(const Instruction& instruction, const Code& code) {
  using enum sass::FloatOperation;
  if (!reads_a_register(instruction)) return {};
  const sass::Operation operation = sass::lower(instruction, code);
  return {get_arithmetic_format(operation, false),
          has_kind(operation, kConvert) || operation.family == sass::Family::kUnsupported,
          has_kind(operation, kToInteger) || has_kind(operation, kSetValue)};
}

// Updates `results` across the instruction. `in_memory` says whether shared or local memory may hold a result.
void propagate_float_results(const Instruction& instruction, const FloatEffect& effect, RegisterSet& results,
                             bool& in_memory) {
  const auto is_computed = [&](Register reg) { return get_register_format(effect.format, reg).has_value(); };
  const bool is_arithmetic = std::ranges::any_of(instruction.writes, is_computed);
  const bool reads_result = std::ranges::any_of(instruction.reads, [&](Register reg) { return results.has(reg); });
  bool passes_result = (reads_result && !effect.consumes) || effect.may_compute;
  for (const Access& access : instruction.accesses) {
    if (access.space == Space::kConstant) continue;
    in_memory |= reads_result && access.kind != AccessKind::kRead && access.space != Space::kGlobal;
    passes_result = in_memory && access.space != Space::kGlobal;
  }
  for (const Register reg : instruction.writes) {
    if (reg.kind <= RegisterKind::kUniform && (is_arithmetic ? is_computed(reg) : passes_result))
      results.add(reg);
    else if (!instruction.guard)
      results.remove(reg);
  }
}

}  // namespace

std::vector<RegisterSet> find_float_results(const Code& code) {
  std::vector<RegisterSet> before(code.instructions.size() + 1);
  std::vector<FloatEffect> effects;
  effects.reserve(code.instructions.size());
  for (const Instruction& instruction : code.instructions) effects.push_back(get_float_effect(instruction, code));
  // Any return may go to any call's next instruction, and any call through a register to any function.
  RegisterSet at_returns, at_indirect_calls;
  bool in_memory = false, changed = true;
  const auto merge = [&changed](RegisterSet& into, const RegisterSet& more) {
    const RegisterSet old = into;
    changed |= (into |= more) != old;
  };
  while (std::exchange(changed, false)) {
    const bool was_in_memory = in_memory;
    for (size_t index = 0; index < code.instructions.size(); ++index) {
      const Instruction& instruction = code.instructions[index];
      RegisterSet after = before[index];
      propagate_float_results(instruction, effects[index], after, in_memory);
      if (may_fall_through(instruction)) merge(before[index + 1], after);
      if (instruction.flow == Flow::kNext) continue;
      for (const InstructionIndex target : instruction.targets) merge(before[target.value], after);
      if (instruction.flow == Flow::kReturn) merge(at_returns, after);
      if (instruction.flow == Flow::kCall) merge(before[index + 1], at_returns);
      if (instruction.flow == Flow::kCall && instruction.targets.empty()) merge(at_indirect_calls, after);
    }
    for (const Function& function : code.functions)
      if (function.first != code.entry) merge(before[function.first.value], at_indirect_calls);
    changed |= in_memory != was_in_memory;
  }
  return before;
}

// What the upper word of an address derives from.
struct ValueInference::Base {
  enum Kind : uint8_t { kCyclic, kNone, kArgument, kAmbiguous };  // kCyclic: an earlier iteration of a loop.
  Kind kind = kCyclic;
  uint32_t offset = 0;

  bool operator==(const Base&) const = default;
  Base merge(Base other) const {
    return kind == kCyclic ? other : other.kind == kCyclic || other == *this ? *this : Base{kAmbiguous};
  }
  Base plus(Base other) const { return kind == kNone ? other : other.kind == kNone ? *this : Base{kAmbiguous}; }
};

ValueInference::ValueInference(const Code& code, const KernelLayout& layout)
    : code_(code),
      parameter_base_(layout.parameter_base),
      predecessors_(code.instructions.size() + 1),
      is_callee_(code.instructions.size()) {
  for (const Function& function : code.functions)
    if (function.count > 0) is_callee_[function.first.value] = true;
  for (InstructionIndex index; index.value < code.instructions.size(); index = index + 1) {
    const Instruction& instruction = code[index];
    if (may_fall_through(instruction)) predecessors_[index.value + 1].push_back(index);
    for (const InstructionIndex target : instruction.targets) {
      if (instruction.flow == Flow::kBranch) predecessors_[target.value].push_back(index);
      if (instruction.flow == Flow::kCall) is_callee_[target.value] = true;
    }
    if (find_shared_transfer(instruction, AccessKind::kWrite) != nullptr) shared_stores_.push_back(index);
  }
}

const sass::Operation& ValueInference::get_operation(InstructionIndex index) {
  const auto [entry, is_new] = operations_.try_emplace(index);
  if (is_new) entry->second = sass::lower(code_[index], code_);
  return entry->second;
}

// Whether `reg` may have the same value after `call` as before it.
bool ValueInference::survives_call(const Instruction& call, Register reg, unsigned call_depth,
                                   Definitions& into) const {
  if (call.targets.size() != 1 || call_depth == kMaxCallDepth) {
    // No result is returned in a uniform register, so one that is read after the call has been preserved.
    const bool preserved =
        reg.kind == RegisterKind::kUniform || (reg.kind == RegisterKind::kGeneral && reg >= kFirstCalleeSaved);
    into.from_unknown |= !preserved;
    return preserved;
  }
  bool passes = call.guard.has_value();
  const InstructionIndex first = call.targets.front();
  for (InstructionIndex at = first; at.value < is_callee_.size() && (at == first || !is_callee_[at.value]);
       at = at + 1) {
    if (code_[at].flow != Flow::kReturn) continue;
    const Definitions inside = find_definitions(at, reg, call_depth + 1);
    into.found.insert(into.found.end(), inside.found.begin(), inside.found.end());
    into.from_unknown |= inside.from_unknown;
    passes |= inside.from_caller;
  }
  return passes;
}

// The instructions whose result may be in `reg` before `at`.
ValueInference::Definitions ValueInference::find_definitions(InstructionIndex at, Register reg,
                                                             unsigned call_depth) const {
  Definitions result;
  std::vector<bool> seen(code_.instructions.size());
  for (std::vector<InstructionIndex> pending = {at}; !pending.empty();) {
    const InstructionIndex next = pending.back();
    pending.pop_back();
    if (is_callee_[next.value]) result.from_caller = true;
    for (const InstructionIndex index : predecessors_[next.value]) {
      if (seen[index.value] || (is_callee_[next.value] && index < next)) continue;
      seen[index.value] = true;
      const Instruction& instruction = code_[index];
      const bool writes = std::ranges::count(instruction.writes, reg) > 0;
      if (writes) result.found.push_back(index);
      if (instruction.flow == Flow::kCall ? survives_call(instruction, reg, call_depth, result)
                                          : !writes || instruction.guard.has_value())
        pending.push_back(index);
    }
  }
  return result;
}

ValueInference::Base ValueInference::find_base(InstructionIndex at, Register reg) {
  if (std::ranges::count(search_stack_, std::pair(at, reg)) > 0) return {};
  if (++visit_count_ > kMaxVisits) return {Base::kAmbiguous};
  search_stack_.emplace_back(at, reg);
  const Definitions defined = find_definitions(at, reg);
  // In the kernel itself, a register that nothing wrote is on a path that a guard rules out.
  const bool in_kernel = code_[at].function == code_[code_.entry].function;
  Base base{defined.from_unknown || (defined.from_caller && !in_kernel) ? Base::kNone : Base::kCyclic};
  for (const InstructionIndex index : defined.found) base = base.merge(find_result_base(index, reg));
  search_stack_.pop_back();
  return base;
}

// `offset` is that of the word that may be the upper one of an argument.
ValueInference::Base ValueInference::find_constant_base(unsigned bank, int64_t offset) const {
  const int64_t start = offset - 4;
  if (bank != 0 || start < parameter_base_ || start % 8 != 0) return {Base::kNone};
  return {Base::kArgument, static_cast<uint32_t>(start)};
}

ValueInference::Base ValueInference::find_base(InstructionIndex at, const sass::Source& source, unsigned word) {
  Base base{Base::kNone};
  if (source.kind == sass::SourceKind::kRegister) base = find_base(at, sass::get_register(source.slot) + word);
  if (source.kind == sass::SourceKind::kConstant) {
    const sass::ConstantOperand constant = *get_operation(at).constant;
    base = find_constant_base(constant.bank, constant.offset + (4 * word));
  }
  return (source.negated || source.inverted) && base.kind != Base::kNone ? Base{Base::kAmbiguous} : base;
}

ValueInference::Base ValueInference::find_result_base(InstructionIndex index, Register reg) {
  const Instruction& instruction = code_[index];
  const unsigned word = reg.number - std::ranges::find(instruction.writes, reg.kind, &Register::kind)->number;
  for (const Access& access : instruction.accesses)
    if (access.space == Space::kConstant && access.loaded && !access.base && !access.uniform)
      return find_constant_base(access.bank, access.offset + (4 * word));
  const sass::Operation& operation = get_operation(index);
  if (const auto copied = get_copied_sources(operation); !copied.empty()) {
    Base base;
    for (const sass::Source& source : copied) base = base.merge(find_base(index, source, word));
    return base;
  }
  Base base{Base::kNone};
  for (const sass::Source& source : get_added_sources(operation)) base = base.plus(find_base(index, source, word));
  return base;
}

std::optional<uint32_t> ValueInference::find_base_argument(InstructionIndex at, const Access& access) {
  visit_count_ = 0;
  Base base{Base::kNone};
  if (access.wide_base) base = find_base(at, *access.base + 1);
  if (access.wide_uniform) base = base.plus(find_base(at, *access.uniform + 1));
  return base.kind == Base::kArgument ? std::optional(base.offset) : std::nullopt;
}

void ValueInference::add_formats(InstructionIndex at, Register reg, bool permuted, std::vector<FloatFormat>& formats) {
  if (std::ranges::count(search_stack_, std::pair(at, reg)) > 0 || search_stack_.size() > kMaxVisits) return;
  search_stack_.emplace_back(at, reg);
  for (const InstructionIndex index : find_definitions(at, reg).found) {
    const Instruction& instruction = code_[index];
    const sass::Operation& operation = get_operation(index);
    // The compiler also makes integer constants with HFMA2.
    const auto format = reads_a_register(instruction)
                            ? get_register_format(get_arithmetic_format(operation, false), reg)
                            : std::nullopt;
    if (format && (!permuted || format == FloatFormat::kHalf || format == FloatFormat::kBfloat16))
      formats.push_back(*format);
    const bool permutes = has_kind(operation, sass::IntegerKind::kPermute);
    for (const sass::Source& source : permutes ? std::span(operation.sources).first(3) : get_copied_sources(operation))
      if (source.kind == sass::SourceKind::kRegister)
        add_formats(index, sass::get_register(source.slot), permuted || permutes, formats);

    // Shared memory is taken to hold floats if every store puts them there.
    if (find_shared_transfer(instruction, AccessKind::kRead) == nullptr) continue;
    std::vector<FloatFormat> stored;
    const bool all = std::ranges::all_of(shared_stores_, [&](InstructionIndex store) {
      const Register value = *find_shared_transfer(code_[store], AccessKind::kWrite)->stored;
      const size_t before = stored.size();
      add_formats(store, value, permuted, stored);
      return stored.size() > before;
    });
    if (all) formats.insert(formats.end(), stored.begin(), stored.end());
  }
}

std::optional<FloatFormat> ValueInference::infer_computed_format(InstructionIndex at, Register reg) {
  std::vector<FloatFormat> formats;
  add_formats(at, reg, false, formats);
  search_stack_.clear();
  const bool agree = !formats.empty() && std::ranges::count(formats, formats.front()) == std::ssize(formats);
  return agree ? std::optional(formats.front()) : std::nullopt;
}

std::optional<FloatFormat> ValueInference::infer_used_format(InstructionIndex at, Register reg, FloatFormat fallback) {
  RegisterSet value_registers;
  value_registers.add(reg);
  const size_t end = std::min<size_t>(at.value + kMaxLookAhead, code_.instructions.size());
  for (size_t i = at.value + 1; i < end; ++i) {
    const Instruction& instruction = code_.instructions[i];
    const auto read =
        std::ranges::find_if(instruction.reads, [&](Register input) { return value_registers.has(input); });
    if (read == instruction.reads.end()) {
      if (!instruction.guard)
        for (const Register written : instruction.writes) value_registers.remove(written);
      continue;
    }
    const sass::Operation& operation = get_operation(InstructionIndex(i));
    if (const auto format = get_register_format(get_arithmetic_format(operation, true), *read)) return format;
    // Anything else takes an integer, or a double's lower word.
    if (get_copied_sources(operation).empty()) return moves_bytes(operation) ? std::optional(fallback) : std::nullopt;
    value_registers.add(instruction.writes);
  }
  return fallback;
}

}  // namespace cudarr
