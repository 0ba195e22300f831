#include <algorithm>

#include "common/text.h"
#include "replayer/expression/arithmetic.h"
#include "replayer/expression/thread_view.h"
#include "replayer/lane_walk.h"
#include "replayer/memory/memory.h"

namespace cudarr {
namespace {

bool has_storage(const Placement& storage) { return !std::holds_alternative<placement::Nowhere>(storage); }

struct InstructionVisit {
  std::optional<InstructionIndex> instruction;  // Nullopt if the history does not reach back so far.
  StepPosition position;
};

// The latest earlier step of the same call at an instruction that satisfies the predicate, or else at the function's
// first.
template <class Predicate>
Result<InstructionVisit> find_latest_visit(const Code& code, InstructionIndex current, LaneWalk walk,
                                           Predicate is_match) {
  const Function& function = code.functions[code[current].function];
  const LaneWalk::Filter is_relevant = [&](std::span<const InstructionIndex> instructions) {
    return std::ranges::any_of(select_in_function(instructions, function), [&](InstructionIndex at) {
      return at == function.first || code[at].flow == Flow::kReturn || is_match(at);
    });
  };
  uint64_t inner_calls = 0;  // Of the same function.
  while (current != function.first || inner_calls-- > 0) {
    CUDARR_TRY(step, walk.step_backward(is_relevant));
    if (step == nullptr) return InstructionVisit{};
    current = step->instruction;
    if (current - function.first >= function.count) continue;
    if (code[current].flow == Flow::kReturn && step->executed.has(walk.lane())) ++inner_calls;
    if (inner_calls == 0 && is_match(current)) break;
  }
  return InstructionVisit{current, walk.position()};
}

}  // namespace

bool ThreadView::is_in_kernel() const {
  return frame_ != nullptr && frame_->inline_depth == 0 &&
         code()[frame_->instruction].function == code()[code().entry].function;
}

bool ThreadView::is_in_prologue() const {
  for (InstructionIndex at = code().entry; at <= frame_->instruction; at = at + 1)
    if (code()[at].location != code()[code().entry].location) return false;
  return true;
}

std::optional<Value> ThreadView::get_launch_value(const DebugVariable& variable) const {
  const KernelLayout& layout = scope_.cursor.trace().kernel(warp().kernel).layout;
  if (!variable.ordinal || !is_in_kernel() || *variable.ordinal >= layout.parameters.size()) return std::nullopt;
  const Parameter& parameter = layout.parameters[*variable.ordinal];
  if (parameter.size != variable.type->size) return std::nullopt;
  return make_unread(variable.type, {Space::kConstant, DeviceAddress(layout.parameter_base) + parameter.offset});
}

Result<Value> ThreadView::read_placement(const Placement& storage, const Type* type) {
  if (const auto* extent = std::get_if<MemoryExtent>(&storage)) {
    const auto [space, address] = extent->location;
    const Cursor& cursor = scope_.cursor;
    CUDARR_TRY(base,
               space == Space::kShared ? find_shared_base(cursor.trace(), cursor.position().warp) : DeviceAddress());
    if (!base) return make_absent(type, Absence::kNotRecorded, "the block's rank in its cluster is not known");
    return make_unread(type, {space, address + base->value}, extent->bank);
  }
  if (const auto* known = std::get_if<placement::Known>(&storage)) return make_value(type, known->bytes);
  if (const auto* local = std::get_if<placement::InFrame>(&storage)) {
    if (!frame_->base) return make_absent(type, Absence::kNotRecorded, "the stack pointer is not known");
    return make_unread(type, {Space::kLocal, DeviceAddress(static_cast<uint32_t>(*frame_->base + local->offset))});
  }
  const auto* in_registers = std::get_if<placement::InRegisters>(&storage);
  if (in_registers == nullptr) return make_absent(type, Absence::kOptimizedOut);
  if (!in_registers->indirect) return read_register_parts(in_registers->parts, type, true);
  CUDARR_TRY(address, read_register_parts(in_registers->parts, get_builtin("long"), true));
  CUDARR_TRY(offset_address, apply_binary_operator("+", address, make_integer_value(*in_registers->indirect)));
  return make_pointee(offset_address, type);
}

// The location that the latest assignment gave `variable`; nullopt if the recording does not determine it.
Result<std::optional<unsigned>> ThreadView::find_location_index(const DebugVariable& variable, DebugInfo& debug) {
  const InstructionIndex current = frame_->instruction;
  const Assignments& assignments = debug.get_assignments(variable, current);
  if (const auto assigned_location = assignments.find_assignment_at(current)) return assigned_location;
  const Assignments::Candidates candidates = assignments.get_candidates(current);
  if (const auto only = candidates.get_single()) return only;
  if (frame_->call_depth == 0 || frame_->call) {
    const LaneWalk walk(scope_.cursor.trace(), frame_->call.value_or(scope_.cursor.position()), lane());
    CUDARR_TRY(visit, find_latest_visit(code(), current, walk, [&](InstructionIndex at) {
                 return assignments.find_assignment_at(at).has_value();
               }));
    if (visit.instruction) return assignments.find_assignment_at(*visit.instruction).value_or(Assignments::kUnassigned);
  }
  // If it has not been assigned, any value is acceptable.
  return candidates.assigned().get_single();
}

Result<Value> ThreadView::read_variable(const DebugVariable& variable) {
  CUDARR_TRY(debug, get_debug_info());
  const InstructionIndex current = frame_->instruction;
  const std::optional<Value> launch_argument = get_launch_value(variable);
  CUDARR_TRY(location, find_location_index(variable, *debug));
  const Placement storage = debug->get_placement(variable, location.value_or(Assignments::kUnassigned), current);
  const bool fixed = std::holds_alternative<MemoryExtent>(storage) && debug->count_locations(variable, current) == 2;
  if (reads_ != nullptr && !fixed) reads_->follows_code = true;
  if (!location)
    return make_absent(variable.type, Absence::kNotRecorded, "its latest assignment is older than the recording");
  if (launch_argument && debug->holds_argument(variable, *location, current)) return *launch_argument;
  CUDARR_TRY(value, read_placement(storage, variable.type));
  // The kernel's first line copies a parameter that it may change.
  if (launch_argument && is_in_prologue()) {
    CUDARR_CHECK(load_value(value));
    if (!value.is_complete()) return *launch_argument;
  }
  if (value.absence != Absence::kOptimizedOut || *location == Assignments::kUnassigned) return value;
  if (!scope_.use_last_known_value) return value;
  CUDARR_TRY(earlier, find_last_known_value(variable, *location));
  return earlier.value_or(value);
}

// What the location held when it last had storage, since it was assigned and within this visit to its block.
Result<std::optional<Value>> ThreadView::find_last_known_value(const DebugVariable& variable, unsigned location) {
  if (frame_->call_depth > 0 && !frame_->call) return std::nullopt;
  CUDARR_TRY(debug, get_debug_info());
  const Assignments& assignments = debug->get_assignments(variable, frame_->instruction);
  if (assignments.find_assignment_at(frame_->instruction)) return std::nullopt;
  const auto is_outside_block = [&](InstructionIndex at) {
    return variable.block && !variable.block->contains_address(code()[at].address);
  };
  std::map<InstructionIndex, bool> ends_search;
  const LaneWalk walk(scope_.cursor.trace(), frame_->call.value_or(scope_.cursor.position()), lane());
  CUDARR_TRY(visit, find_latest_visit(code(), frame_->instruction, walk, [&](InstructionIndex at) {
               const auto [known, added] = ends_search.try_emplace(at);
               if (added)
                 known->second = assignments.find_assignment_at(at) || is_outside_block(at) ||
                                 has_storage(debug->get_placement(variable, location, at));
               return known->second;
             }));
  if (!visit.instruction || is_outside_block(*visit.instruction)) return std::nullopt;
  const Placement storage = debug->get_placement(variable, location, *visit.instruction);
  if (!has_storage(storage)) return std::nullopt;
  Cursor cursor = scope_.cursor;
  CUDARR_CHECK(cursor.seek(visit.position.step));
  const Scope past_scope{cursor, lane()};
  ThreadView past(catalog_, past_scope);
  CUDARR_TRY(found, past.get_frame());
  if (found == nullptr) return std::nullopt;
  CUDARR_TRY(value, past.read_placement(storage, variable.type));
  CUDARR_CHECK(past.load_value(value));
  value.registers.clear();  // It is no longer there.
  value.memory.reset();
  last_known_position_ = std::max(last_known_position_, std::optional(visit.position));
  return value;
}

Result<std::span<const DebugVariable>> ThreadView::get_debug_variables() {
  CUDARR_TRY(debug, get_debug_info());
  CUDARR_TRY(found, get_frame());
  if (debug == nullptr || found == nullptr) return {};
  return debug->get_variables(found->instruction, found->inline_depth);
}

Result<std::vector<NamedValue>> ThreadView::get_launch_arguments(bool in_any_frame) {
  std::vector<NamedValue> arguments;
  CUDARR_TRY(debug, get_debug_info());
  CUDARR_CHECK(get_frame());
  if (!in_any_frame && (!is_in_kernel() || (debug != nullptr && debug->describes(code().entry)))) return arguments;
  for (const KernelArgument& argument : catalog_.get_arguments(warp().kernel, code()))
    arguments.push_back({in_any_frame ? format_text("arg{}", arguments.size()) : argument.name,
                         make_unread(argument.type, argument.location)});
  return arguments;
}

Result<std::optional<Value>> ThreadView::find_variable(std::string_view name) {
  CUDARR_TRY(described, get_debug_variables());
  if (const auto match = std::ranges::find(described, name, &DebugVariable::name); match != described.end())
    return read_variable(*match);
  if (const auto self = std::ranges::find(described, "this", &DebugVariable::name);
      self != described.end() && self->type->is(TypeKind::kPointer)) {
    const Type* record = self->type->strip_qualifiers().target;
    if (const auto path = find_member(*record, name); !path.empty()) {
      CUDARR_TRY(pointer, read_variable(*self));
      CUDARR_CHECK(load_value(pointer));
      return get_member(make_pointee(pointer, record), path);
    }
  }
  for (const bool by_index : {false, true}) {
    if (by_index && !name.starts_with("arg")) break;
    CUDARR_TRY(arguments, get_launch_arguments(by_index));
    if (const auto found = std::ranges::find(arguments, name, &NamedValue::name); found != arguments.end())
      return found->value;
  }
  return std::nullopt;
}

Result<std::optional<Value>> ThreadView::find_global(std::string_view name) {
  CUDARR_TRY(debug, get_debug_info());
  if (debug != nullptr) {
    if (const DebugVariable* variable = debug->find_global(name)) {
      const Placement storage = debug->get_placement(*variable, 1, code().entry);
      return read_placement(std::holds_alternative<MemoryExtent>(storage) ? storage : placement::Nowhere{},
                            variable->type);
    }
    if (auto constant = debug->find_enumerator(name)) return constant;
  }
  for (const Function& function : code().functions) {
    if (function.symbol != name && get_function_name(function.symbol) != name) continue;
    const Type* type = debug == nullptr ? nullptr : debug->find_function_type(function.first);
    if (type == nullptr) type = catalog_.types().get_function_type(get_builtin("void"), "");
    return make_unread(type, {Space::kGlobal, code()[function.first].address});
  }
  return std::nullopt;
}

Result<std::vector<NamedValue>> ThreadView::list_variables(bool parameters) {
  CUDARR_TRY(values, parameters ? get_launch_arguments(false) : std::vector<NamedValue>());
  CUDARR_TRY(described, get_debug_variables());
  for (const DebugVariable& variable : described) {
    if (variable.is_parameter != parameters) continue;
    CUDARR_TRY(value, read_variable(variable));
    values.push_back({variable.name, std::move(value)});
  }
  return values;
}

}  // namespace cudarr
