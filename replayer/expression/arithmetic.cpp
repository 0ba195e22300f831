#include "replayer/expression/arithmetic.h"

#include <compare>

namespace cudarr {
namespace {

const Type* promote_type(const Type& type) {
  if (type.is(TypeKind::kFloat)) return get_builtin(type.size == 8 ? "double" : "float");
  if (type.is(TypeKind::kInteger) && type.strip_qualifiers().name.contains("long long") && type.size == 8)
    return get_builtin(type.strip_qualifiers().is_signed ? "long long" : "unsigned long long");
  return get_builtin_integer(
      type.size, type.size < 4 || type.strip_qualifiers().is_signed || (type.is(TypeKind::kEnum) && type.size == 4));
}

bool is_comparison(std::string_view operator_text) {
  return operator_text == "<" || operator_text == ">" || (operator_text.size() == 2 && operator_text[1] == '=');
}

bool satisfies_comparison(std::string_view operator_text, std::partial_ordering order) {
  if (operator_text == "!=") return std::is_neq(order);
  return (operator_text[0] == '<' && std::is_lt(order)) || (operator_text[0] == '>' && std::is_gt(order)) ||
         (operator_text.ends_with('=') && std::is_eq(order));
}

Result<Value> compare(std::string_view operator_text, const Value& left, const Value& right,
                      const Type* comparison_type) {
  CUDARR_TRY(one, convert(left, comparison_type));
  CUDARR_TRY(other, convert(right, comparison_type));
  if (!one.is_complete() || !other.is_complete())
    return make_absent_like(get_builtin("bool"), one.is_complete() ? other : one);
  return make_bool(satisfies_comparison(operator_text, *to_number(one) <=> *to_number(other)));
}

double apply_float_operator(char operator_char, double left, double right) {
  if (operator_char == '+') return left + right;
  if (operator_char == '-') return left - right;
  return operator_char == '*' ? left * right : left / right;
}

// Both have been extended to 64 bits. Overflow wraps around, as on the GPU.
Result<uint64_t> apply_integer_operator(char operator_char, uint64_t left, uint64_t right, const Type& type) {
  const auto signed_left = static_cast<int64_t>(left);
  const auto signed_right = static_cast<int64_t>(right);
  switch (operator_char) {
    case '+':
      return left + right;
    case '-':
      return left - right;
    case '*':
      return left * right;
    case '&':
      return left & right;
    case '|':
      return left | right;
    case '^':
      return left ^ right;
    case '<':
      return right < 64 ? left << right : 0;
    case '>':
      if (type.is_signed) return signed_left >> std::min<uint64_t>(right, 63);
      return right < 64 ? left >> right : 0;
    default:
      break;
  }
  if (right == 0) return fail("Division by zero");
  if (!type.is_signed) return operator_char == '/' ? left / right : left % right;
  if (signed_right == -1) return operator_char == '/' ? -left : 0;
  return operator_char == '/' ? signed_left / signed_right : signed_left % signed_right;
}

Result<Value> apply_numeric_operator(std::string_view operator_text, const Value& left, const Value& right) {
  const bool shift = operator_text == "<<" || operator_text == ">>";
  const Type* type = get_common_type(*left.type, *right.type);
  if (is_comparison(operator_text)) return compare(operator_text, left, right, type);
  if (type->is(TypeKind::kFloat) && !std::string_view("+-*/").contains(operator_text))
    return fail("The operands of {} must be integers.", operator_text);
  if (shift) type = promote_type(*left.type);
  CUDARR_TRY(one, convert(left, type));
  CUDARR_TRY(other, convert(right, shift ? get_builtin("long") : type));
  if (!one.is_complete() || !other.is_complete()) return make_absent_like(type, one.is_complete() ? other : one);
  if (type->is(TypeKind::kFloat))
    return make_number(type, apply_float_operator(operator_text[0], get_float_value(one), get_float_value(other)));
  CUDARR_TRY(bits, apply_integer_operator(operator_text[0], get_integer_bits(one), get_integer_bits(other), *type));
  return make_number(type, bits);
}

Result<uint64_t> get_element_size(const Value& pointer) {
  const Type& element = *pointer.type->strip_qualifiers().target;
  if (element.is(TypeKind::kFunction)) return 1;
  if (element.size == 0) return fail("The size of {} is not known. Cast the pointer first.", format_type_name(element));
  return element.size;
}

Result<Value> offset_pointer(const Value& pointer, const Value& count, bool backwards) {
  CUDARR_TRY(size, get_element_size(pointer));
  if (!pointer.is_complete() || !count.is_complete())
    return make_absent_like(pointer.type, pointer.is_complete() ? count : pointer);
  const uint64_t distance = get_integer_bits(count) * size;
  Value result = make_number(pointer.type, get_integer_bits(pointer) + (backwards ? -distance : distance));
  result.points_into = pointer.points_into;
  result.points_into_bank = pointer.points_into_bank;
  return result;
}

Result<Value> subtract_pointers(const Value& left, const Value& right) {
  CUDARR_TRY(size, get_element_size(left));
  CUDARR_TRY(other_size, get_element_size(right));
  if (size != other_size) return fail("The pointers' elements differ in size.");
  const Type* type = get_builtin("long");
  if (!left.is_complete() || !right.is_complete()) return make_absent_like(type, left.is_complete() ? right : left);
  CUDARR_TRY(count, apply_integer_operator('/', get_integer_bits(left) - get_integer_bits(right), size, *type));
  return make_number(type, count);
}

}  // namespace

Result<Value> convert(const Value& value, const Type* type) {
  if (!value.type->is_scalar() || !type->is_scalar())
    return fail("Invalid cast from {} to {}.", format_type_name(*value.type), format_type_name(*type));
  if (type->size > sizeof(uint64_t)) return fail("Numbers of more than 64 bits can only be shown.");
  if (!value.is_complete()) return make_absent_like(type, value);
  CUDARR_TRY(number, to_number(value));
  // An address in a register is no negative number.
  const bool address = type->is(TypeKind::kPointer) && value.type->strip_qualifiers().untyped && value.type->size == 4;
  Value converted = make_number(type, address ? Number(get_integer_bits(value) & UINT32_MAX) : number);
  if (type->is(TypeKind::kPointer)) {
    converted.points_into = value.points_into;
    converted.points_into_bank = value.points_into_bank;
  }
  return converted;
}

const Type* get_common_type(const Type& left, const Type& right) {
  const Type* one = promote_type(left);
  const Type* other = promote_type(right);
  const auto rank = [](const Type* type) {
    return std::tuple(type->kind == TypeKind::kFloat, type->size, !type->is_signed);
  };
  return rank(one) >= rank(other) ? one : other;
}

Result<Value> apply_unary_operator(std::string_view operator_text, const Value& operand) {
  const Type& type = *operand.type;
  if (operator_text == "!" && type.is_scalar()) return apply_binary_operator("==", operand, make_integer_value(0));
  if (operator_text == "~" ? !type.is_integral() : !type.is_arithmetic())
    return fail("The operator {} does not apply to {}.", operator_text, format_type_name(type));
  CUDARR_TRY(value, convert(operand, promote_type(type)));
  if (operator_text == "+" || !value.is_complete()) return value;
  if (type.is(TypeKind::kFloat)) return make_number(value.type, -get_float_value(value));
  return make_number(value.type, operator_text == "-" ? -get_integer_bits(value) : ~get_integer_bits(value));
}

Result<Value> apply_binary_operator(std::string_view operator_text, const Value& left, const Value& right) {
  if (left.type->is_arithmetic() && right.type->is_arithmetic())
    return apply_numeric_operator(operator_text, left, right);
  const bool left_pointer = left.type->is(TypeKind::kPointer);
  const bool right_pointer = right.type->is(TypeKind::kPointer);
  if ((left_pointer || left.type->is_integral()) && (right_pointer || right.type->is_integral())) {
    if (left_pointer && right_pointer && left.points_into != right.points_into)
      return fail("The pointers count in different address spaces.");
    if (is_comparison(operator_text)) return compare(operator_text, left, right, get_builtin("unsigned long"));
    if (operator_text == "-" && left_pointer)
      return right_pointer ? subtract_pointers(left, right) : offset_pointer(left, right, true);
    if (operator_text == "+" && left_pointer != right_pointer)
      return left_pointer ? offset_pointer(left, right, false) : offset_pointer(right, left, false);
  }
  return fail("The operator {} does not apply to {} and {}.", operator_text, format_type_name(*left.type),
              format_type_name(*right.type));
}

}  // namespace cudarr
