#include "replayer/expression/interpreter.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <utility>

#include "common/text.h"
#include "replayer/expression/arithmetic.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

Value make_dim3_value(const char* type, Dim3 size) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&size);
  return make_value(get_builtin(type), {bytes, bytes + sizeof(size)});
}

// These have no debug information.
std::optional<Value> find_cuda_variable(std::string_view name, const Warp& warp, unsigned lane) {
  if (name == "threadIdx") return make_dim3_value("uint3", warp.get_thread_coordinates(lane));
  if (name == "blockIdx") return make_dim3_value("uint3", warp.block);
  if (name == "blockDim") return make_dim3_value("dim3", warp.block_size);
  if (name == "gridDim") return make_dim3_value("dim3", warp.grid_size);
  if (name == "warpSize") return make_integer_value(kLanes);
  return std::nullopt;
}

std::string upper_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

// A pointer to a base points at that part of the object.
Result<Value> adjust_for_base(const Value& from, Value to) {
  if (!from.type->is(TypeKind::kPointer) || !to.type->is(TypeKind::kPointer) || !to.is_complete() ||
      get_integer_bits(to) == 0)
    return to;
  const Type& old_target = *from.type->strip_qualifiers().target;
  const Type& new_target = *to.type->strip_qualifiers().target;
  const uint64_t shift =
      find_base_offset(old_target, new_target).value_or(0) - find_base_offset(new_target, old_target).value_or(0);
  to.bytes = make_number(to.type, get_integer_bits(to) + shift).bytes;
  return to;
}

}  // namespace

Result<Value> Interpreter::evaluate(const SyntaxTree& tree) {
  error_position_.reset();
  auto value = evaluate_object(tree.root).and_then([&](Value found) { return materialize(std::move(found)); });
  if (value || !error_position_ || tree.root.operands.empty()) return value;
  return fail_at(tree.text, *error_position_, value.error().message);
}

Result<Interpreter::TypeQueryResult> Interpreter::evaluate_type(std::string_view text) {
  const auto written = parse_type_name(text);
  CUDARR_TRY(named, written ? resolve_type(*written) : nullptr);
  if (named != nullptr && written->is_unambiguous) return TypeQueryResult{named, true, written->space};
  const auto tree = parse_expression(text);
  if (!tree && written) return make_no_symbol_error(written->base);
  CUDARR_CHECK(tree);
  types_only_ = true;
  const auto value = evaluate(*tree);
  if (value)
    return TypeQueryResult{value->reference != nullptr ? value->reference : value->type, false, value->points_into};
  if (named != nullptr) return TypeQueryResult{named, true};  // No variable hides it.
  return std::unexpected(value.error());
}

Result<Value> Interpreter::materialize(Value value) {
  CUDARR_TRY(referent, follow_reference(std::move(value)));
  CUDARR_CHECK(load_value(referent));
  referent.assumed |= assumed_;
  return std::move(referent);
}

Result<> Interpreter::load_value(Value& value) {
  if (!is_unread(value)) return {};
  if (thread_ != nullptr && !types_only_)
    return thread_->load_value(value).transform([&] { assumed_ |= value.assumed; });
  value = make_absent(value.type, Absence::kNotRecorded, "the program has not started");
  return {};
}

Result<Value> Interpreter::follow_reference(Value value) {
  if (!value.type->is(TypeKind::kReference)) return value;
  CUDARR_CHECK(load_value(value));
  CUDARR_TRY(referent, dereference(value));
  referent.reference = value.type;
  return std::move(referent);
}

Result<Value> Interpreter::evaluate_object(const Node& node) {
  auto value = dispatch(node).and_then([&](Value found) { return follow_reference(std::move(found)); });
  assumed_ |= value && value->assumed && !types_only_;
  if (!value && !error_position_) error_position_ = node.position;
  return value;
}

Result<Value> Interpreter::evaluate_operand(const Node& node) {
  CUDARR_TRY(value, evaluate_object(node));
  return decay_value(std::move(value));
}

Result<Value> Interpreter::decay_value(Value value) {
  if (value.type->is(TypeKind::kArray)) return take_address(value, value.type->strip_qualifiers().target);
  if (value.type->is(TypeKind::kFunction)) return take_address(value, value.type);
  CUDARR_CHECK(load_value(value));
  // Unknown, so that `0 && 1 / 0` divides nothing.
  if (types_only_ && value.is_complete() && !value.points_into) return make_absent(value.type, Absence::kNotRecorded);
  return value;
}

Result<Value> Interpreter::evaluate_for_type(Result<Value> (Interpreter::*evaluate_node)(const Node&), const Node& node,
                                             bool skip) {
  const bool before = std::exchange(types_only_, types_only_ || skip);
  auto value = (this->*evaluate_node)(node);
  types_only_ = before;
  return value;
}

Result<Value> Interpreter::dispatch(const Node& node) {
  switch (node.kind) {
    case NodeKind::kLiteral:
      return node.literal;
    case NodeKind::kName:
      return evaluate_name(node);
    case NodeKind::kDollar:
      return evaluate_dollar_name(node);
    case NodeKind::kUnary:
      return evaluate_unary(node);
    case NodeKind::kBinary:
      return evaluate_binary(node);
    case NodeKind::kConditional:
      return evaluate_conditional(node);
    case NodeKind::kIndex:
      return evaluate_subscript(node);
    case NodeKind::kMember:
      return evaluate_member(node);
    case NodeKind::kCast:
      return evaluate_cast(node);
    case NodeKind::kSizeOf:
      return evaluate_sizeof(node);
  }
  std::unreachable();
}

std::unexpected<Error> Interpreter::make_no_symbol_error(const std::string& name) {
  std::string_view advice;
  if (thread_ == nullptr) {
    advice = " The program has not started.";
  } else if (thread_->code().debug_image.empty()) {
    advice =
        " Without nvcc -G there are only registers ($R4) and the kernel's arguments (by name in its own frame, and as "
        "arg0, arg1 anywhere).";
  } else if (thread_->get_frame() == nullptr) {
    advice = " The thread has exited.";
  }
  return fail("No symbol \"{}\" in current context.{}", escape_unprintable(name), advice);
}

Result<Value> Interpreter::evaluate_name(const Node& node) {
  if (thread_ == nullptr) return make_no_symbol_error(node.text);
  if (auto value = find_cuda_variable(node.text, thread_->warp(), thread_->lane())) return *value;
  CUDARR_TRY(local, thread_->find_variable(node.text));
  if (local) return std::move(*local);
  CUDARR_TRY(global, thread_->find_global(node.text));
  if (global) return std::move(*global);
  CUDARR_TRY(type, resolve_type({.base = node.text}));
  if (type != nullptr)
    return fail("{0} is a type. To cast to it, put the operand in brackets: ({0})(-1).", format_type_name(*type));
  return make_no_symbol_error(node.text);
}

Result<Value> Interpreter::evaluate_dollar_name(const Node& node) {
  const std::string name = upper_case(node.text.substr(1));
  if (name == "RZ" || name == "URZ") return make_integer_value(0);
  if (name == "PT" || name == "UPT") return make_integer_value(1);
  const auto reg = name == "SP" ? kStackPointer : parse_register(name);
  if (reg || name == "PC" || name == "ERRORPC") {
    if (thread_ == nullptr) return fail("No registers: the program has not started.");
    if (name == "ERRORPC") return thread_->get_error_pc();
    return reg ? thread_->read_registers({&*reg, 1}, get_untyped_bits(4)) : thread_->get_program_counter();
  }
  if (auto value = history_ ? history_(node.text) : std::nullopt) return std::move(*value);
  return fail("{} is neither a register ($R4, $UR4, $P0, $pc) nor a value in the history.",
              escape_unprintable(node.text));
}

Result<Value> Interpreter::take_address(const Value& value, const Type* pointee) {
  const Type* type = catalog_.types().get_pointer_type(pointee);
  if (value.bit_size != 0) return fail("A bit-field has no address.");
  if (value.memory && thread_ != nullptr) return thread_->make_pointer(*value.memory, type);
  if (!value.registers.empty())
    return fail("The value has no address: it is in register ${}.", to_string(value.registers[0]));
  if (!value.is_complete()) return make_absent_like(type, value);
  return fail("Attempt to take address of value not located in memory.");
}

Result<Value> Interpreter::dereference(const Value& pointer) {
  if (pointer.type->is_integral()) {  // As in gdb, a plain address points at an int.
    CUDARR_TRY(typed, convert(pointer, catalog_.types().get_pointer_type(get_builtin("int"))));
    return dereference(typed);
  }
  if (!pointer.type->is(TypeKind::kPointer) && !pointer.type->is(TypeKind::kReference))
    return fail("Attempt to take contents of a non-pointer value.");
  const Type* target = pointer.type->strip_qualifiers().target;
  if (target->is(TypeKind::kVoid)) return fail("Attempt to take contents of a void pointer. Cast it first.");
  if (target->is(TypeKind::kOpaque) && target->size == 0)
    return fail("The type {} is not described. Cast the pointer, or build with nvcc -G.", format_type_name(*target));
  if (thread_ == nullptr) return make_absent(target, Absence::kNotRecorded, "the program has not started");
  return thread_->make_pointee(pointer, target);
}

Result<Value> Interpreter::evaluate_unary(const Node& node) {
  if (node.text == "&") {
    CUDARR_TRY(value, evaluate_object(node.operands[0]));
    return take_address(value, value.type);
  }
  CUDARR_TRY(value, evaluate_operand(node.operands[0]));
  return node.text == "*" ? dereference(value) : apply_unary_operator(node.text, value);
}

Result<Value> Interpreter::evaluate_binary(const Node& node) {
  if (node.text == "&&" || node.text == "||") return evaluate_logical(node);
  if (node.text == "@") return evaluate_repeat(node);
  CUDARR_TRY(left, evaluate_operand(node.operands[0]));
  CUDARR_TRY(right, evaluate_operand(node.operands[1]));
  return apply_binary_operator(node.text, left, right);
}

Result<Value> Interpreter::evaluate_bool(const Node& node, bool skip) {
  CUDARR_TRY(value, evaluate_for_type(&Interpreter::evaluate_operand, node, skip));
  if (!value.type->is_scalar())
    return fail("A value of type {} is neither true nor false.", format_type_name(*value.type));
  return convert(value, get_builtin("bool"));
}

// Either operand can determine the result, even if the other is unknown.
Result<Value> Interpreter::evaluate_logical(const Node& node) {
  const auto short_circuits = [&](const Value& side) {
    return side.is_complete() && (side.bytes[0] != 0) == (node.text == "||");
  };
  CUDARR_TRY(left, evaluate_bool(node.operands[0], false));
  CUDARR_TRY(right, evaluate_bool(node.operands[1], short_circuits(left)));
  return short_circuits(left) || (!left.is_complete() && !short_circuits(right)) ? left : right;
}

Result<Value> Interpreter::evaluate_repeat(const Node& node) {
  CUDARR_TRY(first, evaluate_object(node.operands[0]));
  const bool before = std::exchange(types_only_, false);  // The count is part of the type.
  const auto count = evaluate_operand(node.operands[1]).and_then(to_integer);
  types_only_ = before;
  CUDARR_CHECK(count);
  if (*count <= 0) return fail("The count after @ must be positive.");
  const Type* type = catalog_.types().get_array_type(first.type, *count);
  if (type->size > kMaxValueBytes)
    return fail("That is more than {}, the most to show at once.", format_size(kMaxValueBytes));
  if (first.memory && first.bit_size == 0) return make_unread(type, first.memory->location, first.memory->bank);
  if (!first.is_complete()) return make_absent_like(type, first);
  return fail("Only values in memory can be extended with '@'.");
}

Result<Value> Interpreter::evaluate_conditional(const Node& node) {
  CUDARR_TRY(condition, evaluate_bool(node.operands[0], false));
  const bool known = condition.is_complete();
  const bool first = known && condition.bytes[0] != 0;
  CUDARR_TRY(chosen, evaluate_for_type(&Interpreter::evaluate_object, node.operands[first ? 1 : 2], !known));
  CUDARR_TRY(other, evaluate_for_type(&Interpreter::evaluate_object, node.operands[first ? 2 : 1]));
  const bool converts = chosen.type->is_arithmetic() && other.type->is_arithmetic() &&
                        chosen.type->strip_qualifiers().name != other.type->strip_qualifiers().name;
  const Type* type = converts ? get_common_type(*chosen.type, *other.type) : chosen.type;
  if (!known) return make_absent_like(type, condition);
  if (!converts) return std::move(chosen);
  CUDARR_CHECK(load_value(chosen));
  return convert(chosen, type);
}

Result<Value> Interpreter::evaluate_subscript(const Node& node) {
  CUDARR_TRY(aggregate, evaluate_object(node.operands[0]));
  CUDARR_TRY(position, evaluate_operand(node.operands[1]));
  if (!position.type->is_integral())
    return fail("An index must be an integer, not {}.", format_type_name(*position.type));
  if (aggregate.type->is(TypeKind::kArray)) {
    const Type* element = aggregate.type->strip_qualifiers().target;
    if (!position.is_complete()) return make_absent_like(element, position);
    return get_subobject(aggregate, {.type = element, .offset = get_integer_bits(position) * element->size});
  }
  if (!aggregate.type->is(TypeKind::kPointer))
    return fail("Cannot subscript something of type {}.", format_type_name(*aggregate.type));
  CUDARR_TRY(pointer, decay_value(std::move(aggregate)));
  CUDARR_TRY(element_pointer, apply_binary_operator("+", pointer, position));
  return dereference(element_pointer);
}

// As in gdb, . and -> both take an object or a pointer to one.
Result<Value> Interpreter::evaluate_member(const Node& node) {
  CUDARR_TRY(aggregate, evaluate_object(node.operands[0]));
  if (aggregate.type->is(TypeKind::kPointer) || aggregate.type->is(TypeKind::kArray)) {
    CUDARR_TRY(pointer, decay_value(std::move(aggregate)));
    CUDARR_TRY(pointee, dereference(pointer));
    aggregate = std::move(pointee);
  }
  if (aggregate.type->is(TypeKind::kOpaque))
    return fail("The members of {} are not described. Build with nvcc -G.", format_type_name(*aggregate.type));
  const auto path = find_member(*aggregate.type, node.text);
  if (path.empty())
    return fail("There is no member named {} in {}.", escape_unprintable(node.text), format_type_name(*aggregate.type));
  return get_member(std::move(aggregate), path);
}

Result<const Type*> Interpreter::resolve_type(const TypeName& name) {
  CUDARR_TRY(debug, thread_ == nullptr ? nullptr : thread_->get_debug_info());
  return catalog_.resolve_type(name, debug);
}

Result<Value> Interpreter::evaluate_cast(const Node& node) {
  CUDARR_TRY(type, resolve_type(node.type));
  if (type == nullptr) return fail("No type \"{}\" in current context.", escape_unprintable(node.type.base));
  CUDARR_TRY(value, evaluate_object(node.operands[0]));
  if (!type->is_scalar()) {  // The same object, seen as a base or as something else.
    const Type* view_type = type->is(TypeKind::kReference) ? type->strip_qualifiers().target : type;
    const auto base = find_base_offset(*value.type, *view_type);
    if (!base && !value.memory && view_type->size != value.type->size)
      return fail("Invalid cast from {} to {}.", format_type_name(*value.type), format_type_name(*type));
    return get_subobject(value, {.type = view_type, .offset = base.value_or(0)});
  }
  CUDARR_TRY(scalar, decay_value(std::move(value)));
  // An argument whose type is not described may be an enum, or a number in a struct.
  const uint64_t size = scalar.type->size;
  if (scalar.type->is(TypeKind::kOpaque) && size <= 8 && std::has_single_bit(size))
    scalar.type = size == type->size ? type : get_untyped_bits(size);
  CUDARR_TRY(converted, convert(scalar, type));
  if (node.type.space && type->is(TypeKind::kPointer)) {
    // A generic address already determines its space.
    if (get_integer_bits(converted) <= UINT32_MAX) converted.points_into = node.type.space;
    converted.points_into_bank = node.type.bank;
  }
  return adjust_for_base(scalar, std::move(converted));
}

// The type that a plain name denotes, unless a variable has that name.
Result<const Type*> Interpreter::find_unshadowed_type(const Node& node) {
  if (node.kind != NodeKind::kName || evaluate_name(node)) return nullptr;
  return resolve_type({.base = node.text});
}

Result<Value> Interpreter::evaluate_sizeof(const Node& node) {
  CUDARR_TRY(type, node.operands.empty() ? resolve_type(node.type) : find_unshadowed_type(node.operands[0]));
  if (type == nullptr && node.operands.empty()) return make_no_symbol_error(node.type.base);
  if (type == nullptr) {
    CUDARR_TRY(value, evaluate_for_type(&Interpreter::evaluate_object, node.operands[0]));
    type = value.type;
  }
  return make_number(get_builtin("unsigned long"), type->size);
}

}  // namespace cudarr
